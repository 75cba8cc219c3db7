"""Steps on real and integer genes whose size and direction come from the differences within the population."""

from __future__ import annotations

import numpy as np

from raypga.core.rng import draw_integer, draw_uniform
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.spaces import Space
from raypga.spaces.numeric import CATEGORICAL, INTEGER, NumericSpace
from raypga.spaces.permutation import RandomKeys

U = np.uint64
SPARSE_STEP, FULL_STEP, CENTROID_STEP = range(3)
_CENTROID_GENE_FRACTION = 0.7
_CENTROID_NOISE = 0.7  # The largest deviation from the centroid, as a fraction of the difference.


def create_ordinal_gene_table(space: Space) -> np.ndarray:
    """Return a row for each gene whose values are ordered: its index, its bounds, and 1 if it is an integer."""
    if not isinstance(space, NumericSpace):
        return np.zeros((0, 4))
    low, high, gene_types = space.gene_bounds
    is_ordinal = (gene_types != CATEGORICAL) & ((gene_types != INTEGER) | (high - low > 1))
    for segment in space.list_segments():
        is_ordinal[segment.columns] &= not isinstance(segment.space, RandomKeys)
    return np.column_stack([np.arange(len(low)), low, high, gene_types == INTEGER])[is_ordinal].astype(float)


@compile_noalloc_kernel
def apply_differential_step(
    step: int, genes: np.ndarray, first: np.ndarray, second: np.ndarray, child: np.ndarray, rng: np.ndarray
) -> None:
    """Change `child`, a copy of a third parent, by the difference between `first` and `second`.

    `SPARSE_STEP` adds all or half of it to about two genes, `FULL_STEP` adds half of it to every gene, and
    `CENTROID_STEP` samples most genes around the mean of the three.
    """
    factor = 0.5 + 0.5 * (step == SPARSE_STEP) * draw_integer(rng, np.int64(2))
    rate = 1.0 / len(genes) if step == SPARSE_STEP else _CENTROID_GENE_FRACTION
    required_index = draw_integer(rng, len(genes))
    for index in range(len(genes)):
        fraction = 0.0 if step == FULL_STEP else draw_uniform(rng)
        if fraction >= rate and index != required_index:
            continue
        gene = U(genes[index, 0])
        value = U(child[gene]).view(np.float64)
        first_value, second_value = U(first[gene]).view(np.float64), U(second[gene]).view(np.float64)
        if step == CENTROID_STEP:
            value += (first_value - value) / 3.0 + (second_value - value) / 3.0
            factor = _CENTROID_NOISE * (2.0 * fraction / rate - 1.0)
        value += factor * (first_value - second_value)
        value = np.rint(value) + 0.0 if genes[index, 3] else value  # Adding zero turns -0.0 into 0.0.
        child[gene] = np.float64(min(max(value, genes[index, 1]), genes[index, 2])).view(np.uint64)
