"""Edge assembly crossover (Nagata and Kobayashi), for symmetric and asymmetric tours.

The edges in which two tours A and B differ decompose into alternating cycles (AB-cycles). A candidate child is A with
one cycle's A-edges replaced by its B-edges, and with the resulting subtours merged by the cheapest 2-exchanges.

A city is identified by its position p in A. It has two slots, 2p towards p - 1 and 2p + 1 towards p + 1, and an edge is
a pair of slots. In a directed tour an edge always leaves an odd slot and enters an even one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.core.rng import draw_distinct_pair, draw_integer, spawn_rng
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.problems.tsp.distances import DistanceData, compute_distance

_MAX_CHILDREN = 30
_CLOSE_NEIGHBOUR_COUNT = 10
_SHARED, _UNASSIGNED = -1, -2


class AssemblyState(NamedTuple):
    cities: np.ndarray  # Tour A: the city at each position.
    positions: np.ndarray  # The position of each city in A.
    child_links: np.ndarray  # For each slot, the other end of its edge in the child being built.
    b_links: np.ndarray  # The same in B, for the slots whose edge B lacks.
    cycle_slots: np.ndarray  # The start slots of the cycles' A-edges, concatenated by cycle.
    cycle_starts: np.ndarray  # Cycle i is `cycle_slots[cycle_starts[i]:cycle_starts[i + 1]]`.
    cut_positions: np.ndarray  # Sorted positions p whose edge to p + 1 is removed. Segment i ends at entry i.
    segment_of_slot: np.ndarray  # The segment index of each slot at a segment's end.
    subtour_of_segment: np.ndarray  # The subtour index of each segment.
    subtour_sizes: np.ndarray  # The city count of each subtour.
    members: np.ndarray  # The positions in the subtour being merged.
    is_member: np.ndarray  # Whether each position is in `members`.
    changed_slots: np.ndarray  # The slots to restore after a candidate child.


@compile_internal_kernel(forceinline=True)
def _get_link_in_a(slot: int, size: int) -> int:
    linked_slot = slot + 1 if slot & 1 else slot - 1
    return 2 * size - 1 if linked_slot < 0 else 0 if linked_slot == 2 * size else linked_slot


@compile_internal_kernel
def _compute_edge_length(state: AssemblyState, cities: DistanceData, slot: int, other: int) -> float:
    if not slot & 1:
        slot, other = other, slot
    return compute_distance(cities, state.cities[slot >> 1], state.cities[other >> 1])


@compile_internal_kernel
def _assign_b_slots(state: AssemblyState, b: np.ndarray, is_symmetric: bool, rng: np.ndarray) -> int:
    """Assign slots to both ends of each edge that only B has. Store them in `changed_slots` and return their count."""
    size, b_links, end_slots = len(b), state.b_links, state.changed_slots
    slot_count, p = 0, state.positions[b[size - 1]]
    for index in range(size):
        q = state.positions[b[index]]
        if q - p == 1 or p - q == size - 1:
            b_links[2 * p + 1] = b_links[2 * q] = _SHARED
        elif is_symmetric and (p - q == 1 or q - p == size - 1):
            b_links[2 * p] = b_links[2 * q + 1] = _SHARED
        else:
            end_slots[slot_count], end_slots[slot_count + 1] = 2 * p + 1, 2 * q
            slot_count += 2
        p = q
    for index in range(slot_count):
        slot = end_slots[index]
        if is_symmetric:
            slot ^= draw_integer(rng, np.int64(2))
            slot ^= b_links[slot] != _UNASSIGNED
        end_slots[index], b_links[slot] = slot, slot
    for index in range(slot_count):
        b_links[end_slots[index]] = end_slots[index ^ 1]
    return slot_count


@compile_internal_kernel
def _find_cycles(state: AssemblyState, slot_count: int) -> int:
    """Trace A-edges and B-edges alternately, extract a cycle whenever the path revisits a city, and count them."""
    size, b_links, path, depth_of = len(state.cities), state.b_links, state.cut_positions, state.segment_of_slot
    unvisited, consumed = -1, -2
    for index in range(slot_count):
        depth_of[state.changed_slots[index]] = unvisited
    cycle_count = stored_count = state.cycle_starts[0] = 0
    for index in range(slot_count):
        start = slot = state.changed_slots[index]
        if depth_of[start] != unvisited:
            continue
        depth = 0
        while True:
            # The path has returned to a city that it left or entered by an A-edge.
            is_closed = depth > 0 and slot == start
            cycle_start = 0 if is_closed else depth
            if not is_closed and b_links[slot ^ 1] >= 0:
                departure_depth = depth_of[slot ^ 1]
                cycle_start = (
                    departure_depth if departure_depth >= 0 and path[departure_depth] == slot ^ 1 else cycle_start
                )
            if not is_closed and cycle_start == depth:
                arrival = _get_link_in_a(slot, size)
                path[depth], depth_of[slot], depth_of[arrival] = slot, depth, depth
                depth += 1
                slot = b_links[arrival]
                arrival_depth = depth_of[arrival ^ 1] if b_links[arrival ^ 1] >= 0 else unvisited
                cycle_start = arrival_depth + 1 if arrival_depth >= 0 and path[arrival_depth] != arrival ^ 1 else depth
            if cycle_start < depth:
                for offset in range(cycle_start, depth):
                    state.cycle_slots[stored_count] = path[offset]
                    depth_of[path[offset]] = depth_of[_get_link_in_a(path[offset], size)] = consumed
                    stored_count += 1
                cycle_count += 1
                state.cycle_starts[cycle_count], depth = stored_count, cycle_start
            if is_closed:
                break
    return cycle_count


@compile_internal_kernel
def _apply_cycle(state: AssemblyState, cities: DistanceData, cycle: int, cut_count: int) -> tuple[float, int]:
    """Replace the A-edges of `cycle` by its B-edges, and add its cuts. Return the gain and the cut count."""
    size, gain = len(state.cities), 0.0
    arrival = _get_link_in_a(state.cycle_slots[state.cycle_starts[cycle + 1] - 1], size)
    for offset in range(state.cycle_starts[cycle], state.cycle_starts[cycle + 1]):
        slot = state.cycle_slots[offset]
        state.child_links[slot], state.child_links[arrival] = arrival, slot
        gain -= _compute_edge_length(state, cities, arrival, slot)
        arrival = _get_link_in_a(slot, size)
        gain += _compute_edge_length(state, cities, slot, arrival)
        state.changed_slots[2 * cut_count], state.changed_slots[2 * cut_count + 1] = slot, arrival
        cut, index = (slot if slot & 1 else arrival) >> 1, cut_count
        while index and state.cut_positions[index - 1] > cut:
            state.cut_positions[index] = state.cut_positions[index - 1]
            index -= 1
        state.cut_positions[index] = cut
        cut_count += 1
    return gain, cut_count


@compile_internal_kernel
def _find_subtours(state: AssemblyState, cut_count: int) -> int:
    size = len(state.cities)
    for segment in range(cut_count):
        last = 2 * state.cut_positions[segment] + 1
        state.segment_of_slot[last] = segment
        state.segment_of_slot[_get_link_in_a(last, size)] = (segment + 1) % cut_count
        state.subtour_of_segment[segment] = -1
    subtour_count = 0
    for start in range(cut_count):
        if state.subtour_of_segment[start] >= 0:
            continue
        segment, slot, state.subtour_sizes[subtour_count] = start, 0, 0
        while state.subtour_of_segment[segment] < 0:
            previous_cut = state.cut_positions[segment - 1 if segment else cut_count - 1]
            last = state.cut_positions[segment]
            state.subtour_of_segment[segment] = subtour_count
            state.subtour_sizes[subtour_count] += last - previous_cut if segment else last - previous_cut + size
            slot = state.child_links[_get_link_in_a(2 * previous_cut + 1, size) if slot & 1 else 2 * last + 1]
            segment = state.segment_of_slot[slot]
        subtour_count += 1
    return subtour_count


@compile_internal_kernel
def _find_cheapest_merge(
    state: AssemblyState, cities: DistanceData, member_count: int, cut_count: int
) -> tuple[float, int, int]:
    """Return the cost of the cheapest 2-exchange with another subtour, and two slots that it connects."""
    city_at, child_links = state.cities, state.child_links
    best_cost, best_slot, best_other_slot = np.inf, -1, -1
    # A cluster may have no close neighbour outside the subtour. Then try the full neighbour lists, and finally the
    # cuts, which every subtour has.
    neighbour_count = cities.neighbours.shape[1]
    for attempt in range(3):
        max_rank = neighbour_count if attempt else min(neighbour_count, _CLOSE_NEIGHBOUR_COUNT)
        for member_index in range(member_count):
            p = state.members[member_index]
            for rank in range(cut_count if attempt == 2 else max_rank):
                q = (
                    state.cut_positions[rank]
                    if attempt == 2
                    else state.positions[np.uint32(cities.neighbours[city_at[p], rank])]
                )
                if state.is_member[np.uint32(q)]:
                    continue
                added_cost = compute_distance(cities, city_at[p], city_at[q])
                for slot in range(2 * p + (not cities.is_symmetric), 2 * p + 2):
                    slot_neighbour = city_at[child_links[slot] >> 1]
                    partial_cost = added_cost - compute_distance(cities, city_at[p], slot_neighbour)
                    for other_slot in range(2 * q, 2 * q + 1 + cities.is_symmetric):
                        other_neighbour = city_at[child_links[other_slot] >> 1]
                        cost = (
                            partial_cost
                            + compute_distance(cities, other_neighbour, slot_neighbour)
                            - compute_distance(cities, other_neighbour, city_at[q])
                        )
                        if cost < best_cost:
                            best_cost, best_slot, best_other_slot = cost, slot, other_slot
        if best_slot >= 0:
            break
    return best_cost, best_slot, best_other_slot


@compile_internal_kernel
def _merge_subtours(state: AssemblyState, cities: DistanceData, cut_count: int) -> tuple[float, int]:
    """Merge the smallest subtour into another until one remains.

    Return the cost and the number of slots in `changed_slots`.
    """
    size, child_links = len(state.cities), state.child_links
    subtour_count, changed_count, cost = _find_subtours(state, cut_count), 2 * cut_count, 0.0
    for _ in range(subtour_count - 1):
        smallest = member_count = 0
        for subtour in range(subtour_count):
            smallest = subtour if state.subtour_sizes[subtour] < state.subtour_sizes[smallest] else smallest
        for segment in range(cut_count):
            if state.subtour_of_segment[segment] == smallest:
                previous_cut = (
                    state.cut_positions[segment - 1] if segment else state.cut_positions[cut_count - 1] - size
                )
                for position in range(previous_cut + 1, state.cut_positions[segment] + 1):
                    state.members[member_count] = position + size if position < 0 else position
                    state.is_member[position] = 1
                    member_count += 1
        added_cost, slot, other_slot = _find_cheapest_merge(state, cities, member_count, cut_count)
        for member_index in range(member_count):
            state.is_member[state.members[member_index]] = 0
        cost += added_cost
        slot_neighbour, other_neighbour = child_links[slot], child_links[other_slot]
        child_links[slot], child_links[other_slot] = other_slot, slot
        child_links[slot_neighbour], child_links[other_neighbour] = other_neighbour, slot_neighbour
        changed_slots = state.changed_slots
        changed_slots[changed_count], changed_slots[changed_count + 1] = slot, other_slot
        changed_slots[changed_count + 2], changed_slots[changed_count + 3] = slot_neighbour, other_neighbour
        changed_count += 4
        segment = 0
        while segment < cut_count and state.cut_positions[segment] < other_slot >> 1:
            segment += 1
        target_subtour = state.subtour_of_segment[segment % cut_count]
        for segment in range(cut_count):
            if state.subtour_of_segment[segment] == smallest:
                state.subtour_of_segment[segment] = target_subtour
        state.subtour_sizes[target_subtour] += state.subtour_sizes[smallest]
        state.subtour_sizes[smallest] = 2 * size
    return cost, changed_count


@compile_internal_kernel
def _build_best_child(state: AssemblyState, cities: DistanceData, b: np.ndarray, rng: np.ndarray) -> None:
    """Store in `child_links` the child with the highest gain per edge taken from B.

    Selecting the shortest child would copy more of B, and the population would lose diversity too soon.
    """
    size = len(b)
    cycle_count = _find_cycles(state, _assign_b_slots(state, b, cities.is_symmetric, rng))
    best_first, best_second, best_gain_per_edge = -1, -1, cities.min_gain
    single_count, start = min(cycle_count, _MAX_CHILDREN), draw_integer(rng, cycle_count)
    pair_count = min(cycle_count * (cycle_count - 1) // 2, _MAX_CHILDREN - single_count)
    for attempt in range(single_count + pair_count + 1):
        is_final = attempt == single_count + pair_count or (attempt == single_count and best_first >= 0)
        if is_final:
            first_cycle, second_cycle = best_first, best_second
        elif attempt < single_count:
            first_cycle, second_cycle = (start + attempt * cycle_count // single_count) % cycle_count, -1
        else:  # No single cycle gains, but a second cycle may reconnect the subtours of the first.
            first_cycle, second_cycle = draw_distinct_pair(rng, cycle_count)
        if first_cycle < 0:
            return
        gain, cut_count = _apply_cycle(state, cities, first_cycle, np.int64(0))
        if second_cycle >= 0:
            second_gain, cut_count = _apply_cycle(state, cities, second_cycle, cut_count)
            gain += second_gain
        cost, changed_count = _merge_subtours(state, cities, cut_count)
        if is_final:
            return
        if gain - cost > best_gain_per_edge * cut_count:
            best_first, best_second, best_gain_per_edge = first_cycle, second_cycle, (gain - cost) / cut_count
        for index in range(changed_count):
            state.child_links[state.changed_slots[index]] = _get_link_in_a(state.changed_slots[index], size)


@compile_kernel
def cross_by_edge_assembly(a: np.ndarray, b: np.ndarray, rng: np.random.Generator, cities: DistanceData) -> np.ndarray:
    """Return the best of up to 30 children of `a` and `b`, or `a` if none of them is shorter."""
    size = len(a)
    if size < 4:
        return a
    state = AssemblyState(
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(2 * size, np.int64),
        np.empty(2 * size, np.int64),
        np.empty(size, np.int64),
        np.empty(size + 1, np.int64),
        np.empty(size, np.int64),
        np.empty(2 * size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(6 * size, np.int64),
    )
    for position in range(size):
        state.cities[position], state.positions[a[position]], state.is_member[position] = a[position], position, 0
    for slot in range(2 * size):
        state.child_links[slot], state.b_links[slot] = _get_link_in_a(slot, size), _UNASSIGNED
    _build_best_child(state, cities, b, spawn_rng(rng))
    slot = 0
    for position in range(size):
        a[position] = state.cities[slot >> 1]
        slot = state.child_links[slot ^ 1]
    return a
