"""Other libraries' problems, algorithms and tuning interfaces. Importing this imports none of those libraries."""

from typing import TYPE_CHECKING

from raypga.adapters.conversion import as_problem
from raypga.interop.pygmo_algorithm import wrap_algorithm
from raypga.interop.scipy_method import scipy_method
from raypga.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from raypga.interop.optuna_sampler import OptunaSampler as OptunaSampler
    from raypga.interop.sklearn_search import EvolutionarySearchCV as EvolutionarySearchCV
    from raypga.interop.tune_searcher import TuneSearcher as TuneSearcher

__all__ = ["as_problem", "scipy_method", "wrap_algorithm"]
__getattr__ = create_lazy_getattr(
    __name__,
    {"optuna_sampler": "OptunaSampler", "sklearn_search": "EvolutionarySearchCV", "tune_searcher": "TuneSearcher"},
)
