"""Model-assisted search: proposes one candidate at a time from models fitted to the recorded results.

A run samples a normal distribution around the minimum of a local model, and proposes the sample that the model ranks
first, or the minimum itself. Restarts alternate between the best point's neighbourhood and a uniform sample, and reduce
the step size ever more slowly. benchmarks/costly.py checks the constants.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from raypga.algorithms.surrogate.encoding import PointEncoding
from raypga.algorithms.surrogate.history import ProposalHistory, compute_fingerprints
from raypga.algorithms.surrogate.local_search import LocalSearch
from raypga.algorithms.surrogate.run_state import RunState, create_run_state
from raypga.algorithms.surrogate.sampling import generate_candidates
from raypga.spaces.numeric import GeneBounds

MAX_GENE_COUNT = 100  # The largest size at which the search was measured, and led CMA-ES.
_MAX_SCORE = 1e300  # Differences of scores stay finite.
_INITIAL_STEP_SIZE = 0.2
_LOCAL_RESTART_STEP_SIZE = 0.1
_SHRINK_DECAY = 0.6  # Of a run's `shrink_factor`, at each restart.
_MIN_SHRINK_FACTOR = 0.1
_MAX_FAILED_RUN_COUNT = 3
_MIN_RELATIVE_IMPROVEMENT = 1e-9
# A run is abandoned below this step size, once its elite's range is this share of its gap to an earlier run.
_ABANDON_STEP_SIZE = 0.01
_ABANDON_RANGE_SHARE = 0.01


def get_initial_sample_count(gene_count: int) -> int:
    """Return the number of uniformly random points to record before the first proposal."""
    return max(8, gene_count + 2)


def estimate_proposal_seconds(gene_count: int) -> float:
    """Return the estimated CPU time of one `propose_candidate` and one `record_result`."""
    return 5e-4 + 8e-5 * min(gene_count, 30) + 3e-7 * gene_count**2


class SurrogateSearch:
    """Deterministic, given the seed, the sequence of calls and the number of BLAS threads."""

    def __init__(self, bounds: GeneBounds, seed: np.random.SeedSequence, is_noisy: bool = False) -> None:
        self._is_noisy = is_noisy
        self._generator = np.random.Generator(np.random.SFC64(seed))
        self._encoding = PointEncoding(bounds)
        self._history = ProposalHistory()
        self._best_point = np.zeros(self._encoding.size)  # Of the finished runs.
        self._best_scores = np.full(2, np.inf)
        self._restart_count = self._failed_run_count = 0
        self._restart_time = 0  # The number of results at the last restart.
        self._local_search = LocalSearch(self._create_run(), self._encoding, self._generator, is_noisy)

    @property
    def has_converged(self) -> bool:
        """Whether the latest restarts found no better point. The search can continue nevertheless."""
        return self._failed_run_count >= _MAX_FAILED_RUN_COUNT and not self._is_run_ahead()

    def record_result(self, genes: np.ndarray, scores: np.ndarray) -> None:
        """Record the violation and the value of any valid `genes`. An infinite value marks a failure."""
        fingerprint = compute_fingerprints(genes[None])[0]
        is_repeat = self._history.has_result(fingerprint) and not self._is_noisy
        proposal_time = self._history.add_result(fingerprint)
        self._local_search.parallelism = self._history.parallelism
        violation, value = (
            min(max(score, -_MAX_SCORE), _MAX_SCORE) if score < math.inf else math.inf for score in scores.tolist()
        )
        scores = np.array([math.inf if value == math.inf and not violation else violation, value])
        point = self._encoding.encode(genes)
        if proposal_time is None or proposal_time >= self._restart_time:
            if not is_repeat:
                self._local_search.add_result(point, scores)
            elif proposal_time is not None:  # The search proposes a known genome only if it finds no other.
                self._local_search.run.has_finished = True
        elif tuple(scores) < tuple(
            self._best_scores
        ):  # In the new run, it would attract the search to the old optimum.
            self._best_point, self._best_scores = point, scores

    def propose_candidate(self) -> np.ndarray:
        """Return valid genes. Without noise, they differ from all recorded and pending ones if possible."""
        if self._encoding.size:
            self._local_search.update_if_due()
        if self._local_search.run.has_finished or self._is_run_dominated():
            self._restart()
        for points in generate_candidates(self._local_search.run, self._encoding, self._generator):
            genes = self._encoding.decode(points)
            fingerprints = compute_fingerprints(genes)
            index = 0 if self._is_noisy else self._history.find_unknown(fingerprints)
            if index is not None:
                break
        index = index or 0
        self._history.add_proposal(fingerprints[index])
        self._local_search.add_proposal(points[index])
        return genes[index].copy()

    def get_state(self) -> dict[str, np.ndarray]:
        """Return copies. The keys and the dtypes are constant, and the shapes vary within bounds."""
        state = {
            "best_point": self._best_point.copy(),
            "best_scores": self._best_scores.copy(),
            "restart_counters": np.array([self._restart_count, self._failed_run_count, self._restart_time]),
            "random_state": self._generator.bit_generator.state["state"]["state"],
            "random_buffer": np.array([self._generator.bit_generator.state[key] for key in ("has_uint32", "uinteger")]),
        }
        run_arrays = self._local_search.run.export_arrays()
        return state | self._history.get_state() | {f"run_{name}": array for name, array in run_arrays.items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._best_point, self._best_scores = state["best_point"].copy(), state["best_scores"].copy()
        self._restart_count, self._failed_run_count, self._restart_time = state["restart_counters"].tolist()
        has_uint32, uinteger = state["random_buffer"].tolist()
        self._generator.bit_generator.state = {
            "bit_generator": "SFC64",
            "state": {"state": state["random_state"]},
            "has_uint32": has_uint32,
            "uinteger": uinteger,
        }
        self._history.set_state(state)
        self._local_search.parallelism = self._history.parallelism
        self._local_search.run.import_arrays(
            {name[4:]: array for name, array in state.items() if name.startswith("run_")}
        )

    def _is_run_ahead(self) -> bool:
        """Whether the current run improved on the finished runs by more than its precision."""
        run = self._local_search.run
        (violation, value), (best_violation, best_value) = run.best_scores.tolist(), self._best_scores.tolist()
        if violation or best_violation:
            return violation < best_violation * (1 - _MIN_RELATIVE_IMPROVEMENT)
        return best_value - value > _MIN_RELATIVE_IMPROVEMENT * abs(best_value) + run.elite_range

    def _is_run_dominated(self) -> bool:
        """Whether the current run is converging to a worse value than a finished run."""
        run = self._local_search.run
        if run.step_size > _ABANDON_STEP_SIZE or run.best_scores[0] or self._best_scores[0]:
            return False
        return bool(run.elite_range < _ABANDON_RANGE_SHARE * (run.best_scores[1] - self._best_scores[1]))

    def _restart(self) -> None:
        run = self._local_search.run
        self._failed_run_count = 0 if self._is_run_ahead() else self._failed_run_count + 1
        if tuple(run.best_scores) < tuple(self._best_scores):
            self._best_point, self._best_scores = run.points[self._local_search.rank_results()[0]], run.best_scores
        self._restart_count += 1
        self._restart_time = self._history.result_count
        self._local_search.run = self._create_run()

    def _create_run(self) -> RunState:
        is_local = self._restart_count % 2 == 1 and self._best_scores[0] < math.inf
        start, step_size = (self._best_point, _LOCAL_RESTART_STEP_SIZE) if is_local else (None, _INITIAL_STEP_SIZE)
        shrink_factor = max(_SHRINK_DECAY**self._restart_count, _MIN_SHRINK_FACTOR)
        return create_run_state(self._encoding.size, self._encoding.ordered_count, start, step_size, shrink_factor)
