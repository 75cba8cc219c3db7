import bz2
import gzip
import itertools
import lzma
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypga.errors import UsageError
from raypga.problems import load

quick_settings = settings(derandomize=True, deadline=None, max_examples=150, database=None)

POINTS = "NAME: t\nTYPE: TSP\nDIMENSION: 3\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 3 0\n3 3 4\nEOF\n"
MATRIX = (
    "TYPE : ATSP\nDIMENSION : 3\nEDGE_WEIGHT_TYPE : EXPLICIT\nEDGE_WEIGHT_FORMAT : FULL_MATRIX\n"
    "EDGE_WEIGHT_SECTION\n99 1 2\n3 99 4\n5 6 99\n"
)
QAP = "2\n\n0 5\n1 0\n\n0 2\n3 0\n"
GSET = "3 3\n1 2 2\n2 3 -3\n1 3 7\n"
CNF = "c note\np cnf 3 3\n1 -2 0\n2\n3 0 -1 0\n"
KNAPSACK = "3 4\n6 3\n5 2\n4 2\n"
TABLE = "name,x,y\nA,0,0\nB,3,0\nC,3,4\n"

SAMPLES = [
    (POINTS, [0, 1, 2], 12),
    (MATRIX, [0, 1, 2], 10),
    (QAP, [1, 0], 17),
    (GSET, [0, 1, 0], -1),
    (CNF, [0, 1, 0], 2),
    (KNAPSACK, [0, 1, 1], 9),
    (TABLE, [0, 1, 2], 12),
]


@pytest.fixture(scope="module")
def load_content(tmp_path_factory):
    """Return a function that loads `content` from a file with no suffix."""
    path = tmp_path_factory.mktemp("readers") / "instance"

    def load_content(content, kind=None):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, kind)

    return load_content


@pytest.mark.parametrize(("content", "x", "expected_value"), SAMPLES)
@pytest.mark.parametrize(
    "transform",
    [
        str,
        str.rstrip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: "\ufeff" + text,
        lambda text: ("# Grötschel\n" + text).encode("latin-1"),
    ],
)
def test_load_ignores_line_endings_whitespace_and_encoding(load_content, transform, content, x, expected_value):
    assert load_content(transform(content)).evaluate(x) == expected_value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (GSET.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(GSET.encode(), mtime=0), "Decompress it"),
        ("hello\n", "line 1: the file starts with 'hello' and has no known layout"),
        ("3 3\n1 2\n2 3\n1 3\n", "--kind"),
        ("3\n6 3\n5 2\n4 2\n10\n", "has no known layout"),
        ("4\n1 6 3\n2 5 2\n3 4 2\n4 1 1\n10\n", "has no known layout"),
        ("1\n3 4\n1 1 -5\n1 2 3\n2 3 -4\n3 3 2\n", "has no known layout"),
        ("3 4\n1 1 -5\n1 2 3\n2 3 -4\n3 3 2\n", "line 2: '1 1 -5' is a diagonal entry (u = v), and the file has 2"),
        ("3\n10\n6 3\n5 2\n", "line 4: expected 3 items, found 2"),
        ("3\n-1\n6 3\n5 2\n4 2\n", "line 2: the capacity is -1"),
        (POINTS.replace("3 3 4\n", ""), "line 7: expected 3 cities, found 2"),
        (POINTS.replace("3 3 4", "2 3 4"), "line 8: 2 is a duplicate city number"),
        (POINTS.replace("3 3 4", "4 3 4"), "line 8: 4 is not a city"),
        (POINTS.replace("2 3 0", "2 3,5 0"), "line 7: '3,5' is not a number. Write decimals with a point"),
        (POINTS.replace("2 3 0", "2 nan 0"), "line 7: nan is not a number"),
        (POINTS.replace("2 3 0", "2 3 0 1"), "line 7: expected 'city x y'"),
        (POINTS.replace("TSP", "CVRP"), "line 2: TYPE is 'CVRP'"),
        (POINTS.replace("EUC_2D", "XRAY1"), "line 4: EDGE_WEIGHT_TYPE is 'XRAY1'"),
        (POINTS.replace("DIMENSION", "DIMENSON"), "Did you mean 'DIMENSION'"),
        (POINTS.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), "line 9: 'FIXED_EDGES_SECTION'"),
        (POINTS + POINTS, "line 10: the file has content after EOF"),
        (MATRIX.replace("ATSP", "TSP"), "line 7: the distance from city 2 to 1 is 3, but the reverse is 1"),
        (MATRIX + "7\n", "line 9: expected 9 distances"),
        (QAP[:-2], "line 7: expected 8 numbers"),
        (GSET.replace("2 3 -3", "0 3 -3"), "line 3: 0 is not a vertex"),
        (GSET.replace("1 3 7", "2 1 2"), "line 4: this edge is also on line 2"),
        (GSET.replace("3 3", "3 2"), "line 4: expected 2 edges, found 3"),
        (CNF.replace("-2", "-4"), "line 3: -4 is not a literal"),
        (CNF[:-3], "line 5: the last clause does not end in 0"),
        (CNF.replace("3 3", "3 4"), "line 5: expected 4 clauses, found 3"),
        (CNF.replace("cnf", "wcnf"), "line 2: expected the header 'p cnf"),
        (KNAPSACK.replace("5 2", "5 -2"), "line 3: -2 is negative"),
        (KNAPSACK.replace("4 2", "0 1 1"), "expected 3 items, found 2"),
        (TABLE.replace("B,3", "B,n/a"), "line 3: x is 'n/a'"),
        (TABLE.replace("B,3", "B,3,5"), "line 3: expected 3 cells, found 4"),
        (TABLE.replace("B,3", 'B,"1,200"'), "line 3: the comma in '1,200' may mark thousands"),
        (TABLE + "Total,6,4\n", "line 5: this row looks like a total"),
        ("x;y\n1,5;2\n1.200;3\n", "line 3: some numbers have a point and some a comma"),
        ("#N/A,2\n1,2\n3,4\n", "line 1: cannot identify the coordinate columns"),
        ("5,1,2\n7,3,4\n", "line 1: cannot identify the coordinate columns"),
        ("lat,lon\n10,20\n139,35\n", "line 3: latitude is '139'"),
    ],
)
def test_invalid_file_error_names_line_and_cause(load_content, content, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_content(content)


@pytest.mark.parametrize("content", [POINTS, MATRIX, QAP, GSET, CNF, KNAPSACK])
def test_size_above_limit_is_rejected_at_header(load_content, content):
    with pytest.raises(UsageError, match=r"line \d: 99999999999 \w+ are more than the limit"):
        load_content(re.sub(r"\d", "99999999999", content, count=1), "qap" if content == QAP else None)


@pytest.mark.parametrize("content", [POINTS.removesuffix("EOF\n"), MATRIX, QAP, GSET, CNF, KNAPSACK])
def test_truncated_file_is_rejected(load_content, content):
    for length in range(len(content) - len(content.split()[-1])):
        with pytest.raises(UsageError):
            load_content(content[:length])


@quick_settings
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 4), st.text('0139-.,;e:"#%\n pc', max_size=3))),
)
def test_corrupted_file_loads_or_raises_one_line_error(load_content, sample, edits):
    content = sample[0]
    for offset, length, insertion in edits[:3]:
        offset %= len(content) + 1
        content = content[:offset] + insertion + content[offset + length :]
    try:
        space = (problem := load_content(content)).space
    except UsageError as error:
        assert "instance" in str(error) and "\n" not in str(error)
    else:
        assert np.isfinite(problem.evaluate(space.decode(space.sample_genomes(1, np.random.default_rng(0)))[0]))


@pytest.mark.parametrize(
    "matrix_format", list(map("".join, itertools.product(["UPPER", "LOWER"], ["", "_DIAG"], ["_ROW", "_COL"])))
)
def test_triangular_formats_give_equal_matrices(load_content, matrix_format):
    matrix = np.random.default_rng(0).integers(1, 1000, (5, 5))
    matrix += matrix.T
    pairs = [pair[::-1] if "COL" in matrix_format else pair for pair in itertools.product(range(5), repeat=2)]
    stored_pairs = [
        (i, j) for i, j in pairs if ("DIAG" in matrix_format if i == j else (i < j) == ("UPPER" in matrix_format))
    ]
    header = f"DIMENSION: 5\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {matrix_format}\nEDGE_WEIGHT_SECTION\n"
    problem = load_content(header + " ".join(str(matrix[pair]) for pair in stored_pairs))
    for tour in itertools.permutations(range(5)):
        assert problem.evaluate(tour) == matrix[tour, np.roll(tour, 1)].sum()


def test_tsplib_cities_are_sorted_by_number(load_content):
    problem = load_content(POINTS.replace("1 0 0\n2 3 0", "2 3 0\n1 0 0"))
    assert problem.coordinates.tolist() == [[0, 0], [3, 0], [3, 4]]


@pytest.mark.parametrize(
    "content",
    [
        "0,0\n1.5,0\n1.5,2\n",
        "0 0\n1.5 0\n1.5 2\n",
        "1,0,0\n2,1.5,0\n3,1.5,2\n",
        "Stops\n\nY;Name;X\n0;A;0\n0;B;1,5\n2;C;1,5\n;;\n",
        '#,x_coord,Y (m),note\n#1,0,0,"a; b"\n#2,1.5,0\n#3,1.5,2,"c\td"\n',
        "\tx\ty\n0\t0\t0\n1\t1.5\t0\n2\t1.5\t2\n",
    ],
)
def test_csv_dialects_give_equal_coordinates(load_content, content):
    assert load_content(content, "csv").coordinates.tolist() == [[0, 0], [1.5, 0], [1.5, 2]]


def test_latitude_and_longitude_give_kilometres(load_content):
    problem = load_content("city,lon,lat\nPole,0,90\nEquator,30,0\n")
    assert problem.evaluate([0, 1]) == pytest.approx(np.pi * 6371, rel=1e-5)


def test_satlib_trailer_is_ignored(load_content):
    assert len(load_content(CNF + "%\n0\n").clauses) == 3


def test_knapsack_solution_line_is_ignored(load_content):
    assert load_content(KNAPSACK + "0 1 1\n").profits.tolist() == [6, 5, 4]
    assert load_content("2 9\n5 5\n1 1\n").profits.tolist() == [5, 1]


@pytest.mark.parametrize("kind", [None, "knapsack"])
@pytest.mark.parametrize("solution_line", ["", "1 1 1\n"])
def test_knapsack_capacity_may_be_on_its_own_line(load_content, kind, solution_line):
    problem = load_content("3\n10\n6 3\n5 2\n4 2\n" + solution_line, kind)
    assert problem.capacity == 10
    assert problem.evaluate([1, 1, 1]) == 15


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_qap_matrices_are_detected_with_any_line_wrapping(load_content, separator):
    assert load_content("2\n" + separator.join(QAP.split()[1:])).evaluate([1, 0]) == 17


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_file_is_read_like_the_uncompressed_one(tmp_path, suffix, codec):
    path = tmp_path / f"sample[1]{suffix}"
    for content, x, expected_value in SAMPLES:
        path.write_bytes(codec.compress(content.encode()))
        assert load(path).evaluate(x) == expected_value
    path = tmp_path / f"stops.csv{suffix}"  # Only the inner suffix distinguishes this content from a knapsack.
    path.write_bytes(codec.compress(b"0 0\n3 0\n3 4\n"))
    assert (load(path).name, load(path).evaluate([0, 1, 2])) == ("stops", 12)
    compressed = codec.compress(POINTS.encode())
    for corrupted in (compressed[:-9], compressed[:12] + bytes(20) + compressed[32:], POINTS.encode()):
        path.write_bytes(corrupted)
        with pytest.raises(UsageError, match="decompression failed"):
            load(path)


def test_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr("raypga.problems.text.MAX_FILE_BYTES", 1000)
    (tmp_path / "graph.gz").write_bytes(gzip.compress((GSET + "\n" * 1000).encode()))
    with pytest.raises(UsageError, match="larger than the limit"):
        load(tmp_path / "graph.gz")


def test_kind_selects_parser_for_ambiguous_file(load_content):
    content = "3 3\n1 2\n2 3\n1 3\n"
    assert load_content(content, "maxcut").evaluate([1, 0, 0]) == 2
    assert load_content(content, "knapsack").evaluate([1, 0, 0]) == 1
    with pytest.raises(UsageError, match="Did you mean 'maxcut'"):
        load_content(content, "max-cut")


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.tsp"):
        load(tmp_path / "absent.tsp")


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (
            0,
            "NAME : t.tour\nCOMMENT : Length 12\nTYPE : TOUR\nDIMENSION : 3\nTOUR_SECTION\n1\n2\n3\n-1\nEOF\n",
        ),
        (2, "2 17\n2 1\n"),
        (3, "0\n1\n0\n"),
        (4, "c 1 of 3 clauses are false\ns UNKNOWN\nv -1 2 -3 0\n"),
        (5, "0 1 1\n"),
    ],
)
def test_write_uses_standard_solution_format(load_content, tmp_path, sample, expected):
    content, x, _ = SAMPLES[sample]
    load_content(content).write(np.array(x), tmp_path / "out")
    assert (tmp_path / "out").read_text() == expected


def test_write_reports_satisfiable_when_all_clauses_hold(load_content, tmp_path):
    load_content(CNF).write([0, 0, 1], tmp_path / "out")
    assert (tmp_path / "out").read_text() == "s SATISFIABLE\nv -1 -2 3 0\n"


def test_load_imports_only_the_required_parser(tmp_path):
    (tmp_path / "graph").write_text(GSET)
    script = "import sys, raypga.problems as p; p.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "graph"], text=True).split()
    unrelated_modules = {f"raypga.problems.{name}" for name in ("tsp", "qap", "sat", "knapsack", "trap", "functions")}
    assert "raypga.problems.maxcut" in modules
    assert not {*unrelated_modules, "networkx", "ray"} & set(modules)
