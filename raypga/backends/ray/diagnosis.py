"""Find the member of a job that cannot be pickled, for an error message."""

from __future__ import annotations

import functools
import inspect
import io
from collections.abc import Iterator
from typing import Any

from raypga.backends.ray.pickling import Pickler


def _list_members(value: Any) -> Iterator[tuple[str | None, Any]]:
    """Yield each object that `value` references, with a description of the reference if it has a name."""
    if inspect.isfunction(value):
        variables = inspect.getclosurevars(value)
        for name, member in {**variables.globals, **variables.nonlocals}.items():
            yield f"{name!r}, which {value.__name__} uses,", member
        yield f"a default argument of {value.__name__}", (value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, functools.partial):
        yield None, (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield None, value.__self__
    elif isinstance(value, dict):
        yield from ((None, member) for member in value.values())
    elif isinstance(value, list | tuple | set):
        yield from ((None, member) for member in value)
    else:
        for name, member in getattr(value, "__dict__", {}).items():
            is_internal = type(value).__module__.startswith("raypga.")
            yield name.strip("_") if is_internal else f"{type(value).__name__}.{name}", member


def _is_picklable(value: Any) -> bool:
    try:
        Pickler(io.BytesIO(), lambda _: None).dump(value)
    except Exception:
        return False
    return True


def describe_unpicklable_member(value: object) -> str:
    """Return a noun phrase for the innermost unpicklable object that `value` references."""
    location, visited = "the problem", [value]
    while found := next(
        (
            (name, member)
            for name, member in _list_members(value)
            if all(member is not other for other in visited) and not _is_picklable(member)
        ),
        None,
    ):
        location, value = found[0] or location, found[1]
        visited.append(value)
    return f"The {type(value).__name__} in {location}"
