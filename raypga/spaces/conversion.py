"""The forms in which a user can specify a space."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.spaces.base import Space
from raypga.spaces.categorical import Categorical
from raypga.spaces.choices import find_spaces
from raypga.spaces.composite import FixedValue
from raypga.spaces.conditional import ConditionalSpace
from raypga.spaces.dictionary import DictSpace
from raypga.spaces.numeric import Real


def convert_space(space: Any) -> Space:
    """Convert a space, a dict of variables, a list of (low, high) pairs or SciPy's `Bounds`."""
    if not (isinstance(space, Space | Mapping) or _is_bounds(space)):
        raise UsageError(
            f"space={reprlib.repr(space)} is not a space. Use Binary, Integer, Real, Permutation, Subset, "
            "Categorical, a dict of those, or a list of (low, high) pairs."
        )
    converted = _convert_variable("space", space)
    if not converted.gene_count:
        reason = "has only constants" if space else "is empty"
        raise UsageError(f"space={reprlib.repr(space)} {reason}. Give at least one variable.")
    return converted


def _is_bounds(value: Any) -> bool:
    """Return whether `value` is SciPy's `Bounds` or a sequence of pairs of numbers, in which None means no bound."""
    if not isinstance(value, list | tuple | np.ndarray):
        return hasattr(value, "lb") and hasattr(value, "ub")
    return bool(np.iterable(value) and len(value)) and all(map(_is_numeric_pair, value))


def _is_numeric_pair(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple | np.ndarray) and np.iterable(value) and len(value) == 2
    return is_pair and all(isinstance(item, numbers.Number | None) for item in value)


def _convert_variable(path: str, value: Any) -> Space:
    """`path` is the expression that selects `value` from the user's space."""
    if isinstance(value, Categorical) and value.is_conditional:
        return ConditionalSpace([_convert_choice(f"{path}.choices[{i}]", item) for i, item in enumerate(value.choices)])
    if isinstance(value, Space):
        return value
    if isinstance(value, Mapping):
        spaces = {name: _convert_variable(f"{path}[{name!r}]", item) for name, item in value.items()}
        return DictSpace(spaces) if spaces else FixedValue(value)
    try:
        if _is_bounds(value):
            low, high = (value.lb, value.ub) if hasattr(value, "lb") else map(list, zip(*value, strict=True))
            return Real(np.atleast_1d(low).tolist(), np.atleast_1d(high).tolist())
        is_vector = isinstance(value, np.ndarray) and value.ndim == 1
        choices = (
            Categorical(value.tolist() if is_vector else value)
            if is_vector or isinstance(value, list | range)
            else None
        )
    except UsageError as error:
        raise UsageError(f"{path}={reprlib.repr(value)} is invalid. {error}") from None
    if choices:
        return _convert_variable(path, choices)
    if advice := _explain_ambiguity(value):
        raise UsageError(f"{path}={reprlib.repr(value)} is not a space. {advice}")
    return _convert_choice(path, value)


def _explain_ambiguity(value: Any) -> str | None:
    """Return advice if `value` is more likely a mistaken variable than a constant."""
    if _is_numeric_pair(value):
        return "Use Real(low, high) or Integer(low, high) for a range, or Categorical([value]) for a constant pair."
    if isinstance(value, set | frozenset):
        return "Use a list for choices, so that their order is fixed."
    if isinstance(value, type) and issubclass(value, Space):
        return "Call it, as in Real(low, high)."
    if hasattr(value, "rvs") or type(value).__module__.startswith(("optuna.distributions", "ray.tune.search.sample")):
        return "Replace the distribution by Real(low, high), Integer(low, high) or a list of choices."
    return None


def _convert_choice(path: str, choice: Any) -> Space:
    """In a choice, only spaces vary: a list is a constant."""
    if isinstance(choice, Space):
        return _convert_variable(path, choice)
    if not any(find_spaces(choice)):
        return FixedValue(choice)
    if type(choice) is not dict:
        raise UsageError(f"{path}={reprlib.repr(choice)} holds a space in a {type(choice).__name__}. Use a dict.")
    return DictSpace({name: _convert_choice(f"{path}[{name!r}]", item) for name, item in choice.items()})
