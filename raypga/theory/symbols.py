"""The domains of the papers' symbols, and a decorator that validates an equation's arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from raypga.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])
Domain = tuple[Callable[[Any], bool], str]

POSITIVE: Domain = (lambda x: 0 < x < math.inf, "a number above 0")
NON_NEGATIVE: Domain = (lambda x: 0 <= x < math.inf, "a number of at least 0")
AT_LEAST_ONE: Domain = (lambda x: 1 <= x < math.inf, "a number of at least 1")
ABOVE_ONE: Domain = (lambda x: 1 < x < math.inf, "a number above 1")
PROBABILITY: Domain = (lambda x: 0 <= x <= 1, "a number from 0 to 1")
OPEN_PROBABILITY: Domain = (lambda x: 0 < x < 1, "a number above 0 and below 1")
FRACTION: Domain = (lambda x: 0 < x <= 1, "a number above 0 and at most 1")


def create_integer_domain(minimum: int) -> Domain:
    return lambda x: minimum <= x < math.inf and x == int(x), f"an integer of at least {minimum}"


DOMAINS: dict[str, Domain] = {
    **dict.fromkeys(("t_f", "t_c", "degree", "variance", "g"), NON_NEGATIVE),
    **dict.fromkeys(("n", "n0", "n_d", "d", "kappa"), POSITIVE),
    **dict.fromkeys(("epochs", "demes", "processors"), AT_LEAST_ONE),
    **dict.fromkeys(("quality", "confidence"), OPEN_PROBABILITY),
    "p": (lambda x: 0.5 < x <= 1, "a number above 0.5 and at most 1"),
    "k": (lambda x: 1 <= x <= 1000 and x == int(x), "an integer from 1 to 1000"),
    **dict.fromkeys(("m", "bits", "cells"), create_integer_domain(1)),
    "correct": create_integer_domain(0),
    "migration_rate": FRACTION,
}


def _is_in_domain(predicate: Callable[[Any], bool], value: Any) -> bool:
    try:
        return bool(predicate(value))
    except (TypeError, ValueError):
        return False


def validate_symbols(**overrides: Domain) -> Callable[[Function], Function]:
    """Return a decorator that validates keyword arguments against `DOMAINS`, updated with `overrides`."""
    domains = DOMAINS | overrides

    def decorate(function: Function) -> Function:
        defaults = function.__kwdefaults__ or {}

        @functools.wraps(function)
        def wrapper(*args: Any, **symbols: Any) -> Any:
            for name, value in symbols.items():
                if name in domains and not _is_in_domain(domains[name][0], value):
                    if value is None and defaults.get(name, 0) is None:
                        continue
                    raise UsageError(f"{name}={value!r} must be {domains[name][1]}.")
            return function(*args, **symbols)

        return cast(Function, wrapper)

    return decorate
