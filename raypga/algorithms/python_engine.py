"""The base class of the `IslandAlgorithm`s whose ask and tell are written in Python."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

import numpy as np

from raypga.core.deme import BATCH_SIZE, DemeState
from raypga.core.engine import NEEDS_ASK, NEEDS_TELL, NO_LIMIT, BoundAlgorithm, EngineLimits, EvaluationLog
from raypga.core.population import Population
from raypga.core.scores import rank_scores


class PythonIslandAlgorithm:
    def __init__(self, stagnation_limit: int = NO_LIMIT) -> None:
        self.stagnation_limit = stagnation_limit
        self._engine_hooks = BoundAlgorithm(0, 0, None, stagnation_limit, False)

    def advance_deme(
        self, deme: DemeState, limits: EngineLimits, evaluate_address: int, arguments: Any, log: EvaluationLog | None
    ) -> int:
        while True:
            code = self._engine_hooks.advance_deme(deme, limits, evaluate_address, arguments, log)
            if code == NEEDS_ASK:
                self._ask_candidates(deme)
            elif code == NEEDS_TELL:
                rows = slice(deme.counters[BATCH_SIZE])
                self._tell_scores(deme, Population(deme.candidates[rows], deme.candidate_scores[rows]))
            else:
                return code

    def _ask_candidates(self, deme: DemeState) -> None:
        """Write candidates into the deme, and call `finish_ask`."""
        raise NotImplementedError

    def _tell_scores(self, deme: DemeState, batch: Population) -> None:
        """Learn from `batch`, which is a view of the deme's candidates, and call `finish_tell`."""
        raise NotImplementedError


def update_population(deme: DemeState, batch: Population, is_noisy: bool) -> None:
    """Keep the best individuals, or the newest for a noisy fitness, whose best scores are biased."""
    merged, size = Population.concatenate([batch, Population(deme.genomes, deme.scores)]), len(deme.genomes)
    rows: slice | np.ndarray = slice(size) if is_noisy else rank_scores(merged.scores)[:size]
    deme.genomes[:], deme.scores[:] = merged.select_rows(rows)


def limit_blas_threads() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which BLAS uses one thread, since the thread count would change the rounding."""
    return _create_thread_controller("scipy.linalg" in sys.modules).limit(limits=1)  # type: ignore[no-any-return]


@functools.cache
def _create_thread_controller(is_scipy_loaded: bool) -> Any:
    """A controller knows only the libraries that are loaded, and SciPy has a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
