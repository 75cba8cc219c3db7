"""QuasiNewton, CoordinateSearch, QuadraticCMAES and BasinHopping."""

import contextlib
import itertools
import math
import threading

import numpy as np
import pytest
from assertions import assert_same_answer
from scipy.optimize import NonlinearConstraint

import raypga
from raypga.algorithms.local.hopping import OptimumArchive
from raypga.algorithms.local.lbfgs import InverseHessian
from raypga.algorithms.local.quadratic_cmaes import compute_rank_correlation
from raypga.spaces import convert_space

INLINE = {"backend": "inline", "workers": 1, "seed": 1}
BOX = raypga.Real(-4, 5, 4)
SHIFT = np.array([1.3, -2.1, 0.4, 3.2])
AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0] * np.array([1, 5, 20, 100])[:, None]
CONSTRAINTS = [NonlinearConstraint(np.sum, 1, 1), lambda x: [x[0] * x[0] - 0.25, x[1] - 9]]
ALGORITHMS = [
    raypga.QuasiNewton(),
    raypga.CoordinateSearch(),
    raypga.QuadraticCMAES(),
    raypga.BasinHopping(),
    raypga.BasinHopping("cmaes"),
]


def compute_ellipsoid(x):
    return float(np.sum((AXES @ (x - SHIFT)) ** 2))


def compute_rastrigin(x):
    z = x - np.resize(SHIFT, len(x))
    return float(np.sum(z * z + 10 * (1 - np.cos(2 * np.pi * z))))


def compute_distance(x):
    return float(np.sum((x - SHIFT) ** 2))


@pytest.mark.parametrize("pair_count", [1, 7, 30])
def test_inverse_hessian_matches_dense_bfgs_updates(pair_count):
    generator = np.random.default_rng(pair_count)
    diagonal, vector, steps = (
        generator.uniform(1, 2, 6),
        generator.normal(size=6),
        generator.normal(size=(pair_count, 6)),
    )
    changes, hessian = steps * generator.uniform(1, 9, steps.shape), InverseHessian(diagonal, is_preconditioned=False)
    for step, change in zip(steps, changes, strict=True):
        hessian.add_pair(step, change)
        hessian.add_pair(step, -change)  # Negative curvature, which is ignored.
    expected = np.diag(diagonal) * (steps[-1] @ changes[-1]) / (changes[-1] ** 2 @ diagonal)
    for step, change in zip(steps[-20:], changes[-20:], strict=True):
        projection = np.eye(6) - np.outer(step, change) / (step @ change)
        expected = projection @ expected @ projection.T + np.outer(step, step) / (step @ change)
    np.testing.assert_allclose(hessian.multiply_vector(vector), expected @ vector, rtol=1e-8)


def test_rank_correlation_matches_count_of_pairs():
    first, second = np.random.default_rng(0).integers(5, size=(2, 12)).astype(float)
    signs = [np.sign((first[i] - first[j]) * (second[i] - second[j])) for i, j in itertools.combinations(range(12), 2)]
    assert compute_rank_correlation(first, second) == pytest.approx(np.mean(signs))


def test_archive_keeps_distinct_optima_and_hops_within_the_space():
    space = convert_space(
        {"x": BOX, "n": raypga.Integer(0, 5), "c": raypga.Categorical(list("abc")), "k": raypga.Real(2, 2)}
    )
    archive, generator = OptimumArchive(space.gene_bounds, False), np.random.default_rng(0)
    genes = space.sample_genomes(4, generator).view(float)
    results = [archive.add_optimum(genes[row], np.array([0.0, value])) for row, value in enumerate([3, 1, 2, 2])]
    assert results == [True, True, False, False] and not archive.add_optimum(genes[0], np.array([0.0, 0.5]))
    assert archive.scores[:, 1].tolist() == [0.5, 1, 2]
    for _ in range(200):
        genome = archive.draw_hop(generator)[0].view(np.uint64)
        np.testing.assert_array_equal(space.encode(space.decode(genome[None])[0]), genome)


@pytest.mark.parametrize(
    ("algorithm", "f", "space", "budget"),
    [
        (raypga.QuasiNewton(), compute_ellipsoid, BOX, 150),
        (raypga.QuasiNewton(), compute_ellipsoid, raypga.Real(-1e9, 1e9, 4), 400),
        (raypga.QuadraticCMAES(), compute_ellipsoid, BOX, 60),
        (raypga.CoordinateSearch(), compute_rastrigin, raypga.Real(-4, 5, 40), 40 * 150),
        (raypga.BasinHopping(), compute_rastrigin, raypga.Real(-4, 5, 2), 3000),
        (None, compute_rastrigin, raypga.Real(-4, 5, 40), 40 * 250),
    ],
)
def test_algorithm_solves_its_class_of_problem(algorithm, f, space, budget):
    assert raypga.minimize(f, space, algorithm=algorithm, target=1e-8, max_evaluations=budget, **INLINE).fun <= 1e-8


def test_optimum_on_the_bounds_is_exact():
    result = raypga.minimize(
        compute_distance, raypga.Real(0, 1, 4), algorithm=ALGORITHMS[0], max_evaluations=60, **INLINE
    )
    assert result.x[[0, 1, 3]].tolist() == [1, 0, 1] and result.x[2] == pytest.approx(0.4)


def simulate_with_constraints(x):
    return {"fun": compute_distance(x), "constraints": [x[0] * x[0] - 0.25], "equalities": [x.sum() - 1]}


@pytest.mark.parametrize("form", ["functions", "dict", "vectorized", "stream", "optimizer"])
def test_sqp_receives_each_constraint_through_every_path(form):
    keywords = {"seed": 1, "max_evaluations": 90, "equality_tolerance": 1e-6}
    if form == "optimizer":
        optimizer = raypga.Optimizer(BOX, constraints=CONSTRAINTS, **keywords)
        while candidate := optimizer.ask():
            optimizer.tell(candidate, compute_distance(candidate.x))
        result = optimizer.get_result()
    else:
        f, keywords = (
            (simulate_with_constraints, keywords)
            if form == "dict"
            else (compute_distance, keywords | {"constraints": CONSTRAINTS})
        )
        if form == "vectorized":
            f, keywords["vectorized"] = (lambda xs: np.sum((xs - SHIFT) ** 2, axis=1)), True
            keywords["constraints"] = [
                NonlinearConstraint(lambda xs: xs.sum(axis=1), 1, 1),
                lambda xs: xs[:, 0] ** 2 - 0.25,
            ]
        result = raypga.minimize(f, BOX, asynchronous=form == "stream", record=True, **keywords | INLINE)
    expected = np.r_[0.5, SHIFT[1:] - (SHIFT[1:].sum() - 0.5) / 3]
    assert result.feasible and result.x == pytest.approx(expected, abs=1e-5)
    assert all(name.isprintable() for name in result.evaluations)


@pytest.mark.parametrize(
    ("algorithm", "f", "max_count"),
    [
        (raypga.QuasiNewton(), lambda x: float(np.floor(x - SHIFT) @ np.floor(x - SHIFT)), 30),
        (raypga.QuasiNewton(), lambda x: compute_distance(x) + np.random.default_rng(x.view(np.uint64)).normal(), 120),
        (raypga.QuasiNewton(), lambda x: math.nan, 15),
        (raypga.CoordinateSearch(), compute_ellipsoid, 7),
    ],
    ids=["stepped", "noisy", "failing", "coupled"],
)
def test_unsuitable_function_ends_the_first_round_quickly(algorithm, f, max_count):
    counts = []

    def count_evaluations(x):
        counts.append(0)
        return f(x) if len(counts) > 1 else 1e9

    result = raypga.minimize(
        count_evaluations, BOX, algorithm=[algorithm, raypga.DE()], max_evaluations=300, noisy=False, **INLINE
    )
    assert result.history["evaluations"][result.history["round"] == 1].max() <= 8 + max_count


@pytest.mark.parametrize(("algorithm", "constraints"), [(ALGORITHMS[2], None), (ALGORITHMS[3], CONSTRAINTS[1])])
def test_resumed_stream_repeats_no_genome_and_equals_uninterrupted_one(algorithm, constraints, tmp_path):
    def run_optimizer(checkpoint, restart_counts):
        keywords = {"algorithm": algorithm, "constraints": constraints, "seed": 2, "workers": 3, "noisy": False}
        outstanding, keys = [], []
        for stop_count in restart_counts:
            with raypga.Optimizer(BOX, max_evaluations=70, checkpoint=checkpoint, **keywords) as optimizer:
                for _ in outstanding:  # A resume hands out the untold candidates again.
                    optimizer.ask()
                while len(keys) < stop_count:
                    outstanding += optimizer.ask(3 - len(outstanding))
                    candidate = outstanding.pop(len(keys) % len(outstanding))
                    optimizer.tell(candidate.id, compute_rastrigin(candidate.x))
                    keys.append(candidate.x.tobytes())
                result = optimizer.get_result()
        return result.fun, keys

    expected = run_optimizer(None, [70])
    assert run_optimizer(tmp_path / "run.ckpt", [19, 44, 70]) == expected and len(set(expected[1])) == 70


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=repr)
def test_interrupted_run_on_a_mixed_space_equals_uninterrupted_run(algorithm, tmp_path):
    space = {"x": raypga.Real(-4, 5, 3), "n": raypga.Integer(0, 5), "c": raypga.Categorical([2, 0, 1])}
    calls, interrupted_calls = itertools.count(), set()

    def f(x):
        if next(calls) in interrupted_calls:
            raise KeyboardInterrupt
        return compute_rastrigin(x["x"]) + (x["n"] - 2) ** 2 + x["c"]

    keywords = {"algorithm": algorithm, "max_evaluations": 150, "constraints": lambda x: x["x"][0] - 1, **INLINE}
    expected = raypga.minimize(f, space, **keywords)
    calls, interrupted_calls = itertools.count(), {23, 71}
    for _ in range(3):
        with contextlib.suppress(KeyboardInterrupt):
            result = raypga.minimize(f, space, checkpoint=tmp_path / "run.ckpt", **keywords)
    assert_same_answer(result, expected)
    assert not any(thread.name == "raypga-solver" for thread in threading.enumerate())


def test_hopping_moves_integers_along_a_constraint():
    space = {"count": raypga.Integer(1, 200), "size": raypga.Real(0, 400)}
    keywords = {"algorithm": raypga.BasinHopping(), "max_evaluations": 1500, "target": 2 * 57 + 1e-6, **INLINE}
    result = raypga.minimize(
        lambda x: x["count"] + x["size"], space, constraints=lambda x: 1 - x["count"] * x["size"] / 57**2, **keywords
    )
    assert result.x["count"] == 57 and result.stop == "target"


def test_local_search_continues_from_immigrants():
    model = raypga.Islands(demes=2, deme_size=20, epoch=5, topology="full")
    keywords = {"model": model, "max_evaluations": 1500, **INLINE}
    mixed = raypga.minimize(compute_rastrigin, BOX, algorithm=[raypga.DE(), raypga.QuasiNewton()], **keywords)
    assert mixed.fun == pytest.approx(0.99495906 * round(mixed.fun), abs=1e-4) and mixed.fun < 4


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"space": raypga.Binary(8)}, "requires Real"),
        ({"space": BOX, "improve": lambda x: x}, "must evaluate its own candidates"),
        ({"space": raypga.Real(0, 1, 400), "constraints": np.sum}, "at most 300 variables"),
    ],
)
def test_unsupported_problem_is_rejected(keywords, message):
    with pytest.raises(raypga.UsageError, match=message):
        raypga.minimize(np.sum, algorithm=raypga.QuasiNewton(), **keywords)


def test_cmaes_learns_unordered_choices():
    costs = np.random.default_rng(0).permuted(np.tile(np.arange(6.0), (8, 1)), axis=1)
    space = {"c": raypga.Categorical(range(6), 8), "x": BOX}

    def f(x):
        return costs[np.arange(8), x["c"]].sum() + compute_distance(x["x"])

    assert raypga.minimize(f, space, algorithm=raypga.CMAES(), max_evaluations=2000, **INLINE).fun < 1e-6
