"""Local search on neighbour lists: 2-opt, and Or-opt for segments of any length.

An asymmetric tour gets only the Or-opt move, which reverses no segment.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.core.rng import draw_integer, draw_uniform, spawn_rng
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.problems.tsp.distances import DistanceData, compute_distance, compute_tour_length

_SAMPLE_SIZE = 32
_MAX_OPERATIONS = 1_000_000_000  # Limit on moves times cities in one call: a move may reverse half the tour.
_MAX_SCANNED_CITIES = 1000  # Limit on the cities compared when all neighbours of a city are already visited.


class Tour(NamedTuple):
    sequence: np.ndarray
    positions: np.ndarray  # The index of each city in `sequence`.
    endpoints: np.ndarray  # The endpoints of the edges that the last move changed.


@compile_internal_kernel(forceinline=True)
def _get_next_city(tour: Tour, city: int, step: int) -> int:
    index, size = tour.positions[np.uint32(city)] + step, len(tour.sequence)
    return tour.sequence[0 if index == size else index]  # Index -1 is the last.


@compile_internal_kernel(forceinline=True)
def _count_steps(tour: Tour, start: int, city: int, step: int) -> int:
    """Return the number of steps from `start` to `city` in the direction `step`."""
    steps = (tour.positions[np.uint32(city)] - tour.positions[np.uint32(start)]) * step
    return steps + len(tour.sequence) if steps < 0 else steps


@compile_internal_kernel
def _apply_two_opt(tour: Tour, a: int, b: int, c: int, d: int) -> None:
    """Replace edges a-b and c-d, which have the same orientation, with a-c and b-d."""
    sequence, positions, size = tour.sequence, tour.positions, len(tour.sequence)
    low, high = (
        (positions[b], positions[c]) if _get_next_city(tour, a, np.int64(1)) == b else (positions[a], positions[d])
    )
    segment_length = (high - low + size) % size + 1
    if 2 * segment_length > size:  # Reversing the complement gives the same cycle.
        low, high, segment_length = high + 1, low - 1, size - segment_length
    for _ in range(segment_length // 2):
        low, high = 0 if low == size else low, size - 1 if high < 0 else high
        sequence[low], sequence[high] = sequence[high], sequence[low]
        positions[sequence[low]], positions[sequence[high]] = low, high
        low, high = low + 1, high - 1


@compile_internal_kernel
def _try_move_from(tour: Tour, cities: DistanceData, a: int, step: int) -> bool:
    """Apply the first improving move that replaces the edge from `a` to its next city b. Return whether one exists.

    The move adds a-d and removes c-d. It then either adds c-b, or adds c-f, removes e-f and adds e-b.
    """
    neighbours, neighbour_distances, min_gain = cities.neighbours, cities.neighbour_distances, cities.min_gain
    b = _get_next_city(tour, a, step)
    removed_length = compute_distance(cities, a, b)
    for rank in range(neighbours.shape[1]):
        d, first_gain = neighbours[a, rank], removed_length - neighbour_distances[a, rank]
        if first_gain <= min_gain:
            break
        for side in range(2 if cities.is_symmetric else 1):
            # With c before d, the path b..c moves unreversed. With c after d, b..d is reversed.
            c = _get_next_city(tour, d, step if side else -step)
            if c == a:
                continue
            gain = first_gain + compute_distance(cities, c, d)
            e, f = a, a
            is_improving = side == 1 and gain - compute_distance(cities, c, b) > min_gain
            is_reversed = False
            for second_rank in range(0 if is_improving else neighbours.shape[1]):
                f, second_gain = neighbours[c, second_rank], gain - neighbour_distances[c, second_rank]
                if second_gain <= min_gain:
                    break
                is_in_segment = _count_steps(tour, b, f, step) <= _count_steps(tour, b, d, step)
                if f == d or (is_in_segment and not side):
                    continue
                e = _get_next_city(tour, f, step if is_in_segment else -step)
                is_improving = (
                    e != c and second_gain + compute_distance(cities, e, f) - compute_distance(cities, e, b) > min_gain
                )
                if not is_improving and cities.is_symmetric and not side and f != a:
                    e = _get_next_city(tour, f, step)
                    is_improving = is_reversed = (
                        second_gain + compute_distance(cities, e, f) - compute_distance(cities, e, b) > min_gain
                    )
                if is_improving:
                    break
            if not is_improving:
                continue
            if side:
                _apply_two_opt(tour, a, b, d, c)
                if e != f:
                    _apply_two_opt(tour, c, b, f, e)
            elif is_reversed:
                _apply_two_opt(tour, c, d, f, e)
                _apply_two_opt(tour, a, b, d, e)
            else:
                _apply_two_opt(tour, a, b, e, f)
                _apply_two_opt(tour, a, e, d, c)
                _apply_two_opt(tour, e, c, b, f)
            endpoints = tour.endpoints
            endpoints[0], endpoints[1], endpoints[2], endpoints[3], endpoints[4], endpoints[5] = a, b, c, d, e, f
            if not cities.is_symmetric and _get_next_city(tour, a, step) != d:
                _reverse_tour(tour)
            return True
    return False


@compile_internal_kernel
def _reverse_tour(tour: Tour) -> None:
    sequence, size = tour.sequence, len(tour.sequence)
    for low in range(size // 2):
        high = size - 1 - low
        sequence[low], sequence[high] = sequence[high], sequence[low]
        tour.positions[sequence[low]], tour.positions[sequence[high]] = low, high


@compile_internal_kernel
def _run_descent(
    tour: Tour, cities: DistanceData, queue: np.ndarray, is_queued: np.ndarray, first_city: int, queued_count: int
) -> int:
    """Try moves from `queued_count` cities, starting at city `first_city`, and from each that a move touches.

    Return the number of moves applied.
    """
    size, head, move_count = len(queue), 0, 0
    for index in range(queued_count):
        queue[index] = (first_city + index) % size
        is_queued[queue[index]] = 1
    while queued_count and move_count * size < _MAX_OPERATIONS:
        city = queue[head]
        head, queued_count, is_queued[city] = head + 1 if head + 1 < size else 0, queued_count - 1, 0
        for direction in range(2 if cities.is_symmetric else 1):
            if _try_move_from(tour, cities, city, 1 - 2 * direction):
                move_count += 1
                for end in range(6):
                    other = tour.endpoints[end]
                    if not is_queued[other]:
                        queue[(head + queued_count) % size], is_queued[other] = other, 1
                        queued_count += 1
                break
    return move_count


@compile_internal_kernel
def _build_nearest_neighbour_tour(tour: Tour, cities: DistanceData, rng: np.ndarray) -> None:
    """Rebuild the tour by a randomized nearest-neighbour construction."""
    sequence, positions, size = tour.sequence, tour.positions, len(tour.sequence)
    for visited_count in range(1, size):
        city, next_index = sequence[visited_count - 1], -1
        for rank in range(cities.neighbours.shape[1]):
            if positions[cities.neighbours[city, rank]] >= visited_count:
                next_index = positions[cities.neighbours[city, rank]]
                if draw_uniform(rng) < 0.6:  # Randomized, to keep the population diverse.
                    break
        if next_index < 0:
            min_distance = np.inf
            for candidate_index in range(visited_count, min(size, visited_count + _MAX_SCANNED_CITIES)):
                length = compute_distance(cities, city, sequence[candidate_index])
                if length < min_distance:
                    next_index, min_distance = candidate_index, length
        sequence[visited_count], sequence[next_index] = sequence[next_index], sequence[visited_count]
        positions[sequence[visited_count]], positions[sequence[next_index]] = visited_count, next_index


@compile_internal_kernel
def _is_mostly_long_edges(x: np.ndarray, cities: DistanceData, rng: np.ndarray) -> bool:
    """Return whether most sampled edges of `x` are longer than the distance to the 11th nearest neighbour."""
    long_edge_count, rank = 0, min(10, cities.neighbours.shape[1] - 1)
    for _ in range(_SAMPLE_SIZE):
        index = draw_integer(rng, len(x))
        long_edge_count += (
            compute_distance(cities, x[index - 1], x[index]) > cities.neighbour_distances[x[index - 1], rank]
        )
    return 2 * long_edge_count > _SAMPLE_SIZE


@compile_kernel
def improve_tour(x: np.ndarray, rng: np.random.Generator, cities: DistanceData) -> np.ndarray:
    """Improve a tour, and return it in canonical form, so that equal tours are equal arrays.

    Most children of good tours are already locally optimal, and a full search costs five times the crossover. So a
    sample of cities is searched first, and the rest only if that finds more than two moves.
    """
    rng_state, size = spawn_rng(rng), len(x)
    tour = Tour(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(6, np.int64))
    queue, is_queued = np.empty(size, np.int64), np.empty(size, np.int64)
    for index in range(size):
        tour.sequence[index], tour.positions[x[index]], is_queued[index] = x[index], index, 0
    if size > 2:
        if _is_mostly_long_edges(x, cities, rng_state):
            _build_nearest_neighbour_tour(tour, cities, rng_state)
            if compute_tour_length(tour.sequence, cities) > compute_tour_length(x, cities):
                for index in range(size):
                    tour.sequence[index], tour.positions[x[index]] = x[index], index
        first = draw_integer(rng_state, size)
        if _run_descent(tour, cities, queue, is_queued, first, min(size, _SAMPLE_SIZE)) > 2:
            _run_descent(tour, cities, queue, is_queued, first, size)
    zero = np.int64(0)
    if cities.is_symmetric and _get_next_city(tour, zero, np.int64(1)) > _get_next_city(tour, zero, np.int64(-1)):
        _reverse_tour(tour)
    first = tour.positions[0] - size
    for index in range(size):
        x[index] = tour.sequence[first + index]
    return x
