"""The numerics of the model-assisted search, without the engine."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize

from raypga.algorithms.surrogate import gaussian_process, history
from raypga.algorithms.surrogate.encoding import PointEncoding
from raypga.algorithms.surrogate.gaussian_process import INITIAL_VARIANCES, Features, fit_model
from raypga.algorithms.surrogate.local_models import create_variances, fit_local_models
from raypga.algorithms.surrogate.metric import Metric, compute_hessian_update
from raypga.algorithms.surrogate.search import SurrogateSearch, get_initial_sample_count
from raypga.algorithms.surrogate.targets import find_penalties, warp_values
from raypga.algorithms.surrogate.trust_region import minimize_model
from raypga.spaces.numeric import CATEGORICAL, INTEGER, REAL, GeneBounds

pytestmark = pytest.mark.filterwarnings("error")


def create_bounds(*genes):
    low, high, gene_types = zip(*genes, strict=True)
    return GeneBounds(np.array(low, float), np.array(high, float), np.array(gene_types, np.int8))


def create_box(size):
    return create_bounds(*[(-5, 5, REAL)] * size)


MIXED = create_bounds((-5, 5, REAL), (0, 3, CATEGORICAL), (2, 2, REAL), (-4, 4, INTEGER), (-1, 3, REAL))
SPACES = {
    "one real": create_box(1),
    "reals": create_box(3),
    "mixed": MIXED,
    "integers": create_bounds(*[(-9, 9, INTEGER)] * 3),
    "categories": create_bounds(*[(0, 4, CATEGORICAL)] * 4),
    "extreme bounds": create_bounds(
        (-(2.0**400), 2.0**400, REAL), (0, 5e-324, REAL), (1, 1 + 4e-16, REAL), (-(2.0**63), 2.0**63, INTEGER)
    ),
}


def create_search(bounds, seed=0, is_noisy=False):
    return SurrogateSearch(bounds, np.random.SeedSequence(seed), is_noisy)


def run_search(search, function, count, worker_count=1):
    """Return the genes and scores of `count` results, in random order. `function` may omit the violation."""
    generator = np.random.default_rng(0)
    pending = [search.propose_candidate() for _ in range(worker_count - 1)]
    all_genes, all_scores = [], []
    for _ in range(count):
        pending.append(search.propose_candidate())
        genes = pending.pop(generator.integers(worker_count))
        scores = function(genes)
        all_genes.append(genes)
        all_scores.append(np.array(scores if isinstance(scores, tuple) else (0, scores), float))
        search.record_result(genes, all_scores[-1])
    return np.array(all_genes), np.array(all_scores)


def find_best_value(bounds, function, count, worker_count=1):
    _, scores = run_search(create_search(bounds), function, count, worker_count)
    return scores[scores[:, 0] == 0, 1].min()


def compute_sphere(x):
    return ((x - 1.3) ** 2).sum()


# The Gaussian process against a naive one.

MISMATCH_DISTANCE = 0.7


def compute_kernel(first, second, gene_axes, first_scale=1.0):
    """`first_scale` multiplies the first coordinate in the radial term."""
    (x, x_categories), (y, y_categories) = first, second
    match = np.mean(x_categories == y_categories) if len(x_categories) else 1.0
    distance = np.sqrt((x - y) ** 2 @ [first_scale**2, 1, 1] + MISMATCH_DISTANCE * (1 - match))
    distance /= gaussian_process._RADIAL_LENGTH
    components = [1, x @ y, (x @ x) * (y @ y), (x @ y) ** 2, (x @ gene_axes) ** 2 @ (y @ gene_axes) ** 2]
    components.append((1 + distance + distance**2 / 3) * np.exp(-distance))
    if len(x_categories):
        components += [match, match * (x @ y)]
    return INITIAL_VARIANCES[: len(components)] @ components


def compute_covariance(rows, gene_axes, first_scale=1.0):
    covariance = np.array(
        [[compute_kernel(first, second, gene_axes, first_scale) for second in rows] for first in rows]
    )
    return covariance + np.diag([INITIAL_VARIANCES[-2:] @ [1, (x @ x) ** 3] for x, _ in rows])


def predict_naively(rows, targets, query, gene_axes):
    covariance = compute_covariance(rows, gene_axes)
    return np.array([compute_kernel(query, row, gene_axes) for row in rows]) @ np.linalg.solve(covariance, targets)


@pytest.mark.parametrize("category_count", [0, 2])
def test_model_equals_naive_gaussian_process(category_count):
    generator = np.random.default_rng(1)
    features = Features(generator.normal(size=(15, 3)), generator.integers(2, size=(15, category_count)).astype(float))
    gene_axes, targets = generator.normal(size=(3, 3)), generator.normal(size=14)
    training = Features(*(array[1:] for array in features))
    fit = fit_model(training, MISMATCH_DISTANCE, gene_axes, targets[None], np.zeros(1), INITIAL_VARIANCES)
    query, *rows = zip(*features, strict=True)

    assert fit.model.predict(features)[0] == pytest.approx(predict_naively(rows, targets, query, gene_axes))
    assert fit.residuals[0] == pytest.approx(targets[0] - predict_naively(rows[1:], targets[1:], rows[0], gene_axes))

    def compute_mean_log_likelihood(first_scale):
        covariance = compute_covariance(rows, gene_axes, first_scale)
        return (
            -(np.log(targets @ np.linalg.solve(covariance, targets)) + np.linalg.slogdet(covariance)[1] / len(rows)) / 2
        )

    expected_slope = (compute_mean_log_likelihood(1.0001) - compute_mean_log_likelihood(0.9999)) / 0.0002
    assert fit.scale_gradient[0, 0] == pytest.approx(expected_slope, rel=1e-4)

    coordinates, categories = query
    gradient, hessian = fit.model.compute_derivatives(coordinates, categories)
    expected_gradient = approx_fprime(coordinates, lambda x: fit.model.predict(Features(x[None], categories[None]))[0])
    expected_hessian = approx_fprime(coordinates, lambda x: fit.model.compute_derivatives(x, categories)[0])
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)
    np.testing.assert_allclose(hessian, expected_hessian, atol=1e-5)


def fit_repeatedly(points, values):
    size = points.shape[1]
    frame, variances = Metric(np.ones(size), np.eye(size)).create_frame(np.full(size, 0.5), 0.5), create_variances()
    for _ in range(20):
        result = fit_local_models(frame, 0.0, points, np.column_stack([np.zeros(len(values)), values]), variances)
    return result


def test_accuracy_separates_quadratic_from_noise():
    generator = np.random.default_rng(2)
    points = generator.random((80, 3))
    assert fit_repeatedly(points, (points @ [1, 2, 3]) ** 2)[1].accuracy > 0.99
    assert fit_repeatedly(points, generator.normal(size=80))[1].accuracy < 0.1


def test_model_minimum_equals_bounded_minimum_of_quadratic():
    generator = np.random.default_rng(3)
    matrix, points = generator.normal(size=(4, 4)) + 2 * np.eye(4), generator.random((60, 4))

    def compute_quadratic(x):
        return (((x - [1.2, 0.4, 0.5, 0.6]) @ matrix) ** 2).sum(axis=-1)

    models, _ = fit_repeatedly(points, compute_quadratic(points))
    point = minimize_model(models, PointEncoding(create_box(4)), np.full(4, 0.5), 10.0, 0.0)
    expected = minimize(compute_quadratic, np.full(4, 0.5), bounds=[(0, 1)] * 4, tol=1e-12).x
    np.testing.assert_allclose(point, expected, atol=1e-3)


def test_metric_converges_to_inverse_hessian():
    rotation = np.linalg.qr(np.random.default_rng(4).normal(size=(3, 3)))[0]
    hessian, metric = (rotation * [1e-3, 1, 1e3]) @ rotation.T, Metric(np.ones(3), np.eye(3))
    for _ in range(20):
        axes = metric.create_frame(np.zeros(3), 1.0).axes
        metric = metric.stretch_axes(compute_hessian_update(axes @ hessian @ axes.T))
    np.testing.assert_allclose(axes @ hessian @ axes.T, np.eye(3), atol=1e-6)


def test_warps_are_monotonic_and_finite():
    rows, log_priors = warp_values(np.array([-1e-300, 0, 1e-300, 1, 2, 1e300]))
    assert np.isfinite(log_priors).all()
    assert (np.diff(rows) >= 0).all()
    np.testing.assert_allclose(rows.std(axis=1), 1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 2, 1e9, 1e9, np.inf], [2, 3, 4]), ([1, 2, 1e9, np.inf], [3]), ([1, 2, 3, 3], []), ([1, 1, 5, 5], [])],
)
def test_only_repeated_distant_maximum_is_penalty(values, expected):
    assert np.flatnonzero(find_penalties(np.array(values, float))).tolist() == expected


# Invariants.

DEGENERATE_FUNCTIONS = {
    "constant": lambda x, generator: 7.0,
    "plateaus": lambda x, generator: np.floor(abs(x).max()),
    "all failures": lambda x, generator: (np.inf, np.inf),
    "never feasible": lambda x, generator: (1 + abs(x).sum(), np.inf),
    "subnormal": lambda x, generator: 5e-324 * generator.integers(4),
    "extreme scores": lambda x, generator: (
        generator.choice([0, 0, 0, 5e-324, 1, 1.7e308]),
        generator.choice(
            [-np.inf, -1.7e308, 0, 1e-300, generator.normal(), 1e300, np.inf], p=[0.01, 0.01] + [0.196] * 5
        ),
    ),
}


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("name", DEGENERATE_FUNCTIONS)
def test_proposals_are_valid_and_distinct_on_degenerate_data(space, name):
    bounds, generator = SPACES[space], np.random.default_rng(5)
    genes, _ = run_search(create_search(bounds), lambda x: DEGENERATE_FUNCTIONS[name](x, generator), 60, 16)
    assert genes.dtype == np.float64
    assert ((bounds.low <= genes) & (genes <= bounds.high)).all()
    discrete_genes = genes[:, bounds.gene_types != REAL]
    assert (discrete_genes == np.rint(discrete_genes)).all()
    assert not np.signbit(discrete_genes[discrete_genes == 0]).any()
    assert len(np.unique(genes, axis=0)) == len(genes)


def test_proposals_without_results_are_distinct():
    search = create_search(MIXED)
    genes, _ = run_search(search, compute_sphere, 40)
    genes = np.vstack([genes, *(search.propose_candidate() for _ in range(1000))])
    assert len(np.unique(genes, axis=0)) == len(genes)


@pytest.mark.parametrize(
    ("bounds", "genome_count"),
    [(create_bounds((-3, 3, INTEGER), (0, 4, CATEGORICAL), (0, 2, INTEGER)), 105), (create_bounds((1, 1, REAL)), 1)],
)
def test_small_space_is_exhausted_before_any_repeat(bounds, genome_count):
    search = create_search(bounds)
    genes, _ = run_search(search, compute_sphere, genome_count + 10)
    assert len(np.unique(genes[:genome_count], axis=0)) == genome_count
    assert search.has_converged


@pytest.mark.parametrize("is_noisy", [False, True])
def test_repeated_external_results_are_accepted(is_noisy):
    search = create_search(create_box(2), is_noisy=is_noisy)
    for index in range(50):
        search.record_result(np.ones(2), np.array([0.0, index % 3]))
        assert np.isfinite(search.propose_candidate()).all()


@pytest.mark.parametrize(
    ("space", "is_noisy"), [("reals", False), ("mixed", False), ("mixed", True), ("categories", False)]
)
def test_restored_search_continues_identically(space, is_noisy):
    def compute_scores(x):
        return max(0.0, x[0] - 1), round(compute_sphere(x), 1)

    search, restored = create_search(SPACES[space], 1, is_noisy), create_search(SPACES[space], 1, is_noisy)
    expected_dtypes = {name: array.dtype for name, array in search.get_state().items()}
    pending = []
    for _ in range(100):
        state = restored.get_state()
        assert {name: array.dtype for name, array in state.items()} == expected_dtypes
        restored = create_search(SPACES[space], 2, is_noisy)
        restored.set_state(state)
        pending.append(search.propose_candidate())
        assert restored.propose_candidate().tobytes() == pending[-1].tobytes()
        if len(pending) > 6:
            genes = pending.pop(0)
            search.record_result(genes, np.array(compute_scores(genes)))
            restored.record_result(genes, np.array(compute_scores(genes)))


def test_state_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "MAX_FINGERPRINT_COUNT", 256)
    monkeypatch.setattr(history, "MAX_PENDING_COUNT", 32)
    search, generator = create_search(create_box(2)), np.random.default_rng(6)
    for index, genes in enumerate(generator.uniform(-5, 5, (3000, 2))):
        search.record_result(genes, np.array([0.0, -index]))
        if index % 30 == 0:
            search.propose_candidate()
    assert max(len(array) for array in search.get_state().values()) <= 256


def test_parallelism_ignores_lost_proposals():
    proposals = history.ProposalHistory()
    for index in range(1000):
        proposals.add_proposal(index)
        proposals.add_proposal(10_000 + index)
        if index >= 15:
            proposals.add_result(index - 15)
    assert proposals.parallelism == pytest.approx(16)


# Convergence.


@pytest.mark.parametrize("worker_count", [1, 16])
def test_rotated_ellipsoid_is_solved(worker_count):
    axes = np.linalg.qr(np.random.default_rng(7).normal(size=(5, 5)))[0] * np.logspace(0, 2, 5)
    assert find_best_value(create_box(5), lambda x: (((x - 1.3) @ axes) ** 2).sum(), 250, worker_count) < 1e-8


def test_optimum_in_corner_is_exact():
    assert find_best_value(create_box(6), lambda x: x @ np.arange(1, 7), 50) == -105


def test_mixed_optimum_is_found():
    def compute_value(x):
        return (x[0] - 0.3 * x[3]) ** 2 + [2, 1, 3, 0][int(x[1])] + (x[3] + 2) ** 2 + (x[4] - 1) ** 2

    assert find_best_value(MIXED, compute_value, 200, 4) < 1e-6


def test_optimum_on_constraint_is_found():
    assert find_best_value(create_box(4), lambda x: (max(0.0, compute_sphere(x) - 1), (x - 1.3).sum()), 250, 4) < -1.999


@pytest.mark.parametrize("failure_scores", [(np.inf, np.inf), (0.0, 1e300)])
def test_optimum_at_failed_region_is_found(failure_scores):
    assert find_best_value(create_box(3), lambda x: failure_scores if x[0] > 0.3 else compute_sphere(x), 250, 4) < 1.01


def test_noise_is_averaged():
    generator, search = np.random.default_rng(8), create_search(create_box(3), is_noisy=True)
    run_search(search, lambda x: compute_sphere(x) + generator.normal(), 300, 16)
    assert compute_sphere(10 * search.get_state()["run_incumbent"] - 5) < 0.1


def test_better_external_result_moves_search():
    def compute_two_basins(x):
        return min(compute_sphere(x), 100 * ((x + 4) ** 2).sum() - 1)

    search = create_search(create_box(3))
    run_search(search, compute_two_basins, 30)
    search.record_result(np.full(3, -4.02), np.array([0, compute_two_basins(np.full(3, -4.02))]))
    assert run_search(search, compute_two_basins, 150)[1][:, 1].min() < -0.999


def test_search_converges_after_unsuccessful_restarts():
    search = create_search(create_box(2))
    run_search(search, lambda x: compute_sphere(x) + 1, get_initial_sample_count(2) + 20)
    assert not search.has_converged
    run_search(search, lambda x: compute_sphere(x) + 1, 500)
    assert search.has_converged
