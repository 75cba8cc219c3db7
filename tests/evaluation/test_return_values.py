"""Values that the user's functions return, and genomes that the user supplies, are read without loss."""

import math
import sys

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.spatial.distance import cdist

import raypga
from raypga import Binary, Categorical, EvaluationError, Integer, Real, UsageError

BOX = Real(-5, 5, size=3)


def minimize(f, space=BOX, **keywords):
    return raypga.minimize(f, space, **{"seed": 1, "max_evaluations": 3000, "backend": "inline"} | keywords)


def compute_sphere(x):
    return x @ x


def compute_sphere_rows(rows):
    return (rows * rows).sum(axis=1)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("buffer", [np.zeros(1), [0.0]], ids=["array", "list"])
def test_constraint_that_reuses_its_buffer_is_met(buffer, vectorized):
    def fill_buffer(x):
        buffer[0] = 1 - x[0]
        return buffer

    f = compute_sphere_rows if vectorized else compute_sphere
    result = minimize(f, constraints=fill_buffer, vectorized=vectorized)
    assert result.feasible and 1 <= result.x[0] < 1.01


HALF_SPACE_FORMS = {
    "loop": lambda rows: np.array([r.sum() - 1 for r in rows]),
    "list": lambda rows: [r.sum() - 1 for r in rows],
    "list_of_rows": lambda rows: [[r.sum() - 1, r.max() - 9] for r in rows],
    "einsum": lambda rows: np.einsum("ij->i", rows) - 1,
    "cdist": lambda rows: cdist(rows, [[-5, -5, -5]], "cityblock") - 16,
    "columns": lambda rows: np.array([rows.sum(axis=1) - 1, rows[:, 0] - 9]),
    "genome": lambda x: x.sum() - 1,
    "genome_list": lambda x: [x[0] + x[1] + x[2] - 1, x[0] - 9, x[1] - 9],
    "genome_broadcast": lambda x: x - x + x.sum() - 1,
}


@pytest.mark.parametrize("name", HALF_SPACE_FORMS)
def test_constraint_beside_vectorized_fitness_gives_the_optimum(name):
    result = minimize(lambda rows: compute_sphere_rows(rows - 1), vectorized=True, constraints=HALF_SPACE_FORMS[name])
    assert result.feasible and result.x.sum() <= 1 + 1e-12
    assert result.x == pytest.approx([1 / 3] * 3, abs=0.02)


@pytest.mark.parametrize("population", [2, 3, 4])
@pytest.mark.parametrize("name", HALF_SPACE_FORMS)
def test_constraint_form_is_detected_when_batch_size_equals_another_dimension(name, population):
    keywords = {"algorithm": raypga.GA(), "model": raypga.MasterSlave(population), "max_evaluations": 200}
    result, expected = (
        minimize(lambda rows: -rows.sum(axis=1), vectorized=True, constraints=HALF_SPACE_FORMS[form], **keywords)
        for form in (name, "genome")
    )
    assert result.fun == pytest.approx(expected.fun)


@pytest.mark.parametrize(
    ("constraint", "vectorized"),
    [
        (lambda x: [x[1] - 5, x[0] >= 1], False),
        (lambda x: (x[1] - 5, [True]), False),
        (lambda x: -1.0 if x[0] < 0 else False, False),
        (lambda rows: [rows[:, 1] - 5, rows[:, 0] >= 1], True),
    ],
)
def test_boolean_constraint_value_is_rejected_in_any_position(constraint, vectorized):
    with pytest.raises(EvaluationError, match="<= 0 where x is feasible"):
        minimize(compute_sphere_rows if vectorized else compute_sphere, constraints=constraint, vectorized=vectorized)


@pytest.mark.parametrize("vectorized", [False, True])
def test_masked_values_are_failures(vectorized):
    result = minimize(lambda x: np.ma.sqrt(x[..., :1] - 1) + 3, vectorized=vectorized)
    assert result.fun == pytest.approx(3, abs=0.05) and result.x[0] >= 1 and result.failures


def test_masked_objective_column_is_a_failure():
    result = minimize(lambda rows: (np.ma.sqrt(rows[:, 0] - 1), rows[:, 1]), vectorized=True, objectives=2)
    assert (result.x[:, 0] >= 1).all()


def test_complex_value_is_rejected():
    with pytest.raises(EvaluationError, match="must return one number"):
        minimize(lambda x: np.complex128(x[0] + 1j))


def test_jitted_operator_may_return_a_view_of_its_argument():
    def run(jit):
        return minimize(jit(lambda x: (x[0] - 1) ** 2 + (x[2] + 2) ** 2), improve=jit(lambda x: x[::-1]), noisy=False)

    np.testing.assert_array_equal(run(numba.njit).x, run(lambda f: f).x)


@pytest.mark.parametrize("size", [None, 2])
def test_container_choices_stay_as_declared(size):
    def append_and_count(x):
        layers = (x if size is None else x[0])["layers"]
        layers.append(0)
        return len(layers)

    choices = [{"layers": [1], "mask": np.ones(2)}, {"layers": [1, 2], "mask": np.ones(2)}]
    initial = choices[1] if size is None else [choices[1]] * 2
    result = minimize(append_and_count, Categorical(choices, size), initial=initial, max_evaluations=100)
    assert result.fun == 2 and not result.noisy
    assert (result.x if size is None else result.x[0])["layers"] == choices[0]["layers"] == [1]


@pytest.mark.parametrize("form", ["plain", "python_int", "vectorized", "jitted"])
def test_integer_value_that_float64_would_round_is_rejected(form):
    f = {
        "plain": lambda x: 2**60 + x.sum(),
        "python_int": lambda x: 2**70 + int(x.sum()),
        "vectorized": lambda rows: 2**60 + rows.sum(axis=1),
        "jitted": numba.njit(lambda x: 2**60 + x.sum()),
    }[form]
    with pytest.raises(EvaluationError, match="float64 cannot hold exactly"):
        minimize(f, Binary(20), target=2**60, vectorized=form == "vectorized")


@pytest.mark.parametrize("penalty", [sys.maxsize, 10**30])
def test_large_constant_penalty_is_accepted(penalty):
    assert minimize(lambda x: penalty if x[0] else int(x.sum()), Binary(10)).fun == 0


@pytest.mark.parametrize("keywords", [{"initial": 2**60 + 1}, {"target": 2**60 + 1}])
def test_integer_argument_that_float64_would_round_is_rejected(keywords):
    with pytest.raises(UsageError, match="exactly"):
        minimize(float, Integer(0, 2**62), **keywords)


TABLE = pd.DataFrame({"depth": [3, 4], "note": ["a", "b"], "rate": [0.25, 0.5]})


@pytest.mark.parametrize(
    ("space", "initial", "expected"),
    [
        (Real(0, 5, size=2), TABLE[["depth", "rate"]], [[3, 0.25], [4, 0.5]]),
        (Real(0, 5), TABLE[["rate"]], [0.25, 0.5]),
        ({"rate": Real(0, 1), "depth": Integer(1, 9)}, TABLE, [{"rate": 0.25, "depth": 3}, {"rate": 0.5, "depth": 4}]),
        ({"rate": Real(0, 1), "depth": Integer(1, 9)}, TABLE.iloc[1], [{"rate": 0.5, "depth": 4}]),
    ],
)
def test_initial_reads_pandas_objects_by_row_and_column_name(space, initial, expected):
    calls = []
    minimize(lambda x: calls.append(x) or 0, space, initial=initial, max_evaluations=10)
    np.testing.assert_equal(calls[: len(expected)], expected)


def test_unsupported_forms_are_rejected_by_name():
    with pytest.raises(UsageError, match="sense="):
        raypga.Problem(lambda x: (1, 2), BOX, sense=["min", "best"], objectives=2)
    with pytest.raises(UsageError, match="dict of columns"):
        minimize(numba.njit(lambda x: x["a"]), {"a": Real(0, 1)}, vectorized=True)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e13])
@pytest.mark.parametrize("form", ["dict", "linear"])
def test_equality_tolerance_follows_the_scale(scale, form):
    constraint = {
        "dict": {"type": "eq", "fun": lambda x: x.sum() - scale},
        "linear": LinearConstraint([[1, 1]], scale, scale),
    }[form]
    space = Real(0, 10 * scale, size=2)
    result = minimize(lambda x: -x[0] / scale - x[1] / scale, space, constraints=constraint, max_evaluations=5000)
    assert result.feasible and result.x.sum() == pytest.approx(scale, rel=0.01)


def test_wide_bounds_do_not_loosen_an_equality():
    result = minimize(np.sum, Real(-1e7, 1e7, size=2), constraints={"type": "eq", "fun": lambda x: x.sum() - 1})
    assert result.feasible and abs(result.x.sum() - 1) <= 1.001e-4


def test_equality_tolerance_keyword_overrides_the_default():
    result = minimize(np.sum, constraints={"type": "eq", "fun": lambda x: x.sum() - 1}, equality_tolerance=0.5)
    assert result.fun == pytest.approx(0.5, abs=1e-3)


def compute_barrier(x):
    if x[0] <= x[1]:
        raise ValueError("math domain error")
    return -math.log(x[0] - x[1])


@pytest.mark.parametrize("form", ["plain", "jitted", "vectorized"])
def test_exception_at_an_infeasible_genome_does_not_end_the_run(form):
    jit = numba.njit if form == "jitted" else lambda f: f
    f = (lambda rows: list(map(compute_barrier, rows))) if form == "vectorized" else jit(compute_barrier)
    result = minimize(f, constraints=jit(lambda x: 0.1 - x[0] + x[1]), vectorized=form == "vectorized")
    assert result.feasible and result.failures and result.fun == pytest.approx(-math.log(10), abs=1e-3)


def test_exception_at_a_feasible_genome_ends_the_run():
    with pytest.raises(EvaluationError, match="domain error"):
        minimize(compute_barrier, constraints=lambda x: x[2])


def test_violation_guides_the_search_where_the_fitness_is_undefined():
    def compute_distance(x):
        return np.linalg.norm(x - 2) - 0.01

    assert minimize(lambda x: x[0] if compute_distance(x) <= 0 else np.nan, constraints=compute_distance).feasible


@pytest.mark.parametrize("vectorized", [False, True])
def test_keep_feasible_keeps_the_fitness_from_infeasible_genomes(vectorized):
    margins = []

    def record_margin(x):
        margins.extend(np.atleast_1d(x[..., 0] - x[..., 1]))
        return np.log(x[..., 0] - x[..., 1])

    constraint = NonlinearConstraint(lambda x: x[0] - x[1], 0.1, np.inf, keep_feasible=True)
    result = minimize(record_margin, constraints=constraint, vectorized=vectorized)
    assert min(margins) >= 0.1 and not result.failures and result.fun == pytest.approx(math.log(0.1), abs=0.01)


def test_first_traceback_of_each_exception_type_is_logged(caplog):
    raised = []

    def raise_by_region(x):
        if abs(x[0]) > 2:
            raised.append(NameError if x[0] > 0 else KeyError)
            raise raised[-1]("misspelled")
        return x @ x

    result = minimize(raise_by_region, on_error="worst")
    warnings = [record for record in caplog.records if record.levelname == "WARNING"]
    assert sorted(record.exc_info[0].__name__ for record in warnings) == ["KeyError", "NameError"]
    assert "in raise_by_region" in caplog.text and result.failures == len(raised)
