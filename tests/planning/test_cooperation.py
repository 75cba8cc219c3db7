"""Cooperating islands, and the traces of each deme."""

import collections

import numpy as np
import pytest

import raypga
from raypga import CMAES, DE, GA, Binary, Categorical, Islands, Permutation, Plan, Real, UsageError
from raypga.planning.cooperation import allocate_demes
from raypga.problems import Rastrigin, Trap
from raypga.search.deme_statistics import get_gene_ranges, summarize_population
from raypga.spaces.conversion import convert_space


def test_bare_islands_run_unlike_algorithms_and_solve_rastrigin():
    result = raypga.solve(
        Rastrigin(30), model=Islands(demes=8), seed=1, max_evaluations=300_000, target=1e-6, backend="inline"
    )
    first = result.plan.rounds[0]
    assert first.model.demes == 8 and len({type(algorithm) for algorithm in first.algorithms}) >= 3
    assert result.stop == "target"


def test_demes_are_allocated_by_share():
    counts = collections.Counter(allocate_demes({DE(): 0.1, GA(): 0.6, CMAES(): 0.3}, DE(), 10))
    assert counts == {DE(): 1, GA(): 6, CMAES(): 3}
    assert allocate_demes({DE(): 0.97, GA(): 0.01, CMAES(): 0.02}, DE(), 3) == (DE(), DE(), CMAES())


def run_trap(**keywords):
    keywords = {"model": Islands(demes=8), "seed": 2, "max_evaluations": 150_000, "target": 1000} | keywords
    return raypga.solve(Trap(30, 5), backend="inline", **keywords)


def test_demes_move_to_algorithm_that_gains():
    # With `max_evaluations`, the priors would already give GOM all that it can get.
    result = run_trap(max_evaluations=None, callback=lambda so_far: len(so_far.plan.rounds) > 3)
    counts = [collections.Counter(type(a).__name__ for a in item.algorithms) for item in result.plan.rounds]
    assert len(counts) > 2 and all(len(count) == 2 for count in counts)
    assert len({count["GOM"] for count in counts}) > 1


def test_cooperative_run_repeats_from_plan_and_ignores_worker_count():
    first = run_trap(workers=1)
    for other in run_trap(workers=64), run_trap(plan=Plan.from_json(first.plan.to_json()), model=None):
        assert (other.fun, other.nfev) == (first.fun, first.nfev)
        np.testing.assert_equal(list(other.populations), list(first.populations))


def test_cooperative_run_resumes_exactly(tmp_path):
    expected = run_trap(callback=lambda _: False)
    run_trap(checkpoint=tmp_path / "run", callback=lambda result: result.nfev > 90_000)
    resumed = run_trap(checkpoint=tmp_path / "run", callback=lambda _: False)
    assert (resumed.fun, resumed.nfev) == (expected.fun, expected.nfev)
    np.testing.assert_equal(resumed.deme_migrant_history[-1], expected.deme_migrant_history[-1])


def test_default_plan_for_long_cheap_run_cooperates():
    plan = raypga.plan(Rastrigin(10), algorithm=[CMAES(), DE()], workers=8, t_f=2e-5, t_c=1e-3, max_evaluations=10**7)
    (first,) = plan.rounds
    assert first.model.emigrants == "incumbent" and len(set(first.algorithms)) == 2


def test_incumbent_is_accepted_only_if_better_and_not_by_independent_restart():
    model = Islands(3, 20, "full", epoch=3, emigrants="incumbent")
    result = raypga.solve(Rastrigin(5), algorithm=[CMAES(), DE(), DE()], model=model, seed=1, max_epochs=20)
    counts = result.deme_migrant_history[-1]
    assert counts[0] == 0 and 0 < counts[1] < 19 and 0 < counts[2] < 19
    with pytest.raises(UsageError, match="incumbent"):
        Islands(emigrants="incumbent", replace="random")


def test_traces_describe_last_populations_and_are_saved(tmp_path):
    model = Islands(4, 20, "+1", migration_rate=0.1, epoch=2)
    result = raypga.maximize(sum, Binary(70), algorithm=GA(), model=model, seed=1, max_epochs=10)
    traces = (result.deme_mean_history, result.deme_diversity_history, result.deme_migrant_history)
    assert {trace.shape for trace in traces} == {result.deme_history.shape}
    np.testing.assert_allclose(traces[0][-1], [values.mean() for values in result.population_values])
    assert (traces[1][0] > 0.35).all() and (traces[1][-1] < traces[1][0]).all()
    np.testing.assert_equal(traces[2][-1], 2 * 9)
    result.save(tmp_path / "result")
    np.testing.assert_equal(raypga.Result.load(tmp_path / "result").deme_diversity_history, traces[1])


@pytest.mark.parametrize(
    ("space", "compute_differences"),
    [
        (Binary(70), np.not_equal),
        (Permutation(9), np.not_equal),
        (Categorical(range(5), 6), np.not_equal),
        (Real(-1, 3, size=5), lambda first, second: abs(first - second) / 4),
    ],
)
def test_diversity_matches_naive_reference(space, compute_differences):
    space, rng = convert_space(space), np.random.default_rng(0)
    genomes, scores = space.sample_genomes(10, rng), rng.random((10, 2))
    scores[3] = np.inf
    xs = np.array(space.decode(genomes))
    expected = np.delete(scores[:, 1], 3).mean(), compute_differences(xs, np.roll(xs, 5, axis=0)).mean()
    assert summarize_population(genomes, scores, get_gene_ranges(space), space.gene_count) == pytest.approx(expected)
