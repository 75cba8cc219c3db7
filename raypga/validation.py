"""Argument checks that raise `UsageError`."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any

from raypga.errors import UsageError


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists them all."""
    valid_names = list(valid_names)
    matches = difflib.get_close_matches(name, valid_names, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Use one of {', '.join(map(repr, valid_names))}."


def check_choice(name: str, value: Any, valid_names: Iterable[str]) -> None:
    valid_names = list(valid_names)
    if not (isinstance(value, str) and value in valid_names):
        raise UsageError(f"{name}={value!r} is not known. {format_suggestion(str(value), valid_names)}")


def _is_number(value: object) -> bool:
    # The test for an abstract base class is slow, so the common types come first.
    return type(value) in (int, float) or (isinstance(value, numbers.Real) and not isinstance(value, bool))


def check_integer(name: str, value: Any, min_value: int = 1, max_value: float = 2**62) -> int:
    """Return the value as an int. An integral float such as 1e6 is accepted."""
    if not (_is_number(value) and min_value <= value < math.inf and value == int(value)):
        raise UsageError(f"{name}={value!r} must be an integer of at least {min_value}.")
    if value > max_value:
        raise UsageError(f"{name}={value!r} is too large. Use at most {max_value:,}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, inclusive: bool = True
) -> float:
    """Return the value as a float within [low, high], or within (low, high) if not `inclusive`."""
    if not (_is_number(value) and (low <= value <= high if inclusive else low < value < high)):
        range_text = f"from {low:g} to {high:g}" if inclusive else f"above {low:g} and below {high:g}"
        requirement = f"a number {range_text}".replace(" from -inf to inf", "").replace(" and below inf", "")
        raise UsageError(f"{name}={value!r} must be {requirement}.")
    return float(value)
