"""The base class of search spaces."""

from __future__ import annotations

import hashlib
import math
import reprlib
from typing import Any, ClassVar, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.validation import check_integer

MAX_GENES = 100_000_000


class Codec(NamedTuple):
    """The kernels that convert the genomes of an array-valued space, for Python and for compiled code."""

    decode: Any  # (settings, genomes, start_index, out): fill the rows of `out` from genome `start_index` on.
    # (settings, x, genome) -> whether the flat x is in the space. Numbers are clipped to their bounds.
    encode: Any  # None if only `Space.encode` can encode.
    settings: Any
    dtype: Any


class Space:
    """The domain of the fitness. A genome is stored as a row of `word_count` 64-bit words."""

    encoding: ClassVar[str]  # "bits", "numeric" or "permutation".
    gene_count: int
    word_count: int
    codec: Codec
    shape: tuple[int, ...]  # Of an x that is an array.
    is_array = True  # Whether x is exactly the array that the codec decodes.
    is_scalar = False  # Whether x is one value, which `decode_gene` returns.
    has_redundant_genomes = False  # Whether genomes that differ can decode to the same x.

    def sample_genomes(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Return `count` uniformly random genomes."""
        raise NotImplementedError

    def count_genomes(self) -> float:
        """Return the number of distinct x, or infinity if it exceeds any budget."""
        raise NotImplementedError

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        """Return genomes of the same x, which are equal wherever their x are. The result may be `genomes` itself."""
        return genomes

    def list_segments(self) -> list[Segment]:
        """Return the variables that hold the genes, in order and without nesting."""
        return [Segment(self, 0)]

    def decode_batch(self, genomes: np.ndarray) -> Any:
        """Return a new copy of the genomes, as the argument of a vectorised fitness."""
        decoded = np.empty((len(genomes), self.gene_count), self.codec.dtype)
        self.codec.decode(self.codec.settings, genomes, 0, decoded)
        return decoded if len(self.shape) == 1 else decoded.reshape(len(genomes), *self.shape)

    def decode(self, genomes: np.ndarray) -> Any:
        """Return a sequence with one x per genome."""
        return self.decode_batch(genomes)

    def decode_gene(self, gene: float) -> Any:
        """Return the x of a scalar space. For one genome, this is ten times as fast as `decode`."""
        raise NotImplementedError

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        """Return the genome of x. With `clip`, an out-of-range number is clipped to its bound."""
        try:
            array = np.atleast_1d(np.asarray(x))
            is_valid = array.shape == self.shape and array.dtype.kind in "biuf" and not np.isnan(array).any()
            is_valid = is_valid and not (array is not x and isinstance(x, np.ndarray) and np.ma.is_masked(x))
        except ValueError:  # Ragged.
            is_valid = False
        genome = np.zeros(self.word_count, np.uint64)
        if is_valid:
            with np.errstate(invalid="ignore"):
                values = array.astype(self.codec.dtype).ravel()
            is_valid = values.dtype.kind == "f" or np.array_equal(values, array.ravel())
            is_valid = is_valid and (clip or self._is_within_bounds(values))
        if not (is_valid and self.codec.encode(self.codec.settings, values, genome)):
            raise self.create_membership_error(x)
        return genome

    def create_membership_error(self, x: Any) -> UsageError:
        text = reprlib.repr(x.tolist() if isinstance(x, np.ndarray) else x)
        return UsageError(f"{text} is not in the space {self!r}.")

    def _is_within_bounds(self, values: np.ndarray) -> bool:
        return True

    def get_signature(self) -> str:
        """Return text that identifies the space, and is the same in every process."""
        return repr(self)


class Segment(NamedTuple):
    """The consecutive words of a genome that encode one variable of a composite space."""

    space: Space
    word_offset: int

    @property
    def columns(self) -> slice:
        return slice(self.word_offset, self.word_offset + self.space.word_count)

    def copy_words(self, genomes: np.ndarray) -> np.ndarray:
        """Return the segment's columns of `genomes` as contiguous genomes of `space`."""
        return genomes[:, self.columns].copy()


def convert_shape(size: Any) -> tuple[int, ...]:
    """Return the shape that a `size` argument specifies: an integer, or a tuple with one for each dimension."""
    if not (isinstance(size, tuple | list) and size):
        return (check_integer("size", size, max_value=MAX_GENES),)
    shape = tuple(check_integer(f"size[{index}]", length) for index, length in enumerate(size))
    check_integer("size", math.prod(shape), max_value=MAX_GENES)
    return shape


def get_size(shape: tuple[int, ...]) -> Any:
    """Return the `size` argument that specifies `shape`."""
    return shape if len(shape) > 1 else shape[0]


def compute_digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]
