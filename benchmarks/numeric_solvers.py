"""raypga and its peers for numeric.py. Each solver takes a `Monitor` and a seed, and runs until the monitor raises.

A peer's first start is the centre of the box. Its restarts are uniform.
"""

import contextlib
import math
import warnings

import numpy as np
from numeric_problems import EQUALITY_TOLERANCE

import raypga


class StopRun(Exception):
    """Raised by a fitness function to end a solver's run."""


class Monitor:
    """Counts evaluations, and records each improvement of the feasible error as (evaluations, error)."""

    def __init__(self, problem, budget, target):
        self.problem, self.budget, self.target = problem, budget, target
        self.evaluation_count, self.error, self.trace = 0, math.inf, []

    def record_value(self, x):
        problem, value = self.problem, self.problem.f(x)
        self.evaluation_count += 1
        if value - problem.optimum < self.error and self.is_feasible(x):
            self.error = value - problem.optimum
            self.trace.append((self.evaluation_count, self.error))
        return value

    def is_feasible(self, x):
        inequalities, equalities = self.problem.inequalities, self.problem.equalities
        return (inequalities is None or inequalities(x).max() <= 0) and (
            equalities is None or abs(equalities(x)).max() <= EQUALITY_TOLERANCE
        )

    def __call__(self, x):
        if self.error <= self.target or self.evaluation_count >= self.budget:
            raise StopRun
        return self.record_value(np.asarray(x, float))


def generate_starts(problem, seed):
    generator = np.random.default_rng(seed)
    yield (problem.low + problem.high) / 2 + 1e-3 * (problem.high - problem.low) * generator.uniform(-1, 1)
    while True:
        yield generator.uniform(problem.low, problem.high)


def run_raypga(monitor, seed, **keywords):
    from scipy.optimize import NonlinearConstraint

    problem = monitor.problem
    if problem.equalities:
        keywords["constraints"] = [NonlinearConstraint(problem.equalities, 0, 0)]
        if hasattr(raypga, "Optimizer"):  # Commit 4f27a5c has this tolerance and no keyword.
            keywords["equality_tolerance"] = EQUALITY_TOLERANCE
    if problem.inequalities:
        keywords["constraints"] = [*keywords.get("constraints", []), problem.inequalities]
    if monitor.target > -math.inf:
        keywords["target"] = problem.optimum + 0.99 * monitor.target
    space = raypga.Real(problem.low, problem.high)
    raypga.minimize(monitor.record_value, space, max_evaluations=monitor.budget, seed=seed, workers=1, **keywords)


def run_scipy(method, monitor, seed, **options):
    """An evaluation of the objective includes the constraints at that point, so those cost nothing."""
    from scipy.optimize import minimize

    problem, constraints = monitor.problem, []
    if problem.inequalities:  # The margin lets it end on the feasible side.
        constraints.append({"type": "ineq", "fun": lambda x: -problem.inequalities(x) - 1e-9})
    if problem.equalities:
        constraints.append({"type": "eq", "fun": problem.equalities})
    bounds = np.column_stack([problem.low, problem.high])
    for start in generate_starts(problem, seed):
        minimize(monitor, start, method=method, bounds=bounds, constraints=constraints, options=options)


def run_bobyqa(monitor, seed):
    import pybobyqa

    problem = monitor.problem
    np.random.seed(seed)
    for start in generate_starts(problem, seed):
        options = {"maxfun": monitor.budget + 1, "rhobeg": 0.2, "rhoend": 1e-10, "do_logging": False}
        pybobyqa.solve(monitor, start, bounds=(problem.low, problem.high), scaling_within_bounds=True, **options)


def run_lq_cmaes(monitor, seed):
    import cma

    starts, problem = generate_starts(monitor.problem, seed), monitor.problem
    options = {"verbose": -9, "seed": seed + 1, "verb_log": 0}
    cma.fmin_lq_surr2(monitor, lambda: next(starts), 0.2 * (problem.high - problem.low)[0], options, restarts=9)


def run_minion(name, monitor, seed):
    import minionpy

    bounds = list(zip(monitor.problem.low.tolist(), monitor.problem.high.tolist(), strict=True))

    def evaluate_rows(xs):
        count = max(0, monitor.budget - monitor.evaluation_count)
        return [monitor.record_value(np.array(x)) for x in xs[:count]] + [math.inf] * len(xs[count:])

    getattr(minionpy, name)(evaluate_rows, bounds, maxevals=monitor.budget, seed=seed + 1).optimize()


def run_basinhopping(monitor, seed):
    from scipy.optimize import basinhopping

    start = np.random.default_rng(seed).uniform(monitor.problem.low, monitor.problem.high)
    basinhopping(monitor, start, niter=10**9, rng=seed, minimizer_kwargs={"method": "L-BFGS-B"})


def run_crfmnes(monitor, seed):
    from fcmaes import crfmnescpp
    from scipy.optimize import Bounds

    problem = monitor.problem
    crfmnescpp.minimize(
        monitor.record_value,
        Bounds(problem.low, problem.high),
        x0=next(generate_starts(problem, seed)),
        max_evaluations=monitor.budget,
        rg=np.random.default_rng(seed),
    )


def run_coordinate_search(monitor, seed):
    """MTS-LS1, by Tseng and Chen (2008)."""
    problem = monitor.problem
    x, step = next(generate_starts(problem, seed)), 0.4
    value = monitor(x)
    while True:
        previous_value = value
        for index in range(len(x)):
            origin = x[index]
            for factor in (-1.0, 0.5):
                position = origin + factor * step * (problem.high[index] - problem.low[index])
                x[index] = min(max(position, problem.low[index]), problem.high[index])
                if (new_value := monitor(x)) < value:
                    value = new_value
                    break
                x[index] = origin
        if value == previous_value:
            step = step / 2 if step > 1e-15 else 0.4


SOLVERS = {
    "raypga": run_raypga,
    "SLSQP": lambda monitor, seed: run_scipy("SLSQP", monitor, seed, ftol=1e-11, maxiter=1000),
    "L-BFGS-B": lambda monitor, seed: run_scipy("L-BFGS-B", monitor, seed, ftol=0, gtol=0, maxfun=10**9),
    "BOBYQA": run_bobyqa,
    "lq-CMA-ES": run_lq_cmaes,
    "ARRDE": lambda monitor, seed: run_minion("ARRDE", monitor, seed),
    "L-SRTDE": lambda monitor, seed: run_minion("LSRTDE", monitor, seed),
    "basinhopping": run_basinhopping,
    "CR-FM-NES": run_crfmnes,
    "MTS-LS1": run_coordinate_search,
}


def trace_run(solver, problem, budget, target, seed):
    """Return the improvements of one run within `budget`."""
    monitor = Monitor(problem, budget, target)
    with contextlib.suppress(StopRun), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        solver(monitor, seed)
    return [(count, error) for count, error in monitor.trace if count <= budget]
