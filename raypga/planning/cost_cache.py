"""Quantized costs on disk, so that a seeded call gets the same plan again."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType
from typing import Any

import platformdirs

log = logging.getLogger("raypga")

_STEPS_PER_DOUBLING = 4
_TOLERATED_FACTOR = 3.0
TIMER_NOISE_SECONDS = 30e-6  # A smaller change in a time may be caused by the operating system's scheduler.

MAX_CACHE_ENTRIES = 1000
_CACHE_ACCESS_ERRORS = (OSError, RuntimeError)  # platformdirs raises RuntimeError if there is no home directory.
_CACHE_FILE_NAME = r"[0-9a-f]{32}\.(json|\d+\.tmp)"
# The names that a cache entry may have, each with its range of valid values.
_CACHED_COST_RANGES = dict.fromkeys(("t_f", "t_call", "t_own", "t_c", "t_message", "t_byte"), (1e-15, 1e7)) | {
    "t_f_spread": (0.0, 10.0)
}


def quantize_seconds(seconds: float) -> float:
    steps = round(math.log2(seconds) * _STEPS_PER_DOUBLING)
    return float(f"{2.0 ** (steps / _STEPS_PER_DOUBLING):.3g}")


def get_cache_directory() -> str:
    return os.environ.get("RAYPGA_CACHE_DIR") or _get_user_cache_directory(
        os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME")
    )


@functools.lru_cache(maxsize=1)
def _get_user_cache_directory(*environment_values: str | None) -> str:
    """The lookup is a noticeable part of a small call, so it is repeated only if `environment_values` change."""
    return platformdirs.user_cache_dir("raypga")


def update_cached_costs(
    key: str,
    measured: dict[str, float],
    assumed: dict[str, float],
    t_f_range: tuple[float, float] | None = None,
    should_store: bool = True,
) -> dict[str, float]:
    """Return and store the costs for `key`. A cached cost is replaced only if its measurement differs by 3x."""
    cached = load_cached_costs(key)
    costs = assumed | {
        name: value if name == "t_f_spread" else quantize_seconds(value) for name, value in measured.items()
    }
    for name, old in cached.items():
        new = measured.get(name, old)
        if name == "t_f" and t_f_range:
            new = min(max(old, t_f_range[0]), t_f_range[1])  # Most of the timings must differ from the cached value.
        if name == "t_f_spread":
            is_stale = costs["t_f"] != cached.get("t_f")
        else:
            is_stale = abs(new - old) > TIMER_NOISE_SECONDS and max(new / old, old / new) > _TOLERATED_FACTOR
        if not is_stale:
            costs[name] = old
        elif name != "t_f_spread" and should_store:
            log.info("%s is now %.3g s, not %.3g s, so a seeded result may change.", name, costs[name], old)
    if costs != cached and should_store:
        with contextlib.suppress(*_CACHE_ACCESS_ERRORS):
            path = Path(_get_entry_path(key))
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
            temporary_path.write_text(json.dumps(costs))
            temporary_path.replace(path)
            if not cached:
                _evict_entries(path.parent)
    return costs


def _evict_entries(directory: Path) -> None:
    """Above `MAX_CACHE_ENTRIES`, delete the least recently used entries until three quarters of that many remain."""
    names = os.listdir(directory)
    if len(names) > MAX_CACHE_ENTRIES:
        paths = [directory / name for name in names if re.fullmatch(_CACHE_FILE_NAME, name)]
        for path in sorted(paths, key=os.path.getmtime)[: -MAX_CACHE_ENTRIES * 3 // 4]:
            with contextlib.suppress(OSError):
                path.unlink()


def _get_entry_path(key: str) -> str:
    return os.path.join(get_cache_directory(), "costs", f"{key}.json")


def load_cached_costs(key: str) -> dict[str, float]:
    """Return the cached costs for `key` and mark them as used. A missing or invalid entry gives an empty dict."""
    try:
        path = _get_entry_path(key)
        with open(path, "rb", buffering=0) as file:
            stored = json.loads(file.read().decode())
    except (*_CACHE_ACCESS_ERRORS, ValueError, RecursionError):
        return {}
    if not isinstance(stored, dict) or not all(map(_is_valid_cost, stored, stored.values())):
        return {}
    with contextlib.suppress(OSError):
        os.utime(path)
    return stored


def _is_valid_cost(name: str, value: object) -> bool:
    if name not in _CACHED_COST_RANGES or not isinstance(value, int | float) or isinstance(value, bool):
        return False
    minimum, maximum = _CACHED_COST_RANGES[name]
    return minimum <= value <= maximum


def compute_cost_key(functions: Iterable[Callable[..., Any]], *properties: object) -> str:
    """Return a digest of the code of `functions` and of `properties` that is the same in every process."""
    descriptions = [_describe_function(function) for function in functions]
    return hashlib.sha256(repr((descriptions, properties)).encode()).hexdigest()[:32]


def _describe_function(function: Callable[..., Any]) -> tuple[object, ...]:
    if isinstance(function, functools.partial):
        return _describe_function(function.func)
    python_function = getattr(function, "py_func", function)
    code = getattr(python_function, "__code__", None) or getattr(type(python_function).__call__, "__code__", None)
    name = getattr(python_function, "__qualname__", type(python_function).__qualname__)
    return name, python_function is function, code and describe_code(code)


def describe_code(code: CodeType) -> tuple[object, ...]:
    constants = [
        describe_code(value)
        if isinstance(value, CodeType)
        else sorted(map(repr, value))  # A set's order varies between processes.
        if isinstance(value, frozenset)
        else value
        for value in code.co_consts
    ]
    return code.co_code, code.co_names, constants
