import moocore
import numpy as np
import pytest

import raypga
from raypga.core.deme import create_deme
from raypga.core.rng import create_rng
from raypga.errors import UsageError
from raypga.operators import differential
from raypga.problems.multiobjective import DTLZ, ZDT
from raypga.spaces import convert_space

INLINE_KEYWORDS = {"backend": "inline", "workers": 1, "seed": 1}
SPACE_2D = raypga.Real(-4, 4, 2)


def compute_two_spheres(x):
    return x @ x, (x - 2) @ (x - 2)


def assert_valid_front(result, f, is_maximized=False):
    np.testing.assert_array_equal([f(x) for x in result.x], result.fun)
    assert moocore.is_nondominated(result.fun, maximise=is_maximized).all()


@pytest.mark.parametrize("problem", [*map(ZDT, (1, 2, 3, 4, 6)), *map(DTLZ, (1, 2, 3, 4)), DTLZ(2, 5)], ids=repr)
def test_standard_problems_match_pymoo(problem):
    from pymoo.problems import get_problem

    name, size = problem.name.split()
    pymoo_problem = get_problem(name, int(size), *[problem.objectives] * name.startswith("dtlz"))
    xs = problem.space.decode(problem.space.sample_genomes(20, np.random.default_rng(0)))
    np.testing.assert_allclose([problem.evaluate(x) for x in xs], pymoo_problem.evaluate(xs), atol=1e-12)
    np.testing.assert_array_equal([problem.space.low, problem.space.high], pymoo_problem.bounds())


def test_zdt1_front_is_fully_covered():
    result = raypga.solve(ZDT(1), max_evaluations=20_000, **INLINE_KEYWORDS)
    assert_valid_front(result, ZDT(1).evaluate)
    assert moocore.hypervolume(result.fun, ref=[1, 1]) > 0.99 * 2 / 3
    history = result.history
    reference = [history["reference_0"][0], history["reference_1"][0]]
    assert history["hypervolume"][-1] == pytest.approx(moocore.hypervolume(result.fun, ref=reference))
    assert (np.diff(history["hypervolume"]) > -1e-3).all()  # Truncating the archive may lose a little hypervolume.


def test_five_objective_front_converges_and_is_diverse():
    front = raypga.solve(DTLZ(2, objectives=5), max_evaluations=20_000, **INLINE_KEYWORDS).fun
    assert np.median(np.linalg.norm(front, axis=1)) < 1.05
    assert (front.max(axis=0) > 0.9).all()


def test_run_without_stopping_criteria_converges_to_complete_binary_front():
    def count_leading_ones_and_trailing_zeros(x):
        return x.cumprod().sum(), (1 - x[::-1]).cumprod().sum()

    result = raypga.maximize(count_leading_ones_and_trailing_zeros, raypga.Binary(10), objectives=2, **INLINE_KEYWORDS)
    assert result.stop == "converged"
    assert sorted(result.fun.tolist()) == [[one_count, 10 - one_count] for one_count in range(11)]


def test_patience_stops_run_when_front_does_not_improve():
    result = raypga.solve(ZDT(1, 5), patience=15, max_evaluations=200_000, **INLINE_KEYWORDS)
    assert result.stop == "patience"
    assert moocore.hypervolume(result.fun, ref=[1, 1]) > 0.98 * 2 / 3


@pytest.mark.parametrize(
    ("space", "f"),
    [
        (raypga.Permutation(7), lambda x: (x @ np.arange(7), abs(np.diff(x)).sum())),
        (raypga.Permutation(1), lambda x: (1, 2)),
        (raypga.Real(3, 3), lambda x: (x, -x)),
        (
            {"n": raypga.Integer(1, 9), "r": raypga.Real(0, 1), "wood": raypga.Categorical(["oak", "elm"])},
            lambda x: (len(range(x["n"])) + x["r"], 1 / x["n"] + (x["wood"] == "oak")),
        ),
    ],
)
@pytest.mark.parametrize("model", [None, raypga.Islands(1, 5)])
def test_every_encoding_returns_valid_front(space, f, model):
    assert_valid_front(raypga.minimize(f, space, objectives=2, model=model, max_evaluations=600, **INLINE_KEYWORDS), f)


@pytest.mark.parametrize("budget", [1, 7, 151])
def test_short_run_returns_front_of_all_evaluated_points(budget):
    evaluated = []

    def record_and_evaluate(x):
        evaluated.append(compute_two_spheres(x))
        return evaluated[-1]

    result = raypga.minimize(
        record_and_evaluate,
        SPACE_2D,
        objectives=2,
        model=raypga.Islands(1, 100),
        max_evaluations=budget,
        **INLINE_KEYWORDS,
    )
    assert result.nfev == len(evaluated) == budget
    assert sorted(result.fun.tolist()) == sorted(moocore.filter_dominated(np.array(evaluated)).tolist())


def test_front_is_feasible_or_has_minimum_violation():
    def run_search(limit):
        return raypga.minimize(
            compute_two_spheres,
            SPACE_2D,
            objectives=2,
            constraints=lambda x: limit - x[0],
            max_evaluations=3000,
            **INLINE_KEYWORDS,
        )

    satisfiable, unsatisfiable = run_search(1), run_search(5)
    assert satisfiable.feasible and len(satisfiable.x) > 50 and 1 <= satisfiable.x[:, 0].min() < 1.05
    assert not unsatisfiable.feasible and (unsatisfiable.x[:, 0] == 4).all()


def test_failed_evaluations_are_excluded_from_front():
    def evaluate_with_failures(x):
        return (np.nan, 0.0) if x[0] < 0.5 else (np.inf, 50.0) if x[1] > 1.5 else compute_two_spheres(x)

    result = raypga.minimize(evaluate_with_failures, SPACE_2D, objectives=2, max_evaluations=3000, **INLINE_KEYWORDS)
    assert result.failures and len(result.fun) > 50 and np.isfinite(result.fun).all()
    assert np.isfinite(result.history["hypervolume"]).all()


def test_noisy_front_reports_means_of_reevaluations():
    rng = np.random.default_rng(0)
    result = raypga.minimize(
        lambda x: compute_two_spheres(x) + rng.normal(0, 0.5, 2),
        SPACE_2D,
        objectives=2,
        max_evaluations=5000,
        **INLINE_KEYWORDS,
    )
    assert result.noisy and result.nfev <= 5000
    # The minimum of the noisy values is biased by more than 1.
    assert abs(np.mean(result.fun - [compute_two_spheres(x) for x in result.x])) < 0.3


def test_custom_operators_generate_every_child():
    algorithm = raypga.NSGA2(
        crossover=lambda a, b, rng: np.rint((a + b) / 2), mutation=lambda x, rng: np.rint(x) + rng.integers(-1, 2, 2)
    )
    result = raypga.minimize(
        compute_two_spheres, SPACE_2D, objectives=2, algorithm=algorithm, max_evaluations=2000, **INLINE_KEYWORDS
    )
    assert {(0, 8), (1, 5), (2, 2), (5, 1), (8, 0)} <= set(map(tuple, result.fun))


def test_best_emigrants_include_both_extremes_of_front():
    model = raypga.Islands(2, 8, "ring", migration_rate=0.25, emigrants="best")
    scores = np.c_[np.zeros(8), [0, 1, 1, 2, 3, 4, 5, 9], [9, 8, 9, 9, 9, 1, 0, 1]]
    deme = create_deme(np.zeros((8, 1), np.uint64), 2, np.zeros(4, np.uint64))
    assert model.select_emigrants(0, deme._replace(scores=scores), None).scores.tolist() == [[0, 0, 9], [0, 5, 0]]


@pytest.mark.parametrize("model", [None, raypga.Islands(3, 40, "ring", epoch=5, emigrants="best", replace="worst")])
def test_resumed_run_equals_uninterrupted_run(model, tmp_path):
    def run_search(**keywords):
        return raypga.solve(DTLZ(2), model=model, max_evaluations=12_000, **INLINE_KEYWORDS, **keywords)

    # A callback shortens the slices, and the archive is updated after each slice.
    uninterrupted = run_search(callback=lambda _: False)
    for stop_count in (3000, 7000):
        assert (
            run_search(
                checkpoint=tmp_path / "run",
                callback=lambda partial_result, limit=stop_count: partial_result.nfev > limit,
            ).nfev
            < 12_000
        )
    resumed = run_search(checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed.x, uninterrupted.x)
    np.testing.assert_array_equal(resumed.history["hypervolume"], uninterrupted.history["hypervolume"])


def test_single_objective_raises_usage_error():
    with pytest.raises(UsageError, match="objectives=1"):
        raypga.minimize(sum, SPACE_2D, algorithm=raypga.NSGA2())


def test_adaptive_operators_beat_sbx_on_rotated_problem():
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0] * np.logspace(0, 1, 10)
    matrix /= np.linalg.norm(2 * matrix.sum(axis=0))

    def measure_volume_deficit(algorithm):
        result = raypga.minimize(
            lambda xs: np.column_stack([(((xs - center) @ matrix) ** 2).sum(axis=1) for center in (1, -1)]),
            raypga.Real(-5, 5, 10),
            objectives=2,
            vectorized=True,
            algorithm=algorithm,
            max_evaluations=20_000,
            **INLINE_KEYWORDS,
        )
        return 5 / 6 - moocore.hypervolume(result.fun, ref=[1, 1])

    assert measure_volume_deficit(None) < 0.7 * measure_volume_deficit(raypga.NSGA2("sbx"))


@pytest.mark.parametrize("step", [differential.SPARSE_STEP, differential.FULL_STEP, differential.CENTROID_STEP])
def test_differential_step_changes_only_ordinal_genes_within_bounds(step):
    space = convert_space(
        {"r": raypga.Real(0, 1, 3), "n": raypga.Integer(-4, 4), "c": [1, 2, 3], "p": raypga.Permutation(3)}
    )
    genomes, rng = space.sample_genomes(300, np.random.default_rng(0)), create_rng(0)
    children, genes = genomes[:100].copy(), differential.create_ordinal_gene_table(space)
    for child, first, second in zip(children, genomes[100:200], genomes[200:], strict=True):
        differential.apply_differential_step(step, genes, first, second, child, rng)
    values, (low, high, _) = children.view(float), space.gene_bounds
    assert ((low <= values) & (values <= high)).all() and (values[:, 3] % 1 == 0).all()
    assert (children != genomes[:100]).any(axis=0).tolist() == [True] * 4 + [False] * 4
    if step == differential.FULL_STEP:
        parents = genomes.view(float)[:, :3].reshape(3, 100, 3)
        np.testing.assert_allclose(values[:, :3], np.clip(parents[0] + (parents[1] - parents[2]) / 2, 0, 1))
