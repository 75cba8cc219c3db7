"""Property test: the answer is true, and restoring the demes at any step does not change it.

Set RAYPGA_PROPERTY_CASES to run more cases than the quick default.
"""

import dataclasses
import os
import random

import numba
import numpy as np
import pytest

import raypga
from raypga import CMAES, DE, GA, GOM, NSGA2, Binary, Categorical, Integer, Memetic, Permutation, Real
from raypga.backends.inline import InlineBackend

CASE_COUNT = int(os.environ.get("RAYPGA_PROPERTY_CASES", "120"))

# Each space with the bounds of its flattened x.
SPACES = {
    "real": (Real(-5, 5, size=4), -5, 5),
    "fixed": (Real([-5, 2, -5, -3], [5, 2, 5, -3]), [-5, 2, -5, -3], [5, 2, 5, -3]),
    "log": (Real([1e-8, 3, 1], [1, 3, 1e6], log=True), [1e-8, 3, 1], [1, 3, 1e6]),
    "huge": (Real([-1e300, 1e250, 0], [1e300, 1e250, 1]), [-1e300, 1e250, 0], [1e300, 1e250, 1]),
    "single_valued": (Real(7, 7, size=2), 7, 7),
    "integer": (Integer([0, 4, -9, 1], [6, 4, 9, 2]), [0, 4, -9, 1], [6, 4, 9, 2]),
    "choice": (Categorical([3, 5, 9], size=6), 3, 9),
    "bits": (Binary(70), 0, 1),
    "permutation": (Permutation(7), 0, 6),
    "dict": (
        {"a": Real(1e-3, 1, log=True), "b": Integer(2, 2), "c": Categorical([4]), "d": Permutation(3), "e": Binary(2)},
        [1e-3, 2, 4, 0, 0, 0, 0, 0],
        [1, 2, 4, 2, 2, 2, 1, 1],
    ),
}
MODELS = [
    None,
    raypga.MasterSlave(14),
    raypga.Islands(3, 10, "ring", epoch=2),
    raypga.Islands(2, 8, "full", epoch="converged", emigrants="best", replace="worst"),
    raypga.Islands(
        deme_size=[8, 13],
        epoch=2,
        emigrants=lambda xs, values, count, rng: rng.integers(len(xs), size=count),
        replace=lambda xs, values, immigrant_xs, _, rng: [None, *rng.permutation(len(xs))[1 : len(immigrant_xs)]],
    ),
    raypga.Panmictic(24, 3),
    raypga.Cellular((4, 4), parts=2),
]


class Recombiner(raypga.CustomAlgorithm):
    """Resample one variable of the best point. It has batches of varying length, and state that only `ask` writes."""

    def initialize(self, xs, values):
        self.x, self.value, self.ask_count = xs[0], np.sum(values[0]), 0

    def ask(self):
        self.ask_count += 1
        count = 1 + self.ask_count % self.population_size
        xs = self.space.decode(self.space.sample_genomes(count, self.rng))
        key = list(self.x)[self.ask_count % len(self.x)] if isinstance(self.x, dict) else None
        return [self.x | {key: x[key]} for x in xs] if key else [*xs[1:], self.x]

    def tell(self, xs, values):
        for x, value in zip(xs, values, strict=True):
            if np.sum(value) < self.value:
                self.x, self.value = x, np.sum(value)

    insert_immigrants = tell


def flatten_genome(x):
    return np.hstack(list(x.values())).astype(float) if isinstance(x, dict) else x


def compute_value(x):
    total = 0.0
    for index in range(len(x)):
        total += np.cos(index + (index + 1) * np.arctan(float(x[index])))
    return total


def compute_excess(x):
    return np.arctan(float(x[0])) - np.arctan(float(x[-1])) - 0.3


compute_value_jitted, compute_excess_jitted = numba.njit(compute_value), numba.njit(compute_excess)


def draw_case(generator):
    """Return the space's name, the fitness form and the keywords of a call that raypga accepts."""
    while True:
        name, form = generator.choice(list(SPACES)), generator.choice(["plain", "plain", "vectorized", "jitted"])
        objectives = 1 if form == "jitted" else generator.choice([1, 1, 1, 2, 4])
        algorithms = [None, GA(), DE(), CMAES(), GOM(), Memetic()] if objectives == 1 else [None, NSGA2()]
        keywords = {"algorithm": generator.choice([*algorithms, Recombiner()]), "model": generator.choice(MODELS)}
        keywords |= {"objectives": objectives, "max_evaluations": generator.randrange(60, 700), "workers": 1}
        if name == "dict" and form != "plain":
            continue
        try:  # The stated t_f decides whether demes cache their scores.
            plan = raypga.plan(compute_value, SPACES[name][0], t_f=generator.choice([1e-6, 1e-2]), **keywords)
        except raypga.UsageError:
            continue
        return name, form, keywords | {"plan": plan, "seed": generator.randrange(2**32), "backend": "inline"}


def restore_at_random_steps(patch, generator):
    """Make the inline backend pause after any evaluation, and rebuild its demes from their states."""
    load, advance, specs = InlineBackend.load_round, InlineBackend.advance_islands, []

    def record_spec(backend, spec, states):
        specs.append(spec)
        load(backend, spec, states)

    def restore_and_advance(backend, tasks, seconds):
        if generator.random() < 0.2:
            load(backend, specs[-1], backend.get_island_states())
        return advance(backend, tasks, seconds if backend.evaluator.compiled else generator.choice([0, 0, 1e-4]))

    patch.setattr(InlineBackend, "load_round", record_spec)
    patch.setattr(InlineBackend, "advance_islands", restore_and_advance)


@pytest.mark.parametrize("case_index", range(CASE_COUNT))
def test_answer_is_true_and_independent_of_restores(case_index, monkeypatch):
    generator = random.Random(case_index)
    name, form, keywords = draw_case(generator)
    (space, low, high), is_constrained, evaluated = SPACES[name], generator.random() < 0.4, []

    def compute_scores(x):
        genes = flatten_genome(x)
        values = [compute_value(np.roll(genes, shift)) for shift in range(keywords["objectives"])]
        return [max(0.0, compute_excess(genes)) if is_constrained else 0.0, *values]

    def evaluate(x):
        genes = flatten_genome(x)
        assert (low <= genes).all() and (genes <= high).all()
        assert name != "permutation" or len(set(x)) == len(x)
        evaluated.append(compute_scores(x))
        return evaluated[-1][1:]

    f = {"plain": evaluate, "vectorized": lambda rows: list(map(evaluate, rows)), "jitted": compute_value_jitted}[form]
    if is_constrained:
        keywords["constraints"] = compute_excess_jitted if form == "jitted" else lambda x: compute_scores(x)[0]
    keywords["vectorized"] = form == "vectorized"
    result = raypga.minimize(f, space, **keywords)

    points = [result.x] if keywords["objectives"] == 1 else result.x
    scores = np.array([compute_scores(x) for x in points])
    np.testing.assert_allclose(scores[:, 1:].ravel(), np.ravel(result.fun), rtol=0, atol=1e-12 * (form == "jitted"))
    assert result.feasible == (scores[0, 0] == 0) and not result.noisy
    if form != "jitted":
        assert len(evaluated) == result.nfev <= keywords["max_evaluations"]
        others = np.array(evaluated)
        assert others[:, 0].min() == scores[0, 0]
        for row in scores:
            assert not ((others <= row).all(axis=1) & (others < row).any(axis=1)).any()

    restore_at_random_steps(monkeypatch, generator)
    callback = generator.choice([None, lambda result: False])
    if callback:  # With a callback, the planner takes shorter slices.
        rounds = tuple(dataclasses.replace(item, slices=(1, 50)) for item in keywords["plan"].rounds)
        keywords["plan"] = dataclasses.replace(keywords["plan"], rounds=rounds)
    restored = raypga.minimize(f, space, callback=callback, **keywords)
    assert (restored.nfev, restored.stop) == (result.nfev, result.stop)
    np.testing.assert_equal((restored.x, restored.fun), (result.x, result.fun))
    np.testing.assert_equal(list(restored.populations), list(result.populations))
