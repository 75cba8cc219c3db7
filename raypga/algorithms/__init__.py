"""The algorithms that run in a deme. Most are an ask kernel and a tell kernel on plain arrays."""

from raypga.algorithms.registry import BUILT_IN_MODULES
from raypga.lazy import create_lazy_getattr

__getattr__ = create_lazy_getattr(__name__, BUILT_IN_MODULES)
