"""The downsampled history of a run, and the hypervolume that it records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

_MAX_ROWS = 1000
MAX_TRACED_DEMES = 16
_MAX_EXACT_OBJECTIVES = 4  # Beyond, the exact hypervolume soon costs more than the search.
_MAX_ESTIMATED_OBJECTIVES = 31  # moocore's limit.
_DIRECTION_COUNT = 1024
_POSITION_COLUMNS = ("epoch", "round", "seconds", "compute", "communication")

DemeStatistics = tuple[float, float, float]  # The mean value, the diversity and the count of accepted migrants.
NO_STATISTICS = (math.nan, math.nan, 0.0)


@dataclass
class History:
    """One row for each slice. At `_MAX_ROWS` every second row is dropped, which bounds a long run's memory."""

    rows: list[dict[str, float]] = field(default_factory=list)
    deme_best_values: list[list[float]] = field(default_factory=list)
    stride: int = 1
    total_row_count: int = 0
    deme_statistics: list[list[DemeStatistics]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.deme_statistics) != len(self.rows):  # An earlier format has none.
            self.deme_statistics = [[] for _ in self.rows]

    def append_row(
        self, row: dict[str, float], deme_values: list[float], deme_statistics: Sequence[DemeStatistics] = ()
    ) -> None:
        """The latest row is kept until the next one, even off the stride. A row for the same counts updates it."""
        last_row = self.rows[-1] if self.rows else {}
        if row["evaluations"] == last_row.get("evaluations") and row["generation"] == last_row["generation"]:
            self.rows[-1] = row | {name: last_row[name] for name in _POSITION_COLUMNS}
            return
        if self.rows and (self.total_row_count - 1) % self.stride:
            del self.rows[-1], self.deme_best_values[-1], self.deme_statistics[-1]
        if len(self.rows) >= _MAX_ROWS:
            self.rows, self.deme_best_values, self.stride = self.rows[::2], self.deme_best_values[::2], 2 * self.stride
            self.deme_statistics = self.deme_statistics[::2]
        self.rows.append(row)
        self.deme_best_values.append(deme_values)
        self.deme_statistics.append(list(deme_statistics))
        self.total_row_count += 1

    def copy(self) -> History:
        return History(
            list(self.rows), list(self.deme_best_values), self.stride, self.total_row_count, list(self.deme_statistics)
        )

    def get_columns(self) -> dict[str, np.ndarray]:
        return {name: np.array([row[name] for row in self.rows]) for name in (self.rows[0] if self.rows else ())}

    def get_deme_matrices(self) -> dict[str, np.ndarray]:
        """Return the fields of `Result` that have a column for each deme; NaN where the round had no such deme."""
        width, missing = max(map(len, self.deme_best_values), default=0), (math.nan,) * len(NO_STATISTICS)
        bests = np.array([row + [np.nan] * (width - len(row)) for row in self.deme_best_values])
        statistics = np.array([row + [missing] * (width - len(row)) for row in self.deme_statistics])
        columns = statistics.reshape(len(self.rows), width, len(missing)).transpose(2, 0, 1).copy()
        names = ("deme_mean_history", "deme_diversity_history", "deme_migrant_history")
        return {"deme_history": bests.reshape(len(self.rows), width), **dict(zip(names, columns, strict=True))}


def compute_reference_point(values: np.ndarray) -> list[float]:
    """Return a point well beyond the worst value of each objective, since a front widens during the search."""
    columns = (column[np.isfinite(column)].tolist() or [0.0] for column in values.T)
    return [max(column) + (max(column) - min(column) or abs(column[0]) or 1.0) / 2 for column in columns]


def compute_hypervolume(values: np.ndarray, reference: list[float]) -> float:
    """Return the volume that the points dominate up to `reference`; for many objectives, a deterministic estimate."""
    import moocore

    if len(reference) <= _MAX_EXACT_OBJECTIVES:
        return float(moocore.hypervolume(values, ref=reference))
    if len(reference) > _MAX_ESTIMATED_OBJECTIVES:
        return math.nan
    # The estimate samples directions evenly, so each objective is brought to one scale first.
    depths = np.maximum(reference - values, 0.0)
    scales = depths.max(axis=0)
    if not 0.0 < (box_volume := math.prod(scales.tolist())) < math.inf:
        return box_volume
    return box_volume * float(moocore.hv_approx(-depths / scales, ref=0.0, nsamples=_DIRECTION_COUNT))
