"""Crossover and mutation on permutations, each in linear time.

A crossover is a kernel `(parent_a, parent_b, child, scratch, rng)` on rows of at least two items. `scratch` holds six
int32 values per item.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.core.rng import (
    compute_geometric_scale,
    draw_distinct_pair,
    draw_geometric,
    draw_integer,
    draw_uniform,
    generate_word,
)
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.function_pointers import call_address

U = np.uint64
MUTATIONS = ("swap", "insert", "inversion", "mixed")
SWAP, INSERT, INVERSION, MIXED = range(4)
SCRATCH_PER_ITEM = 6
_MAX_MOVE_DISTANCE = 8  # In mean distances between mutations. The limit keeps the time linear at a high rate.


class PermutationOperators(NamedTuple):
    crossover_addresses: tuple[int, int, int]  # Kernel addresses. Each pair of parents draws one.
    crossover_rate: float
    mutation: int
    mutation_rate: float
    scratch: np.ndarray


@compile_internal_kernel(forceinline=True)
def _copy_segment(parent_a: np.ndarray, child: np.ndarray, is_missing: np.ndarray, start: int, end: int) -> None:
    for item in range(len(parent_a)):
        is_missing[item] = 1
    for index in range(start, end):
        child[U(index)] = parent_a[U(index)]
        is_missing[parent_a[U(index)]] = 0


@compile_internal_kernel
def apply_order_crossover(
    parent_a: np.ndarray, parent_b: np.ndarray, child: np.ndarray, scratch: np.ndarray, rng: np.ndarray
) -> None:
    """OX: copy a segment of `parent_a`, and append the other items cyclically in the order of `parent_b`."""
    size = len(parent_a)
    start, end = draw_distinct_pair(rng, size + 1)
    _copy_segment(parent_a, child, scratch, start, end)
    read_index = write_index = end
    while write_index < size + start:
        item = parent_b[U(read_index - size * (read_index >= size))]
        # Branchless: the next iteration overwrites an item that is already present.
        child[U(write_index - size * (write_index >= size))] = item
        read_index, write_index = read_index + 1, write_index + scratch[item]


@compile_internal_kernel
def apply_position_crossover(
    parent_a: np.ndarray, parent_b: np.ndarray, child: np.ndarray, scratch: np.ndarray, rng: np.ndarray
) -> None:
    """Copy a random half of the positions of `parent_a`, and fill the others in the order of `parent_b`."""
    size = len(parent_a)
    gap_count, mask = np.int64(0), U(0)
    for index in range(size):
        mask = generate_word(rng) if index % 64 == 0 else mask >> U(1)
        is_gap = np.int64(mask & U(1))
        child[index] = parent_a[index]
        scratch[parent_a[index]], scratch[U(size + gap_count)] = is_gap, index
        gap_count += is_gap
    read_index = filled_count = 0
    while filled_count < gap_count:
        child[U(scratch[U(size + filled_count)])] = parent_b[U(read_index)]
        read_index, filled_count = read_index + 1, filled_count + scratch[parent_b[U(read_index)]]


@compile_internal_kernel
def apply_pmx_crossover(
    parent_a: np.ndarray, parent_b: np.ndarray, child: np.ndarray, scratch: np.ndarray, rng: np.ndarray
) -> None:
    """PMX: swap a segment of `parent_b` into a copy of `parent_a`, so that most items keep a parent's index."""
    for index in range(len(parent_a)):
        child[index] = parent_a[index]
        scratch[parent_a[index]] = index
    start, end = draw_distinct_pair(rng, len(parent_a) + 1)
    for index in range(start, end):
        inserted, displaced = parent_b[U(index)], child[U(index)]
        child[U(scratch[inserted])], scratch[displaced] = displaced, scratch[inserted]
        child[U(index)] = inserted


@compile_internal_kernel
def apply_cycle_crossover(
    parent_a: np.ndarray, parent_b: np.ndarray, child: np.ndarray, scratch: np.ndarray, rng: np.ndarray
) -> None:
    """Copy each cycle of indices from a random parent, so that every item has its index in one of the parents."""
    unfilled = U(len(parent_a))
    for index in range(len(parent_a)):
        child[index] = parent_a[index] if parent_a[index] == parent_b[index] else unfilled
        scratch[parent_a[index]] = index
    for cycle_start in range(len(parent_a)):
        if child[cycle_start] == unfilled:
            cycle_index, should_use_parent_a = U(cycle_start), draw_integer(rng, 2)
            while child[cycle_index] == unfilled:
                child[cycle_index] = parent_a[cycle_index] if should_use_parent_a else parent_b[cycle_index]
                cycle_index = U(scratch[parent_b[cycle_index]])


@compile_internal_kernel
def apply_edge_crossover(
    parent_a: np.ndarray, parent_b: np.ndarray, child: np.ndarray, scratch: np.ndarray, rng: np.ndarray
) -> None:
    """Edge recombination: follow an edge that both parents have, or else go to the neighbour with fewest edges left."""
    size = len(parent_a)
    # `scratch` holds four neighbours per item, the list of unvisited items, and each item's position in that list (-1
    # once visited).
    unvisited_offset, position_offset = 4 * size, 5 * size
    for index in range(size):
        offset_a, offset_b = 4 * np.int64(parent_a[index]), 4 * np.int64(parent_b[index])
        scratch[offset_a + 1], scratch[offset_b + 3] = parent_a[index - 1], parent_b[index - 1]
        scratch[offset_a], scratch[offset_b + 2] = parent_a[index + 1 - size], parent_b[index + 1 - size]
        scratch[unvisited_offset + index] = scratch[position_offset + index] = index
    item = np.int64(parent_a[0])
    for index in range(size):
        child[index], remaining_count = item, size - 1 - index
        last_item, freed_position = scratch[U(unvisited_offset + remaining_count)], scratch[U(position_offset + item)]
        scratch[U(unvisited_offset + freed_position)] = last_item
        scratch[U(position_offset + last_item)] = freed_position
        scratch[U(position_offset + item)] = -1
        random_word, edge_offset = generate_word(rng), 4 * item
        next_item, min_cost = np.int64(-1), np.int64(2**20)
        for edge in range(4):
            neighbour = np.int64(scratch[U(edge_offset + edge)])
            if scratch[U(position_offset + neighbour)] < 0:
                continue
            if edge < 2 and (neighbour == scratch[U(edge_offset + 2)] or neighbour == scratch[U(edge_offset + 3)]):
                next_item = neighbour
                break
            cost = np.int64((random_word >> U(8 * edge)) & U(255))  # Breaks ties.
            for next_edge in range(4):
                cost += 256 * (scratch[U(position_offset + scratch[U(4 * neighbour + next_edge)])] >= 0)
            if cost < min_cost:
                next_item, min_cost = neighbour, cost
        item = next_item if next_item >= 0 else np.int64(scratch[unvisited_offset + draw_integer(rng, remaining_count)])


CROSSOVERS = {
    "mixed": (apply_order_crossover, apply_position_crossover, apply_pmx_crossover),
    "order": (apply_order_crossover,) * 3,
    "position": (apply_position_crossover,) * 3,
    "pmx": (apply_pmx_crossover,) * 3,
    "cycle": (apply_cycle_crossover,) * 3,
    "edge": (apply_edge_crossover,) * 3,
}


@compile_noalloc_kernel
def apply_move(genome: np.ndarray, mutation: int, index: int, other_index: int) -> None:
    """Swap two items, move the item at `index` to `other_index`, or reverse the inclusive range between them."""
    if mutation == INSERT:
        item, step = genome[index], 1 if other_index > index else -1
        while index != other_index:
            genome[U(index)] = genome[U(index + step)]
            index += step
        genome[other_index] = item
        return
    start, end = min(index, other_index), max(index, other_index)
    for offset in range(1 if mutation == SWAP else (end - start + 1) // 2):
        left, right = U(start + offset), U(end - offset)
        genome[left], genome[right] = genome[right], genome[left]


@compile_internal_kernel
def generate_permutation_offspring(
    operators: PermutationOperators, genomes: np.ndarray, parents: np.ndarray, children: np.ndarray, rng: np.ndarray
) -> None:
    """The `Variation` kernel for permutations of at least two items."""
    size, rate = genomes.shape[1], operators.crossover_rate
    has_two_children = len(children) == len(parents)
    for pair in range(len(parents) // 2):
        should_recombine = rate >= 1.0 or draw_uniform(rng) < rate
        crossover = operators.crossover_addresses[draw_integer(rng, 3)]
        for child_index in range(1 + has_two_children):
            parent_a = genomes[U(parents[2 * pair + child_index])]
            parent_b = genomes[U(parents[2 * pair + 1 - child_index])]
            child = children[U(2 * pair + child_index if has_two_children else pair)]
            if should_recombine:
                call_address(crossover, None, (parent_a, parent_b, child, operators.scratch, rng))
            else:
                for index in range(size):
                    child[index] = parent_a[index]
    if operators.mutation_rate > 0.0:
        scale = compute_geometric_scale(operators.mutation_rate)
        max_distance = int(min(_MAX_MOVE_DISTANCE / operators.mutation_rate, size))
        position = draw_geometric(rng, scale)
        while position < children.size:
            row, index = divmod(position, size)
            min_index = max(0, index - max_distance)
            other_index = min_index + draw_integer(rng, min(size - 1, index + max_distance) - min_index)
            mutation = draw_integer(rng, MIXED) if operators.mutation == MIXED else operators.mutation
            apply_move(children[row], mutation, index, other_index + (other_index >= index))
            position += 1 + draw_geometric(rng, scale)
