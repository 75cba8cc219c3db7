"""A repr that is the same in every process, for the identity of a space in a checkpoint."""

from __future__ import annotations

import gc
import numbers
import re
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

import numpy as np


def format_stable_repr(value: object) -> str:
    """Return `repr(value)` without memory addresses, and with each set sorted if its order varies between processes."""
    text = repr(value)
    if "{" in text:
        sorted_texts = {
            _format_set(map(repr, items)): _format_set(sorted(map(format_stable_repr, items)))
            for items in _find_sets(value)
            if not all(map(_has_stable_hash, items))
        }
        for set_text in sorted(sorted_texts, key=len, reverse=True):  # One set's text may contain another's.
            text = text.replace(set_text, sorted_texts[set_text])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _format_set(item_texts: Iterable[str]) -> str:
    return "{" + ", ".join(item_texts) + "}"


def _find_sets(root: object) -> Iterator[set[object] | frozenset[object]]:
    """Yield the outermost sets that the repr of `root` may include, also through dataclasses and other objects."""
    pending, visited_ids = [root], set()
    while pending:
        value = pending.pop()
        is_opaque = isinstance(value, type | ModuleType | FunctionType) or type(value).__repr__ is object.__repr__
        if is_opaque or id(value) in visited_ids:
            continue
        visited_ids.add(id(value))
        if isinstance(value, set | frozenset):
            yield value
        elif isinstance(value, np.ndarray):
            pending += value.flat if value.dtype == object else ()
        else:
            pending += gc.get_referents(value)


def _has_stable_hash(value: object) -> bool:
    """Strings hash with a seed per process, and NaN and most other objects by their address."""
    if isinstance(value, tuple | frozenset):
        return all(map(_has_stable_hash, value))
    return isinstance(value, numbers.Number | np.bool_) and bool(value == value)
