"""The moves, the controls and the results of `Annealing`."""

import collections

import numpy as np
import pytest

import raypga
from raypga import Annealing, Binary, Categorical, Integer, Permutation, Real, Subset
from raypga.algorithms.annealing import move_selection, moves, state, temperature
from raypga.algorithms.base import ProblemInfo
from raypga.core.deme import BATCH_SIZE, EVALUATED_COUNT, POPULATION_CHANGED, create_deme
from raypga.core.engine import NO_LIMIT, EngineLimits
from raypga.core.rng import create_rng
from raypga.spaces import convert_space

INLINE = {"backend": "inline", "workers": 1, "seed": 1}
POINTS = np.exp(2j * np.pi * np.random.default_rng(0).permutation(40) / 40)
SHORTEST_TOUR = 40 * abs(1 - np.exp(2j * np.pi / 40))


def compute_tour_length(x):
    return np.abs(POINTS[x] - np.roll(POINTS[x], 1, axis=-1)).sum(axis=-1)


def run_chain(space, f, evaluation_count, size=2, immigration_interval=0):
    """Return the state, and for each candidate its x, the current x and its move class. `f` is minimised."""
    space, algorithm, rng = convert_space(space), Annealing(), np.random.default_rng(0)
    deme = create_deme(space.sample_genomes(size, rng), 1, create_rng(0), algorithm.get_max_batch_size(size))
    bound = algorithm.create_state(ProblemInfo(space, deme_evaluation_count=evaluation_count), deme)
    chain, log = bound.state, []
    for generation in range(1, evaluation_count // (size * state.BATCHES_PER_GENERATION)):
        limits = EngineLimits(generation, NO_LIMIT, NO_LIMIT, NO_LIMIT, np.nan, np.zeros(1, np.int64))
        while row_count := bound.advance_deme(deme, limits, 0, (), None):
            xs = space.decode(deme.candidates[:row_count])
            deme.candidate_scores[:row_count] = [(0, f(x)) for x in xs]
            deme.counters[EVALUATED_COUNT] = deme.counters[BATCH_SIZE]
            serial, count = chain.counters[[state.SERIAL, state.PROPOSAL_COUNT]]
            classes = chain.proposals[(count + np.arange(row_count)) % len(chain.proposals), state.MOVE_CLASS]
            current = space.decode(chain.genomes[[serial % state.HISTORY_LENGTH]])[0]
            log += [(x, current, index) for x, index in zip(xs, classes, strict=True) if serial]
        if immigration_interval and generation % immigration_interval == 0:
            deme.genomes[1:] = space.sample_genomes(1, rng)
            deme.scores[1:], deme.counters[POPULATION_CHANGED] = (0, f(space.decode(deme.genomes)[1])), 1
    return chain, log


def list_neighbours(x, operator):
    """A naive reference for the moves on an ordering."""
    for start in range(len(x)):
        for end in range(start + 2, len(x) + 1):
            span = x[start:end]
            changed = {moves.SWAP_ITEMS: [span[-1:] + span[1:-1] + span[:1]], moves.INVERT: [span[::-1]]}
            changed[moves.INSERT] = [span[1:] + span[:1], span[-1:] + span[:-1]]
            pairs = [(span[middle:], span[:middle]) for middle in range(1, len(span))]
            changed[moves.MOVE_BLOCK] = [a + b for a, b in pairs]
            changed[moves.MOVE_REVERSED_BLOCK] = [a[::-1] + b for a, b in pairs] + [a + b[::-1] for a, b in pairs]
            yield from (x[:start] + item + x[end:] for item in changed[operator])


@pytest.mark.parametrize("space", [Permutation(9), Permutation([0, 0, 0, 1, 1, 2, 2, 3])], ids=repr)
def test_order_moves_match_naive_reference(space):
    rng = np.random.default_rng(0)
    chain, log = run_chain(space, lambda x: rng.random(), 4000, immigration_interval=3)
    operator_counts = collections.Counter()
    for x, current, index in log:
        assert sorted(x) == sorted(current)
        operator = chain.move_classes[index, moves.OPERATOR] if index >= 0 else index
        operator_counts[operator] += 1
        assert index < 0 or x.tolist() != current.tolist()
        if 0 <= operator < moves.COPY_DONOR_ORDER:
            assert x.tolist() in list_neighbours(current.tolist(), operator)
    assert operator_counts.keys() >= {state.MERGED_CLASS, *range(moves.CHANGE)}


def test_every_move_changes_an_active_variable_and_stays_in_the_space():
    space = {"order": Permutation(6), "bits": Binary(7), "levels": Integer([-3, 0, 0], [90, 1, 5]), "rate": Real(0, 1)}
    space["branch"] = Categorical([{"a": Integer(0, 3)}, {"b": Permutation(3), "c": Categorical([1, Real(2, 3)])}])
    space, rng = convert_space(space | {"names": Categorical(["u", "v", "w"], 6)}), np.random.default_rng(0)
    chain, log = run_chain(space, lambda x: rng.random(), 3000, size=4, immigration_interval=2)
    for x, current, index in log[::3]:
        space.encode(x)
        if index >= 0 and chain.move_classes[index, moves.OPERATOR] >= moves.CHANGE:
            assert repr(x) != repr(current)


def test_rejected_moves_are_rarely_retried():
    _, log = run_chain(Binary(60), lambda x: float(np.flatnonzero(np.append(1 - x, 1))[0]) * -1, 700)
    texts = [x.tobytes() for x, _, _ in log]
    assert len(set(texts)) > 0.9 * len(texts)


@pytest.mark.parametrize(
    ("f", "operator"), [(compute_tour_length, moves.INVERT), (lambda x: POINTS.real[x] @ POINTS.imag, moves.SWAP_ITEMS)]
)
def test_move_that_suits_the_function_gets_most_weight(f, operator):
    chain, _ = run_chain(Permutation(40), f, 1500)
    operators, statistics = chain.move_classes[:, moves.OPERATOR], chain.statistics
    weights, priors = (
        np.bincount(operators, statistics[:, column]) for column in (move_selection.WEIGHT, move_selection.PRIOR)
    )
    assert (weights / priors)[:3].argmax() == operator


def test_temperature_and_search_do_not_depend_on_the_scale_of_the_values():
    runs = [run_chain(Permutation(40), lambda x, s=scale: s * compute_tour_length(x), 700) for scale in (1, 2.0**-200)]
    (first, first_log), (second, second_log) = runs
    assert second.scalars[state.TEMPERATURE] * 2.0**200 == pytest.approx(first.scalars[state.TEMPERATURE])
    assert first.scalars[state.TEMPERATURE] > 0 and (first_log[-1][0] == second_log[-1][0]).all()
    assert len(first.histogram) == temperature.BIN_COUNT


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"vectorized": True},
        {"model": raypga.Islands(demes=3)},
        {"model": raypga.Islands(3, 4, epoch=2), "algorithm": Annealing()},
    ],
    ids=["serial", "vectorized", "planned islands", "fixed islands"],
)
def test_shortest_tour_is_found(keywords):
    budget = 24_000 if "model" in keywords else 8000
    result = raypga.minimize(compute_tour_length, Permutation(40), max_evaluations=budget, **INLINE | keywords)
    assert set(result.plan.rounds[0].algorithms) == {Annealing()}
    assert result.fun == pytest.approx(SHORTEST_TOUR) and result.nfev == budget


def test_run_without_a_budget_ends_by_itself():
    result = raypga.minimize(compute_tour_length, Permutation(40), vectorized=True, **INLINE)
    assert result.stop == "converged" and result.fun == pytest.approx(SHORTEST_TOUR)


def test_large_batches_merge_independent_gains():
    keywords = {"algorithm": Annealing(), "model": raypga.MasterSlave(256), "vectorized": True}
    result = raypga.minimize(lambda xs: xs.sum(axis=1), Binary(1000), max_evaluations=256 * 60, **INLINE | keywords)
    assert result.fun < 100  # One accepted move in each of the 60 batches would leave about 400.


def test_late_results_still_guide_the_search():
    with raypga.Optimizer(Permutation(40), seed=1, workers=16, max_evaluations=6000, t_f=1e-3) as optimizer:
        outstanding, rng = [], np.random.default_rng(0)
        while outstanding := outstanding + optimizer.ask(16 - len(outstanding)):
            candidate = outstanding.pop(rng.integers(len(outstanding)))
            optimizer.tell(candidate, compute_tour_length(candidate.x))
        assert optimizer.get_result().fun < 1.5 * SHORTEST_TOUR  # A random tour is 8 times as long.


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    def interrupt_once(x):
        if next(call_indices) == 1234:
            raise KeyboardInterrupt
        return compute_tour_length(x)

    keywords, call_indices = INLINE | {"max_evaluations": 2500, "noisy": False}, iter(range(10**6))
    interrupted = raypga.minimize(interrupt_once, Permutation(40), checkpoint=tmp_path / "run", **keywords)
    resumed = raypga.minimize(interrupt_once, Permutation(40), checkpoint=tmp_path / "run", **keywords)
    expected = raypga.minimize(interrupt_once, Permutation(40), **keywords)
    assert interrupted.stop == "interrupted"
    np.testing.assert_array_equal(resumed.populations, expected.populations)


def test_penalty_crosses_infeasible_region():
    """Only one weight is feasible, so every change of one bit from a feasible genome is infeasible."""
    profits = np.random.default_rng(0).permutation(40)
    constraints = {"constraints": lambda x: abs(x.sum() - 10), "algorithm": Annealing()}
    result = raypga.maximize(lambda x: profits @ x, Binary(40), max_evaluations=4000, **INLINE | constraints)
    assert result.feasible and result.fun == sum(range(30, 40))


def test_failures_do_not_stop_the_search():
    result = raypga.minimize(
        lambda x: np.nan if x[0] < 30 else compute_tour_length(x), Permutation(40), max_evaluations=8000, **INLINE
    )
    assert result.fun < 1.3 * SHORTEST_TOUR


def test_each_part_of_a_dict_is_optimised():
    def compute_cost(x):
        return compute_tour_length(x["order"]) + x["members"].sum() / 10 + (x["rate"] - 0.3) ** 2 + (x["mode"] != "b")

    space = {"order": Permutation(40), "members": Subset(30, 3), "rate": Real(0, 1), "mode": ["a", "b", "c"]}
    result = raypga.minimize(compute_cost, space, max_evaluations=12_000, **INLINE)
    assert result.fun == pytest.approx(SHORTEST_TOUR + 0.3, abs=1e-4)


def test_share_of_budget_on_bits_falls_as_budget_grows():
    table = np.random.default_rng(0).random(256)

    def measure_annealing_fraction(budget):
        result = raypga.minimize(
            lambda xs: table[np.packbits(xs.astype(np.uint8), axis=1)].sum(axis=1),
            raypga.Binary(40),
            vectorized=True,
            max_evaluations=budget,
            seed=1,
            workers=1,
        )
        counts = np.diff(result.history["evaluations"], prepend=0)
        is_annealing = [isinstance(item.algorithms[0], raypga.Annealing) for item in result.plan.rounds]
        return counts[np.array(is_annealing)[result.history["round"].astype(int) - 1]].sum() / budget

    assert measure_annealing_fraction(8000) > 2 * measure_annealing_fraction(80_000)
