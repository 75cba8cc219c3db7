"""Search spaces: sample and validate genomes, and decode them into arguments of the fitness."""

from raypga.spaces.base import Space
from raypga.spaces.binary import Binary
from raypga.spaces.categorical import Categorical
from raypga.spaces.conversion import convert_space
from raypga.spaces.dictionary import DictSpace
from raypga.spaces.numeric import Integer, NumericSpace, Real
from raypga.spaces.permutation import Permutation
from raypga.spaces.subset import Subset

__all__ = [
    "Binary",
    "Categorical",
    "DictSpace",
    "Integer",
    "NumericSpace",
    "Permutation",
    "Real",
    "Space",
    "Subset",
    "convert_space",
]
