"""Built-in problems and parsers for their instance files.

Each is imported on first use, so that a run loads only the kernels that it needs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from raypga.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from raypga.problems.files import KINDS, load
    from raypga.problems.functions import Ackley, Rastrigin, Rosenbrock, Sphere
    from raypga.problems.knapsack import Knapsack
    from raypga.problems.maxcut import MaxCut
    from raypga.problems.multiobjective import DTLZ, ZDT
    from raypga.problems.qap import QAP
    from raypga.problems.sat import SAT
    from raypga.problems.trap import OneMax, Trap
    from raypga.problems.tsp.problem import TSP

__all__ = [
    "DTLZ",
    "KINDS",
    "QAP",
    "SAT",
    "TSP",
    "ZDT",
    "Ackley",
    "Knapsack",
    "MaxCut",
    "OneMax",
    "Rastrigin",
    "Rosenbrock",
    "Sphere",
    "Trap",
    "load",
]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "files": "KINDS load",
        "functions": "Ackley Rastrigin Rosenbrock Sphere",
        "knapsack": "Knapsack",
        "maxcut": "MaxCut",
        "multiobjective": "DTLZ ZDT",
        "qap": "QAP",
        "sat": "SAT",
        "trap": "OneMax Trap",
        "tsp.problem": "TSP",
    },
)
