"""Spaces whose genes are bounded float64 values: reals, integers, and the base of the other numeric spaces."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.spaces.base import Codec, Space, compute_digest, convert_shape, get_size
from raypga.validation import check_integer, check_number

REAL, INTEGER, CATEGORICAL = range(3)
_MAX_GENE_MAGNITUDE = 2.0**400  # Squares of differences stay finite.
_MAX_EXACT_INTEGER = 2**52
_MAX_INT64_FLOAT = 2.0**63 - 1024
_GRID_TOLERANCE = 1e-8  # In steps.


class GeneBounds(NamedTuple):
    """The range and type of each gene. An algorithm keeps a gene in range, and integral unless it is REAL."""

    low: np.ndarray
    high: np.ndarray
    gene_types: np.ndarray


@compile_noalloc_kernel(forceinline=True)
def clip_and_round(bounds: GeneBounds, gene: int, value: float) -> float:
    """Return the valid value of `gene` that is nearest to `value`."""
    if bounds.gene_types[gene] != REAL:
        value = np.rint(value) + 0.0  # Adding zero turns -0.0 into 0.0, so equal genes have equal words.
    return min(value, bounds.high[gene]) if value > bounds.low[gene] else bounds.low[gene]


class NumericSpace(Space):
    encoding = "numeric"
    gene_bounds: GeneBounds

    def _set_gene_bounds(self, low: np.ndarray, high: np.ndarray, gene_types: int | np.ndarray) -> None:
        self.gene_count = self.word_count = len(low)
        self.gene_bounds = GeneBounds(low.astype(float), high.astype(float), np.full(len(low), gene_types, np.int8))

    def get_conditions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each gene, the index of a gene and the value that it needs for this one to be active, or -1."""
        return np.full(self.gene_count, -1), np.zeros(self.gene_count)

    def count_genomes(self) -> float:
        low, high, gene_types = self.gene_bounds
        return math.prod(np.where((gene_types == REAL) & (low < high), np.inf, high - low + 1).tolist())

    def sample_genomes(self, count: int, generator: np.random.Generator) -> np.ndarray:
        low, high, gene_types = self.gene_bounds
        is_discrete = gene_types != REAL
        genes = generator.random((count, self.gene_count))
        genes *= high - low + is_discrete
        genes += low
        if is_discrete.any():
            np.floor(genes, out=genes, where=is_discrete)
        return np.minimum(genes, high, out=genes).view(np.uint64)


class _BoundedSpace(NumericSpace):
    """`low` and `high` are flat, with one element for each gene."""

    log = False
    step: float | None = None

    def __init__(self, low: Any, high: Any, size: Any, dtype: type) -> None:
        name = type(self).__name__
        low, high = _convert_bound(name, "low", low, dtype), _convert_bound(name, "high", high, dtype)
        shapes = {bound.shape for bound in (low, high) if bound.ndim} | (
            set() if size is None else {convert_shape(size)}
        )
        self.shape = max(shapes, key=len, default=(1,))
        if any(shape != self.shape[-len(shape) :] for shape in shapes):
            sizes = sorted(str(get_size(shape)) for shape in shapes)
            raise UsageError(f"{name}: low, high and size disagree on the length ({sizes}).")
        self.is_array, self.is_scalar = bool(shapes), not shapes
        self.size = get_size(self.shape) if shapes else None
        self.low: np.ndarray = np.full(self.shape, low, dtype).ravel()
        self.high: np.ndarray = np.full(self.shape, high, dtype).ravel()
        for gene in (self.low > self.high).nonzero()[0][:1]:
            raise UsageError(f"{name}: low={self.low[gene]} is above high={self.high[gene]}. Swap them.")

    def _check_scale(self) -> None:
        name = type(self).__name__
        if self.log and self.step is not None:
            raise UsageError(f"{name}: log=True cannot be combined with step={self.step}. Omit one of them.")
        if self.log and (self.low <= 0).any():
            raise UsageError(f"{name}: log=True needs low above 0, not {self.low.min()}.")

    def decode_batch(self, genomes: np.ndarray) -> Any:
        values = super().decode_batch(genomes)
        return values if self.is_array else values[:, 0]

    def decode(self, genomes: np.ndarray) -> Any:
        values = self.decode_batch(genomes)
        return values if self.is_array else values.tolist()

    def _is_within_bounds(self, values: np.ndarray) -> bool:
        return bool(((self.low <= values) & (values <= self.high)).all())

    def __repr__(self) -> str:
        is_uniform = (self.low == self.low[0]).all() and (self.high == self.high[0]).all()
        bounds = f"{self.low[0]}, {self.high[0]}" if is_uniform else f"<bounds {compute_digest(self.low, self.high)}>"
        size = f", size={self.size}" if self.is_array else ""
        scale = ", log=True" if self.log else "" if self.step is None else f", step={self.step}"
        return f"{type(self).__name__}({bounds}{size}{scale})"


def _convert_bound(space_name: str, name: str, value: Any, dtype: type) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or not array.size:
            raise ValueError
        with np.errstate(invalid="ignore"):
            bound: np.ndarray = array.astype(dtype)
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"{space_name}: {name}={value!r} must be a 64-bit number or an array of them.") from None
    if not np.isfinite(bound).all() or (dtype is np.int64 and not np.array_equal(bound, array)):
        requirement = "finite" if dtype is np.float64 else "an integer within 64 bits"
        raise UsageError(f"{space_name}: {name}={value!r} must be {requirement}.")
    return bound


class RealScale(NamedTuple):
    """A value is exp(gene) if `log`, and otherwise (offset + gene * factor) / divisor."""

    low: np.ndarray
    high: np.ndarray
    offset: np.ndarray
    factor: np.ndarray  # The step, or a power of two that brings huge bounds into a safe range.
    divisor: float  # A power of ten that makes decimal steps exact.
    log: bool
    has_step: bool


class Real(_BoundedSpace):
    """float64 values from `low` to `high`. With `log`, the search is uniform in the logarithm.

    With `step`, the values are `low`, `low + step` and so on, up to `high`. Bounds may be arrays, and `size` a shape.
    Scalar bounds with no `size` give one Python float.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        size: int | tuple[int, ...] | None = None,
        log: bool = False,
        *,
        step: float | None = None,
    ) -> None:
        super().__init__(low, high, size, np.float64)
        self.log = bool(log)
        self.step = None if step is None else check_number("step", step, 0, math.inf, inclusive=False)
        self._check_scale()
        if self.step is None:
            magnitude = np.maximum(abs(self.low), abs(self.high))
            factor = 2.0 ** np.ceil(np.log2(np.maximum(magnitude / _MAX_GENE_MAGNITUDE, 1.0)))
            scale = RealScale(self.low, self.high, np.zeros(len(factor)), factor, 1.0, self.log, False)
            gene_limits = (np.log(bound) if self.log else bound / factor for bound in (self.low, self.high))
            self._set_gene_bounds(*gene_limits, REAL)  # type: ignore[call-arg]
        else:
            scale = self._create_grid(self.step)
        is_scaled = self.log or self.step or scale.factor.max() > 1
        self.codec = Codec(decode_scaled_reals if is_scaled else decode_reals, encode_reals, scale, np.float64)

    def _create_grid(self, step: float) -> RealScale:
        """Make each gene the number of steps above `low`, and lower `high` to the last step."""
        with np.errstate(over="ignore"):
            step_counts = np.floor((self.high - self.low) / step + _GRID_TOLERANCE)
        magnitude = max(abs(self.low).max(), abs(self.high).max(), step)
        if step < magnitude / _MAX_EXACT_INTEGER or step_counts.max() > _MAX_EXACT_INTEGER:
            raise UsageError(f"Real: step={step} is below the precision of float64 at {magnitude:g}. Omit step.")
        exponents: Any = [Decimal(repr(value)).as_tuple().exponent for value in (step, *np.unique(self.low).tolist())]
        divisor, offset, factor = 10.0 ** min(-min(0, *exponents), 300), self.low, np.full(len(self.low), step)
        if float(magnitude) * divisor < _MAX_EXACT_INTEGER / 8 and divisor <= 1e22:
            offset, factor = np.rint(offset * divisor), np.rint(factor * divisor)
        else:
            divisor = 1.0
        self.high = np.minimum(self.high, (offset + step_counts * factor) / divisor)
        self._set_gene_bounds(np.zeros(len(factor)), step_counts, INTEGER)
        return RealScale(self.low, self.high, offset, factor, divisor, False, True)

    def decode_gene(self, gene: float) -> float:
        low, high, offset, factor, divisor, log, _ = self.codec.settings
        value = math.exp(gene) if log else (offset.item() + gene * factor.item()) / divisor
        return min(max(value, low.item()), high.item())  # type: ignore[no-any-return]

    def _is_within_bounds(self, values: np.ndarray) -> bool:
        if self.step is None:
            return super()._is_within_bounds(values)
        step_counts = (values - self.low) / self.step
        nearest_counts = np.clip(np.rint(step_counts), 0, self.gene_bounds.high)
        return bool((abs(step_counts - nearest_counts) <= _GRID_TOLERANCE + 1e-15 * abs(values) / self.step).all())


@compile_noalloc_kernel
def decode_reals(scale: RealScale, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        for gene in range(out.shape[1]):
            out[row, gene] = np.uint64(genomes[np.uint64(start_index + row), gene]).view(np.float64)


@compile_noalloc_kernel(forceinline=True)
def decode_real(scale: RealScale, gene: int, word: np.uint64) -> float:
    value: Any = np.uint64(word).view(np.float64)
    value = math.exp(value) if scale.log else (scale.offset[gene] + value * scale.factor[gene]) / scale.divisor
    return min(max(value, scale.low[gene]), scale.high[gene])  # type: ignore[no-any-return]


@compile_noalloc_kernel
def decode_scaled_reals(scale: RealScale, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        for gene in range(out.shape[1]):
            out[row, gene] = decode_real(scale, gene, genomes[np.uint64(start_index + row), gene])


@compile_noalloc_kernel
def encode_reals(scale: RealScale, x: np.ndarray, genome: np.ndarray) -> bool:
    for gene in range(len(x)):
        if np.isnan(x[gene]):
            return False
        value = min(max(x[gene], scale.low[gene]), scale.high[gene])
        value = math.log(value) if scale.log else (value * scale.divisor - scale.offset[gene]) / scale.factor[gene]
        genome[gene] = np.float64(np.rint(value) + 0.0 if scale.has_step else value).view(np.uint64)
    return True


class IntegerScale(NamedTuple):
    """A value is exp(gene), rounded, if `log`, and otherwise origin + gene * step."""

    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray  # Without a step, 0 unless the bounds exceed the integers that float64 represents exactly.
    step: int
    log: bool


class Integer(_BoundedSpace):
    """int64 values from `low` to `high`, both included. With `log`, the search is uniform in the logarithm.

    With `step`, the values are `low`, `low + step` and so on, up to `high`. Bounds may be arrays, and `size` a shape.
    Scalar bounds with no `size` give one Python int.
    """

    def __init__(
        self, low: Any, high: Any, size: int | tuple[int, ...] | None = None, log: bool = False, *, step: int | None = 1
    ) -> None:
        super().__init__(low, high, size, np.int64)
        step = check_integer("step", 1 if step is None else step, max_value=2**62)
        self.log = self.has_redundant_genomes = bool(log)
        self.step = step if step > 1 else None
        self._check_scale()
        if (self.log or self.step) and (self.high.astype(float) - self.low).max() > 2**62:
            raise UsageError("Integer: with log or step, high may exceed low by at most 2**62. Narrow the bounds.")
        if self.log:  # Each integer gets the genes that round to it.
            origin = np.zeros_like(self.low)
            self._set_gene_bounds(np.log(self.low - 0.5), np.log(self.high + 0.5), REAL)
        else:
            origin = np.where((self.low > _MAX_EXACT_INTEGER // 2) | (step > 1), self.low, 0)
            origin = np.where((self.high < -_MAX_EXACT_INTEGER // 2) & (step == 1), self.high, origin)
            self.high -= (self.high - origin) % step
            self._set_gene_bounds((self.low - origin) // step, (self.high - origin) // step, INTEGER)
        self.codec = Codec(
            decode_integers, encode_integers, IntegerScale(self.low, self.high, origin, step, self.log), np.int64
        )
        self._is_exact = not self.log and (self.gene_bounds.high - self.gene_bounds.low).max() <= _MAX_EXACT_INTEGER

    def count_genomes(self) -> float:
        return math.prod((self.high - self.low + 1.0).tolist()) if self.log else super().count_genomes()

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        if not self.log:
            return genomes
        values, genes = self.decode_batch(genomes).reshape(genomes.shape), genomes.view(np.float64)
        # The logarithm of a larger value does not round to it reliably.
        return np.where(values < 2**40, np.log(values), genes).view(np.uint64)

    def decode_gene(self, gene: float) -> int:
        low, high, origin, step, log = self.codec.settings
        value = round(min(math.exp(gene) if log else gene, _MAX_INT64_FLOAT)) * step + origin.item()
        return min(max(value, low.item()), high.item())  # type: ignore[no-any-return]

    def _is_within_bounds(self, values: np.ndarray) -> bool:
        return super()._is_within_bounds(values) and not (self.step and ((values - self.low) % self.step).any())

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        genome = super().encode(x, clip=clip)
        if not (clip or self._is_exact) and np.ravel(self.decode_batch(genome[None])).tolist() != np.ravel(x).tolist():
            raise UsageError(f"{self!r} is too wide to hold {x} exactly. Use a range of at most 2**52 integers.")
        return genome


@compile_noalloc_kernel(forceinline=True)
def decode_integer(scale: IntegerScale, gene: int, word: np.uint64) -> int:
    value: Any = np.uint64(word).view(np.float64)
    origin = scale.origin[gene]
    offset = np.int64(min(np.rint(math.exp(value)) if scale.log else value, _MAX_INT64_FLOAT)) * scale.step
    return min(max(offset, scale.low[gene] - origin), scale.high[gene] - origin) + origin  # type: ignore[no-any-return]


@compile_noalloc_kernel
def decode_integers(scale: IntegerScale, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        for gene in range(out.shape[1]):
            out[row, gene] = decode_integer(scale, gene, genomes[np.uint64(start_index + row), gene])


@compile_noalloc_kernel
def encode_integers(scale: IntegerScale, x: np.ndarray, genome: np.ndarray) -> bool:
    for gene in range(len(x)):
        offset = min(max(x[gene], scale.low[gene]), scale.high[gene]) - scale.origin[gene]
        value = math.log(offset) if scale.log else np.float64((offset + scale.step // 2) // scale.step)
        genome[gene] = np.float64(value).view(np.uint64)
    return True
