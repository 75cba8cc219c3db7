"""The 0/1 knapsack problem: a parser for Pisinger's format, greedy repair and item exchanges."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.memetic import Memetic
from raypga.core.rng import draw_integer, draw_uniform, spawn_rng
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel, compile_kernel, compile_noalloc_kernel
from raypga.problem import Problem
from raypga.problems.arrays import MAX_MAGNITUDE, check_entries, check_finite, check_size, convert_to_floats
from raypga.problems.text import FilePath, InstanceFile, write_lines
from raypga.spaces import Binary
from raypga.validation import check_number

MAX_ITEMS = 1_000_000


class KnapsackData(NamedTuple):
    profits: np.ndarray
    weights: np.ndarray
    capacity: float
    by_density: np.ndarray  # Item indices by descending profit per weight.
    by_weight: np.ndarray  # Item indices by ascending weight.
    by_reduced_cost: np.ndarray  # Item indices by ascending absolute reduced cost in the linear relaxation.


@compile_internal_kernel
def _sum_packed(x: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for item in range(len(x)):
        total += x[item] * values[item]
    return total


@compile_noalloc_kernel
def compute_profit(x: np.ndarray, items: KnapsackData) -> float:
    """Return the total profit, or minus the excess weight, so that any infeasible `x` ranks below all zeros."""
    remaining_capacity = items.capacity - _sum_packed(x, items.weights)
    return _sum_packed(x, items.profits) if remaining_capacity >= 0 else remaining_capacity


@compile_internal_kernel
def _swap_best_pair(x: np.ndarray, items: KnapsackData, remaining_capacity: float) -> bool:
    """Swap the packed and unpacked item that fit and gain the most profit. Return whether any pair gains."""
    profits, weights, sorted_items = items.profits, items.weights, items.by_weight
    best_gain, removed_item, added_item = 0.0, -1, -1
    best_unpacked_item, scanned_count = -1, 0
    for rank in range(len(x)):
        item = sorted_items[rank]
        if not x[item]:
            continue
        while scanned_count < len(x) and weights[sorted_items[scanned_count]] <= remaining_capacity + weights[item]:
            candidate = sorted_items[scanned_count]
            if not x[candidate] and (best_unpacked_item < 0 or profits[candidate] > profits[best_unpacked_item]):
                best_unpacked_item = candidate
            scanned_count += 1
        if best_unpacked_item >= 0 and profits[best_unpacked_item] - profits[item] > best_gain:
            best_gain, removed_item, added_item = profits[best_unpacked_item] - profits[item], item, best_unpacked_item
    if removed_item >= 0:
        x[removed_item], x[added_item] = 0, 1
    return removed_item >= 0


@compile_kernel
def repair_packing(x: np.ndarray, items: KnapsackData) -> np.ndarray:
    """Remove the least dense items until `x` is feasible, add the densest that fit, and make up to 8 swaps."""
    weights, sorted_items = items.weights, items.by_density
    for swap_count in range(9):
        remaining_capacity = items.capacity - _sum_packed(x, weights)
        for rank in range(len(x) - 1, -1, -1):
            if remaining_capacity >= 0:
                break
            remaining_capacity += x[sorted_items[rank]] * weights[sorted_items[rank]]
            x[sorted_items[rank]] = 0
        for rank in range(len(x)):
            if not x[sorted_items[rank]] and weights[sorted_items[rank]] <= remaining_capacity:
                x[sorted_items[rank]] = 1
                remaining_capacity -= weights[sorted_items[rank]]
        if swap_count == 8 or not _swap_best_pair(x, items, remaining_capacity):
            break
    return x


@compile_kernel
def cross_packings(a: np.ndarray, b: np.ndarray, rng: np.random.Generator, items: KnapsackData) -> np.ndarray:
    """Apply uniform crossover, then flip 1 to 4 items, biased towards a small reduced cost.

    With probability 0.05 the child is reset to zeros, so that the repair fills it greedily. Swaps alone cannot turn a
    full knapsack into one with more, lighter items.
    """
    rng_state, size = spawn_rng(rng), len(a)
    should_reset = draw_uniform(rng_state) < 0.05
    for item in range(size):
        if should_reset:
            a[item] = 0
        elif a[item] != b[item] and draw_uniform(rng_state) < 0.5:
            a[item] = b[item]
    for _ in range(1 + draw_integer(rng_state, np.int64(4))):
        a[items.by_reduced_cost[int((size + 1.0) ** draw_uniform(rng_state)) - 1]] ^= 1
    return a


class Knapsack(Problem):
    """Select the items of maximum total profit whose total weight is at most `capacity`.

    `x[i]` is 1 if item i is packed. Above `capacity`, the value is minus the excess weight.

    Parameters
    ----------
    profits, weights
        One number for each item, none negative.
    capacity
        The maximum total weight.

    Examples
    --------
    >>> Knapsack(profits=[6, 5, 4], weights=[3, 2, 2], capacity=4).evaluate([0, 1, 1])
    9.0
    """

    def __init__(self, profits: Any, weights: Any, capacity: float, *, name: str | None = None) -> None:
        self.profits, self.weights = _validate_amounts("profits", profits), _validate_amounts("weights", weights)
        if len(self.profits) != len(self.weights):
            raise UsageError(
                f"profits has {len(self.profits)} items and weights has {len(self.weights)}. Use equal lengths."
            )
        self.capacity = check_number("capacity", capacity, 0, MAX_MAGNITUDE)
        super().__init__(
            compute_profit,
            Binary(len(self.profits)),
            "max",
            args=(_create_knapsack_data(self.profits, self.weights, self.capacity),),
            improve=repair_packing,
            noisy=False,
            algorithm=Memetic(cross_packings, mutation_rate=0, population=32),
            name=name or "knapsack",
        )

    def write(self, x: Any, path: FilePath) -> None:
        """Write one line with a 0 or 1 for each item, like the last line of Pisinger's files."""
        self.evaluate(x)
        write_lines(path, [" ".join(str(int(packed)) for packed in x)])


def _validate_amounts(name: str, value: Any) -> np.ndarray:
    amounts = check_finite(name, convert_to_floats(name, value, 1))
    check_size(name, len(amounts), "items", MAX_ITEMS)
    check_entries(name, amounts, amounts >= 0, "Use non-negative numbers")
    return amounts


def _create_knapsack_data(profits: np.ndarray, weights: np.ndarray, capacity: float) -> KnapsackData:
    if (weights % 1).any():
        capacity *= 1 + 1e-14  # Tolerance for rounding, so that weights 0.1 and 0.2 fit in capacity 0.3.
    density = np.divide(profits, weights, out=np.full(len(weights), np.inf), where=weights > 0)
    density[weights > capacity] = -1.0
    by_density = np.argsort(-density, kind="stable")
    excluded_items = by_density[np.cumsum(weights[by_density]) > capacity]
    critical_density = max(density[excluded_items[0]], 0.0) if len(excluded_items) else 0.0
    by_reduced_cost = np.argsort(np.abs(profits - critical_density * weights), kind="stable")
    return KnapsackData(profits, weights, capacity, by_density, np.argsort(weights, kind="stable"), by_reduced_cost)


def parse_instance(instance_file: InstanceFile) -> Knapsack:
    """Parse `items capacity` on one line or two, `profit weight` for each item, and an optional solution line."""
    remaining_lines = instance_file.iterate_line_indices()
    is_header_split = len(instance_file.lines[next(instance_file.iterate_line_indices(), 0)].split()) == 1
    line_index, header = instance_file.parse_header(remaining_lines, "items" if is_header_split else "items capacity")
    size = instance_file.parse_count(line_index, header[0], "items", 1, MAX_ITEMS)
    if is_header_split:
        line_index, header = instance_file.parse_header(remaining_lines, "capacity")
    capacity = header[-1]
    if capacity < 0:
        raise instance_file.create_error(line_index, f"the capacity is {capacity:g}. Use a non-negative number.")
    line_indices = list(remaining_lines)
    last_tokens = instance_file.lines[line_indices[-1]].split() if line_indices else []
    if len(last_tokens) == size and set(last_tokens) <= {"0", "1"} and (size != 2 or len(line_indices) > size):
        line_indices.pop()
    numbers = instance_file.parse_numbers(line_indices)
    profits, weights = numbers.get_table(size, "items", "profit weight").T
    numbers.check_entries(numbers.values >= 0, "is negative. Profits and weights must be at least 0")
    return Knapsack(profits, weights, capacity, name=instance_file.stem)
