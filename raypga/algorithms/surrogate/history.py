"""Which genomes were proposed or recorded, and which of them are still pending."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

MAX_FINGERPRINT_COUNT = 2**15
MAX_PENDING_COUNT = 2**12
_LAG_MEMORY = 32  # The number of results that the mean lag averages over.


def compute_fingerprints(genes: np.ndarray) -> list[int]:
    """Return a 64-bit hash of each row of `genes`."""
    multiplier = np.uint64(0x9E3779B97F4A7C15)
    words = (genes + 0.0).view(np.uint64) + np.arange(1, genes.shape[1] + 1, dtype=np.uint64) * multiplier
    for _ in range(2):
        words ^= words >> np.uint64(32)
        words *= multiplier
    return (words ^ (words >> np.uint64(32))).sum(axis=1).tolist()


class ProposalHistory:
    """Both tables are bounded, and expire their oldest entries first."""

    def __init__(self) -> None:
        self.result_count = 0
        self._mean_lag = 0.0
        self._known: dict[int, bool] = {}  # Whether the genome has a result.
        self._pending: dict[int, int] = {}  # `result_count` at the time of the proposal.

    @property
    def parallelism(self) -> float:
        """The number of concurrent evaluations, by Little's law, so that proposals without a result do not count."""
        return self._mean_lag + 1

    def find_unknown(self, fingerprints: list[int]) -> int | None:
        """Return the index of the first fingerprint that was neither proposed nor recorded."""
        return next((index for index, fingerprint in enumerate(fingerprints) if fingerprint not in self._known), None)

    def has_result(self, fingerprint: int) -> bool:
        return self._known.get(fingerprint, False)

    def add_proposal(self, fingerprint: int) -> None:
        self._known.setdefault(fingerprint, False)
        self._pending[fingerprint] = self.result_count
        self._expire_entries()

    def add_result(self, fingerprint: int) -> int | None:
        """Return the value of `result_count` when the genome was proposed, or None if it is not pending."""
        proposal_time = self._pending.pop(fingerprint, None)
        if proposal_time is not None:
            self._mean_lag += (self.result_count - proposal_time - self._mean_lag) / _LAG_MEMORY
        self.result_count += 1
        self._known[fingerprint] = True
        self._expire_entries()
        return proposal_time

    def _expire_entries(self) -> None:
        for table, capacity in (self._known, MAX_FINGERPRINT_COUNT), (self._pending, MAX_PENDING_COUNT):
            if len(table) > capacity:
                for fingerprint in list(table)[: capacity // 8]:
                    del table[fingerprint]

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            "result_count": np.array([self.result_count]),
            "mean_lag": np.array([self._mean_lag]),
            "known": np.fromiter(self._known, np.uint64),
            "has_result": np.fromiter(self._known.values(), np.uint8),
            "pending": np.fromiter(self._pending, np.uint64),
            "proposal_times": np.fromiter(self._pending.values(), np.int64),
        }

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.result_count, self._mean_lag = state["result_count"].item(), state["mean_lag"].item()
        self._known = dict(zip(state["known"].tolist(), state["has_result"].astype(bool).tolist(), strict=True))
        self._pending = dict(zip(state["pending"].tolist(), state["proposal_times"].tolist(), strict=True))
