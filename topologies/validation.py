"""Argument validation for the graph constructors."""

from __future__ import annotations

import numbers
from typing import Any


def check_integer(name: str, value: Any, minimum: int | None = None) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or (minimum is not None and value < minimum):
        bound_text = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"{name}={value!r} must be an integer{bound_text}.")
    return int(value)
