"""Space validation, convergence tests and a normal quantile table, shared by DE and CMA-ES."""

from __future__ import annotations

import sys
from statistics import NormalDist

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel
from raypga.spaces.numeric import GeneBounds, NumericSpace

GENE_BLOCK_SIZE = 1024  # Long genomes are processed in blocks of this many genes, which stay in the CPU cache.
_GENE_PRECISION = 1e-13
_SCORE_PRECISION = 1e-13
_MAX_GAP_TO_RANGE_RATIO = 300.0
_RESCALED_SPAN = 2.0**398  # `Real` rescales very large bounds to about this span, and the unit 1.0 with them.

# Indexing this table with 12 random bits is several times faster than an exact standard normal draw.
_lower_quantiles = np.array([NormalDist().inv_cdf((index + 0.5) / 4096) for index in range(2048)])
NORMAL_QUANTILES = (
    np.concatenate([_lower_quantiles, -_lower_quantiles]) / np.sqrt(np.mean(_lower_quantiles**2))
).astype(np.float32)


def get_gene_bounds(algorithm: Algorithm, problem_info: ProblemInfo) -> GeneBounds:
    """Return the bounds and types of the genes. Raises `UsageError` if the space is not numeric."""
    if not isinstance(problem_info.space, NumericSpace):
        raise UsageError(
            f"{type(algorithm).__name__} requires Real, Integer or Categorical variables, or a dict; "
            f"space={problem_info.space!r} has no distances between genes. Use GA, or omit `algorithm`."
        )
    return problem_info.space.gene_bounds


def compute_gene_units(bounds: GeneBounds) -> np.ndarray:
    """Return each gene's scale near zero. It is capped at 1, because wide bounds often mean "unbounded"."""
    span = bounds.high - bounds.low
    return np.where(span < _RESCALED_SPAN, np.minimum(span, 1.0), _RESCALED_SPAN / sys.float_info.max)


@compile_internal_kernel(forceinline=True)
def compute_resolution(value: float, unit: float) -> float:
    """Return the smallest significant step of a gene at `value`."""
    return _GENE_PRECISION * max(abs(value), unit)


@compile_internal_kernel(forceinline=True)
def is_close(value: float, other_value: float) -> bool:
    """Return whether two scores are equal up to rounding error. A finite and an infinite score are never close."""
    return abs(value - other_value) <= _SCORE_PRECISION * min(abs(value), abs(other_value))


@compile_internal_kernel(forceinline=True)
def is_range_negligible(min_value: float, max_value: float, incumbent_value: float) -> bool:
    """Return whether a range of values is rounding error, or far smaller than its gap to `incumbent_value`."""
    return (
        is_close(min_value, max_value)
        or _MAX_GAP_TO_RANGE_RATIO * (max_value - min_value) < min_value - incumbent_value
    )
