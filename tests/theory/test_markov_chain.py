import itertools
from collections import Counter

import numpy as np
import pytest

from raypga import theory
from raypga.errors import UsageError


def compute_square(x):
    return x * x


def create_chain(**overrides):
    defaults = {"shape": (2, 2), "bits": 2, "fitness": compute_square, "mutation_rate": 0.1}
    return theory.cellular_chain(**defaults | overrides)


def approximate_golden(expected):
    return pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("overrides", "source_grid", "target_grid", "probability"),
    [
        ({"bits": 1}, (1, 1, 0, 0), (1, 1, 1, 1), 0.2025),
        ({"bits": 1}, (1, 0, 0, 1), (1, 1, 1, 1), 0.0625),
        ({}, (0, 1, 2, 3), (3, 3, 3, 3), 0.00455625),
        ({"pooled": True}, (0, 1, 2, 3), (3, 3, 3, 3), 0.0410063),
    ],
)
def test_transition_matrix_matches_golden_values(overrides, source_grid, target_grid, probability):
    chain = create_chain(**overrides)
    assert chain.matrix[chain.state(source_grid), chain.state(target_grid)] == approximate_golden(probability)


@pytest.mark.parametrize(
    ("overrides", "all_optimal", "any_optimal", "mean"),
    [
        ({}, 0.171364, 0.893150, 6.17870),
        ({"pooled": True}, 0.367286, 0.962223, 7.32307),
        ({"mutation_rate": 0.5}, 0.00390625, 1 - 0.75**4, 3.5),
        ({"mutation_rate": 0.01}, 0.841983, None, 8.67926),
        ({"mutation_rate": 0.0001}, 0.998306, None, 8.99684),
        ({"bits": 3}, 0.0570213, 0.735196, 31.4538),
        ({"shape": (2, 3)}, 0.103955, None, 6.80774),
        ({"shape": (3, 3), "bits": 1}, 0.193443, None, 0.832798),
        ({"fitness": int.bit_count}, 0.171477, None, 1.51457),
        ({"fitness": int.bit_count, "ties": "random"}, 0.172506, None, 1.51676),
        ({"elitist": True}, 1, 1, 9),
    ],
)
def test_stationary_distribution_matches_golden_values(overrides, all_optimal, any_optimal, mean):
    chain = create_chain(**overrides)
    stationary = chain.stationary()
    np.testing.assert_allclose(chain.advance(stationary), stationary, atol=1e-12)
    outlook = chain.outlook(stationary)
    assert (outlook.all_optimal, outlook.mean_fitness) == approximate_golden((all_optimal, mean))
    assert any_optimal is None or outlook.any_optimal == approximate_golden(any_optimal)


def test_advance_from_uniform_start_matches_golden_values():
    chain = create_chain()
    means = [chain.outlook(chain.advance(generations=count)).mean_fitness for count in (1, 2, 3)]
    assert means == approximate_golden([4.25, 4.78996, 5.15869])


def test_composed_chains_model_a_cooling_schedule():
    distribution = None
    for rate in (1 / 2, 1 / 4, 1 / 8, 1 / 16):
        chain = create_chain(mutation_rate=rate)
        distribution = chain.advance(distribution)
    outlook = chain.outlook(distribution)
    assert (outlook.all_optimal, outlook.mean_fitness) == approximate_golden((0.0996386, 5.16399))


def test_elitist_chain_absorption_time_matches_golden_value():
    assert create_chain(elitist=True).generations_to_optimum() == approximate_golden(4.69954)


@pytest.mark.parametrize("rate", [0.01, 0.5, 0.9])
def test_transition_matrix_is_stochastic_and_positive(rate):
    matrix = create_chain(mutation_rate=rate).matrix
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    assert matrix.min() >= min(rate, 1 - rate) ** 8 * (1 - 1e-9)


def test_state_count_matches_golden_values():
    assert [theory.state_count(cells=4, bits=2), theory.state_count(cells=16, bits=5)] == [35, 1503232609098]


def test_crossover_distribution_matches_enumerating_parents_and_masks():
    shares = np.random.default_rng(0).dirichlet(np.ones(8))
    expected = np.zeros(8)
    for own, mate, mask in itertools.product(range(8), repeat=3):
        expected[theory.masked_child(own=own, mate=mate, mask=mask)] += shares[own] * shares[mate] / 8
    np.testing.assert_allclose(theory.after_crossover(shares=shares), expected)


@pytest.mark.parametrize("rate", [0.1, 0.7])
def test_offspring_bounds_are_tight(rate):
    lower_bound, upper_bound = theory.offspring_bounds(bits=3, mutation_rate=rate)
    single_string_shares = theory.offspring_shares(shares=np.eye(8)[5], mutation_rate=rate)
    assert (single_string_shares.min(), single_string_shares.max()) == approximate_golden((lower_bound, upper_bound))
    for shares in np.random.default_rng(0).dirichlet(np.full(8, 0.3), size=20):
        mixture_shares = theory.offspring_shares(shares=shares, mutation_rate=rate)
        assert lower_bound <= mixture_shares.min() <= mixture_shares.max() <= upper_bound


def test_transition_probability_equals_pooled_chain_lumped_by_counts():
    grid, chain = [[0, 1], [2, 3]], create_chain(pooled=True)
    merged = Counter()
    for target_grid, probability in zip(chain.grids, chain.matrix[chain.state(grid)], strict=True):
        merged[tuple(theory.string_counts(grid=[target_grid], bits=2))] += probability
    selected = theory.selection_shares(grid=grid, bits=2, fitness=compute_square)
    children = theory.offspring_shares(shares=selected, mutation_rate=0.1)
    assert len(merged) == theory.state_count(cells=4, bits=2)
    for counts, probability in merged.items():
        assert theory.transition_probability(counts=counts, shares=children) == approximate_golden(probability)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda: create_chain(shape=(4, 4), bits=5), r"2\*\*80 states"),
        (lambda: create_chain(shape=(1, 13), bits=1), "at most 12 bits"),
        (lambda: create_chain(shape=4), "rows, columns"),
        (lambda: create_chain(mutation_rate=1.5), "mutation_rate=1.5"),
        (lambda: create_chain(fitness=lambda x: np.nan), "NaN"),
        (lambda: create_chain(mutation_rate=0).stationary(), "depends on the start"),
        (lambda: create_chain().state((0, 1, 2, 4)), "from 0 to 3"),
        (lambda: create_chain().advance([1.0]), "256 probabilities"),
        (lambda: theory.state_count(cells=10**6, bits=80), "too many"),
        (lambda: theory.string_counts(grid=[[0]], bits=80), "bits=80"),
        (lambda: theory.after_crossover(shares=[0.5, 0.6]), "sum to 1"),
    ],
)
def test_invalid_or_oversized_arguments_are_rejected(compute, message):
    with pytest.raises(UsageError, match=message):
        compute()
