"""A categorical distribution for each choice, learnt from the same ranking as the normal distribution.

These kernels call those of the normal distribution by address, so a space without choices does not compile them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.algorithms.cmaes.kernels import CMAESState
from raypga.core.deme import GENERATION, DemeState
from raypga.core.rng import draw_uniform
from raypga.core.scores import is_better
from raypga.core.state_arrays import Constant
from raypga.jit.decorators import compile_internal_kernel
from raypga.jit.function_pointers import call_address


class MixedState(NamedTuple):
    normal: CMAESState
    ask_address: int
    tell_address: int
    learning_rate: float
    initial_concentration: float  # The probability that moves to the choices of the best initial individual.
    mutation_rate: float  # The probability that a gene is drawn uniformly, so that no value is ever lost.
    genes: Constant[np.ndarray]
    offsets: Constant[np.ndarray]  # Gene i has the entries from offsets[i] up to offsets[i + 1] of `probabilities`.
    probabilities: np.ndarray


@compile_internal_kernel
def ask(deme: DemeState, state: MixedState) -> int:
    if deme.counters[GENERATION] == 0:
        best_row = 0
        for row in range(len(deme.scores)):
            best_row = row if is_better(deme.scores, row, deme.scores, best_row) else best_row
        for index in range(len(state.genes)):
            start, end = state.offsets[index], state.offsets[index + 1]
            for entry in range(start, end):
                state.probabilities[entry] = (1.0 - state.initial_concentration) / (end - start)
        _add_probability(deme, state, best_row, state.initial_concentration)
    count, candidates = call_address(state.ask_address, 0, (deme, state.normal)), deme.candidates.view(np.float64)
    for row in range(count):
        for index in range(len(state.genes)):
            start, end = state.offsets[index], state.offsets[index + 1]
            remainder, entry = draw_uniform(deme.rng), start
            while entry < end - 1:
                remainder -= (1.0 - state.mutation_rate) * state.probabilities[entry] + state.mutation_rate / (
                    end - start
                )
                if remainder < 0.0:
                    break
                entry += 1
            candidates[row, state.genes[index]] = entry - start
    return count  # type: ignore[no-any-return]


@compile_internal_kernel
def tell(deme: DemeState, state: MixedState) -> bool:
    call_address(state.tell_address, True, (deme, state.normal))
    for entry in range(len(state.probabilities)):
        state.probabilities[entry] *= 1.0 - state.learning_rate
    for rank in range(len(state.normal.ranked_rows) // 2):
        _add_probability(deme, state, state.normal.ranked_rows[rank], state.learning_rate * state.normal.weights[rank])
    return True


@compile_internal_kernel
def _add_probability(deme: DemeState, state: MixedState, row: int, probability: float) -> None:
    genome = deme.genomes.view(np.float64)[row]
    for index in range(len(state.genes)):
        state.probabilities[state.offsets[index] + int(genome[state.genes[index]])] += probability
