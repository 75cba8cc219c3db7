import numpy as np
import pytest

import raypga
from raypga.algorithms.base import ProblemInfo
from raypga.core.deme import create_deme
from raypga.core.rng import create_rng
from raypga.errors import UsageError
from raypga.operators import numeric, permutation
from raypga.operators.variation import generate_offspring
from raypga.spaces import convert_space

MIXED_SPACE = {
    "real": raypga.Real([0.002, -900, 4], [0.003, -899, 4]),
    "count": raypga.Integer([-2, 0, 7, -(2**62)], [9, 1, 7, 2**62]),
    "wood": raypga.Categorical(["oak", "elm", "ash", "fir"]),
}


def create_children(space, count=400, has_two_children=True, genomes=None, **operators):
    """Return each child's first parent, its second parent, and the children."""
    problem_info = ProblemInfo(convert_space(space))
    operators.setdefault("crossover_rate", 1)
    if genomes is None:
        genomes = problem_info.space.sample_genomes(count, np.random.default_rng(0))
    deme = create_deme(genomes, 1, create_rng(1))
    parents = np.arange(len(genomes), dtype=np.int32)
    first_rows = parents if has_two_children else parents[::2]
    children = np.zeros_like(genomes[first_rows])
    generate_offspring(
        raypga.GA(**operators).resolve_defaults(problem_info).bind_variation(problem_info, deme),
        genomes,
        parents,
        children,
        deme.rng,
    )
    dtype = np.float64 if problem_info.space.encoding == "numeric" else np.int64
    return genomes[first_rows].view(dtype), genomes[first_rows ^ 1].view(dtype), children.view(dtype)


@pytest.mark.parametrize("space", [raypga.Binary(70), MIXED_SPACE, raypga.Permutation(9)])
@pytest.mark.parametrize("has_two_children", [True, False])
@pytest.mark.parametrize("mutation_rate", [0, 1e-300])
def test_children_equal_first_parent_without_crossover_or_mutation(space, has_two_children, mutation_rate):
    parents_a, _, children = create_children(
        space, has_two_children=has_two_children, crossover_rate=0, mutation_rate=mutation_rate
    )
    np.testing.assert_array_equal(children, parents_a)


@pytest.mark.parametrize("crossover", numeric.CROSSOVERS)
@pytest.mark.parametrize("mutation", numeric.MUTATIONS)
@pytest.mark.parametrize("has_two_children", [True, False])
def test_numeric_children_respect_bounds_and_integrality(crossover, mutation, has_two_children):
    low, high, gene_types = convert_space(MIXED_SPACE).gene_bounds
    *_, children = create_children(
        MIXED_SPACE, has_two_children=has_two_children, crossover=crossover, mutation=mutation, mutation_rate=0.5
    )
    assert ((low <= children) & (children <= high)).all()
    integer_genes = children[:, gene_types != 0]
    np.testing.assert_array_equal(integer_genes, np.rint(integer_genes))
    assert not np.signbit(integer_genes[integer_genes == 0]).any()


def test_sbx_matches_published_spread_distribution():
    genomes = np.tile([[-1.0], [1.0]], (200, 100)).view(np.uint64)
    parents_a, _, children = create_children(raypga.Real(-9, 9, 100), genomes=genomes, mutation_rate=0)
    np.testing.assert_allclose(children[::2], -children[1::2])
    assert np.mean(children == parents_a) == pytest.approx(0.5, abs=0.02)  # The tolerance exceeds five standard errors.
    spread_factors = abs(children[children != parents_a])
    for factor, expected_fraction in [(0.9, 0.9**16 / 2), (1.0, 0.5), (1.1, 1 - 1.1**-16 / 2)]:
        assert np.mean(spread_factors < factor) == pytest.approx(expected_fraction, abs=0.02)


def test_polynomial_mutation_matches_rate_and_distribution():
    genomes = np.zeros((400, 100), np.uint64)
    operators = {"crossover_rate": 0, "mutation": "polynomial", "mutation_rate": 0.25}
    *_, children = create_children(raypga.Real(-0.5, 0.5, 100), genomes=genomes, **operators)
    assert np.mean(children != 0) == pytest.approx(0.25, abs=0.01)
    for step in (0.01, 0.1):
        assert np.mean(children[children != 0] > step) == pytest.approx((1 - step) ** 21 / 2, abs=0.02)
        assert np.mean(children[children != 0] < -step) == pytest.approx((1 - step) ** 21 / 2, abs=0.02)


def test_default_real_mutation_resamples_one_fifth_of_genes():
    *_, children = create_children(raypga.Real(0, 1, 100), genomes=np.zeros((400, 100), np.uint64), mutation_rate=1)
    assert np.mean(children > 0.5) == pytest.approx(0.2 * 0.5, abs=0.01)


@pytest.mark.parametrize("mutation", numeric.MUTATIONS)
def test_mutated_discrete_gene_always_changes(mutation):
    space = {"n": raypga.Integer([0, -1, 0], [1, 1, 1000]), "wood": MIXED_SPACE["wood"]}
    parents_a, _, children = create_children(space, crossover_rate=0, mutation=mutation, mutation_rate=1)
    assert (children != parents_a).all()
    assert len(set(zip(parents_a[:, 3], children[:, 3], strict=True))) == 4 * 3


def test_sbx_copies_categorical_genes_from_a_parent():
    parents_a, parents_b, children = (genomes[:, -1] for genomes in create_children(MIXED_SPACE, mutation_rate=0))
    assert ((children == parents_a) | (children == parents_b)).all()
    assert (children != parents_a).any()


@pytest.mark.parametrize(("crossover", "switch_count"), [("one_point", 1), ("two_point", 2), ("uniform", 49.5)])
def test_swapping_crossovers_assign_each_gene_to_one_child(crossover, switch_count):
    parents_a, parents_b, children = create_children(raypga.Real(0, 1, 100), crossover=crossover, mutation_rate=0)
    is_swapped = children == parents_b
    assert (is_swapped | (children == parents_a)).all()
    np.testing.assert_array_equal(is_swapped[::2], is_swapped[1::2])
    assert np.diff(is_swapped).sum(axis=1).mean() == pytest.approx(switch_count, rel=0.03)


@pytest.mark.parametrize("size", [1, 2, 3, 57, 130])
@pytest.mark.parametrize("crossover", permutation.CROSSOVERS)
def test_permutation_children_contain_each_item_once(size, crossover):
    for mutation in permutation.MUTATIONS:
        for has_two_children, rate in [(True, None), (False, 1)]:
            operators = {"crossover": crossover, "mutation": mutation, "mutation_rate": rate}
            *_, children = create_children(raypga.Permutation(size), 60, has_two_children, **operators)
            assert (np.sort(children) == np.arange(size)).all()


@pytest.mark.parametrize("crossover", permutation.CROSSOVERS)
def test_crossover_of_equal_permutations_returns_parent(crossover):
    genomes = raypga.Permutation(20).sample_genomes(30, np.random.default_rng(0)).repeat(2, axis=0)
    parents_a, _, children = create_children(
        raypga.Permutation(20), genomes=genomes, crossover=crossover, mutation_rate=0
    )
    np.testing.assert_array_equal(children, parents_a)


def apply_naive_order_crossover(parent_a, parent_b, start, end):
    remaining = [item for item in parent_b[end:] + parent_b[:end] if item not in parent_a[start:end]]
    return remaining[len(parent_a) - end :] + parent_a[start:end] + remaining[: len(parent_a) - end]


def apply_naive_pmx(parent_a, parent_b, start, end):
    child = []
    for item in parent_a:
        while item in parent_b[start:end] and not start <= len(child) < end:
            item = parent_a[parent_b.index(item)]
        child.append(item)
    return child[:start] + parent_b[start:end] + child[end:]


@pytest.mark.parametrize(
    ("crossover", "naive_crossover"), [("order", apply_naive_order_crossover), ("pmx", apply_naive_pmx)]
)
def test_segment_crossovers_match_naive_reference(crossover, naive_crossover):
    triples = create_children(raypga.Permutation(9), 100, crossover=crossover, mutation_rate=0)
    for parent_a, parent_b, child in zip(*(rows.tolist() for rows in triples), strict=True):
        assert child in [naive_crossover(parent_a, parent_b, start, end) for end in range(10) for start in range(end)]


def test_position_crossover_fills_gaps_in_second_parent_order():
    parents_a, parents_b, children = create_children(raypga.Permutation(100), 40, crossover="position", mutation_rate=0)
    assert np.mean(children == parents_a) == pytest.approx(0.5, abs=0.05)
    for parent_a, parent_b, child in zip(parents_a, parents_b, children, strict=True):
        assert (np.diff(np.argsort(parent_b)[child[child != parent_a]]) > 0).all()


def test_cycle_crossover_keeps_each_item_at_a_parent_index():
    parents_a, parents_b, children = create_children(raypga.Permutation(40), crossover="cycle", mutation_rate=0)
    assert ((children == parents_a) | (children == parents_b)).all()
    assert ((children != parents_a).any(axis=1) & (children != parents_b).any(axis=1)).mean() > 0.5


def test_edge_crossover_inherits_edges_from_both_parents():
    def get_edges(tour):
        return set(map(frozenset, zip(tour, np.roll(tour, 1), strict=True)))

    for triple in zip(*create_children(raypga.Permutation(100), 40, crossover="edge", mutation_rate=0), strict=True):
        parent_a, parent_b, child = map(get_edges, triple)
        assert len(child - parent_a - parent_b) < 15
        assert min(len(child & parent_a), len(child & parent_b)) > 25


COMPOSITE_SPACE = convert_space(
    {
        "rate": raypga.Real(0, 1),
        "order": raypga.Permutation(9),
        "members": raypga.Subset(12, 5),
        "other": raypga.Permutation(4),
        "single": raypga.Permutation(1),
    }
)


def create_decoded_children(**operators):
    triples = create_children(COMPOSITE_SPACE, 100, **operators)
    return zip(*(COMPOSITE_SPACE.decode(rows.view(np.uint64)) for rows in triples), strict=True)


@pytest.mark.parametrize("has_two_children", [True, False])
def test_each_part_of_dict_gets_its_own_crossover(has_two_children):
    triples = list(create_decoded_children(crossover="order", mutation_rate=0, has_two_children=has_two_children))
    for parent_a, parent_b, child in triples:
        for name, size in (("order", 9), ("other", 4)):
            orders = parent_a[name].tolist(), parent_b[name].tolist()
            expected = [
                apply_naive_order_crossover(*orders, start, end) for end in range(size + 1) for start in range(end)
            ]
            assert child[name].tolist() in expected
        members_a, members_b = set(parent_a["members"]), set(parent_b["members"])
        assert members_a & members_b <= set(child["members"]) <= members_a | members_b
    for name in ("rate", "order", "members"):
        assert sum(all(np.any(child[name] != parent[name]) for parent in parents) for *parents, child in triples) > 10


def test_each_part_of_dict_gets_its_own_mutation():
    triples = list(create_decoded_children(crossover_rate=0, mutation="swap", mutation_rate=0.025))
    for name in ("order", "members"):
        assert 3 < sum((child[name] != parent[name]).any() for parent, _, child in triples) < 50
    moved_counts = np.bincount([(child["order"] != parent["order"]).sum() for parent, _, child in triples])
    assert moved_counts[2] > 2 * moved_counts[3:].sum()


@pytest.mark.parametrize(
    ("mutation", "index", "other_index", "expected"),
    [
        (permutation.SWAP, 4, 1, [0, 4, 2, 3, 1, 5]),
        (permutation.INSERT, 1, 4, [0, 2, 3, 4, 1, 5]),
        (permutation.INSERT, 5, 0, [5, 0, 1, 2, 3, 4]),
        (permutation.INVERSION, 4, 1, [0, 4, 3, 2, 1, 5]),
        (permutation.INVERSION, 0, 2, [2, 1, 0, 3, 4, 5]),
    ],
)
def test_permutation_move_gives_expected_order(mutation, index, other_index, expected):
    genome = np.arange(6, dtype=np.uint64)
    permutation.apply_move(genome, mutation, index, other_index)
    assert genome.tolist() == expected


@pytest.mark.parametrize(
    ("space", "operators"),
    [
        (raypga.Real(0, 1, 3), {"crossover": "pmx"}),
        (raypga.Permutation(5), {"crossover": "two_point"}),
        (raypga.Categorical([1, 2], 3), {"crossover": "sbx"}),
        (raypga.Binary(5), {"mutation": "swap"}),
    ],
)
def test_operator_of_other_encoding_raises_usage_error(space, operators):
    with pytest.raises(UsageError, match="does not apply"):
        create_children(space, **operators)
