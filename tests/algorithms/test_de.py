import numba
import numpy as np
import pytest

import raypga
from raypga.algorithms.base import ProblemInfo
from raypga.core.deme import create_deme
from raypga.core.rng import create_rng
from raypga.errors import UsageError
from raypga.jit.function_pointers import call_address
from raypga.problems.functions import rastrigin, rosenbrock

INLINE_KEYWORDS = {"backend": "inline", "workers": 1, "seed": 1}


@numba.njit
def call_kernel(address, return_prototype, deme, state):
    return call_address(address, return_prototype, (deme, state))


def create_deme_with_open_batch(algorithm, space, size=30):
    generator = np.random.default_rng(0)
    deme = create_deme(space.sample_genomes(size, generator), 1, create_rng(0))
    deme.scores[:, 0], deme.scores[:, 1] = generator.integers(2, size=size), generator.integers(5, size=size)
    bound_algorithm = algorithm.create_state(ProblemInfo(space), deme)
    bound_algorithm.state.archive[:] = space.sample_genomes(size, generator).view(float)
    assert call_kernel(bound_algorithm.ask_address, 0, deme, bound_algorithm.state) == size
    return deme, bound_algorithm


@pytest.mark.parametrize("gene_count", [1, 7, 40])
def test_candidates_match_naive_formula(gene_count):
    deme, bound_algorithm = create_deme_with_open_batch(raypga.DE(), raypga.Real(-1, 2, gene_count))
    state, genomes = bound_algorithm.state, deme.genomes.view(float)
    random_bytes = state.random_bytes.view(np.uint8)
    for row, (x, (pbest, minuend_row, subtrahend_code, forced_gene), (weight, rate)) in enumerate(
        zip(genomes, state.donor_indices, state.sampled_parameters, strict=True)
    ):
        assert minuend_row != row and subtrahend_code != 2 * minuend_row
        subtrahend = (state.archive if subtrahend_code % 2 else genomes)[subtrahend_code // 2]
        mutant = x + weight * ((genomes[pbest] - x) + (genomes[minuend_row] - subtrahend))
        mutant = np.where(mutant < -1, (x - 1) / 2, np.where(mutant > 2, (x + 2) / 2, mutant))
        is_from_mutant = (random_bytes[4 * row :][:gene_count] < int(256 * rate)) | (
            np.arange(gene_count) == forced_gene
        )
        np.testing.assert_array_equal(deme.candidates.view(float)[row], np.where(is_from_mutant, mutant, x))


def test_candidate_replaces_parent_unless_worse():
    deme, bound_algorithm = create_deme_with_open_batch(raypga.DE(), raypga.Real(-1, 2, 3))
    deme.candidate_scores[:] = np.random.default_rng(1).integers((2, 5), size=(30, 2))
    is_replaced = np.array(
        [new <= old for new, old in zip(deme.candidate_scores.tolist(), deme.scores.tolist(), strict=True)]
    )
    parents = deme.genomes.copy()
    call_kernel(bound_algorithm.tell_address, True, deme, bound_algorithm.state)
    np.testing.assert_array_equal(deme.genomes, np.where(is_replaced[:, None], deme.candidates, parents))
    np.testing.assert_array_equal(bound_algorithm.state.archive[is_replaced], parents.view(float)[is_replaced])


@pytest.mark.parametrize("space", [raypga.Integer(0, 1, 3), raypga.Categorical(list("abcde"), 2)], ids=repr)
def test_discrete_candidate_is_valid_and_differs_from_parent(space):
    deme, _ = create_deme_with_open_batch(raypga.DE(), space, 200)
    candidates = deme.candidates.view(float)
    assert (candidates == np.rint(candidates).clip(space.gene_bounds.low, space.gene_bounds.high)).all()
    assert (deme.candidates != deme.genomes).any(axis=1).all()


def test_fixed_parameters_are_not_adapted():
    _, bound_algorithm = create_deme_with_open_batch(raypga.DE(weight=0.7, crossover_rate=0.0), raypga.Real(0, 1, 5))
    assert (bound_algorithm.state.sampled_parameters == (0.7, 0.0)).all()


@pytest.mark.parametrize(("f", "unsuitable_rate"), [(rastrigin, 0.9), (rosenbrock, 0.1)])
def test_crossover_rate_adapts_to_separable_and_nonseparable_fitness(f, unsuitable_rate):
    def get_best_value(algorithm):
        model = raypga.Islands(demes=1, deme_size=50)
        return raypga.minimize(
            f, raypga.Real(-5, 6, 15), algorithm=algorithm, model=model, max_generations=900, **INLINE_KEYWORDS
        ).fun

    assert get_best_value(raypga.DE()) < 1e-6 < get_best_value(raypga.DE(crossover_rate=unsuitable_rate))


@pytest.mark.parametrize("arguments", [{"weight": 0}, {"weight": "best"}, {"crossover_rate": 1.5}])
def test_invalid_parameter_error_names_parameter(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        raypga.DE(**arguments)
