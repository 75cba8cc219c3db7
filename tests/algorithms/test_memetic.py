from itertools import pairwise

import numpy as np
import pytest

import raypga
from raypga.algorithms import memetic
from raypga.algorithms.base import ProblemInfo
from raypga.core.deme import ACTIVE, CONVERGENCE_STATUS, POPULATION_CHANGED, STAGNATED, create_deme
from raypga.core.rng import create_rng
from raypga.errors import UsageError


def create_deme_with_open_batch(size):
    """Return a deme whose row i has genome i and value 10 * i, and its state after the first `ask_address`."""
    problem_info = ProblemInfo(raypga.Binary(16))
    deme = create_deme(np.arange(size, dtype=np.uint64)[:, None].copy(), 1, create_rng(1))
    deme.scores[:] = [[0, 10 * row] for row in range(size)]
    algorithm = raypga.Memetic(crossover=lambda a, b: a, mutation_rate=0).resolve_defaults(problem_info)
    state = algorithm.create_state(problem_info, deme).state
    assert memetic.ask(deme, state) == size
    return deme, state


def test_each_individual_is_parent_once_and_mate_once():
    deme, _ = create_deme_with_open_batch(9)
    parents = deme.candidates[:, 0].astype(int)
    assert sorted(parents) == sorted(deme.mate_indices) == list(range(9))
    assert (parents != deme.mate_indices).all()


def test_child_replaces_parent_unless_worse_infeasible_or_duplicate():
    deme, state = create_deme_with_open_batch(5)
    children = [(100, 0, 1), (101, 0, 10), (102, 0, 5), (0, 0, 0), (104, 1, -50)]  # Genome, violation, value.
    for row, parent in enumerate(state.mating_order):
        deme.candidates[row], deme.candidate_scores[row] = children[parent][0], children[parent][1:]
    memetic.tell(deme, state)
    assert deme.genomes[:, 0].tolist() == [0, 101, 102, 3, 4]
    assert deme.scores[:, 1].tolist() == [0, 10, 5, 30, 40]


def test_deme_stagnates_without_improvement_and_resumes_after_migration():
    deme, state = create_deme_with_open_batch(100)  # The candidates' scores stay infinite.
    statuses = []
    for has_population_changed in (0, 0, 0, 1):
        deme.counters[POPULATION_CHANGED] = has_population_changed
        memetic.tell(deme, state)
        statuses.append(deme.counters[CONVERGENCE_STATUS])
    assert statuses == [ACTIVE, ACTIVE, STAGNATED, ACTIVE]


@pytest.mark.parametrize(
    ("f", "space", "target"),
    [
        (lambda x: x.sum(), raypga.Binary(20), 0),
        (lambda x: sum(a > b for a, b in pairwise(x)), raypga.Permutation(6), 0),
        (lambda x: x @ x, raypga.Real(-1, 1, size=2), 1e-3),
    ],
)
def test_built_in_operators_reach_target(f, space, target):
    result = raypga.minimize(f, space, algorithm=raypga.Memetic(), seed=1, target=target, max_evaluations=20_000)
    assert result.stop == "target"


def test_population_of_one_raises_usage_error():
    with pytest.raises(UsageError, match="population=1"):
        raypga.Memetic(population=1)
