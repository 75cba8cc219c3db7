"""A costly fitness is searched without a generation barrier. These runs are inline, or on a simulated clock."""

import heapq
import itertools
import random
import time
from dataclasses import replace

import numpy as np
import pytest
from assertions import assert_same_answer

import raypga
from raypga import DE, GA, Binary, Categorical, Integer, Islands, Optimizer, Permutation, Plan, Real
from raypga.planning import streaming
from raypga.planning.plan import Costs

BOX = Real(-5, 5, size=3)


def compute_sphere(x):
    return float((x - 1) @ (x - 1))


CASES = {
    "reals": (compute_sphere, BOX, {}),
    "target": (compute_sphere, BOX, {"target": 0.05}),
    "bits": (lambda x: -x.sum(), Binary(9), {}),
    "permutation": (lambda x: abs(x - np.arange(8)).sum(), Permutation(8), {}),
    "dict": (lambda x: x["a"] ** 2 + (x["b"] == "u"), {"a": Real(-1, 1), "b": Categorical(["u", "v"])}, {}),
    "failures": (lambda x: np.nan if x[0] > 2 else compute_sphere(x), BOX, {}),
    "front": (lambda x: (x @ x, compute_sphere(x)), BOX, {"objectives": 2}),
    "islands": (compute_sphere, BOX, {"model": Islands(3, 6, "ring", epoch=2), "algorithm": [DE(), GA()]}),
}


def create_costly(f, calls):
    def call_slowly(x, **keywords):
        calls.append(repr(x))
        time.sleep(0.006)
        return f(x, **keywords)

    return call_slowly


def create_lagged_plan(worker_count, lag):
    return Plan((), Costs(1.0), worker_count, pilot_size=8, lag=lag, first_wave_size=lag)


def simulate_workers(optimizer, f, worker_count, seed):
    """Return the points evaluated, and the utilization up to the last start, under log-normal durations."""
    rng, running, xs, now, intervals = np.random.default_rng(seed), [], [], 0.0, []
    while True:
        for candidate in optimizer.ask(worker_count - len(running)):
            intervals.append((now, now + rng.lognormal(-0.5, 1)))
            heapq.heappush(running, (intervals[-1][1], candidate.id, candidate.x))
        if not running:
            last_start = intervals[-1][0]
            return xs, sum(min(end, last_start) - start for start, end in intervals) / worker_count / last_start
        now, candidate_id, x = heapq.heappop(running)
        xs.append(x)
        optimizer.tell(candidate_id, f(x))


@pytest.mark.parametrize("name", CASES)
def test_asynchronous_run_repeats_inline_from_its_seed_and_plan(name):
    f, space, keywords = CASES[name]
    optimizer = Optimizer(space, workers=7, max_evaluations=120, asynchronous=True, **keywords)
    xs, utilization = simulate_workers(optimizer, f, 7, 0)
    result = optimizer.get_result()
    assert utilization == pytest.approx(1) and len(result.plan.order) == len(xs)
    plan = Plan.from_json(result.plan.to_json())
    repeated = raypga.minimize(f, space, seed=result.seed, plan=plan, max_evaluations=120, backend="inline", **keywords)
    assert_same_answer(repeated, result)


@pytest.mark.parametrize("name", [name for name in CASES if name != "islands"])
def test_fixed_lag_gives_one_answer_in_any_completion_order(name):
    f, space, keywords = CASES[name]
    keywords = keywords | {"seed": 3, "plan": create_lagged_plan(4, 10), "max_evaluations": 100}
    expected = raypga.minimize(f, space, backend="inline", **keywords)
    for seed in range(2):
        optimizer = Optimizer(space, **keywords)
        simulate_workers(optimizer, f, 4, seed)
        assert_same_answer(optimizer.get_result(), expected)


@pytest.mark.parametrize(("lag", "expected"), [(16, 0.30), (48, 0.57)])
def test_predicted_utilization_matches_a_simulated_run(lag, expected):
    optimizer = Optimizer(Binary(200), seed=1, plan=create_lagged_plan(16, lag), max_evaluations=3000, noisy=False)
    _, utilization = simulate_workers(optimizer, np.sum, 16, 0)
    assert utilization == pytest.approx(expected, abs=0.08)  # A few long evaluations decide each sample.
    assert streaming.estimate_utilization(16, lag, (np.e - 1) ** 0.5) == pytest.approx(expected, abs=0.03)


def test_costly_fitness_gets_the_surrogate_and_a_cheap_one_does_not():
    space, keywords = raypga.Integer(-99, 99, 3), {"seed": 1, "max_evaluations": 60, "backend": "inline"}
    costly = raypga.minimize(create_costly(compute_sphere, []), space, **keywords)
    cheap = raypga.minimize(compute_sphere, space, **keywords)
    assert costly.plan.rounds[0].algorithms == (raypga.Surrogate(),) and costly.fun < 0.01 * cheap.fun
    assert not cheap.plan.is_streaming and cheap.evaluations is None


def test_slow_first_call_does_not_make_a_cheap_fitness_costly():
    calls = []

    def import_slowly(x):
        if not calls:
            time.sleep(0.2)
        calls.append(x)
        return compute_sphere(x)

    result = raypga.minimize(import_slowly, BOX, seed=1, max_evaluations=200, backend="inline")
    assert not result.plan.is_streaming and len(calls) == result.nfev == 200 and result.replayed == 0


@pytest.mark.parametrize("model", [None, Islands(2, 8), raypga.Cellular((3, 3))])
def test_costly_fitness_is_not_called_twice_and_an_exhausted_space_ends_the_run(model):
    calls = []
    f = create_costly(lambda x: float(x @ [1, 2.1, 4.3]), calls)
    keywords = {"seed": 1, "max_evaluations": 3000, "model": model, "backend": "inline", "noisy": False}
    result = raypga.minimize(f, Integer(0, 2, size=3), **keywords)
    later_calls = calls[8 if model else 0 :]  # A model's pilot is an independent sample.
    assert len(set(later_calls) - set(calls[: len(calls) - len(later_calls)])) == len(later_calls)
    assert len(calls) == result.nfev == len(result.evaluations["fun"])
    assert model is not None or (result.nfev, result.stop, result.fun) == (27, "converged", 0)


@pytest.mark.parametrize("worker_count", [1, 16])
def test_stream_repeats_a_genome_only_for_its_noise_checks(worker_count):
    optimizer = Optimizer(Binary(10), seed=1, workers=worker_count, max_evaluations=500)
    xs, _ = simulate_workers(optimizer, np.sum, worker_count, 0)
    assert len(xs) == 500 and len({x.tobytes() for x in xs}) >= 500 - 3


def test_first_wave_includes_the_noise_test():
    first_wave = Optimizer(BOX, seed=1, workers=16, max_evaluations=100).ask(16)
    assert len({candidate.x.tobytes() for candidate in first_wave}) == 15


def test_noise_found_after_the_first_round_began_is_repeated_by_the_plan():
    def create_noisy_sphere():
        counts = {}

        def add_noise(x):
            counts[x.tobytes()] = counts.get(x.tobytes(), 0) + 1
            return compute_sphere(x) + random.Random(x.tobytes() * counts[x.tobytes()]).gauss(0, 0.1)

        return add_noise

    optimizer = Optimizer(BOX, seed=1, max_evaluations=200)
    simulate_workers(optimizer, create_noisy_sphere(), 1, 0)
    result = optimizer.get_result()
    assert result.noisy and result.fun == pytest.approx(compute_sphere(result.x), abs=0.15)
    keywords = {"seed": 1, "plan": result.plan, "max_evaluations": 200, "backend": "inline"}
    assert_same_answer(raypga.minimize(create_noisy_sphere(), BOX, **keywords), result)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("failing_call", [3, 9, 40])
def test_stopped_stream_resumes_with_the_same_answer(error_type, failing_call, tmp_path):
    keywords = {"seed": 5, "plan": create_lagged_plan(4, 10), "max_evaluations": 70, "backend": "inline"}
    counter, calls = itertools.count(1), []

    def fail_once(x):
        if next(counter) == failing_call:
            raise error_type
        calls.append(x.tobytes())
        return compute_sphere(x)

    try:
        stopped = raypga.minimize(fail_once, BOX, checkpoint=tmp_path / "run", **keywords)
    except raypga.EvaluationError as error:
        stopped = error.result
    assert stopped.fun == min(compute_sphere(np.frombuffer(x)) for x in calls)
    assert (
        stopped.stop
        == raypga.Result.load(tmp_path / "run").stop
        == {ValueError: "error"}.get(error_type, "interrupted")
    )
    result = raypga.minimize(fail_once, BOX, checkpoint=tmp_path / "run", **keywords)
    assert_same_answer(result, raypga.minimize(compute_sphere, BOX, **keywords))
    assert len(calls) == result.nfev + result.replayed and result.replayed <= 3


def test_max_seconds_ends_a_stream():
    result = raypga.minimize(create_costly(compute_sphere, []), BOX, max_seconds=0.3, backend="inline")
    assert result.stop == "max_seconds" and result.fun == result.evaluations["fun"].min()


def test_plan_of_a_costly_fitness_is_a_stream_with_a_lag_that_follows_the_spread():
    plan = raypga.plan(compute_sphere, BOX, t_f=1, workers=16, max_evaluations=1000)
    assert plan.lag == 16 and "fixed lag of 16" in str(plan)
    options = raypga.planning.options.PlanningOptions()
    lags = [
        streaming.create_stream_plan(replace(plan, costs=Costs(1, t_f_spread=s)), options, False).lag
        for s in (0.5, 1.3)
    ]
    assert 32 <= lags[0] < 64 <= lags[1] <= 80


@pytest.mark.parametrize("keywords", [{"vectorized": True}, {"model": raypga.Panmictic(8)}, {"asynchronous": "yes"}])
def test_invalid_asynchronous_is_rejected_by_name(keywords):
    with pytest.raises(raypga.UsageError, match="asynchronous="):
        raypga.minimize(compute_sphere, BOX, **{"asynchronous": True} | keywords)


@pytest.mark.parametrize("keywords", [{"record": False}, {"initial": [5, 5, 5, 7, 7]}])
def test_stream_takes_over_the_pilot_without_another_call(keywords):
    calls = []
    result = raypga.minimize(
        create_costly(abs, calls), Integer(0, 99), max_evaluations=20, backend="inline", **keywords
    )
    assert result.plan.is_streaming and len(calls) == result.nfev == 20


def test_small_space_with_repeated_or_known_genomes_ends():
    f, space = create_costly(abs, []), Integer(0, 3)
    first = raypga.minimize(f, space, initial=[1, 1], backend="inline")
    second = raypga.minimize(f, space, initial=first, backend="inline")
    assert (first.stop, first.fun) == (second.stop, second.fun) == ("converged", 0) and second.nfev <= 3


def test_cheap_asynchronous_run_repeats():
    keywords = {"max_evaluations": 150, "backend": "inline"}
    result = raypga.minimize(lambda x: np.sin(x @ np.arange(12)), Binary(12), asynchronous=True, **keywords)
    repeated = raypga.minimize(
        lambda x: np.sin(x @ np.arange(12)), Binary(12), seed=result.seed, plan=result.plan, **keywords
    )
    assert_same_answer(repeated, result)
