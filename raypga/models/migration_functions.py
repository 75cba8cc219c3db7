"""Calls of the user-defined `emigrants` and `replace` functions of the island model."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.decoded_values import call_user_code, decode_population, get_parameter_names
from raypga.core.deme import EPOCH, DemeState
from raypga.core.population import Population
from raypga.errors import EvaluationError, UsageError


class MigrationFunction:
    """The function that the user passed as `Islands(name=...)`, which maps decoded values to row indices."""

    def __init__(self, name: str, problem_info: ProblemInfo) -> None:
        if name not in problem_info.user_code:
            raise UsageError(f"The model has a user-defined function for {name}. Pass the same model= as before.")
        self._name, self._problem_info, self._function = name, problem_info, problem_info.user_code[name]
        self._takes_rng = "rng" in get_parameter_names(self._function)

    def select_emigrant_rows(self, deme: DemeState, count: int) -> np.ndarray:
        return np.array(self._request_indices(deme, count, count))

    def select_replaced_rows(self, deme: DemeState, immigrants: Population) -> tuple[np.ndarray, Population]:
        """Return the rows to overwrite, and the immigrants that the function accepted."""
        arguments = decode_population(immigrants, self._problem_info, has_penalty=True)
        indices = self._request_indices(deme, len(immigrants.genomes), *arguments)
        accepted = immigrants.select_rows([index is not None for index in indices])
        return np.array([index for index in indices if index is not None], np.int64), accepted

    def _request_indices(self, deme: DemeState, count: int, *arguments: Any) -> list[Any]:
        is_replacement, size = self._name == "replace", len(deme.genomes)
        # The deme's generator is only read, so that repeating the call gives the same result.
        seed = [*deme.rng.tolist(), int(deme.counters[EPOCH]), int(is_replacement)]
        keywords = {"rng": np.random.Generator(np.random.SFC64(seed))} if self._takes_rng else {}
        population = decode_population(Population(deme.genomes, deme.scores), self._problem_info, has_penalty=True)
        name = f"The function for Islands({self._name}=)"
        returned = call_user_code(name, self._function, *population, *arguments, **keywords)
        indices = returned.tolist() if isinstance(returned, np.ndarray) else returned
        if isinstance(indices, list | tuple | range) and len(indices) == count:
            rows = [index for index in indices if index is not None or not is_replacement]
            is_valid = all((type(row) is int or isinstance(row, np.integer)) and 0 <= row < size for row in rows)
            if is_valid and (not is_replacement or len(set(rows)) == len(rows)):
                return list(indices)
        expected = f"a distinct index below {size} or None" if is_replacement else f"an index below {size}"
        raise EvaluationError(f"{name} returned {reprlib.repr(indices)}; expected {count} items, each {expected}.")
