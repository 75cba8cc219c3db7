"""The base class of the algorithms that have crossover and mutation parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from raypga.algorithms.base import CUSTOM, Algorithm, ProblemInfo
from raypga.core.deme import DemeState
from raypga.errors import UsageError
from raypga.operators.variation import (
    OperatorSettings,
    Variation,
    bind_operators,
    get_operator_names,
    is_mostly_permutation,
)
from raypga.spaces import Space
from raypga.validation import check_number, format_suggestion


@dataclass(frozen=True, repr=False)
class VariationAlgorithm(Algorithm):
    """An algorithm with the fields `crossover`, `crossover_rate`, `mutation` and `mutation_rate`."""

    def __post_init__(self) -> None:
        for name in ("crossover_rate", "mutation_rate"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0, 1)

    def resolve_operators(self: Any, problem_info: ProblemInfo) -> Any:
        """Return a copy with the defaults of the four operator fields resolved."""
        space = problem_info.space
        crossovers, mutations = get_operator_names(space)
        mutation = _resolve_operator_name("mutation", self.mutation, mutations, space)
        if callable(self.mutation) and self.mutation_rate is not None:
            raise UsageError(
                f"mutation_rate={self.mutation_rate!r} does not apply to a user-defined mutation, "
                "which runs on every child. Omit mutation_rate."
            )
        crossover = _resolve_operator_name("crossover", self.crossover, crossovers, space)
        # Permutation operators move many items at once, so the usual rates would cancel the effect of selection.
        default_crossover_rate, mutations_per_child = (0.4, 0.25) if is_mostly_permutation(space) else (1.0, 1.0)
        crossover_rate = 1.0 if crossover == CUSTOM else default_crossover_rate
        mutation_rate = 0.0 if mutation == CUSTOM else min(0.5, mutations_per_child / space.gene_count)
        return replace(
            self,
            crossover=crossover,
            crossover_rate=crossover_rate if self.crossover_rate is None else float(self.crossover_rate),
            mutation=mutation,
            mutation_rate=mutation_rate if self.mutation_rate is None else float(self.mutation_rate),
        )

    def has_mutation(self: Any) -> bool:
        return self.mutation_rate > 0 or self.mutation == CUSTOM

    def bind_variation(self: Any, problem_info: ProblemInfo, deme: DemeState) -> Variation:
        custom_rate = self.crossover_rate if self.crossover == CUSTOM else 0.0
        rate = self.crossover_rate - custom_rate
        settings = OperatorSettings(self.crossover, rate, self.mutation, self.mutation_rate)
        return Variation(*bind_operators(problem_info.space, deme, settings), custom_rate, self.mutation == CUSTOM)


def _resolve_operator_name(name: str, value: Any, valid_names: tuple[str, ...], space: Space) -> str:
    if value is None:
        return valid_names[0]
    if callable(value) or value == CUSTOM:
        return CUSTOM
    if value not in valid_names:
        raise UsageError(f"{name}={value!r} does not apply to {space!r}. {format_suggestion(str(value), valid_names)}")
    return str(value)
