"""The stopping criteria of a run."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

from raypga.errors import UsageError
from raypga.validation import check_integer, check_number


@dataclass(frozen=True)
class StoppingCriteria:
    """The criteria that the user specified. The first one that is met ends the run."""

    target: float | None = None
    max_evaluations: int | None = None
    max_seconds: float | None = None
    max_generations: int | None = None
    max_epochs: int | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_evaluations", "max_generations", "max_epochs", "patience"):
            if getattr(self, name) is not None:
                min_value = 0 if name == "max_generations" else 1
                object.__setattr__(self, name, check_integer(name, getattr(self, name), min_value))
        if self.target is not None:
            target = check_number("target", self.target)
            if isinstance(self.target, numbers.Integral) and target != int(self.target):
                raise UsageError(f"target={self.target} is an integer that float64 cannot hold exactly. Use an offset.")
            object.__setattr__(self, "target", target)
        if self.max_seconds is not None:
            check_number("max_seconds", self.max_seconds, 0, math.inf, inclusive=False)

    @property
    def has_limit(self) -> bool:
        """Whether any criterion is guaranteed to be met eventually."""
        limits = (
            self.max_evaluations,
            self.max_seconds,
            self.max_generations,
            self.max_epochs,
            self.patience,
        )
        return any(limit is not None for limit in limits)

    @property
    def can_stop_early(self) -> bool:
        return self.target is not None or self.patience is not None
