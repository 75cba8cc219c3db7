"""Check that a round fits in memory and can be created within `max_seconds`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raypga.algorithms.profile import AlgorithmProfile
from raypga.errors import UsageError
from raypga.models.islands import Islands
from raypga.planning.memory import get_memory_limit
from raypga.spaces import Space

_MAX_DOUBLED_ROUND_BYTES = 2**29  # Doubling stops here, which bounds the memory of a long run.
_MAX_UNCHECKED_ROUND_BYTES = 2**22  # For a smaller round, reading the memory limits would be a noticeable cost.
_PEAK_MEMORY_FACTOR = 1.4  # The demes' arrays, plus temporary arrays while they are created.
# The rates at which demes and migration edges are created. `max_seconds` cannot interrupt that.
_DEMES_PER_SECOND, _EDGES_PER_SECOND = 5_000, 1_000_000


class MemoryChecker(NamedTuple):
    """Compares the memory of a round on `space` with the available memory."""

    space: Space
    is_jitted: bool

    def check_round(self, profiles: Sequence[AlgorithmProfile], deme_sizes: Sequence[int]) -> None:
        """Raise `UsageError` if the demes do not fit in the available memory."""
        peak_bytes = max(self._estimate_peak_bytes(profile, max(deme_sizes), len(deme_sizes)) for profile in profiles)
        if peak_bytes > _MAX_UNCHECKED_ROUND_BYTES and peak_bytes > (limit := get_memory_limit()).available_bytes:
            raise UsageError(
                f"{sum(deme_sizes):,} genomes of {self.space.gene_count:,} genes need {peak_bytes / 1e9:,.2f} GB, "
                f"but {limit.source} allows {limit.available_bytes / 1e9:.2f} GB. Use fewer of either."
            )

    def can_grow_to(self, profile: AlgorithmProfile, size: int) -> bool:
        """Return whether doubling may reach `size`. Half of the available memory is reserved for the previous round."""
        peak_bytes = self._estimate_peak_bytes(profile, size, 1)
        return peak_bytes <= _MAX_UNCHECKED_ROUND_BYTES or (
            profile.estimate_memory_bytes(size) <= _MAX_DOUBLED_ROUND_BYTES
            and peak_bytes <= get_memory_limit().available_bytes / 2
        )

    def _estimate_peak_bytes(self, profile: AlgorithmProfile, deme_size: int, deme_count: int) -> float:
        space = self.space
        peak_bytes = _PEAK_MEMORY_FACTOR * deme_count * profile.estimate_memory_bytes(deme_size)
        # Packed bits are decoded one batch at a time.
        if space.gene_count > space.word_count and not self.is_jitted:
            peak_bytes += deme_size * space.gene_count * np.dtype(space.codec.dtype).itemsize
        return peak_bytes


def check_setup_time(model: Islands, max_seconds: float) -> None:
    """Raise `UsageError` if creating the demes would take longer than both `max_seconds` and one second."""
    setup_seconds = max((model.demes or 1) / _DEMES_PER_SECOND, model.edge_count / _EDGES_PER_SECOND)
    if setup_seconds > max(max_seconds, 1.0):
        raise UsageError(
            f"demes={model.demes} with {model.edge_count:,} migration edges take up to {setup_seconds:.3g} s to "
            f"create, which exceeds max_seconds={max_seconds:g}. Use fewer demes or edges, or a larger max_seconds."
        )
