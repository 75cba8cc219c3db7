"""The `topologies` package under its public name."""

from topologies import *  # noqa: F403
from topologies import __all__ as __all__
