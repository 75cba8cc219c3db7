"""The equations of the two papers behind raypga, as functions that take keywords only.

- E. Cantú-Paz and D. E. Goldberg (1999), On the Scalability of Parallel Genetic Algorithms.
- A. Muhammad, A. Bargiela and G. King, Fine-Grained Parallel Genetic Algorithm: A Stochastic
  Optimisation Method. Its Markov model (`cellular_chain` and others) loads NumPy on first use.
"""

import importlib
from typing import Any

from raypga.theory.binomial import block_probability, run_confidence
from raypga.theory.sizing import (
    decision_probability,
    deme_size,
    effective_size,
    expected_maximum,
    mixing_coefficient,
    neighbourhood_size,
    population_size,
    relaxed_quality,
    required_copies,
    success_probability,
)
from raypga.theory.timing import (
    epoch_time,
    generation_time,
    islands_time,
    matching_time,
    max_epochs,
    optimal_connected_demes,
    optimal_degree,
    optimal_demes,
    optimal_epochs,
    optimal_processors,
    speedup,
)
from raypga.theory.two_epochs import required_neighbours, supply_probability, two_epoch_deme_size

__all__ = [
    "block_probability",
    "decision_probability",
    "deme_size",
    "effective_size",
    "epoch_time",
    "expected_maximum",
    "generation_time",
    "islands_time",
    "matching_time",
    "max_epochs",
    "mixing_coefficient",
    "neighbourhood_size",
    "optimal_connected_demes",
    "optimal_degree",
    "optimal_demes",
    "optimal_epochs",
    "optimal_processors",
    "population_size",
    "relaxed_quality",
    "required_copies",
    "required_neighbours",
    "run_confidence",
    "speedup",
    "success_probability",
    "supply_probability",
    "two_epoch_deme_size",
]

_MODULE_BY_LAZY_NAME = {
    "Chain": "chain",
    "cellular_chain": "chain",
    "after_crossover": "transitions",
    "after_mutation": "transitions",
    "masked_child": "transitions",
    "offspring_bounds": "transitions",
    "offspring_shares": "transitions",
    "selection_shares": "transitions",
    "state_count": "transitions",
    "string_counts": "transitions",
    "transition_probability": "transitions",
}
__all__ += list(_MODULE_BY_LAZY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_LAZY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_LAZY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
