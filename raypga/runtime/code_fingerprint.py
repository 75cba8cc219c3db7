"""Digests of the user's functions and of the values that they read, to tell whether stored scores still hold."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from raypga.constraints import convert_constraints
from raypga.evaluation.spec import EvaluationSpec
from raypga.persistence.fingerprint import compute_fingerprint, is_user_module
from raypga.planning.cost_cache import describe_code

CodeFingerprint = dict[str, str | None]  # By the name of each value. None if the run itself changes it.

_MAX_EXPANDED_LENGTH = 1000  # A longer container is taken for data.


def compute_code_fingerprint(evaluation_spec: EvaluationSpec) -> CodeFingerprint:
    problem = evaluation_spec.problem
    constraints = {f"constraints[{i}]": item for i, item in enumerate(convert_constraints(problem.constraints))}
    roots = {"f": problem.f} | {f"args[{index}]": item for index, item in enumerate(problem.args)}
    roots |= {f"{name}.{key}": value for name, item in constraints.items() for key, value in item._asdict().items()}
    roots |= {"seed": evaluation_spec.seed} if evaluation_spec.takes_rng else {}
    digests: CodeFingerprint = {}
    pending, visited = list(roots.items()), dict[int, Any]()
    while pending:
        name, value = pending.pop()
        value = getattr(value, "py_func", value) if callable(value) else value
        members = None if id(value) in visited else _list_members(value)
        if members is None:
            digests[name] = "" if id(value) in visited else compute_fingerprint(value)
        else:
            visited[id(value)] = value
            pending += [(f"{name}.{key}", member) for key, member in members]
    return digests


def ignore_mutated_values(before: CodeFingerprint, after: CodeFingerprint) -> CodeFingerprint:
    """A value that changes during the run, such as a log or a cache, does not identify the function."""
    return {name: before.get(name) if before.get(name) == after.get(name) else None for name in before | after}


def is_same_code(stored: CodeFingerprint | None, current: CodeFingerprint) -> bool:
    return stored is not None and all(
        stored.get(name, "absent") in (None, current.get(name)) for name in stored | current
    )


def _list_members(value: Any) -> list[tuple[str, Any]] | None:
    """Return the named parts of a function, class or object of the user's, or None for any other value."""
    if isinstance(value, functools.partial):
        return [("func", value.func), *((str(i), item) for i, item in enumerate(value.args)), *value.keywords.items()]
    if isinstance(value, types.MethodType):
        return [("func", value.__func__), ("self", value.__self__)]
    if isinstance(value, staticmethod | classmethod | property):
        return [("func", getattr(value, "fget", None) or getattr(value, "__func__", None))]
    if isinstance(value, types.FunctionType):
        return list(_iterate_function_members(value))
    if hasattr(value, "cache_info") and hasattr(value, "__wrapped__"):
        return [("func", value.__wrapped__)]
    if isinstance(value, type) and is_user_module(value.__module__):
        attributes = {key: item for base in value.__mro__[-2::-1] for key, item in vars(base).items()}
        return [(key, item) for key, item in attributes.items() if not key.startswith("__") or inspect.isfunction(item)]
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        if len(value) > _MAX_EXPANDED_LENGTH or not any(map(_may_hold_code, items)):
            return None
        keys = list(value) if isinstance(value, dict) else range(len(value))
        return [("keys", compute_fingerprint(keys)), *((str(index), item) for index, item in enumerate(items))]
    if _is_user_object(value) or isinstance(value, types.SimpleNamespace):
        return [("class", type(value)), *vars(value).items()]
    return None


def _is_user_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, type) and is_user_module(type(value).__module__)


def _may_hold_code(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return len(value) <= _MAX_EXPANDED_LENGTH and any(callable(item) or _is_user_object(item) for item in items)
    return callable(value) or _is_user_object(value)


def _iterate_function_members(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    yield "code", repr(describe_code(code))
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    names = sorted(_collect_names(code)) if is_user_module(function.__globals__.get("__name__") or "") else []
    for name in filter(function.__globals__.__contains__, names):
        value = function.__globals__[name]
        if isinstance(value, types.ModuleType) and is_user_module(value.__name__):
            yield from ((f"{name}.{key}", vars(value)[key]) for key in names if key in vars(value))
        else:
            yield name, value


def _collect_names(code: types.CodeType) -> set[str]:
    nested = (_collect_names(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return set(code.co_names).union(*nested)
