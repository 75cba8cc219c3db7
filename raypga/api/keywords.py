"""Validate the keywords of a call once, before any work starts, and build its `RunConfig`."""

from __future__ import annotations

import copy
import math
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypedDict

import numpy as np

from raypga.algorithms.base import CUSTOM, Algorithm
from raypga.algorithms.custom import CustomAlgorithm
from raypga.api.user_code import extract_user_code
from raypga.backends.base import ExecutionOptions
from raypga.constraints import EQUALITY_TOLERANCE
from raypga.errors import UsageError
from raypga.evaluation.spec import EvaluationSpec, has_rng_keyword
from raypga.jit.decorators import is_jitted
from raypga.models.base import Model
from raypga.models.islands import Islands
from raypga.planning.plan import Plan
from raypga.planning.planner import PlanningOptions
from raypga.problem import Blocks, Problem
from raypga.runtime.config import RunConfig
from raypga.search.archive import DEFAULT_FRONT_SIZE
from raypga.search.coordinator import SearchConfig
from raypga.spaces import DictSpace, Space
from raypga.stopping import StoppingCriteria
from raypga.validation import check_choice, check_integer, check_number, format_suggestion

MAX_WORKERS = 100_000
_MAX_FRONT_SIZE = 10_000
_PROBLEM_KEYWORDS = ("args", "vectorized", "objectives", "constraints", "improve", "noisy", "blocks")
_KEYWORDS_OF_OTHER_LIBRARIES = {
    "initial": "x0 init sampling",
    "max_generations": "maxiter n_gen ngen generations",
    "max_evaluations": "maxfev n_eval budget n_trials",
    "max_seconds": "time_limit",
    "workers": "n_jobs",
    "seed": "random_state rng",
    "progress": "verbose disp",
    "objectives": "n_obj",
    "model=MasterSlave(population=...)": "population pop_size popsize",
    "algorithm=GA(...)": "tournament crossover crossover_rate mutation mutation_rate elite",
}


class SearchKeywords(TypedDict, total=False):
    """The keywords that `Optimizer` shares with `solve`."""

    algorithm: Algorithm | CustomAlgorithm | Sequence[Algorithm | CustomAlgorithm] | None
    model: Model | None
    plan: Plan | None
    sizing: str | None
    quality: float | None
    confidence: float | None
    blocks: Blocks | None
    workers: int | None
    seed: int | None
    target: float | None
    max_evaluations: int | None
    max_seconds: float | None
    max_generations: int | None
    max_epochs: int | None
    patience: int | None
    objectives: int
    front_size: int | None
    constraints: Any
    equality_tolerance: float | None
    initial: Any
    initial_values: Any
    asynchronous: bool | None
    record: bool | None
    improve: Callable[..., Any] | None
    noisy: bool | None
    checkpoint: Any
    callback: Callable[[Any], Any] | None


class Keywords(SearchKeywords, total=False):
    """With those on how `f` is called."""

    backend: str
    address: str | None
    resources: Mapping[str, float] | None
    args: Any
    vectorized: bool
    timeout: float | None
    on_error: str
    working_directory: str | os.PathLike[str] | None
    progress: bool | None


class UnknownKeywordError(UsageError, TypeError):
    """Python's own functions raise TypeError for this."""


def create_run_config(problem: Problem, keywords: Mapping[str, Any], accepted: type = Keywords) -> RunConfig:
    for name in keywords:
        if name not in accepted.__annotations__:
            raise UnknownKeywordError(_describe_unknown_keyword(name))
    user_options = {name: value for name, value in keywords.items() if value is not None}
    problem = copy.copy(problem)
    vars(problem).update({name: user_options[name] for name in _PROBLEM_KEYWORDS if name in user_options})
    problem.validate_attributes()
    for name in ("asynchronous", "record"):
        if not isinstance(user_options.get(name, True), bool | np.bool_):
            raise UsageError(f"{name}={user_options[name]!r} must be True, False or None.")
    if problem.noisy is None and has_rng_keyword(problem.f):
        problem.noisy = True
    if not callable(user_options.get("callback", print)):
        raise UsageError(f"callback={user_options['callback']!r} must be a function of the result so far.")
    planning_options, user_code = extract_user_code(_create_planning_options(problem, user_options))
    evaluation_spec = replace(_create_evaluation_spec(problem, planning_options, user_options), user_code=user_code)
    plan = _validate_plan(evaluation_spec, planning_options, user_options)
    if plan is not None and plan.grows and planning_options.model is None:
        planning_options = replace(planning_options, model=plan.user_model)
    if plan is not None and plan.rounds:
        if user_options.get("sizing", plan.sizing) != plan.sizing:
            raise UsageError(
                f"sizing={user_options['sizing']!r} contradicts the plan's {plan.sizing!r}. Omit one of them."
            )
        planning_options = replace(planning_options, sizing=plan.sizing)
    seed = check_integer("seed", user_options["seed"], 0, math.inf) if "seed" in user_options else None
    initial, initial_values, checkpoint = np.empty((0, problem.space.word_count), np.uint64), None, None
    if user_options.keys() & {"initial", "initial_values"}:
        from raypga.api.initial import convert_initial

        initial, initial_values = convert_initial(problem, *map(user_options.get, ("initial", "initial_values")))
    incompatible_keyword, must_stream = (
        _find_incompatible_keyword(evaluation_spec, planning_options, plan),
        bool(user_options.get("asynchronous")),
    )
    if incompatible_keyword and must_stream:
        raise UsageError(
            f"asynchronous=True cannot be combined with {incompatible_keyword}, which needs whole generations."
        )
    can_stream = not incompatible_keyword and (must_stream or planning_options.model is None)
    is_asynchronous = bool(user_options.get("asynchronous", seed is None))
    if "checkpoint" in user_options:
        from raypga.runtime.checkpoint import Checkpoint
        from raypga.runtime.identity import RunIdentity

        checkpoint = Checkpoint(
            user_options["checkpoint"], problem, RunIdentity(evaluation_spec, planning_options, seed, initial)
        )
    front_size = check_integer(
        "front_size", user_options.get("front_size", DEFAULT_FRONT_SIZE), max_value=_MAX_FRONT_SIZE
    )
    if "front_size" in user_options and problem.objectives == 1:
        raise UsageError(f"front_size={front_size} needs several objectives. Pass objectives=, or omit it.")
    seed = secrets.randbits(32) if seed is None else seed
    search = SearchConfig(evaluation_spec, planning_options, initial, plan, front_size=front_size)
    return RunConfig(
        search,
        _create_execution_options(problem, user_options),
        seed,
        checkpoint,
        initial_values,
        can_stream,
        must_stream,
        is_asynchronous,
    )


def _describe_unknown_keyword(name: str) -> str:
    if name in Keywords.__annotations__:
        return f"{name} does not apply to an Optimizer, whose caller evaluates the function."
    for keyword, aliases in _KEYWORDS_OF_OTHER_LIBRARIES.items():
        if name in aliases.split():
            return f"{name} is not a keyword. Use {keyword}."
    if name in Islands.__annotations__:
        return f"{name} is not a keyword. Use model=Islands({name}=...)."
    return f"{name} is not a keyword. {format_suggestion(name, Keywords.__annotations__)}"


def _create_planning_options(problem: Problem, user_options: dict[str, Any]) -> PlanningOptions:
    selection = user_options.get("algorithm", problem.algorithm)
    algorithms = tuple(selection) if isinstance(selection, list | tuple) else () if selection is None else (selection,)
    for algorithm in algorithms:
        if not isinstance(algorithm, Algorithm | CustomAlgorithm):
            raise UsageError(f"algorithm={algorithm!r} must be an instance, such as raypga.GA() or raypga.DE().")
    model = user_options.get("model")
    if not isinstance(model, Model | None):
        raise UsageError(f"model={model!r} must be an instance, such as raypga.Islands(demes=4).")
    sizing = user_options.get("sizing", "search")
    check_choice("sizing", sizing, ["search", "formulas"])
    if sizing == "formulas" and not isinstance(model, Islands | None):
        raise UsageError(f'sizing="formulas" sizes islands, but model={model!r}. Omit one of them.')
    limits = {item.name: user_options.get(item.name) for item in fields(StoppingCriteria)}
    if problem.objectives > 1 and "target" in user_options:
        raise UsageError(f"target is one value, but there are {problem.objectives} objectives. Use another stop.")
    stopping_criteria = StoppingCriteria(**limits | {"target": user_options.get("target", problem.target)})
    if model is not None and model.requires_ga and "algorithm" not in user_options:
        algorithms = tuple(map(_convert_to_ga, algorithms))
    planning_options = PlanningOptions(
        algorithms,
        model,
        stopping_criteria=stopping_criteria,
        sizing=sizing,
        has_callback="callback" in user_options,
        is_jitted=is_jitted(problem.f),
        is_target_bound="target" not in user_options,
    )
    if "quality" not in user_options and "confidence" not in user_options:
        return planning_options
    if problem.blocks is None or problem.space.encoding != "bits":
        raise UsageError(
            "quality and confidence need a Binary space and its building blocks: blocks=raypga.Blocks(k, m, d)."
        )
    if problem.blocks.k * problem.blocks.m > problem.space.gene_count:
        raise UsageError(f"{problem.blocks!r} needs more bits than {problem.space!r} has.")
    quality = check_number("quality", user_options.get("quality", 1.0), 1e-9, 1)
    confidence = check_number("confidence", user_options.get("confidence", 0.9), 0, 1, inclusive=False)
    return replace(planning_options, quality=quality, confidence=confidence, blocks=problem.blocks)


def _convert_to_ga(default: Algorithm) -> Algorithm:
    """Return a GA with the operators of a problem's default algorithm, for a model that requires the GA."""
    from raypga.algorithms.ga import GA

    if isinstance(default, GA):
        return default
    return GA(crossover=getattr(default, "crossover", None), mutation=getattr(default, "mutation", None))


def _create_evaluation_spec(
    problem: Problem, planning_options: PlanningOptions, user_options: dict[str, Any]
) -> EvaluationSpec:
    operators: dict[str, Callable[..., Any]] = {}
    for algorithm in planning_options.algorithms:
        for name, function in algorithm.get_custom_operators().items():
            if operators.setdefault(name, function) is not function:
                raise UsageError(f"The algorithms have different custom {name} functions. Use one for all.")
    if problem.improve is not None:
        operators["improve"] = problem.improve
    timeout = (
        check_number("timeout", user_options["timeout"], 0, inclusive=False) if "timeout" in user_options else None
    )
    check_choice("on_error", user_options.get("on_error", "raise"), ["raise", "worst"])
    target = (
        math.nan
        if planning_options.stopping_criteria.target is None
        else problem.sign * planning_options.stopping_criteria.target
    )
    tolerance = user_options.get("equality_tolerance")
    tolerance = None if tolerance is None else check_number("equality_tolerance", tolerance, 0)
    _check_jitted_functions(problem.space, [problem.f, problem.constraints, *operators.values()])
    return EvaluationSpec(
        problem,
        operators,
        user_options.get("on_error", "raise"),
        timeout,
        target,
        tolerance,
        equality_tolerance=EQUALITY_TOLERANCE if tolerance is None else tolerance,
        working_directory=_resolve_working_directory(user_options.get("working_directory")),
        takes_rng=has_rng_keyword(problem.f),
    )


def _check_jitted_functions(space: Space, functions: list[Any]) -> None:
    """A jitted function reads a dict as a record."""
    for function in functions:
        if isinstance(space, DictSpace) and is_jitted(function) and not function.targetoptions.get("forceobj"):
            from raypga.spaces.record import enable_records

            try:
                enable_records(space)
            except UsageError as error:
                raise UsageError(
                    f"{function.__name__} is compiled by numba, which takes a dict as a record, but {error}. "
                    "Call it with the dict's values from a plain function."
                ) from None


def _validate_plan(
    evaluation_spec: EvaluationSpec, planning_options: PlanningOptions, user_options: dict[str, Any]
) -> Plan | None:
    plan = user_options.get("plan")
    if plan is None:
        return None
    if not isinstance(plan, Plan):
        raise UsageError(f"plan must be a Plan, not {type(plan).__name__}. Read a stored one with Plan.from_json.")
    problem_info = evaluation_spec.create_problem_info()  # A plan from JSON may leave an algorithm's arguments null.
    rounds = [
        replace(item, algorithms=tuple(a.resolve_defaults(problem_info) for a in item.algorithms))
        for item in plan.rounds
    ]
    plan = replace(plan, rounds=tuple(rounds))
    for algorithm in (algorithm for item in plan.rounds for algorithm in item.algorithms):
        if "algorithm" in user_options and not any(
            _is_compatible(vars(requested), vars(algorithm)) for requested in planning_options.algorithms
        ):
            raise UsageError(
                f"algorithm={user_options['algorithm']!r} contradicts the plan's {algorithm!r}. Omit one of them."
            )
        for name in ("crossover", "mutation"):
            if getattr(algorithm, name, None) == CUSTOM and name not in evaluation_spec.operators:
                raise UsageError(f"The plan uses a custom {name}. Pass the same algorithm= as before.")
    for model in filter(None, [plan.user_model, *(item.model for item in plan.rounds)]):
        model.bind_functions(problem_info)  # Raises if the call lacks one of its functions.
    if (
        planning_options.model
        and plan.rounds
        and not _is_compatible(planning_options.model.to_dict(), plan.model.to_dict())
    ):
        raise UsageError(f"model={planning_options.model!r} contradicts the plan's {plan.model!r}. Omit one of them.")
    return plan


def _is_compatible(requested: dict[str, Any], planned: dict[str, Any]) -> bool:
    """Whether the plan has every requested argument that is not None."""
    return requested.keys() == planned.keys() and all(
        value is None or planned[name] == (CUSTOM if callable(value) else value) for name, value in requested.items()
    )


def _create_execution_options(problem: Problem, user_options: dict[str, Any]) -> ExecutionOptions:
    backend, address, resources = (
        user_options.get("backend", "auto"),
        user_options.get("address"),
        user_options.get("resources"),
    )
    check_choice("backend", backend, ["auto", "inline", "ray"])
    if backend == "auto" and not user_options.keys() & {"timeout", "address", "resources"}:
        backend = problem.backend
    for name in ("timeout", "address", "resources"):
        if backend == "inline" and name in user_options:
            raise UsageError(f'{name} needs Ray, but backend="inline" runs in this process. Omit one of them.')
    if not isinstance(address, str | None):
        raise UsageError(f'address={address!r} must be text, such as "local" or "HOST:PORT".')
    if resources is not None:
        if not isinstance(resources, Mapping):
            raise UsageError(f'resources={resources!r} must be a dict, such as {{"CPU": 4, "GPU": 1}}.')
        resources = {name: check_number(f"resources[{name!r}]", amount, 0) for name, amount in resources.items()}
    workers = (
        check_integer("workers", user_options["workers"], max_value=MAX_WORKERS) if "workers" in user_options else None
    )
    return ExecutionOptions(backend, workers, address, resources, user_options.get("record"))


def _find_incompatible_keyword(spec: EvaluationSpec, options: PlanningOptions, plan: Plan | None) -> str | None:
    """Name the keyword that needs generations, if any."""
    keywords = {
        "this plan": plan is not None and not plan.asynchronous,
        f"model={options.model!r}": options.model is not None and options.model.requires_ga,
        "quality": options.quality is not None,
        'sizing="formulas"': options.sizing == "formulas",
        "a custom algorithm": not all(item.accepts_other_candidates for item in options.algorithms),
        "vectorized=True": spec.problem.vectorized,
    }
    return next((name for name, applies in keywords.items() if applies), None)


def _resolve_working_directory(path: Any) -> str | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        raise UsageError(f"working_directory={path!r} must be a local path.")
    directory = os.path.abspath(os.path.expanduser(path))
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot create working_directory={os.fspath(path)!r}: {error.strerror}.") from None
    return directory
