"""The planner's inputs from the user's keywords."""

from __future__ import annotations

from dataclasses import dataclass

from raypga.algorithms.base import Algorithm
from raypga.models.base import Model
from raypga.problem import Blocks
from raypga.stopping import StoppingCriteria


@dataclass(frozen=True)
class PlanningOptions:
    """The options that the user specified. The planner resolves the others and overrides none of these."""

    algorithms: tuple[Algorithm, ...] = ()
    model: Model | None = None
    quality: float | None = None
    confidence: float | None = None
    blocks: Blocks | None = None
    stopping_criteria: StoppingCriteria = StoppingCriteria()  # noqa: RUF009 - frozen.
    sizing: str = "search"
    generation_count: float | None = None
    has_callback: bool = False
    is_jitted: bool = False
    # Whether the target is the problem's bound, which may be unreachable. It ends a run but does not affect the plan.
    is_target_bound: bool = False

    @property
    def has_user_target(self) -> bool:
        return self.stopping_criteria.target is not None and not self.is_target_bound
