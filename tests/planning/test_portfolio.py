"""The default algorithms, and the algorithm and size of each round."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import raypga
from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.planning.default_algorithms import create_default_portfolio
from raypga.planning.plan import Costs
from raypga.planning.planner import Planner, PlanningOptions, RoundSummary
from raypga.planning.portfolio import Portfolio
from raypga.planning.priorities import CostModel, RoundOutcome
from raypga.problems.functions import rastrigin, sphere
from raypga.spaces import convert_space

INLINE = {"backend": "inline", "workers": 1, "seed": 1}
REALS = ProblemInfo(raypga.Real(-5, 5, 10))
GLOBAL, DE, LOCAL = PORTFOLIO = [algorithm.resolve_defaults(REALS) for algorithm in create_default_portfolio(REALS)]


@pytest.mark.parametrize(
    ("problem_info", "names"),
    [
        (REALS, "CMAES DE CMAES"),
        (ProblemInfo(raypga.Real(0, 1, 3), is_noisy=True), "CMAES"),
        (ProblemInfo(raypga.Real(0, 1, 3), objective_count=2), "NSGA2"),
        (ProblemInfo(raypga.Integer(0, 9, 10)), "CMAES DE CMAES GOM"),
        (ProblemInfo(raypga.Integer(0, 9, 30)), "Annealing CMAES DE CMAES GOM"),
        (ProblemInfo(raypga.Integer(0, 99, 3), is_constrained=True), "CMAES DE CMAES"),
        (ProblemInfo(raypga.Integer(0, 1, 30)), "GOM Annealing"),
        (ProblemInfo(raypga.Binary(30)), "GOM Annealing"),
        (ProblemInfo(raypga.Binary(30), is_constrained=True), "Annealing GOM"),
        (ProblemInfo(raypga.Binary(30), is_noisy=True), "GA"),
        (ProblemInfo(raypga.Categorical(range(12), 5)), "Annealing GOM"),
        (ProblemInfo(raypga.Permutation(9)), "Annealing"),
        (ProblemInfo(raypga.Permutation(9), has_custom_operators=True), "GA"),
        (ProblemInfo(raypga.Subset(9, 3)), "Annealing"),
        (ProblemInfo(convert_space({"order": raypga.Permutation(9), "rate": raypga.Real(0, 1)})), "Annealing"),
    ],
)
def test_default_portfolio_supports_space(problem_info, names):
    assert [
        type(item.resolve_defaults(problem_info)).__name__ for item in create_default_portfolio(problem_info)
    ] == names.split()


def create_portfolio(algorithms, outcomes):
    return Portfolio(algorithms, lambda algorithm: algorithm.create_profile(REALS), outcomes)


def simulate_rounds(winner, round_count, budget=1e12):
    """Return the outcomes of rounds in which only `winner` ever improves on the first."""
    outcomes = []
    for _ in range(round_count):
        selection = create_portfolio(PORTFOLIO, outcomes).select_next_algorithm(budget, REALS)
        has_improved = not outcomes or selection.algorithm == winner
        outcomes.append(
            RoundOutcome(
                selection.algorithm,
                selection.population_size,
                300 * selection.population_size,
                (0.0, -len(outcomes) if has_improved else 1.0),
                has_improved,
            )
        )
    return outcomes


def test_each_algorithm_doubles_its_own_population():
    for algorithm in (GLOBAL, DE):
        sizes = [outcome.population_size for outcome in simulate_rounds(GLOBAL, 20) if outcome.algorithm == algorithm]
        assert len(sizes) > 1 and sizes == [sizes[0] * 2**index for index in range(len(sizes))]


def test_improving_algorithm_gets_larger_budget_fraction():
    def compute_de_fraction(outcomes):
        return sum(item.evaluation_count for item in outcomes if item.algorithm == DE) / sum(
            item.evaluation_count for item in outcomes
        )

    assert compute_de_fraction(simulate_rounds(DE, 25)) > 2 * compute_de_fraction(simulate_rounds(GLOBAL, 25))


def test_polishing_earns_no_credit():
    def compute_local_share(gain):
        scores = [(GLOBAL, 10.0, True), (DE, 50.0, False), (GLOBAL, 30.0, False), (LOCAL, 10.0 - gain, True)]
        outcomes = [RoundOutcome(item, 10, 1000, (0.0, value), has_improved) for item, value, has_improved in scores]
        return create_portfolio(PORTFOLIO, outcomes).compute_shares()[LOCAL]

    assert compute_local_share(5.0) > 3 * compute_local_share(1e-4)


@pytest.mark.parametrize(
    ("cost_model", "expected"),
    [(CostModel(1e-6, True), "CMAES"), (CostModel(1.0, True), "QuadraticCMAES"), (CostModel(1e-6), "QuadraticCMAES")],
)
def test_own_time_counts_unless_only_evaluations_are_limited(cost_model, expected):
    for outcomes in ([], [RoundOutcome(DE, 40, 10**4, (0.0, 1.0), True)]):
        algorithms = [raypga.QuadraticCMAES(), GLOBAL, DE]
        portfolio = Portfolio(algorithms, lambda algorithm: algorithm.create_profile(REALS), outcomes, cost_model)
        assert type(portfolio.select_next_algorithm(10**6, REALS).algorithm).__name__ == expected


def test_small_budget_seeds_round_with_incumbent():
    assert (
        create_portfolio(PORTFOLIO, simulate_rounds(GLOBAL, 5)).select_next_algorithm(100, REALS).seeds_with_incumbent
    )


@pytest.mark.parametrize(("is_budget_exact", "min_last_fraction"), [(True, 0.9), (False, 0.5)])
def test_rounds_of_adjustable_length_grow_and_use_the_budget(is_budget_exact, min_last_fraction):
    annealing, budget, outcomes = raypga.Annealing(), 10**6, []
    profile = annealing.create_profile(ProblemInfo(raypga.Permutation(50)))
    while remaining := budget - sum(outcome.evaluation_count for outcome in outcomes):
        portfolio = Portfolio([annealing], lambda _: profile, outcomes)
        selection = portfolio.select_next_algorithm(remaining, REALS, is_budget_exact=is_budget_exact)
        count = round(selection.generation_count * selection.population_size * profile.batches_per_generation)
        outcomes.append(RoundOutcome(annealing, selection.population_size, count, (0.0, 0.0), True))
    counts = np.array([outcome.evaluation_count for outcome in outcomes])
    assert counts[0] < budget / 100 and (counts[1:] >= 2 * counts[:-1]).all()
    assert counts[-1] > min_last_fraction * budget


def test_target_increases_max_unimproved_rounds():
    def count_rounds(has_target):
        return next(n for n in range(1, 2000) if create_portfolio(PORTFOLIO, history[:n]).is_exhausted(has_target))

    history = simulate_rounds(None, 40, math.inf) + [
        RoundOutcome(item, 10, 1, (0.0, 0.0), False) for item in PORTFOLIO * 10
    ]
    assert count_rounds(has_target=False) < 10 < count_rounds(has_target=True)


def test_noisy_improvements_do_not_extend_run():
    noisy_outcomes = [RoundOutcome(GLOBAL, 10, 1000, (0.0, -index), True) for index in range(4)]
    assert create_portfolio([GLOBAL], noisy_outcomes).is_exhausted(has_target=False, is_noisy=True)
    assert not create_portfolio([GLOBAL], noisy_outcomes).is_exhausted(has_target=False)


def test_unlimited_run_ends_when_restarts_agree():
    result = raypga.minimize(sphere, raypga.Real(-5, 6, 5), **INLINE)
    assert result.stop == "converged" and result.fun < 1e-20 and result.nfev < 30_000


def test_unlimited_run_escapes_local_optimum():
    result = raypga.minimize(rastrigin, raypga.Real(-5, 6, 10), **INLINE)
    assert result.stop == "converged" and result.fun < 1e-12 and result.nfev < 500_000


def test_200_evaluations_beat_random_search():
    values = [
        raypga.minimize(sphere, raypga.Real(-5, 9, 4), max_evaluations=200, **INLINE | {"seed": seed}).fun
        for seed in range(3)
    ]
    assert np.median(values) < 0.1  # The best of 200 random points is about 5.


@dataclass(frozen=True, repr=False)
class UnknownAlgorithm(Algorithm):
    step: float = 0.001  # The same field name as in CMAES, where this value makes the search local.

    def resolve_defaults(self, problem_info):
        return self


def test_unknown_algorithm_is_planned_from_default_profile():
    planner = Planner(REALS, PlanningOptions((DE, UnknownAlgorithm())))
    plan = planner.plan_next_round(raypga.Plan((), Costs(1e-3), workers=1), [], 0)
    plan = planner.plan_next_round(plan, [RoundSummary(1000, 30, (0.0, 1.0), True)], 1000)
    second = plan.rounds[1]
    assert (second.algorithms, second.population_size) == ((UnknownAlgorithm(),), 32)
    assert not second.seeds_with_incumbent


def test_unknown_algorithm_keeps_its_population_size_in_each_deme():
    options = PlanningOptions((UnknownAlgorithm(),), raypga.Islands(demes=4))
    plan = Planner(REALS, options).plan_next_round(raypga.Plan((), Costs(1e-3), workers=4), [], 0)
    assert plan.model.deme_sizes == (32,) * 4
