"""Crossover and mutation on a numeric genome that holds permutations or subsets, each with its own operators."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.core.rng import draw_uniform
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.jit.function_pointers import call_address
from raypga.jit.intrinsics import replace_mutation_rate
from raypga.operators.numeric import NumericOperators
from raypga.operators.permutation import PermutationOperators

U = np.uint64


class CompositeOperators(NamedTuple):
    numeric_address: int  # Of the `Variation` kernel for the other genes.
    numeric: NumericOperators
    permutation_address: int  # Of the `Variation` kernel for permutations, or 0 if there are none.
    permutation: PermutationOperators
    # For each permutation or subset: its word offset, its gene count, the `size` of a subset or else 0, and the address
    # of `sort_keys` or `decode_subset`.
    parts: np.ndarray
    mutation_rate: float


@compile_internal_kernel
def _call_variation(address: int, operators: Any, mutation_rate: float, arguments: Any) -> None:
    call_address(address, None, (replace_mutation_rate(operators, mutation_rate),) + arguments)


@compile_internal_kernel
def _mix_subsets(members_a: np.ndarray, members_b: np.ndarray, child: np.ndarray, rng: np.ndarray) -> None:
    """Keep the common members. Pair the others in ascending order, and take either of each pair."""
    common_index = other_index = match_index = 0
    for index in range(len(child)):
        child[index] = member = members_a[index]
        while common_index < len(child) - 1 and members_b[common_index] < member:
            common_index += 1
        if members_b[common_index] == member:
            continue
        while True:  # Advance to the next member of `members_b` that is not in `members_a`.
            while match_index < len(child) - 1 and members_a[match_index] < members_b[other_index]:
                match_index += 1
            other_index += 1
            if members_a[match_index] != members_b[other_index - 1]:
                break
        if draw_uniform(rng) < 0.5:
            child[index] = members_b[other_index - 1]


@compile_internal_kernel
def _generate_subset_offspring(
    size: int, crossover_rate: float, mutation_rate: float, parents: np.ndarray, children: np.ndarray, rng: np.ndarray
) -> None:
    """`parents` holds the sorted members of consecutive pairs. A mutation replaces one member."""
    for child in range(len(children)):
        row = child if len(children) == len(parents) else 2 * child
        _mix_subsets(parents[row], parents[row ^ (draw_uniform(rng) < crossover_rate)], children[child], rng)
        for index in range(children.shape[1]):
            if draw_uniform(rng) < mutation_rate:
                children[child, index] = int(draw_uniform(rng) * size)


@compile_kernel(no_cpython_wrapper=True)
def generate_composite_offspring(
    operators: CompositeOperators, genomes: np.ndarray, parents: np.ndarray, children: np.ndarray, rng: np.ndarray
) -> None:
    """The `Variation` kernel. Each part is decoded, varied and written over the numeric kernel's result."""
    rate, child_values = operators.mutation_rate, children.view(np.float64)
    _call_variation(operators.numeric_address, operators.numeric, rate, (genomes, parents, children, rng))
    rows = np.empty(len(parents), np.int32)
    for part in operators.parts:
        offset, count, subset_size, decode_address = part[0], part[1], part[2], part[3]
        items, child_items = np.empty((len(parents), count), np.int64), np.empty((len(children), count), np.int64)
        for row in range(len(parents)):
            rows[row], words = row, genomes[parents[row], offset : offset + count]
            if subset_size:
                call_address(decode_address, None, (subset_size, words, items[row]))
            else:
                call_address(decode_address, None, (words, items[row]))
        if subset_size:
            _generate_subset_offspring(subset_size, operators.numeric.crossover_rate, rate, items, child_items, rng)
        else:
            arguments = (items.view(np.uint64), rows, child_items.view(np.uint64), rng)
            _call_variation(operators.permutation_address, operators.permutation, rate, arguments)
        for row in range(len(children)):
            for index in range(count):
                if subset_size:
                    child_values[row, U(offset + index)] = child_items[row, index]
                else:
                    child_values[row, U(offset + child_items[row, index])] = (index + 0.5) * (1.0 / count)
