"""One deme's cache from genomes to scores, for a costly fitness."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np

from raypga.core.deme import CONVERGED, CONVERGENCE_STATUS, EVALUATED_COUNT, TOTAL_EVALUATION_COUNT, DemeState
from raypga.core.scores import rank_failure_last
from raypga.spaces import Space

_MAX_ENTRIES = 20_000
_MAX_BYTES = 8 * 2**20
_MAX_IDLE_BATCHES = 2_000


class EvaluationCache:
    def __init__(self, deme: DemeState, space: Space) -> None:
        """A key is the canonical genome, so genomes that decode to the same x share an entry."""
        self._deme, self._space, self._genome_count = deme, space, space.count_genomes()
        self._capacity = min(_MAX_ENTRIES, _MAX_BYTES // deme.best_genome.nbytes)
        rows = slice(deme.counters[EVALUATED_COUNT])
        self._scores = self._create_entries(deme.candidates[rows], deme.candidate_scores[rows])
        self._idle_batch_count = 0

    def __contains__(self, genome: np.ndarray) -> bool:
        return self._get_keys(genome[None])[0] in self._scores

    def find_misses(self, stop_row: int) -> np.ndarray:
        """Fill in the cached scores of the open candidates before `stop_row`, and return the distinct other genomes."""
        deme = self._deme
        if deme.counters[EVALUATED_COUNT] == 0:  # Evict only here, so that it does not matter where a run pauses.
            for key in list(islice(self._scores, max(0, len(self._scores) - self._capacity))):
                del self._scores[key]
        keys = self._get_keys(deme.candidates[deme.counters[EVALUATED_COUNT] : stop_row])
        self._fill_scores(keys, {})
        misses = dict.fromkeys([key for key in keys if key not in self._scores])
        self._idle_batch_count = 0 if misses else self._idle_batch_count + 1
        if self._idle_batch_count >= _MAX_IDLE_BATCHES or len(self._scores) >= self._genome_count:
            deme.counters[CONVERGENCE_STATUS] = CONVERGED  # Every reachable genome is cached.
        return self._join_keys(misses)

    def store_scores(self, requested: np.ndarray, genomes: np.ndarray, scores: np.ndarray, stop_row: int) -> None:
        """Store the scores of the next misses. A genome that differs from the `requested` one replaces it."""
        deme, new_keys = self._deme, self._get_keys(genomes)
        candidates = deme.candidates[deme.counters[EVALUATED_COUNT] : stop_row]
        keys = self._get_keys(candidates)
        if requested.tobytes() != genomes.tobytes():
            indices = {key: index for index, key in enumerate(self._get_keys(requested))}
            for row, key in enumerate(keys):
                if (index := indices.get(key)) is not None and new_keys[index] != key:
                    keys[row], candidates[row] = new_keys[index], genomes[index]
        self._scores.update(zip(new_keys, scores.tolist(), strict=True))
        self._fill_scores(keys, Counter(new_keys))

    def _fill_scores(self, keys: list[bytes], uncounted: dict[bytes, int]) -> None:
        """Score the open candidates, whose keys are given, up to the first miss. `uncounted` are new evaluations."""
        deme, rows, hit_count = self._deme, [], 0
        for key in keys:
            if (row := self._scores.get(key)) is None:
                break
            rows.append(row)
            if not uncounted.get(key):
                hit_count += 1
                continue
            uncounted[key] -= 1
            if not uncounted[key] and any(map(math.isnan, row)):  # A failure is counted once.
                ranked = np.array([row])
                rank_failure_last.py_func(ranked, 0)
                self._scores[key] = ranked[0].tolist()
        if rows:
            first_row = deme.counters[EVALUATED_COUNT]
            deme.candidate_scores[first_row : first_row + len(rows)] = rows
            deme.counters[TOTAL_EVALUATION_COUNT] -= hit_count  # The engine counts every scored candidate.
            deme.counters[EVALUATED_COUNT] = first_row + len(rows)

    def _get_keys(self, genomes: np.ndarray) -> list[bytes]:
        data, key_length = self._space.canonicalize_genomes(genomes).tobytes(), self._deme.best_genome.nbytes
        return [data[start : start + key_length] for start in range(0, len(data), key_length)]

    def _join_keys(self, keys: Iterable[bytes]) -> np.ndarray:
        return np.frombuffer(bytearray(b"".join(keys)), np.uint64).reshape(-1, self._deme.best_genome.size)

    def _create_entries(self, genomes: np.ndarray, scores: np.ndarray) -> dict[bytes, list[float]]:
        return dict(zip(self._get_keys(genomes), scores.tolist(), strict=True))

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            "cache.genomes": self._join_keys(self._scores),
            "cache.scores": np.array(list(self._scores.values())).reshape(-1, self._deme.scores.shape[1]),
            "cache.idle": np.array(self._idle_batch_count),
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._scores = self._create_entries(state["cache.genomes"], state["cache.scores"])
        self._idle_batch_count = int(state["cache.idle"])
