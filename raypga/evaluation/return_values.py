"""Convert what the user's functions return to float64, without discarding any part of a value."""

from __future__ import annotations

import math
import numbers
import sys
from array import array
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from raypga.core.batch import RESIDUAL_KEYS, RETURNED_RESIDUALS
from raypga.evaluation.device_arrays import copy_to_host
from raypga.evaluation.kernels import InvalidReturnError
from raypga.formatting import format_value
from raypga.jit.overloads import MAX_EXACT_INTEGER
from raypga.trees import read_tree, write_tree

NUMBER_TYPES = frozenset({float, np.float64, np.float32, int, np.int64, np.int32})
_MAX_PENALTY_DIGITS = 6
_MISSPELLED_KEYS = dict.fromkeys(("constraint", "inequality", "inequalities"), "constraints") | {
    "equality": "equalities"
}


def convert_values(returned: Any, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Return a new float array of `shape`. With two dimensions, `returned` must have one row for each genome."""
    try:
        values = _convert_to_array(returned, source, allow_bool=True)
        if len(shape) == 1 or values.shape[:1] == shape[:1]:
            return values.reshape(shape)
    except InvalidReturnError:
        raise
    except (TypeError, ValueError, OverflowError):
        pass
    each = {1: "one number", -1: "the same count of numbers"}.get(shape[-1], f"{shape[-1]} numbers")
    rows = f" for each of {shape[0]} genomes" if len(shape) > 1 else ""
    hint = " (for several objectives, pass objectives=)" if shape == (1,) and isinstance(returned, tuple | list) else ""
    raise InvalidReturnError(f"{source} returned {format_value(returned)}, but must return {each}{rows}{hint}")


def convert_return_value(
    returned: Any, objective_count: int, equality_tolerance: float
) -> tuple[list[float], float, dict[Any, Any]]:
    """Return the values, the violation and the extras of what the fitness returned for one genome."""
    fun, violations, extras = split_dict(returned, (), equality_tolerance)
    if isinstance(fun, float | np.floating) and np.isnan(fun):
        fun = [math.nan] * objective_count
    values = convert_values(fun, (objective_count,), "the fitness").tolist()
    return values, float(violations), {key: _copy_plain_data(value) for key, value in extras.items()}


def split_dict(returned: Any, shape: tuple[int, ...], equality_tolerance: float) -> tuple[Any, Any, dict[Any, Any]]:
    """Return "fun", the violation of each genome, and the extras, among which are the constraints' values.

    `shape` is (genomes,) for a vectorised fitness.
    """
    if not isinstance(returned, Mapping):
        return returned, 0.0, {}
    extras = {key: copy_to_host(value) for key, value in returned.items() if key not in RESIDUAL_KEYS}
    if "fun" not in extras:
        raise InvalidReturnError(
            f'the fitness returned {format_value(returned)}, but must return one number, or a dict with the key "fun"'
        )
    for key in extras.keys() & _MISSPELLED_KEYS.keys():  # As an extra, it would be ignored without notice.
        raise InvalidReturnError(f'the fitness returned a dict with the key "{key}". Use "{_MISSPELLED_KEYS[key]}"')
    residuals = []
    for key in ("constraints", "equalities"):
        if (given := extras.pop(key, None)) is None:
            continue
        values = convert_constraint_values(list(given.values()) if isinstance(given, Mapping) else given)
        if shape and values.ndim == 2 and isinstance(given, list | tuple | Mapping) and values.shape[1:] == shape:
            values = values.T  # One array for each constraint.
        if values.size:
            values = extras[key] = convert_values(values, (*shape, -1), f'the fitness\'s "{key}"')
            residuals += (
                [values] if key == "constraints" else [values - equality_tolerance, -values - equality_tolerance]
            )
    if residuals:
        extras[RETURNED_RESIDUALS] = np.concatenate(residuals, axis=-1)
    return extras.pop("fun"), sum(np.maximum(item, 0.0).sum(axis=-1) for item in residuals), extras


def split_extras(extras: dict[Any, Any], row_count: int) -> list[dict[Any, Any]]:
    """Return each genome's extras from a vectorised fitness. A value that has no row for each is repeated."""
    columns = {
        key: value if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) and len(value) == row_count
        else [value] * row_count
        for key, value in extras.items()
    }  # fmt: skip
    return [{key: _copy_plain_data(column[row]) for key, column in columns.items()} for row in range(row_count)]


def _copy_plain_data(value: Any) -> Any:
    """Return a copy that can be sent and stored. An object that is not plain data becomes its repr."""
    if type(value) is np.ndarray and value.dtype == float:
        return value.copy()
    return value if type(value) in (float, int, str, bool) else read_tree(b"".join(write_tree(value)))


def convert_constraint_values(returned: Any) -> np.ndarray:
    """Return a new float array, since the constraint may reuse its own. A boolean is rejected in any position."""
    try:
        return _convert_to_array(returned, "a constraint", allow_bool=False)
    except InvalidReturnError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise InvalidReturnError(f"a constraint returned {format_value(returned)}, but must return numbers") from None


def convert_numbers(items: list[Any] | tuple[Any, ...], source: str) -> np.ndarray:
    """Convert a flat sequence whose items have `NUMBER_TYPES`."""
    try:
        values = array("d", items)
    except OverflowError:
        raise InvalidReturnError(f"{source} returned an integer beyond the range of float64") from None
    if not math.hypot(*values) < MAX_EXACT_INTEGER:
        _check_exact(items, source)
    return np.frombuffer(values)


def _convert_to_array(returned: Any, source: str, allow_bool: bool) -> np.ndarray:
    if isinstance(returned, list | tuple):
        types = set(map(type, returned))
        if types <= {float, np.float64}:
            return np.array(returned, float)
        if types <= NUMBER_TYPES:
            return convert_numbers(returned, source)
        return np.array([_convert_to_array(item, source, allow_bool) for item in returned])
    given = np.asarray(copy_to_host(returned))
    kind = given.dtype.kind
    if not allow_bool and (kind == "b" or (kind == "O" and any(isinstance(v, bool | np.bool_) for v in given.flat))):
        raise InvalidReturnError(
            f"a constraint returned {format_value(returned)}, but must return a number that is <= 0 where x is feasible"
        )
    if kind == "O":  # Such as fractions. Unlike NumPy, `array` rejects None and text.
        values = convert_numbers(given.ravel().tolist(), source).reshape(given.shape)
    elif kind in "biuf":
        values = given.astype(float)
        if kind in "iu" and given.size and abs(values).max() >= MAX_EXACT_INTEGER:
            _check_exact(given.flat, source)
    else:
        raise TypeError
    if given is not returned and isinstance(returned, np.ndarray) and np.ma.is_masked(returned):
        values[np.ma.getmaskarray(returned)] = np.nan
    return values


def _check_exact(items: Iterable[Any], source: str) -> None:
    """Reject an integer that float64 would round, except for a constant penalty such as 10**30 or sys.maxsize."""
    for integer in (int(item) for item in items if isinstance(item, numbers.Integral)):
        is_penalty = abs(integer) == sys.maxsize or len(str(abs(integer)).rstrip("0")) <= _MAX_PENALTY_DIGITS
        if float(integer) != integer and not is_penalty:
            raise InvalidReturnError(
                f"{source} returned the integer {integer}, which float64 cannot hold exactly. "
                "Subtract an offset, or return float(value) to accept the rounding"
            )
