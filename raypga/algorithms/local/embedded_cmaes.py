"""The compiled CMA-ES as a search, for basin hopping and for the quadratic model."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.cmaes.config import CMAES
from raypga.algorithms.local.protocol import FIRST_RESIDUAL, Search, Start, get_values
from raypga.core.deme import EVALUATED_COUNT, RECORDED_COUNT, STAGNATED, create_deme
from raypga.core.engine import NO_LIMIT, EngineLimits
from raypga.core.rng import create_rng

_HOP_STEP = 0.03
_MAX_EVALUATIONS_PER_GENE = 200
_MIN_WINDOW_LENGTH = 20  # In generations.
_HOPELESS_GAP_RATIO = 5  # Of the gap to the rival value, to the decrease within the window.
_LIMITS = EngineLimits(NO_LIMIT, NO_LIMIT, NO_LIMIT, STAGNATED, math.nan, np.zeros(1, np.int64))


def get_default_population_size(gene_count: int) -> int:
    """Hansen (2016), Eq 48."""
    return 4 + int(3 * math.log(gene_count))


class EmbeddedCMAES:
    """A deme of its own, whose mean begins at the first row of `start`."""

    def __init__(self, problem_info: ProblemInfo, start: Start, size: int, step: float) -> None:
        self._deme = deme = create_deme(start.genes[:1].repeat(size, axis=0).view(np.uint64), 1, create_rng(start.seed))
        deme.candidate_scores[:] = start.scores[0]
        deme.counters[[EVALUATED_COUNT, RECORDED_COUNT]] = size
        problem_info = replace(problem_info, incumbent_value=start.rival_value)
        self.algorithm = CMAES(step).resolve_defaults(problem_info)
        self.bound_algorithm = self.algorithm.create_state(problem_info, deme)
        self.candidates = deme.candidates.view(np.float64)

    def sample_candidates(self) -> bool:
        """Fill `candidates`, or return False once the search has stagnated."""
        return self.bound_algorithm.advance_deme(self._deme, _LIMITS, 0, (), None) > 0

    def adopt_candidate(self, row: int) -> None:
        """Declare that the caller has overwritten this row of `candidates`."""
        self.algorithm.adopt_candidates(self.bound_algorithm, self._deme, [row])

    def tell_scores(self, scores: np.ndarray) -> None:
        self._deme.candidate_scores[:], self._deme.counters[EVALUATED_COUNT] = scores, len(scores)


def run_local_cmaes(problem_info: ProblemInfo, start: Start) -> Search[None]:
    """A short run. It ends once its progress is too slow to reach the rival value."""
    gene_count = problem_info.space.gene_count
    size = get_default_population_size(gene_count)
    strategy, window_length = EmbeddedCMAES(problem_info, start, size, _HOP_STEP), _MIN_WINDOW_LENGTH + gene_count
    values = [math.inf]
    while len(values) * size < _MAX_EVALUATIONS_PER_GENE * gene_count and strategy.sample_candidates():
        outcomes = yield strategy.candidates.copy()
        strategy.tell_scores(outcomes[:, :FIRST_RESIDUAL])
        values.append(min(values[-1], get_values(outcomes).min()))
        if (
            len(values) > window_length
            and _HOPELESS_GAP_RATIO * (values[-window_length] - values[-1]) < values[-1] - start.rival_value
        ):
            return
