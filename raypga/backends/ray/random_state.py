"""Independent random streams in each worker for the generators that the user's code holds."""

from __future__ import annotations

import contextlib
import copyreg
import pickle
import random
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from raypga.backends.ray.user_modules import list_referenced_values

# A np.random.Generator keeps all its state in a BitGenerator.
GENERATOR_TYPES = (np.random.BitGenerator, np.random.RandomState, random.Random)

_STATE_ACCESSORS = ({"bit_generator", "state"}, {"get_state", "set_state"}, {"getstate", "setstate"})

# By id: the generator, its state just after reseeding, and its pickle from before.
_reseeded: dict[int, tuple[Any, bytes, bytes]] = {}


def get_global_generators() -> list[Any]:
    """Return the instances behind the functions of `random` and `np.random`."""
    return [function.__self__ for function in (random.seed, np.random.normal)]  # type: ignore[union-attr]


def get_global_generator(index: int) -> Any:
    return get_global_generators()[index]


def reseed_global_generators() -> None:
    random.seed()
    np.random.seed()


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Undo the block's seeding of the global generators, which would be the same in every worker."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def find_rewound_generators(function: FunctionType) -> list[Any]:
    """Return the generators whose state `function` saves and restores, which makes its draws deterministic."""
    names = set(function.__code__.co_names)
    if not any(accessors <= names for accessors in _STATE_ACCESSORS):
        return []
    values = list_referenced_values(function)
    return [value for value in values if isinstance(value, (np.random.Generator, *GENERATOR_TYPES))]


def reseed_generator(generator: Any) -> Any:
    """Reseed `generator` in place from system entropy, at most once, and return it."""
    if id(generator) in _reseeded:
        return generator
    original = cloudpickle.dumps(generator)
    if isinstance(generator, random.Random):
        generator.seed()
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(dict(type(generator._bit_generator)().state))
    else:
        generator.__setstate__(type(generator)().__getstate__())
    _reseeded[id(generator)] = (generator, _serialize_state(generator), original)
    copyreg.pickle(type(generator), _reduce_for_copy)
    return generator


def load_reseeded_generator(pickled: bytes) -> Any:
    return reseed_generator(pickle.loads(pickled))


def _serialize_state(generator: Any) -> bytes:
    return pickle.dumps(generator.__reduce__()[2:])


def _reduce_for_copy(generator: Any) -> Any:
    """Copy a generator that was never drawn from with the caller's state.

    A function that only copies a generator, as scikit-learn's `clone` does with `random_state`,
    is deterministic, and reseeding must not change its value.
    """
    _, reseeded_state, original = _reseeded.get(id(generator), (None, None, None))
    if reseeded_state == _serialize_state(generator):
        return pickle.loads, (original,)
    return generator.__reduce__()
