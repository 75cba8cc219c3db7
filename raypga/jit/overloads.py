"""Functions for kernels whose implementation depends on the type of the argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import overload

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude.
_SCALAR_TYPES = (types.Number, types.Boolean)


def count_values(values: Any) -> Any:
    """Return the length of a tuple or array, or 1 for a scalar. Only a kernel can call it."""


def get_value(values: Any, index: int) -> Any:
    """Return `values[index]`, or `values` itself for a scalar. Only a kernel can call it."""


def is_inexact_integer(value: Any) -> Any:
    """Return True for an integer that float64 rounds. Only a kernel can call it.

    The maximum int64 is exempt, because it is a common penalty value.
    """


@overload(count_values, strict=False, jit_options={"_nrt": False})
def _implement_count_values(values: types.Type) -> Callable[..., Any]:
    return (lambda values: 1) if isinstance(values, _SCALAR_TYPES) else lambda values: len(values)


@overload(get_value, strict=False, jit_options={"_nrt": False})
def _implement_get_value(values: types.Type, index: types.Type) -> Callable[..., Any]:
    if isinstance(values, _SCALAR_TYPES):
        return lambda values, index: values
    return lambda values, index: values[index]


@overload(is_inexact_integer, strict=False, jit_options={"_nrt": False})
def _implement_is_inexact_integer(value: types.Type) -> Callable[..., Any]:
    if isinstance(value, types.Integer):
        return lambda value: abs(value) > MAX_EXACT_INTEGER and value != 2**63 - 1 and int(float(value)) != value
    return lambda value: False
