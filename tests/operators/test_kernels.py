import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from raypga import Binary
from raypga.core.rng import create_rng, draw_poisson, generate_word, shuffle_array
from raypga.operators import binary
from raypga.operators.selection import select_best_rows, select_by_tournament, select_group_winners
from raypga.problems import Trap

few_examples = settings(derandomize=True, deadline=None, max_examples=40)
SIGNIFICANCE_LEVEL = 1e-4  # The probability that a correct kernel fails a statistical test.


def create_scores(values, violations=0.0):
    return np.column_stack(np.broadcast_arrays(violations, values)).astype(float)


def create_children(space, genomes, crossover, rate=1.0, mutation_rate=0.0, seed=0):
    operators = binary.BinaryOperators(space.size, binary.CROSSOVERS.index(crossover), rate, mutation_rate)
    children = np.zeros_like(genomes)
    binary.generate_binary_offspring(
        operators, genomes, np.arange(len(genomes), dtype=np.int32), children, create_rng(seed)
    )
    return children


def create_complementary_pairs(space, pair_count):
    return np.tile([space.encode(np.zeros(space.size, int)), space.encode(np.ones(space.size, int))], (pair_count, 1))


def test_rng_matches_numpy_sfc64():
    rng = create_rng(5, 2)
    expected = np.random.SFC64(np.random.SeedSequence(5, spawn_key=(2,))).random_raw(50)
    assert [generate_word(rng) for _ in expected] == expected.tolist()


@pytest.mark.parametrize("mean", [0.02, 1.5, 9.0, 400.0])
def test_poisson_matches_reference_distribution(mean):
    rng = create_rng(1)
    draws = np.array([draw_poisson(rng, mean) for _ in range(20_000)])
    levels = np.arange(draws.max() + 1)
    distance = np.abs(np.cumsum(np.bincount(draws)) / len(draws) - stats.poisson.cdf(levels, mean)).max()
    assert distance < stats.kstwo.isf(SIGNIFICANCE_LEVEL, len(draws))


@pytest.mark.parametrize("size", [3, 4])
def test_shuffle_is_uniform_over_permutations(size):
    rng, counts = create_rng(2), dict.fromkeys(itertools.permutations(range(size)), 0)
    for _ in range(6000):
        items = np.arange(size, dtype=np.int32)
        shuffle_array(rng, items)
        counts[tuple(items)] += 1
    assert stats.chisquare(list(counts.values())).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("size", [1, 2, 7])
def test_group_winners_match_naive_reference(size):
    rng = np.random.default_rng(0)
    scores = create_scores(rng.integers(4, size=30), rng.integers(2, size=30))  # Few levels, so ties are common.
    entrants, winners = rng.integers(30, size=(50, size), dtype=np.int32), np.zeros(50, np.int32)
    select_group_winners(scores, entrants.ravel(), size, winners)
    assert winners.tolist() == [min(row, key=lambda index: tuple(scores[index])) for row in entrants]


@pytest.mark.parametrize("size", [2, 4])
def test_tournament_selects_best_once_per_pass(size):
    parents = np.zeros(40, np.int32)
    select_by_tournament(create_scores(np.arange(40)), size, np.arange(40, dtype=np.int32), parents, create_rng(3))
    copy_counts = np.bincount(parents, minlength=40)
    assert copy_counts[0] == copy_counts.max() == size
    assert not copy_counts[-size + 1 :].any()


@pytest.mark.parametrize("population_size", [4, 5])
def test_binary_tournament_matches_naive_shuffles(population_size):
    scores, rng, generator = (
        create_scores([0, 1, 1, 2, 3][:population_size]),
        create_rng(4),
        np.random.default_rng(4),
    )
    counts = np.zeros((2, population_size, population_size))
    for _ in range(6000):
        parents = np.zeros(4, np.int32)
        select_by_tournament(scores, 2, np.arange(population_size, dtype=np.int32), parents, rng)
        pairs = np.concatenate([generator.permutation(population_size)[:4] for _ in range(2)]).reshape(4, 2)
        expected = generator.permutation([min(pair, key=lambda index: scores[index, 1]) for pair in pairs])
        counts[0, parents[0], parents[1]] += 1
        counts[1, expected[0], expected[1]] += 1
    table = counts.reshape(2, -1)
    assert stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue > SIGNIFICANCE_LEVEL


@few_examples
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.data())
def test_best_rows_match_sorting(values, data):
    rows = np.zeros(data.draw(st.integers(0, len(values))), np.int32)
    select_best_rows(create_scores(values), rows)
    assert len(set(rows)) == len(rows)
    assert sorted(values[row] for row in rows) == sorted(values)[: len(rows)]


@few_examples
@given(st.integers(1, 200), st.sampled_from(binary.CROSSOVERS), st.integers(0, 99))
def test_crossover_only_swaps_genes_and_keeps_padding_bits_zero(size, crossover, seed):
    space = Binary(size)
    genomes = space.sample_genomes(6, np.random.default_rng(seed))
    children = create_children(space, genomes, crossover, seed=seed)
    before, after = space.decode_batch(genomes), space.decode_batch(children)
    np.testing.assert_array_equal(before[::2] + before[1::2], after[::2] + after[1::2])
    np.testing.assert_array_equal([space.encode(x) for x in after], children)


@pytest.mark.parametrize("size", [10, 80, 150])
@pytest.mark.parametrize(("crossover", "cut_count"), [("one_point", 1), ("two_point", 2)])
def test_cut_points_are_distinct_and_uniform(size, crossover, cut_count):
    space = Binary(size)
    changes = (
        np.diff(space.decode_batch(create_children(space, create_complementary_pairs(space, 4000), crossover))[::2])
        != 0
    )
    assert (changes.sum(axis=1) == cut_count).all()
    assert stats.chisquare(changes.sum(axis=0)).pvalue > SIGNIFICANCE_LEVEL


def test_crossover_rate_equals_fraction_of_recombined_pairs():
    space = Binary(70)
    is_recombined = space.decode_batch(
        create_children(space, create_complementary_pairs(space, 4000), "uniform", rate=0.3)
    )[::2].any(axis=1)
    assert stats.binomtest(int(is_recombined.sum()), 4000, 0.3).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("rate", [0.001, 0.05, 0.4, 0.7, 1.0])
def test_mutation_flips_each_gene_at_mutation_rate(rate):
    space = Binary(70)
    flips = space.decode_batch(create_children(space, np.zeros((4000, 2), np.uint64), "uniform", 0.0, rate))
    assert stats.binomtest(int(flips.sum()), flips.size, rate).pvalue > SIGNIFICANCE_LEVEL
    assert stats.chisquare(flips.sum(axis=0)).pvalue > SIGNIFICANCE_LEVEL


@few_examples
@given(st.integers(1, 60), st.integers(1, 9), st.integers(0, 99))
def test_packed_and_unpacked_traps_match_definition(block_count, block_size, seed):
    problem = Trap(block_count, block_size)
    xs = (np.random.default_rng(seed).random((8, block_count * block_size)) < 0.85).astype(int)
    one_counts = xs.reshape(8, block_count, block_size).sum(axis=2)
    expected = np.where(one_counts == block_size, block_size, block_size - 1 - one_counts).sum(axis=1).tolist()
    scores = np.zeros((8, 2))
    problem.encoded_kernel(np.array([problem.space.encode(x) for x in xs]), scores, 1.0, *problem.args)
    assert scores[:, 1].tolist() == [problem.evaluate(x) for x in xs] == expected
