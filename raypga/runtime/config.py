"""The validated arguments of a run, and what its checkpoint holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from raypga.backends.base import ExecutionOptions
from raypga.search.coordinator import SearchConfig

if TYPE_CHECKING:
    from raypga.reporting.result import Result
    from raypga.runtime.checkpoint import Checkpoint
    from raypga.runtime.stored_demes import StoredDeme
    from raypga.search.candidate_pool import PoolState
    from raypga.search.state import RunState
    from raypga.stopping import StoppingCriteria


class SavedRun(NamedTuple):
    state: RunState
    demes: list[StoredDeme] | None
    stopping_criteria: StoppingCriteria
    pool: PoolState | None = None  # From an Optimizer or a stream.
    result: Result | None = None  # For `Result.load`, without populations and evaluations.


class InitialValues(NamedTuple):
    values: list[Any]  # For each genome of `initial`, in any form that the fitness may return.
    code_fingerprint: dict[str, str | None] | None = None  # Of the fitness that gave them.
    is_from_result: bool = False


@dataclass(frozen=True)
class RunConfig:
    search: SearchConfig
    execution_options: ExecutionOptions
    seed: int
    checkpoint: Checkpoint | None = None
    initial_values: InitialValues | None = None
    can_stream: bool = False  # Whether a costly fitness is searched without a generation barrier.
    must_stream: bool = False  # Whether any fitness is.
    is_asynchronous: bool = False  # Whether a stream uses its results in completion order.
