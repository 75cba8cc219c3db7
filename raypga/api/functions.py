"""The functions that users call."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from raypga.api.keywords import Keywords, create_run_config
from raypga.errors import EvaluationError, UsageError
from raypga.evaluation.interrupts import catch_signals
from raypga.planning.plan import Plan
from raypga.problem import Problem
from raypga.reporting.progress import ProgressReporter
from raypga.reporting.result import Result
from raypga.runtime.config import RunConfig
from raypga.runtime.driver import Driver
from raypga.runtime.session import RunSession

# Any other keyword defaults to None, which leaves the choice to the problem or the planner.
_DEFAULTS = {
    "objectives": 1,
    "front_size": 200,
    "backend": "auto",
    "args": (),
    "vectorized": False,
    "on_error": "raise",
}


def minimize(f: Callable[..., Any], space: Any = None, **keywords: Unpack[Keywords]) -> Result:
    """Find the x in `space` with the minimal `f(x, *args)`. The keywords are those of `solve`.

    Examples
    --------
    >>> import raypga
    >>> raypga.minimize(lambda x: abs(x.sum() - 3), raypga.Binary(20), target=0, seed=1).fun
    0.0
    """
    return solve(Problem(f, space, "min"), **keywords)


def maximize(f: Callable[..., Any], space: Any = None, **keywords: Unpack[Keywords]) -> Result:
    """Find the x in `space` with the maximal `f(x, *args)`. The keywords are those of `solve`."""
    return solve(Problem(f, space, "max"), **keywords)


def solve(problem: Any, **keywords: Unpack[Keywords]) -> Result:
    """Optimise a Problem, or one from pymoo, pygmo or ioh. Every keyword is optional.

    Parameters
    ----------
    algorithm, model, plan
        Each deme's algorithm, how the population is divided, or a complete plan to run unchanged.
    sizing
        "search", the default, or "formulas": r*, delta* and tau*, rounded and clipped to what can run.
    quality, confidence, blocks
        For known building blocks: the fraction of blocks to get right, and in what fraction of runs.
    backend, workers, address, resources
        "auto", "inline" or "ray"; the maximum worker count; a cluster's address; what one worker needs.
    seed
        With the plan, it decides the answer. One is drawn and reported if omitted.
    target, max_evaluations, max_seconds, max_generations, max_epochs, patience
        Stopping criteria. With none, the run ends once larger populations stop helping.
    args, vectorized, objectives, noisy
        Extra arguments of `f`; whether it takes a matrix; how many values it returns; whether it is random.
    front_size
        The most points that a result with several objectives has; 200 by default.
    constraints
        A function whose values are all <= 0 where x is feasible, or SciPy's constraints.
    equality_tolerance
        By how much an equality may be missed. By default it follows the constraint's scale.
    initial, initial_values, improve
        Genomes or an earlier `Result` to start from; their known values; a local search or repair from x to x.
    asynchronous
        Whether a costly function's results are used as they arrive, or in a fixed order. Default: unless `seed` is set.
    record, working_directory
        Whether to keep `result.evaluations`, by default for a costly function; a parent for each call's own directory.
    timeout, on_error
        Seconds allowed for one evaluation, and "raise" or "worst" for an exception.
    checkpoint
        A path or URL. The same call resumes from it.
    callback, progress
        Called with the result so far, and a true return stops the run; whether to show progress.
    """
    with catch_signals():
        return _run_search(create_run_config(_convert_problem(problem), keywords), keywords)


def _run_search(config: RunConfig, keywords: Keywords) -> Result:
    problem, criteria = config.search.evaluation_spec.problem, config.search.planning_options.stopping_criteria
    progress = ProgressReporter(keywords.get("progress"), problem, criteria)
    with (
        contextlib.closing(progress),
        config.checkpoint.file.hold_lock() if config.checkpoint else contextlib.nullcontext(),
    ):
        driver = Driver(RunSession(config), progress, keywords.get("callback"))
        try:
            driver.run_search()
        except EvaluationError as error:
            error.result = driver.create_result()
            raise
    result = driver.create_result()
    if result is None:
        raise KeyboardInterrupt
    if result.failures == result.nfev and result.stop != "interrupted" and not np.isfinite(result.fun).any():
        raise EvaluationError(
            f"All {result.nfev:,} evaluations of {result.problem} failed: each gave NaN, raised or timed out.",
            result.x,
        )
    return result


def plan(
    problem: Any,
    space: Any = None,
    *,
    t_f: float | None = None,
    t_c: float | None = None,
    generations: float | None = None,
    **keywords: Unpack[Keywords],
) -> Plan:
    """Plan a run without making it. Takes a Problem, or a function and its space, and the keywords of `solve`.

    The fitness is timed on a few genomes, unless `t_f` is given. With `t_f`, `t_c` (seconds for an
    evaluation and for a message) and `generations`, it plans for a machine that you do not have yet.
    """
    from raypga.runtime.forecast import forecast_plan

    problem = _convert_problem(problem) if space is None else Problem(problem, space)
    with catch_signals():
        return forecast_plan(create_run_config(problem, keywords), t_f, t_c, generations)


def _publish_keywords(*functions: Callable[..., Any]) -> None:
    """Replace `**keywords` in each signature, so that `help` shows every keyword with its type and default."""
    keywords = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=item.__forward_arg__
        )
        for name, item in Keywords.__annotations__.items()
    ]
    for function in functions:
        signature = inspect.signature(function)
        parameters = [*list(signature.parameters.values())[:-1], *keywords]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]


_publish_keywords(minimize, maximize, solve, plan)


def _convert_problem(problem: Any) -> Problem:
    if isinstance(problem, Problem):
        return problem
    from raypga.adapters.conversion import as_problem

    if (converted := as_problem(problem)) is not None:
        return converted
    raise UsageError(f"{problem!r} is not a Problem. For a function, use minimize(f, space) or Problem(f, space).")
