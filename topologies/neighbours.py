"""The standard topologies as functions from a deme to its receivers, which need no graph in memory.

Each `define_` function validates its arguments. In a small ring or torus, the receivers may repeat or
include the deme itself; `list_receivers` removes those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from topologies.validation import check_integer

Neighbours = Callable[[int], Iterable[int]]


def list_receivers(neighbours: Neighbours, deme: int) -> list[int]:
    """Return the distinct demes that `deme` sends to, in ascending order."""
    return sorted(set(neighbours(deme)) - {deme})


def define_offsets(demes: int, steps: Iterable[int]) -> Neighbours:
    demes = check_integer("demes", demes, 1)
    steps = [check_integer("offset", step) for step in steps]
    _check_degree(demes, len(steps))
    step_by_target: dict[int, int] = {}
    for step in steps:
        target = step % demes
        if target == 0:
            raise ValueError(
                f"Offset {step:+d} points a deme to itself among {demes} demes. "
                f"Use an offset that is not a multiple of {demes}."
            )
        if target in step_by_target:
            raise ValueError(
                f"Offsets {step_by_target[target]:+d} and {step:+d} name the same neighbour among {demes} demes. "
                "Remove one of them."
            )
        step_by_target[target] = step
    return lambda deme: ((deme + step) % demes for step in steps)


def _check_degree(demes: int, degree: int) -> None:
    if degree >= demes:
        raise ValueError(
            f"degree={degree} is impossible with demes={demes}, as a deme cannot be its own neighbour. "
            f"Use a degree of at most {demes - 1}, or at least {degree + 1} demes."
        )


def define_regular(demes: int, degree: int) -> Neighbours:
    demes, degree = check_integer("demes", demes, 1), check_integer("degree", degree, 0)
    _check_degree(demes, degree)
    return lambda deme: ((deme + step) % demes for step in range(1, degree + 1))


def define_ring(demes: int) -> Neighbours:
    return lambda deme: ((deme + 1) % demes, (deme - 1) % demes)


def define_full(demes: int) -> Neighbours:
    return lambda _: range(demes)


def define_isolated(demes: int) -> Neighbours:
    return lambda _: ()


def define_torus(demes: int, rows: int | None = None) -> Neighbours:
    demes = check_integer("demes", demes, 1)
    if rows is None:
        rows = max(side for side in range(1, math.isqrt(demes) + 1) if demes % side == 0)
    if demes % check_integer("rows", rows, 1):
        raise ValueError(f"rows={rows} does not divide demes={demes}. Use a divisor, or omit rows.")
    column_count = demes // rows

    def list_neighbours(deme: int) -> list[int]:
        horizontal = [deme - deme % column_count + (deme + step) % column_count for step in (-1, 1)]
        return [(deme - column_count) % demes, (deme + column_count) % demes, *horizontal]

    return list_neighbours


def define_hypercube(demes: int) -> Neighbours:
    demes = check_integer("demes", demes, 1)
    dimension_count = demes.bit_length() - 1
    if demes != 2**dimension_count:
        raise ValueError(
            f"A hypercube needs a power of two, not demes={demes}. "
            f"Use {2**dimension_count} or {2 ** (dimension_count + 1)} demes."
        )
    return lambda deme: (deme ^ (1 << bit) for bit in range(dimension_count))
