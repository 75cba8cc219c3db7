"""Select the adapter for a problem by its class or its methods."""

from __future__ import annotations

from typing import Any

from raypga.adapters.base import get_class_names
from raypga.adapters.ioh import convert_ioh_problem
from raypga.adapters.pygmo import convert_pygmo_problem
from raypga.adapters.pymoo import convert_pymoo_problem
from raypga.problem import Problem


def as_problem(problem: Any, space: Any = None) -> Problem | None:
    """Convert a pymoo, pygmo or ioh problem, or return None for anything else. `solve` calls this.

    Parameters
    ----------
    space
        Overrides the space that the problem declares. None of the three can declare a `Permutation`.
    """
    if isinstance(problem, Problem):
        return problem
    if isinstance(problem, type):
        return None
    if "Problem" in get_class_names(problem, "pymoo"):
        return convert_pymoo_problem(problem, space)
    if get_class_names(problem, "ioh") & {"RealSingleObjective", "IntegerSingleObjective"}:
        return convert_ioh_problem(problem, space)
    if get_class_names(problem, "pygmo") and not hasattr(problem, "fitness"):  # A C++ problem must be wrapped.
        import pygmo

        try:
            problem = pygmo.problem(problem)
        except (TypeError, NotImplementedError):
            return None
    if callable(getattr(problem, "fitness", None)) and callable(getattr(problem, "get_bounds", None)):
        return convert_pygmo_problem(problem, space)
    return None
