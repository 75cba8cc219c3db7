"""Durations, counts and values as text."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= unit_seconds * (2 if unit_seconds > 1 else 0.9995):
            return (
                f"{seconds / unit_seconds:,.3g} {unit}"
                if seconds < 999 * unit_seconds
                else f"{seconds / unit_seconds:,.0f} {unit}"
            )
    return f"{seconds * 1e9:.3g} ns"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_value(value: Any) -> str:
    """Return a short form of a genome or a value, on one line."""
    formatter = reprlib.Repr()
    formatter.maxlist = formatter.maxdict = 12
    return formatter.repr(value.tolist() if isinstance(value, np.ndarray) else value)
