"""One parallel configuration of a round, with its predicted time."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from raypga.core.engine import NO_LIMIT
from raypga.models.base import Model
from raypga.models.islands import Islands
from raypga.models.master_slave import MasterSlave
from raypga.planning.plan import Costs
from raypga.planning.time_model import (
    Workload,
    estimate_island_seconds,
    estimate_shared_worker_seconds,
    find_best_worker_count,
)


class ParallelConfig(NamedTuple):
    """A division of a round into demes and its placement on workers. Configurations are ordered by time."""

    seconds: float
    deme_count: int
    worker_count: int
    deme_size: int
    workload: Workload
    degree: int = 0
    epoch_count: int = 1
    epoch_length: int | str = "converged"
    uses_remote_evaluation: bool = False
    straggler_factor: float = 1.0
    inflation: float = 1.0  # Its evaluations over those of a serial search that reaches the same quality.
    is_cooperative: bool = False

    def __lt__(self, other: ParallelConfig) -> bool:  # type: ignore[override]
        return self[:4] < other[:4]

    @property
    def evaluation_count(self) -> float:
        return self.deme_count * self.deme_size * self.workload.evaluation_count

    @property
    def seconds_per_evaluation(self) -> float:
        return self.seconds / self.evaluation_count

    def estimate_serial_seconds(self, costs: Costs) -> float:
        """Estimate the time of all demes on one core, without communication."""
        return self.workload.estimate_serial_seconds(self.deme_count * self.deme_size, costs)

    def generate_placements(self, max_workers: int, costs: Costs) -> Iterator[ParallelConfig]:
        """Yield this configuration with its demes in the workers, then with remote evaluation if workers remain."""
        workload, deme_count, deme_size, epoch_count = self.workload, self.deme_count, self.deme_size, self.epoch_count
        exchanged_fraction = 1 / deme_size if self.is_cooperative else self.degree / (self.degree + 1)
        seconds = estimate_island_seconds(
            workload, deme_count, deme_size, exchanged_fraction, epoch_count, max_workers, costs, self.straggler_factor
        )
        yield self._replace(seconds=seconds, worker_count=min(max_workers, deme_count), uses_remote_evaluation=False)
        if max_workers > deme_count:
            worker_count, seconds = find_best_worker_count(workload, deme_count * deme_size, max_workers, costs)
            if deme_count > 1:
                shared_seconds = estimate_shared_worker_seconds(
                    workload, deme_count, deme_size, epoch_count, max_workers, costs
                )
                seconds, worker_count = min((seconds, worker_count), (shared_seconds, max_workers))
            if worker_count > 1:
                yield self._replace(seconds=seconds, worker_count=worker_count, uses_remote_evaluation=True)

    def format_description(self) -> str:
        if self.deme_count == 1:
            placement = f"master-slave on {self.worker_count} workers" if self.uses_remote_evaluation else "serial"
            return f"{placement}, n = {self.deme_size:,}"
        if self.is_cooperative:
            count = self.deme_size * self.workload.evaluation_count
            return (
                f"cooperating islands, r = {self.deme_count}, tau = {self.epoch_count}, {count:,.0f} evaluations each"
            )
        if not self.degree:
            return f"isolated demes, r = {self.deme_count}, n_d = {self.deme_size:,}"
        length = "to convergence" if self.epoch_length == "converged" else f"of {self.epoch_length} generations"
        placement = f", evaluated on {self.worker_count} workers" if self.uses_remote_evaluation else ""
        return (
            f"islands, r = {self.deme_count}, delta = {self.degree}, tau = {self.epoch_count} {length}, "
            f"n_d = {self.deme_size:,}{placement}"
        )

    def create_default_model(self) -> Model:
        """Return this configuration as a model, for a user who specified none."""
        if self.is_cooperative:  # The planner completes it, once it has assigned the algorithms.
            return Islands(self.deme_count)
        if self.uses_remote_evaluation and self.deme_count == 1:
            return MasterSlave(self.deme_size)
        return _create_default_islands(
            self.deme_count, self.deme_size, self.degree, self.epoch_count, self.epoch_length
        )

    def resolve_islands(self, user_model: Islands, is_open_ended: bool) -> Islands:
        """Return `user_model` with its unspecified arguments taken from this configuration."""
        epoch_count = NO_LIMIT if is_open_ended else self.epoch_count
        return _resolve_islands(
            user_model, self.deme_count, self.deme_size, self.degree, epoch_count, self.epoch_length
        )


@functools.lru_cache(maxsize=64)  # Validating a model is a noticeable part of a small call.
def _create_default_islands(
    deme_count: int, deme_size: int, degree: int, epoch_count: int, epoch_length: int | str
) -> Islands:
    return _resolve_islands(Islands(), deme_count, deme_size, degree, epoch_count, epoch_length)


def _resolve_islands(
    user_model: Islands, deme_count: int, deme_size: int, degree: int, epoch_count: int, epoch_length: int | str
) -> Islands:
    offsets = "".join(f"+{offset}" for offset in range(1, degree + 1))
    default_topology = "isolated" if not degree else "full" if degree == deme_count - 1 > 2 else offsets
    default_rate, default_replace = (
        (0.0, "worst") if user_model.shares_incumbents else (1 / (degree + 1) if degree else 0.0, "random")
    )
    return replace(
        user_model,
        demes=deme_count,
        deme_size=user_model.deme_size or deme_size,
        topology=default_topology if user_model.topology is None else user_model.topology,
        degree=degree,
        migration_rate=user_model.migration_rate or default_rate,
        # For epochs of a fixed length, `epoch_count` is an estimate: migration continues until the demes converge.
        epochs=user_model.epochs or (epoch_count if epoch_length == "converged" else NO_LIMIT),
        epoch=epoch_length,
        emigrants=user_model.emigrants or "random",
        replace=user_model.replace or default_replace,
    )
