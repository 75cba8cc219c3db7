"""The ask and tell kernels of one partition of a panmictic GA."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.core.deme import DemeState
from raypga.core.population import Population, copy_row
from raypga.jit.decorators import compile_kernel
from raypga.jit.function_pointers import call_address


class PanmicticState(NamedTuple):
    """The state of one partition: a GA without selection pressure, and the results of the distributed selection."""

    ask_address: int
    tell_address: int
    ga_state: Any
    entrants: np.ndarray
    winners: Population
    elites: Population  # The elites of the whole population that are assigned to this partition.


@compile_kernel
def ask(deme: DemeState, state: PanmicticState) -> int:
    """Run the GA's ask kernel, and overwrite its local elites, in the last rows, with the global elites."""
    candidate_count = call_address(state.ask_address, 0, (deme, state.ga_state))
    elites = state.elites
    elite_start = len(deme.genomes) - len(elites.genomes)
    for index in range(len(elites.genomes)):
        copy_row(elites.genomes, index, deme.candidates, elite_start + index)
        copy_row(elites.scores, index, deme.candidate_scores, elite_start + index)
    return candidate_count


@compile_kernel
def tell(deme: DemeState, state: PanmicticState) -> bool:
    return call_address(state.tell_address, True, (deme, state.ga_state))
