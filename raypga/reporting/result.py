"""The result of a run."""

from __future__ import annotations

import functools
import html
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.formatting import format_count, format_duration
from raypga.persistence import schemas
from raypga.persistence.value_types import SchemaError, ValueType, decode_tree
from raypga.planning.plan import PLAN_CONSTRUCTORS, Plan, format_round
from raypga.reporting.evaluations import EvaluationRecord


@dataclass(frozen=True)
class Timings:
    """Seconds: compiling and Ray's start, a worker's mean busy time, all other waiting, and their sum."""

    startup: float
    compute: float
    communication: float
    total: float


RESULT_CONSTRUCTORS: dict[ValueType, Callable[..., Any]] = PLAN_CONSTRUCTORS | {
    schemas.TIMINGS: Timings,
    schemas.EVALUATION_RECORD: EvaluationRecord,
}


class LazyPopulations(Sequence[Any]):
    """Each deme's genomes, decoded on first use, since a million unpacked genomes are large."""

    def __init__(self, decode: Callable[[], list[Any]]) -> None:
        self._decode: Callable[[], list[Any]] | None = decode
        self._decoded: list[Any] = []

    def _get_decoded(self) -> list[Any]:
        if self._decode is not None:
            self._decoded, self._decode = self._decode(), None
        return self._decoded

    def __getitem__(self, index: Any) -> Any:
        return self._get_decoded()[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._get_decoded())

    def __len__(self) -> int:
        return len(self._get_decoded())

    def __reduce__(self) -> Any:
        return list, (self._get_decoded(),)

    def __repr__(self) -> str:
        return repr(self._get_decoded())


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """What a run found.

    Attributes
    ----------
    x, fun
        The best genome and its value. For several objectives, the front, one point a row.
    nfev, replayed
        Calls of the fitness; and calls repeated after a fault or for a check, which `nfev` excludes.
    feasible, violation
        Whether x meets the constraints, and the sum of its violations.
    failures
        Evaluations that gave NaN or, by `on_error` or `timeout`, ranked last.
    stop
        The keyword that ended the run, or "epochs", "converged" or "interrupted". None in a callback.
    populations, population_values
        Each deme's last genomes, and their values. A callback gets no values.
    history
        Equal-length arrays, with a row for each slice. `deme_history` has a column for each deme's best value.
    deme_mean_history, deme_diversity_history, deme_migrant_history
        Shaped like `deme_history`: each deme's mean value, its mean distance between individuals from 0 to 1, and the
        immigrants that it has accepted in the round.
    faults
        One sentence for each lost worker, with the work that was repeated.
    evaluations
        Equal-length columns with a row for each evaluation, as `pandas.DataFrame` takes them. None without `record`.
    utilization, notes
        The fraction of the workers' time that they were busy; and sentences on why some were idle.
    """

    x: Any
    fun: Any
    nfev: int
    replayed: int
    feasible: bool
    violation: float
    failures: int
    generations: int
    seed: int
    plan: Plan
    stop: str | None
    timings: Timings
    populations: Sequence[Any]
    history: dict[str, np.ndarray]
    deme_history: np.ndarray
    noisy: bool = False
    workers: int = 1
    faults: tuple[str, ...] = ()
    problem: str = ""
    sense: str | tuple[str, ...] = "min"
    population_values: Sequence[np.ndarray] = ()
    coordinates: np.ndarray | None = field(default=None)  # Of a tour's cities, for its plot.
    utilization: float = math.nan
    notes: tuple[str, ...] = ()
    deme_mean_history: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    deme_diversity_history: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    deme_migrant_history: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    _record: EvaluationRecord | None = None
    _code_fingerprint: dict[str, str | None] | None = None

    def __post_init__(self) -> None:
        for name in ("deme_mean_history", "deme_diversity_history", "deme_migrant_history"):
            if getattr(self, name).shape != self.deme_history.shape:  # An earlier format has none.
                object.__setattr__(self, name, np.full(self.deme_history.shape, np.nan))

    @functools.cached_property
    def evaluations(self) -> dict[str, np.ndarray] | None:
        return self._record.create_columns() if self._record else None

    def to_dict(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if not item.name.startswith("_")}
        converted = {
            "plan": self.plan.to_dict(),
            "timings": asdict(self.timings),
            "populations": list(self.populations),
        }
        return values | converted

    def save(self, path: Any) -> None:
        """Write to a path or an fsspec URL. A choice that is not plain data is stored as its repr."""
        from raypga import files
        from raypga.persistence.container import serialize_tree

        files.write_atomically(path, serialize_tree(schemas.RESULT.encode(self), "result", schemas.FORMAT_VERSION))

    @classmethod
    def load(cls, path: Any) -> Result:
        """Read a saved result, or the result so far from a checkpoint, also while its run continues."""
        from raypga import files
        from raypga.persistence.container import deserialize_tree
        from raypga.persistence.migrations import migrate_tree
        from raypga.reporting.stored_runs import read_checkpoint_fields

        constructors = RESULT_CONSTRUCTORS
        name, content = files.format_path(path), files.read_bytes(path)
        try:
            if content.startswith(b"raypga checkpoint "):
                return cls(**read_checkpoint_fields(path, content, constructors))
            version, tree = deserialize_tree(content, "result", schemas.FORMAT_VERSION, name)
            return cls(**decode_tree(schemas.RESULT, migrate_tree(tree, "result", version), constructors))
        except SchemaError as error:
            raise UsageError(f"{name} is not a valid result: {error}.") from None

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the run. Needs matplotlib."""
        from raypga.reporting.plots import plot_result

        return plot_result(self, *args, **options)

    def __repr__(self) -> str:
        timings = self.timings
        with np.printoptions(threshold=24, edgeitems=6, precision=6, linewidth=200):
            if np.ndim(self.fun):
                lines = [f"front   {format_count(len(self.fun), 'point')}, from {self.fun.min(0)} to {self.fun.max(0)}"]
            else:
                lines = [
                    f"fun     {self.fun:.12g}{' (a mean of new evaluations)' * self.noisy}",
                    f"x       {_format_genome(self.x)}",
                ]
        if not self.feasible:
            lines.append(f"        not feasible: the constraints are violated by {self.violation:.6g}")
        failed = f", of which {self.failures:,} failed" if self.failures else ""
        lines.append(
            f"stop    {self.stop or 'not yet'}, after {format_count(self.nfev, 'evaluation')}{failed}; seed {self.seed}"
        )
        if self.plan.rounds:
            lines.append(
                f"plan    {format_count(len(self.plan.rounds), 'round')}; last: {format_round(self.plan.rounds[-1])}"
            )
        lines.append(
            f"time    {format_duration(timings.total - timings.startup)} (predicted "
            f"{format_duration(self.plan.predicted_seconds)}): "
            f"{format_duration(timings.compute)} computing, "
            f"{format_duration(timings.communication)} communication and idle time"
            + (f"; start-up {format_duration(timings.startup)}" if timings.startup >= 0.01 else "")
        )
        if self.workers > 1 and not math.isnan(self.utilization):
            lines.append(f"workers {self.workers}, busy for {self.utilization:.0%} of the time")
        lines += [f"note    {note}" for note in self.notes]
        return "\n".join([*lines, *(f"fault   {fault}" for fault in self.faults)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _format_genome(x: Any) -> Any:
    """Join bits into one string, so that a mask fits on a line."""
    is_bits = isinstance(x, np.ndarray) and x.dtype.kind in "biu" and len(x) > 12 and np.isin(x, (0, 1)).all()
    return "".join(map(str, x[:100].astype(int))) + "..." * (len(x) > 100) if is_bits else x
