"""`load`: detect the format of an instance file and dispatch to its parser."""

from __future__ import annotations

import importlib
import itertools
import re
from typing import TYPE_CHECKING

from raypga.problems.text import FilePath, InstanceFile, is_number, quote_excerpt
from raypga.validation import check_choice

if TYPE_CHECKING:
    from raypga.problem import Problem

_PARSER_MODULES = {
    "tsp": "tsp.tsplib",
    "csv": "tsp.table",
    "qap": "qap",
    "maxcut": "maxcut",
    "cnf": "sat",
    "knapsack": "knapsack",
}
KINDS = tuple(_PARSER_MODULES)

_KIND_ALIASES = {"atsp": "tsp", "sat": "cnf"}
_KIND_BY_SUFFIX = {".tsp": "tsp", ".atsp": "tsp", ".csv": "csv", ".tsv": "csv", ".cnf": "cnf", ".qap": "qap"}
_TSPLIB_KEY = re.compile(r"(NAME|TYPE|COMMENT|DIMENSION|EDGE_WEIGHT_TYPE)\s*:", re.IGNORECASE)


def load(path: FilePath, kind: str | None = None) -> Problem:
    """Read an instance file.

    Parameters
    ----------
    path
        A TSPLIB, QAPLIB, Gset, DIMACS CNF or knapsack file, or a CSV of coordinates.
        It may be compressed, with the suffix .gz, .bz2 or .xz.
    kind
        "tsp", "qap", "maxcut", "cnf", "knapsack" or "csv". By default it is detected from the content.

    Raises
    ------
    UsageError
        If the file is unreadable, truncated, inconsistent or too large. The message names the line.
    """
    if kind is not None:
        kind = _KIND_ALIASES.get(str(kind), kind)
        check_choice("kind", kind, KINDS)
    instance_file = InstanceFile(path)
    parser_module = importlib.import_module(f"raypga.problems.{_PARSER_MODULES[kind or _detect_kind(instance_file)]}")
    return parser_module.parse_instance(instance_file)


def _detect_kind(instance_file: InstanceFile) -> str:
    first_line_indices = list(itertools.islice(instance_file.iterate_line_indices(), 3))
    if not first_line_indices:
        raise instance_file.create_error(None, "the file contains only comments.")
    first_line = instance_file.lines[first_line_indices[0]]
    if _TSPLIB_KEY.match(first_line):
        return "tsp"
    if any(
        instance_file.lines[line_index].split()[0] == "p"
        for line_index in itertools.islice(instance_file.iterate_line_indices("c#"), 1)
    ):
        return "cnf"
    if instance_file.suffix in _KIND_BY_SUFFIX:
        return _KIND_BY_SUFFIX[instance_file.suffix]
    if all(map(is_number, first_line.split())):
        kind = _detect_numeric_kind(
            instance_file, [instance_file.lines[line_index].split() for line_index in first_line_indices]
        )
    else:
        kind = "csv" if re.search(r"[,;\t]", first_line) else None
    if kind is None:
        raise instance_file.create_error(
            first_line_indices[0],
            f"the file starts with {quote_excerpt(first_line)} and has no known layout, or an ambiguous one. "
            f"To check it against one format, pass kind= or --kind: {', '.join(KINDS)}.",
        )
    return kind


def _detect_numeric_kind(instance_file: InstanceFile, first_lines: list[list[str]]) -> str | None:
    header, token_counts = [float(token) for token in first_lines[0]], [len(tokens) for tokens in first_lines]
    if token_counts[:2] == [2, 3]:
        return "maxcut"
    if token_counts[:2] == [2, 2]:
        # If the line count equals m, the header "n m" may also start an unweighted edge list.
        line_indices = list(instance_file.iterate_line_indices())
        is_ambiguous = len(line_indices) - 1 == header[1] and len(instance_file.lines[line_indices[-1]].split()) == 2
        return None if is_ambiguous else "knapsack"
    if _has_qap_layout(instance_file, header[0]):
        return "qap"
    return "knapsack" if token_counts == [1, 1, 2] else None


def _has_qap_layout(instance_file: InstanceFile, size: float) -> bool:
    """Return whether the lines after the header are two matrices of `size` rows, or a prefix of unwrapped ones."""
    token_counts = [len(instance_file.lines[index].split()) for index in instance_file.iterate_line_indices()][1:]
    return sum(token_counts) == 2 * size * size or (set(token_counts[:-1]) == {size} and token_counts[-1] <= size)
