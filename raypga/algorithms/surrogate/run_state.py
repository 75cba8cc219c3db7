"""The state of one run, and its conversion to and from named arrays."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raypga.algorithms.surrogate.gaussian_process import Model
from raypga.algorithms.surrogate.local_models import LocalModels, create_variances
from raypga.algorithms.surrogate.metric import Frame, Metric


@dataclass
class RunState:
    """A run lasts from one restart to the next, and its models use only its own results."""

    points: np.ndarray  # The best and the latest results.
    scores: np.ndarray
    latest_proposals: np.ndarray  # They include the pending ones.
    incumbent: np.ndarray  # The best point according to the model, which differs from the luckiest result.
    mean: np.ndarray  # Of the sampling distribution: the model's minimum in the trust region around `incumbent`.
    trailing_mean: np.ndarray  # The moving average of `incumbent`.
    metric: Metric
    step_size: float
    shrink_factor: float  # At most 1. It slows the decrease of `step_size` while the model is inaccurate.
    is_start_uniform: bool  # Whether samples are uniform until the first fit, or normal around `mean`.
    models: LocalModels | None = None
    variances: np.ndarray = field(default_factory=create_variances)
    best_scores: np.ndarray = field(default_factory=lambda: np.full(2, np.inf))
    accuracy: float = 0.0  # Of the objective's model.
    elite_range: float = math.inf  # Of the best points' values; of their violations if none is feasible.
    unfitted_count: int = 0
    stagnation_count: int = 0  # Results since the best one.
    samples_until_mean: int = 0
    is_mean_new: bool = False
    has_new_best: bool = False
    has_finished: bool = False

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return copies, with the same keys in every state. The arrays of an absent model are empty."""
        arrays = {name: np.array(getattr(self, name), float, ndmin=1) for name in _PLAIN_FIELDS}
        frame, objective, violation = self.models or (None, None, None)
        for (prefix, tuple_type), group in zip(
            _GROUPS.items(), (self.metric, frame, objective, violation), strict=True
        ):
            for name in tuple_type._fields:
                arrays[f"{prefix}_{name}"] = np.array(getattr(group, name, ()), float)
        return arrays

    def import_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name in _PLAIN_FIELDS:
            current = getattr(self, name)
            setattr(
                self, name, arrays[name].copy() if isinstance(current, np.ndarray) else type(current)(arrays[name][0])
            )
        self.metric, frame, objective, violation = (
            tuple_type(*(arrays[f"{prefix}_{name}"].copy() for name in tuple_type._fields))
            for prefix, tuple_type in _GROUPS.items()
        )
        violation = violation if violation.constant.size else None
        self.models = LocalModels(frame, objective, violation) if objective.constant.size else None


_PLAIN_FIELDS = [item.name for item in dataclasses.fields(RunState) if item.name not in ("metric", "models")]
_GROUPS: dict[str, Any] = {"metric": Metric, "frame": Frame, "objective": Model, "violation": Model}


def create_run_state(
    size: int, ordered_count: int, start: np.ndarray | None, step_size: float, shrink_factor: float
) -> RunState:
    """Return a run that starts around `start`, or from a uniform sample if `start` is None."""
    mean = np.zeros(size) if start is None else start
    return RunState(
        points=np.empty((0, size)),
        scores=np.empty((0, 2)),
        latest_proposals=np.empty((0, size)),
        incumbent=mean,
        mean=mean,
        trailing_mean=mean,
        metric=Metric(np.ones(ordered_count), np.eye(ordered_count)),
        step_size=step_size,
        shrink_factor=shrink_factor,
        is_start_uniform=start is None,
    )
