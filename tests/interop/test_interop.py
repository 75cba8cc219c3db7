import pickle

import numpy as np
import pytest
from scipy import optimize

import raypga
from raypga.interop import as_problem

SHORT_RUN_KEYWORDS = {"seed": 1, "workers": 1, "max_evaluations": 3000}


def test_as_problem_returns_none_for_other_objects():
    assert [as_problem(value) for value in (None, len, "trap", MixedIntegerProblem)] == [None] * 4


# pymoo


@pytest.fixture
def pymoo():
    return pytest.importorskip("pymoo.core.problem")


@pytest.mark.parametrize("name", ["sphere", "g1", "g11", "zdt1", "bnh"])
def test_pymoo_result_matches_pymoo_evaluation(pymoo, name):
    from pymoo.problems import get_problem

    problem, rows = get_problem(name), []
    problem.callback = lambda x, _: rows.append(len(x))
    result = raypga.solve(problem, **SHORT_RUN_KEYWORDS)
    assert sum(rows) == result.nfev and max(rows) > 1
    out = problem.evaluate(result.x, return_as_dictionary=True)
    np.testing.assert_allclose(np.squeeze(out["F"]), result.fun, rtol=1e-12)
    assert result.feasible and np.all(out.get("G", 0) <= 0) and np.all(abs(out.get("H", 0)) <= 1e-4)


def test_pymoo_mixed_variables_keep_their_types(pymoo):
    from pymoo.core import variable

    class MixedProblem(pymoo.ElementwiseProblem):
        def _evaluate(self, x, out):
            assert [type(x[name]) for name in "bcir"] == [bool, str, int, float]
            out["F"] = x["b"] + len(x["c"]) + x["i"] + x["r"]
            out["G"] = 3 - x["i"]

    variables = {
        "b": variable.Binary(),
        "c": variable.Choice(options=["oak", "birch"]),
        "i": variable.Integer(bounds=(0, 9)),
        "r": variable.Real(bounds=(0, 1)),
    }
    result = raypga.solve(MixedProblem(vars=variables, n_ieq_constr=1), **SHORT_RUN_KEYWORDS)
    assert result.x == {"b": False, "c": "oak", "i": 3, "r": pytest.approx(0, abs=1e-3)}


def test_pymoo_integer_binary_and_permutation_variables_map_to_spaces(pymoo):
    from pymoo.problems.single.knapsack import create_random_knapsack_problem
    from pymoo.problems.single.traveling_salesman import create_random_tsp_problem

    class IntegerProblem(pymoo.ElementwiseProblem):
        def _evaluate(self, x, out):
            out["F"] = abs(x - 2.4).sum()

    integer_problem = IntegerProblem(n_var=3, xl=0, xu=5, vtype=int)
    assert raypga.solve(integer_problem, **SHORT_RUN_KEYWORDS).x.tolist() == [2, 2, 2]
    assert sorted(raypga.solve(as_problem(integer_problem, raypga.Permutation(3)), **SHORT_RUN_KEYWORDS).x) == [0, 1, 2]
    assert raypga.solve(create_random_knapsack_problem(10), **SHORT_RUN_KEYWORDS).x.dtype == bool
    assert sorted(raypga.solve(create_random_tsp_problem(7), **SHORT_RUN_KEYWORDS).x) == list(range(7))
    with pytest.raises(raypga.UsageError, match="xl and xu"):
        raypga.solve(IntegerProblem(n_var=3))


# pygmo, whose problems need only have the right methods.


class MixedIntegerProblem:
    """Minimise x + n subject to x = 0.25 and n >= 2.5, for an integer n."""

    call_count = 0

    def fitness(self, x):
        assert x.dtype == float and x[1] == int(x[1])
        self.call_count += 1
        return [x[0] + x[1], x[0] - 0.25, 2.5 - x[1]]

    def get_bounds(self):
        return [0, 0], [1, 9]

    def get_nix(self):
        return 1

    get_nec = get_nic = get_nix


def test_pygmo_fitness_is_called_once_per_evaluation():
    problem = MixedIntegerProblem()
    result = raypga.solve(problem, **SHORT_RUN_KEYWORDS)
    assert result.feasible and result.x == pytest.approx([0.25, 3], abs=1.1e-4)
    assert problem.call_count == result.nfev


def test_noise_is_detected_in_constrained_problem():
    class NoisyProblem(MixedIntegerProblem):
        def fitness(self, x):
            return np.add(super().fitness(x), [generator.normal(), 0, 0])

    generator = np.random.default_rng(0)
    assert raypga.solve(NoisyProblem(), **SHORT_RUN_KEYWORDS).noisy


def test_built_in_pygmo_problems_are_picklable_and_solved():
    pygmo = pytest.importorskip("pygmo")
    for problem in (
        pygmo.rosenbrock(3),
        pygmo.problem(pygmo.minlp_rastrigin(2, 2)),
        pygmo.problem(MixedIntegerProblem()),
    ):
        result = raypga.solve(pickle.loads(pickle.dumps(as_problem(problem))), **SHORT_RUN_KEYWORDS)
        wrapped = problem if isinstance(problem, pygmo.problem) else pygmo.problem(problem)
        assert wrapped.fitness(result.x)[0] == result.fun
    assert raypga.solve(pygmo.zdt(1, 5), **SHORT_RUN_KEYWORDS).fun.shape[1] == 2
    assert as_problem(pygmo.de()) is None


# ioh


def test_ioh_problem_keeps_its_sense_and_counts_every_evaluation():
    ioh = pytest.importorskip("ioh")
    for problem in (ioh.get_problem(1, 1, 3), ioh.get_problem(2, 1, 12, ioh.ProblemClass.PBO)):
        result = raypga.solve(problem, **SHORT_RUN_KEYWORDS)
        assert result.fun == problem.state.current_best.y == pytest.approx(problem.optimum.y, abs=1e-3)
        assert result.nfev == problem.state.evaluations


def test_ioh_problem_is_picklable_unless_modified():
    ioh = pytest.importorskip("ioh")
    problem = ioh.get_problem(8, 3, 4)
    assert pickle.loads(pickle.dumps(as_problem(problem))).evaluate([1, 2, 3, 4]) == problem([1, 2, 3, 4])
    problem.invert()
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(as_problem(problem))


# SciPy


def minimize(f=optimize.rosen, x0=(0, 0), bounds=((-2, 2),) * 2, options=None, **keywords):
    options = {"seed": 1, "workers": 1, "maxfev": 5000} | (options or {})
    return optimize.minimize(f, x0, method=raypga.scipy_method, bounds=bounds, options=options, **keywords)


def test_scipy_method_returns_optimize_result():
    scipy_result = minimize(lambda x, shift: optimize.rosen(x - shift), args=(0.5,), bounds=optimize.Bounds(-2, 2))
    assert isinstance(scipy_result, optimize.OptimizeResult) and scipy_result.success and scipy_result.nfev == 5000
    assert scipy_result.x == pytest.approx([1.5, 1.5], abs=1e-3) and scipy_result.fun == scipy_result.result.fun


def test_x0_is_evaluated_first_and_clipped_to_bounds():
    assert minimize(x0=[1, 7], bounds=[(-1, 1)] * 2, options={"maxfev": 1}).x.tolist() == [1, 1]


@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "ineq", "fun": lambda x: x.sum() - 1},
        optimize.LinearConstraint([[1, 1]], 1, np.inf),
        [optimize.NonlinearConstraint(np.sum, 1, 9)],
    ],
)
def test_scipy_constraints_are_satisfied(constraint):
    assert minimize(lambda x: x @ x, constraints=constraint).x == pytest.approx([0.5, 0.5], abs=1e-2)


def test_infeasible_result_reports_failure():
    assert not minimize(constraints=optimize.NonlinearConstraint(np.sum, 9, 10)).success


def test_integrality_yields_integer_values():
    scipy_result = minimize(lambda x: abs(x - 0.7).sum(), options={"integrality": [True, False]})
    assert scipy_result.x[0] == 1 and scipy_result.x[1] == pytest.approx(0.7, abs=1e-3)


def test_both_scipy_callback_signatures_are_supported():
    def stop_search(intermediate_result):
        assert intermediate_result.fun == optimize.rosen(intermediate_result.x)
        raise StopIteration

    seen = []
    assert minimize(callback=seen.append).success and seen[0].shape == (2,)
    scipy_result = minimize(callback=stop_search)
    assert (scipy_result.status, scipy_result.success) == (99, False) and scipy_result.nfev < 5000


def test_unsupported_scipy_arguments_raise_or_warn():
    for bounds in (None, [(0, None), (0, 1)], [(0, 1)] * 3):
        with pytest.raises(raypga.UsageError, match="bounds"):
            minimize(bounds=bounds)
    with pytest.raises(raypga.UsageError, match="max_seconds"):
        minimize(options={"max_second": 1})
    with pytest.warns(RuntimeWarning, match="jac"):
        minimize(jac=optimize.rosen_der)


def test_converted_problems_give_same_result_on_ray(pymoo):
    ioh = pytest.importorskip("ioh")
    from pymoo.problems import get_problem

    keywords = {"seed": 1, "max_evaluations": 300, "algorithm": raypga.DE(), "model": raypga.MasterSlave(20)}
    with raypga.local_cluster(2):
        for problem in (get_problem("g1"), MixedIntegerProblem(), ioh.get_problem(8, 3, 4)):
            inline_result, ray_result = (
                raypga.solve(problem, backend=backend, **keywords) for backend in ("inline", "ray")
            )
            assert (inline_result.x.tolist(), inline_result.fun, inline_result.violation) == (
                ray_result.x.tolist(),
                ray_result.fun,
                ray_result.violation,
            )
        counted = ioh.get_problem(1, 1, 3)
        assert raypga.solve(counted, **keywords).nfev == counted.state.evaluations
