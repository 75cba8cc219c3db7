"""The user's objects that a space selects or orders: copying them, comparing them and tabulating them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.spaces.base import Space

_CONTAINER_TYPES = (list, tuple, dict, set, bytearray, np.ndarray)


class ChoiceTable:
    """A list of objects. `values` holds numbers if `allows_numbers` and they are all ints or all floats."""

    def __init__(self, description: str, objects: Iterable[Any], allows_numbers: bool) -> None:
        """`description` names the argument in an error."""
        if isinstance(objects, str | set | frozenset) or not isinstance(objects, Iterable):
            raise UsageError(f"{description}={objects!r} must be a list, so that its order is fixed.")
        self.objects = [copy_containers(item) for item in objects]
        if not self.objects:
            raise UsageError(f"{description} is empty. Give at least one.")
        self._has_containers = any(type(item) in _CONTAINER_TYPES for item in self.objects)
        kinds = {
            np.asarray(item).dtype.kind if isinstance(item, int | float | np.number) else "O" for item in self.objects
        }
        self.is_numeric = allows_numbers and kinds in ({"i"}, {"f"})
        dtype = object if not self.is_numeric else np.int64 if kinds == {"i"} else np.float64
        self.values = np.fromiter(self.objects, dtype, len(self.objects))

    def get_object(self, index: int) -> Any:
        """Containers are copied, since the user's functions may modify their argument."""
        return copy_containers(self.objects[index]) if self._has_containers else self.objects[index]

    def get_values(self, indices: np.ndarray) -> np.ndarray:
        values: np.ndarray = self.values[indices]
        if self._has_containers:
            values = np.fromiter(map(copy_containers, values.flat), object, values.size).reshape(values.shape)
        return values

    def find_index(self, item: Any, prefers_identity: bool = True) -> int:
        """Raise `ValueError` if no object equals `item`."""
        # Identity comes first, since 1 == 1.0 == True and arrays cannot be compared.
        index = next((index for index, choice in enumerate(self.objects) if choice is item and prefers_identity), None)
        return [is_equal_choice(choice, item) for choice in self.objects].index(True) if index is None else index


def find_spaces(choice: Any) -> Iterator[Space]:
    """Yield the spaces in a choice, also those in its dicts, lists and tuples."""
    if isinstance(choice, Space):
        yield choice
    elif type(choice) in (dict, list, tuple):
        for item in choice.values() if type(choice) is dict else choice:
            yield from find_spaces(item)


def copy_containers(choice: Any) -> Any:
    """Copy the plain containers in a choice. Other objects, and read-only arrays, keep their identity."""
    if type(choice) is dict:
        return {key: copy_containers(value) for key, value in choice.items()}
    if type(choice) in (list, tuple):
        items = type(choice)(map(copy_containers, choice))
        return choice if type(choice) is tuple and all(map(operator.is_, items, choice)) else items
    is_mutable = choice.flags.writeable if type(choice) is np.ndarray else type(choice) in _CONTAINER_TYPES
    return choice.copy() if is_mutable else choice


def is_equal_choice(choice: Any, item: Any) -> bool:
    if type(choice) is dict and isinstance(item, dict):
        return choice.keys() == item.keys() and all(is_equal_choice(value, item[key]) for key, value in choice.items())
    if type(choice) in (list, tuple) and type(item) is type(choice):
        return len(choice) == len(item) and all(map(is_equal_choice, choice, item))
    if isinstance(choice, np.ndarray) or isinstance(item, np.ndarray):
        return np.array_equal(choice, item)
    return choice is item or bool(choice == item)
