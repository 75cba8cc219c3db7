import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypga
from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.cmaes import kernels, linear_algebra
from raypga.core.deme import GENERATION, POPULATION_CHANGED, create_deme
from raypga.core.rng import create_rng
from raypga.errors import UsageError
from raypga.jit.function_pointers import call_address
from raypga.problems.functions import sphere

INLINE_KEYWORDS = {"backend": "inline", "workers": 1, "seed": 1}


@numba.njit
def call_kernel(address, return_prototype, deme, state):
    return call_address(address, return_prototype, (deme, state))


@pytest.mark.parametrize("size", [1, 2, 5, 23])
def test_linear_algebra_matches_numpy(size):
    generator = np.random.default_rng(size)
    matrix = np.atleast_2d(np.corrcoef(generator.normal(size=(size, 3 * size))))
    upper, vector = np.zeros((size, size)), generator.normal(size=size)
    assert linear_algebra.factorize_cholesky(np.triu(matrix), upper, np.zeros(size))
    np.testing.assert_allclose(upper, np.linalg.cholesky(matrix).T, atol=1e-12)
    product = np.zeros(size)
    linear_algebra.add_weighted_rows(product, 0, vector, upper, size)
    np.testing.assert_allclose(product, vector @ upper, atol=1e-12)
    linear_algebra.whiten_vector(upper, product)
    np.testing.assert_allclose(product, vector, atol=1e-12)


def test_cholesky_returns_false_for_singular_matrix():
    assert not linear_algebra.factorize_cholesky(np.ones((3, 3)), np.zeros((3, 3)), np.zeros(3))


@settings(derandomize=True, deadline=None)
@given(st.floats(-4, 3), st.floats(0.01, 0.5))
def test_bound_map_inverts_and_reflects_every_value(value, margin):
    position = kernels._invert_bound_map.py_func(value, -4.0, 3.0, margin)
    assert map_into_bounds(position, margin) == pytest.approx(value, abs=1e-12)
    assert map_into_bounds(2 * (3 + margin) - position, margin) == pytest.approx(value, abs=1e-12)


@numba.njit
def map_into_bounds(position, margin):
    return kernels._map_into_bounds(position, -4.0, 3.0, margin)


def test_mean_and_correlation_match_reference_update():
    space, generator = raypga.Real(-1e3, 1e3, 5), np.random.default_rng(0)
    deme = create_deme(np.zeros((12, 5), np.uint64), 1, create_rng(0))
    deme.counters[POPULATION_CHANGED] = 1
    bound_algorithm = raypga.CMAES(step=1e-4, diagonal=False).create_state(ProblemInfo(space), deme)
    state, rates = bound_algorithm.state, bound_algorithm.state.rates

    def update_path(path, rate, displacement):
        return (1 - rate) * path + np.sqrt(rate * (2 - rate) * rates.effective_parent_count) * displacement

    for generation in range(10):
        deme.counters[GENERATION] = generation
        call_kernel(bound_algorithm.ask_address, 0, deme, state)
        deme.candidate_scores[:, 0], deme.candidate_scores[:, 1] = 0, generator.random(12)
        covariance = state.correlation + np.triu(state.correlation, 1).T
        ranked = deme.candidates.view(float)[np.argsort(deme.candidate_scores[:, 1])]
        steps = (ranked - state.mean) / state.std_devs
        mean_shift = state.weights.clip(0) @ steps
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), mean_shift)
        step_path = update_path(state.step_path, rates.step_path, whitened)
        should_update_path = step_path @ step_path < (1 - (1 - rates.step_path) ** (2 * generation + 2)) * 5 * (
            2 + 4 / 6
        )
        path = update_path(state.path, rates.path, mean_shift * should_update_path)
        squared_norms = (steps @ np.linalg.inv(covariance) * steps).sum(axis=1)
        weights = np.where(state.weights > 0, state.weights, state.weights * 5 / squared_norms)
        covariance *= 1 - rates.rank_one - rates.rank_mu * state.weights.sum()
        covariance += rates.rank_one * np.outer(path, path) + rates.rank_mu * (steps.T * weights) @ steps
        call_kernel(bound_algorithm.tell_address, True, deme, state)
        np.testing.assert_allclose(state.mean, state.weights.clip(0) @ ranked, atol=1e-12)
        np.testing.assert_allclose(state.step_path, step_path, atol=1e-9)
        std_devs = np.sqrt(np.diag(covariance))
        np.testing.assert_allclose(state.correlation, np.triu(covariance / np.outer(std_devs, std_devs)), atol=1e-9)


def count_ellipsoid_evaluations(algorithm, axes):
    scaled_axes = axes * 1e3 ** np.linspace(0, 1, len(axes))
    options = {"vectorized": True, "target": 1e-8, "max_evaluations": 20_000}
    space = raypga.Real(-5, 5, len(axes))
    return raypga.minimize(
        lambda x: (((x - 1) @ scaled_axes) ** 2).sum(axis=1), space, algorithm=algorithm, **options, **INLINE_KEYWORDS
    ).nfev


def test_only_full_covariance_learns_rotation():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
    assert count_ellipsoid_evaluations(raypga.CMAES(), rotation) < 7000
    assert count_ellipsoid_evaluations(raypga.CMAES(diagonal=True), np.eye(10)) < 4000
    assert count_ellipsoid_evaluations(raypga.CMAES(diagonal=True), rotation) == 20_000


def test_default_is_diagonal_and_improves_in_high_dimensions():
    assert raypga.CMAES().resolve_defaults(ProblemInfo(raypga.Real(0, 1, 200))).diagonal is False
    result = raypga.minimize(sphere, raypga.Real(-5, 5, 100_000), max_evaluations=200, **INLINE_KEYWORDS)
    assert result.plan.rounds[0].algorithms == (raypga.CMAES(diagonal=True),)
    assert result.fun < 0.5 * 100_000 * 25 / 3  # Half the expected value of a random point.


def test_optimum_near_small_bound_of_huge_range_keeps_precision():
    options = {"algorithm": raypga.CMAES(), "target": 1e-9, "max_evaluations": 100_000}
    assert (
        raypga.minimize(lambda x: abs(x - 3).sum(), raypga.Real(0, 1e307, 2), **options, **INLINE_KEYWORDS).fun <= 1e-9
    )


def test_neutral_direction_keeps_state_finite():
    model = raypga.Islands(demes=1, deme_size=10)
    options = {"algorithm": raypga.CMAES(), "model": model, "max_generations": 3000}
    result = raypga.minimize(lambda x: abs(x[0] - x[1]) ** 0.1, raypga.Real(-5, 5, 3), **options, **INLINE_KEYWORDS)
    assert np.isfinite(result.populations[0]).all() and abs(result.x[0] - result.x[1]) < 1e-9


@pytest.mark.parametrize("arguments", [{"step": 0}, {"step": 2}, {"diagonal": "yes"}])
def test_invalid_parameter_error_names_parameter(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        raypga.CMAES(**arguments)
