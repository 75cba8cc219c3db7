"""The master-slave model: one population with parallel evaluations."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.models.base import Model
from raypga.validation import check_integer


@dataclass(frozen=True, repr=False)
class MasterSlave(Model):
    """One population whose evaluations run on workers. The result equals the serial one for any worker count."""

    population: int | None = None

    demes = 1
    degree = 0
    epochs = 1

    def __post_init__(self) -> None:
        if self.population is not None:
            object.__setattr__(self, "population", check_integer("population", self.population, min_value=2))

    @property
    def has_fixed_size(self) -> bool:
        return self.population is not None

    def resolve_defaults(self, size: int, worker_count: int, algorithm: Algorithm, problem_info: ProblemInfo) -> Self:
        return replace(self, population=self.population or size)

    @property
    def deme_size(self) -> int:
        return self.population or 0

    @property
    def deme_sizes(self) -> tuple[int, ...]:
        return (self.deme_size,)
