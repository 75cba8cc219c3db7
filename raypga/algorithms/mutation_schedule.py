"""Mutation rate schedules that decrease during a run, like the temperature in simulated annealing."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_kernel
from raypga.validation import check_integer, check_number

_MAX_STEPS = 1_000_000
_TABULATED_GENERATIONS = 100_000


@dataclass(frozen=True)
class Cooling:
    """A mutation rate that decreases geometrically from `start` to `end` over `generations`, and is then constant.

    By default it decreases every generation (the non-homogeneous algorithm). With `steps`, it decreases that many times
    at equal intervals (the homogeneous algorithm).

    Examples
    --------
    >>> cooling = Cooling(start=0.4, end=0.1, generations=4, steps=2)
    >>> [round(cooling(generation), 3) for generation in range(6)]
    [0.4, 0.4, 0.2, 0.2, 0.1, 0.1]
    """

    start: float
    end: float
    generations: int
    steps: int | None = None

    def __post_init__(self) -> None:
        start, end = check_number("start", self.start, 0, 1), check_number("end", self.end, 0, 1)
        if not 0 < end <= start:
            raise UsageError(f"end={self.end!r} must be above 0 and at most start={self.start!r}.")
        generations = check_integer("generations", self.generations, max_value=2**40)
        max_steps = min(generations, _MAX_STEPS)
        steps = None if self.steps is None else check_integer("steps", self.steps, max_value=max_steps)
        for name, value in (("start", start), ("end", end), ("generations", generations), ("steps", steps)):
            object.__setattr__(self, name, value)

    def __call__(self, generation: int) -> float:
        """Return the mutation rate of the zero-based `generation`."""
        return float(
            get_mutation_rate.py_func(create_rate_table(self), check_integer("generation", generation, min_value=0))
        )


class RateSequence(tuple[float, ...]):
    """One mutation rate per generation. The last rate applies to all later generations."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{len(self):,} rates from {self[0]:.4g} to {self[-1]:.4g}>"


def check_mutation_rate(value: Any) -> float | Cooling | RateSequence:
    """Validate a `mutation_rate` argument, and convert it to plain data that a plan can store."""
    if isinstance(value, Cooling | RateSequence):
        return value
    if isinstance(value, numbers.Number | str):
        return check_number("mutation_rate", value, 0, 1)
    if callable(value):
        value = [value(generation) for generation in range(_TABULATED_GENERATIONS)]
    if not isinstance(value, list | tuple | np.ndarray) or not np.ndim(value) or not len(value):
        raise UsageError(
            f"mutation_rate={value!r} must be a number, a raypga.Cooling, a list of rates "
            "or a function of the generation."
        )
    rates = [check_number(f"mutation_rate[{index}]", rate, 0, 1) for index, rate in enumerate(value)]
    while len(rates) > 1 and rates[-1] == rates[-2]:
        rates.pop()
    return RateSequence(rates)


class RateTable(NamedTuple):
    """A schedule in the form that kernels read: stages of equal length, the last of which is unbounded."""

    rates: np.ndarray
    generation_count: int  # The first generation of the last stage.


def create_rate_table(schedule: float | Cooling | RateSequence) -> RateTable:
    if isinstance(schedule, Cooling):
        steps = schedule.steps or min(schedule.generations, _MAX_STEPS)
        return RateTable(np.geomspace(schedule.start, schedule.end, steps + 1), schedule.generations)
    rates = np.array(schedule, float, ndmin=1)
    return RateTable(rates, max(1, len(rates) - 1))


@compile_kernel(forceinline=True)
def get_mutation_rate(table: RateTable, generation: int) -> float:
    return table.rates[min(generation, table.generation_count) * (len(table.rates) - 1) // table.generation_count]
