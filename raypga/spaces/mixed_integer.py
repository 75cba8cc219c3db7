"""A space of real and integer genes in one array."""

from __future__ import annotations

from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.spaces import Real
from raypga.spaces.base import compute_digest
from raypga.spaces.numeric import INTEGER, REAL


class MixedIntegerSpace(Real):
    """One float64 array in which some genes are integers, as pygmo and SciPy pass mixed variables."""

    def __init__(self, low: Any, high: Any, is_integer: np.ndarray) -> None:
        relaxed = Real(low, high)
        low = np.where(is_integer, np.ceil(relaxed.low), relaxed.low) + 0.0
        high = np.where(is_integer, np.floor(relaxed.high), relaxed.high) + 0.0
        for gene in np.flatnonzero(low > high)[:1]:
            range_text = f"{relaxed.low[gene]:g} to {relaxed.high[gene]:g}"
            raise UsageError(f"Variable {gene} is an integer, but none lies from {range_text}. Widen its bounds.")
        super().__init__(low, high)
        self.is_integer = is_integer
        self._set_gene_bounds(self.gene_bounds.low, self.gene_bounds.high, np.where(is_integer, INTEGER, REAL))

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        genome = super().encode(x, clip=clip)
        if (genome.view(np.float64)[self.is_integer] % 1).any():
            raise self.create_membership_error(x)
        return genome

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, <whole genes {compute_digest(self.is_integer)}>)"


def create_box_space(low: Any, high: Any, is_integer: np.ndarray) -> Real:
    return MixedIntegerSpace(low, high, is_integer) if is_integer.any() else Real(low, high)
