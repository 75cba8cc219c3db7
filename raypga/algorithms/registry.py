"""The stored name of each algorithm class, as used in plans and by the command."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raypga.algorithms.base import Algorithm

# The stored names of the built-in algorithms, separated by spaces, by module. A stored name is also the class name.
BUILT_IN_MODULES = {
    "ga": "GA",
    "de": "DE",
    "surrogate.config": "Surrogate",
    "cmaes.config": "CMAES",
    "gom": "GOM",
    "nsga2": "NSGA2",
    "memetic": "Memetic",
    "annealing.config": "Annealing",
    "local.config": "QuasiNewton CoordinateSearch QuadraticCMAES BasinHopping",
}
BUILT_IN_NAMES = {name: module for module, names in BUILT_IN_MODULES.items() for name in names.split()}
_MODULES = BUILT_IN_NAMES | {"PythonAlgorithm": "python_algorithm"}
STORED_NAMES = tuple(_MODULES)


def load_algorithm_class(stored_name: str) -> type[Algorithm]:
    """Return the class for one of `STORED_NAMES`, importing only its module."""
    return getattr(importlib.import_module(f"raypga.algorithms.{_MODULES[stored_name]}"), stored_name)  # type: ignore[no-any-return]
