"""Problems with several objectives, and the fronts that pymoo's algorithms find on them."""

import functools
import os
import tempfile
from pathlib import Path

import moocore
import numpy as np
from pymoo.algorithms.moo.moead import ParallelMOEAD
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.nsga3 import NSGA3
from pymoo.algorithms.moo.sms import SMSEMOA
from pymoo.core.problem import Problem
from pymoo.operators.crossover.pntx import TwoPointCrossover
from pymoo.operators.mutation.bitflip import BitflipMutation
from pymoo.operators.sampling.rnd import BinaryRandomSampling
from pymoo.problems import get_problem
from pymoo.util.ref_dirs import get_reference_directions

FRONT_SIZE = 100
BUDGETS = (2_000, 20_000)
CACHE_DIRECTORY = Path(os.environ.get("BENCHMARK_CACHE", tempfile.gettempdir())) / "raypga-pymoo-fronts"


class Knapsack(Problem):
    """100 items with one weight, and one profit for each objective. The capacity is half of the total weight."""

    def __init__(self, objective_count: int, seed: int) -> None:
        super().__init__(n_var=100, n_obj=objective_count, n_ieq_constr=1, xl=0, xu=1, vtype=bool)
        self.table = np.random.default_rng(seed).integers(10, 101, (100, 1 + objective_count)).astype(float)

    def _evaluate(self, x, out, *args, **kwargs):
        totals = x @ self.table
        out["F"], out["G"] = -totals[:, 1:], totals[:, 0] - self.table[:, 0].sum() / 2


def list_problems() -> list[tuple[str, int]]:
    """Return names and objective counts. Each DTLZ and WFG problem has two of the four counts."""
    families = [("dtlz", number) for number in range(1, 8)] + [("wfg", number) for number in range(1, 10)]
    scalable = [
        (f"{family}{number}", objective_count)
        for family, number in families
        for objective_count in ((2, 5) if number % 2 else (3, 8))
    ]
    constrained = [(f"mw{number}", 3 if number in (8, 14) else 2) for number in (1, 3, 5, 8, 9, 12, 14)]
    return [*scalable, *constrained, ("tnk", 2), *(("knapsack1", count) for count in (2, 3, 5, 8))]


def create_problem(name: str, objective_count: int) -> Problem:
    if name.startswith("knapsack"):
        return Knapsack(objective_count, seed=int(name[-1]))
    if name.startswith("dtlz"):
        distance_count = {"dtlz1": 5, "dtlz7": 20}.get(name, 10)
        return get_problem(name, n_var=objective_count - 1 + distance_count, n_obj=objective_count)
    if name.startswith("wfg"):
        position_count = max(4, 2 * (objective_count - 1))
        return get_problem(name, n_var=position_count + 20, n_obj=objective_count, k=position_count)
    return get_problem(name)


def list_peers(problem: Problem) -> list[str]:
    """pymoo's MOEA/D refuses constraints. Its SMS-EMOA takes 15 ms for each evaluation with five objectives."""
    return ["NSGA-II", "NSGA-III"] + ["MOEA/D"] * (not problem.has_constraints()) + ["SMS-EMOA"] * (problem.n_obj <= 3)


@functools.cache
def _get_directions(objective_count: int) -> np.ndarray:
    return get_reference_directions("energy", objective_count, FRONT_SIZE, seed=1)


def _create_peer(peer: str, problem: Problem):
    keywords = {}
    if problem.vtype is bool:
        keywords = {"sampling": BinaryRandomSampling(), "crossover": TwoPointCrossover(), "mutation": BitflipMutation()}
    if peer in ("NSGA-II", "SMS-EMOA"):
        return (NSGA2 if peer == "NSGA-II" else SMSEMOA)(FRONT_SIZE, **keywords)
    return (NSGA3 if peer == "NSGA-III" else ParallelMOEAD)(_get_directions(problem.n_obj), **keywords)


def get_cache_path(peer: str, name: str, objective_count: int, budget: int, seed: int) -> Path:
    return CACHE_DIRECTORY / f"{peer.replace('/', '')}-{name}-{objective_count}-{budget}-{seed}.npy"


def get_peer_front(peer: str, name: str, objective_count: int, budget: int, seed: int) -> np.ndarray:
    """Return the feasible non-dominated points of the population. One run also caches the smaller budgets."""
    if not get_cache_path(peer, name, objective_count, budget, seed).exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        problem = create_problem(name, objective_count)
        search = _create_peer(peer, problem).setup(problem, termination=("n_eval", 2 * budget), seed=seed)
        for limit in BUDGETS[: BUDGETS.index(budget) + 1]:
            while search.evaluator.n_eval < limit and search.has_next():
                search.next()
            values = search.pop.get("F")[search.pop.get("feas")]
            front = moocore.filter_dominated(values) if len(values) else values
            np.save(get_cache_path(peer, name, objective_count, limit, seed), front)
    return np.load(get_cache_path(peer, name, objective_count, budget, seed))
