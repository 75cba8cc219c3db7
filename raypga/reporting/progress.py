"""Show a run's progress: a bar at a terminal or in a notebook, and log lines elsewhere."""

from __future__ import annotations

import logging
import math
import sys
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from raypga.errors import UsageError
from raypga.formatting import format_count
from raypga.jit.events import CompilationNotice
from raypga.problem import Problem
from raypga.search.state import RunSnapshot
from raypga.stopping import StoppingCriteria

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("raypga.progress")

_QUIET_SECONDS = 1.0  # A shorter run shows nothing, and does not import tqdm.
_REDRAW_SECONDS = 0.25
_MIN_LINE_SECONDS, _MAX_LINE_SECONDS = 2.0, 60.0  # Between log lines; otherwise a fifth of the elapsed time.


class _Sample(NamedTuple):
    seconds: float
    evaluations: float
    generations: float
    epochs: float


class ProgressReporter:
    def __init__(self, progress: bool | None, problem: Problem, criteria: StoppingCriteria) -> None:
        """`progress=None` shows a bar at a terminal or in a notebook, and elsewhere logs to "raypga.progress"."""
        if progress not in (True, False, None):
            raise UsageError(f"progress={progress!r} must be True, False or None.")
        self._problem, self._criteria = problem, criteria
        is_interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._should_draw = is_interactive and progress in (True, None)
        self._should_log = progress in (True, None) and log.isEnabledFor(logging.INFO)
        is_visible = self._should_draw or bool(progress)
        self._due_time = 0.0 if is_visible or self._should_log else math.inf
        self._samples: deque[_Sample] = deque(maxlen=40 if self._should_draw else 3)
        self._bar: tqdm | None = None
        # If the log is enabled, the kernel cache logs the notice itself.
        self._notice = CompilationNotice() if is_visible and not self._should_log else None

    def is_due(self) -> bool:
        return perf_counter() >= self._due_time

    def report_progress(self, snapshot: RunSnapshot, elapsed_seconds: float, worker_count: int) -> None:
        counters, interval_seconds = snapshot.counters, _QUIET_SECONDS - elapsed_seconds
        self._samples.append(
            _Sample(elapsed_seconds, counters.evaluation_count, counters.generation_count, counters.epoch_count)
        )
        if interval_seconds <= 0:
            fraction, text = self._format_status(snapshot, worker_count)
            interval_seconds = min(max(elapsed_seconds / 5, _MIN_LINE_SECONDS), _MAX_LINE_SECONDS)
            if self._should_draw:
                self._draw_bar(fraction, text)
                interval_seconds = _REDRAW_SECONDS
            elif self._should_log:
                log.info("%s", text)
            else:
                print(text, file=sys.stderr, flush=True)
        self._due_time = perf_counter() + interval_seconds

    def close(self) -> None:
        if self._notice:
            self._notice.close()
            self._notice = None
        if self._bar is not None:
            self._bar.close()

    def _format_status(self, snapshot: RunSnapshot, worker_count: int) -> tuple[float | None, str]:
        """Return the completed fraction of the run, if a limit defines it, and the line to show."""
        first, last, criteria, plan = self._samples[0], self._samples[-1], self._criteria, snapshot.plan
        span_seconds = last.seconds - first.seconds
        rates = _Sample(
            *((b - a) / span_seconds if span_seconds > 0 else 0.0 for a, b in zip(first, last, strict=True))
        )
        limits = (criteria.max_seconds, criteria.max_evaluations, criteria.max_generations, criteria.max_epochs)
        rows = [row for row in zip(limits, last, rates._replace(seconds=1.0), strict=True) if row[0]]
        if not rows and plan and not plan.grows and plan.predicted_seconds > last.seconds:
            rows = [(plan.predicted_seconds, last.seconds, 1.0)]
        remaining_seconds = [(limit - done) / rate for limit, done, rate in rows if limit and rate > 0]
        parts = [
            _format_time(last.seconds)
            + (f", {_format_time(min(remaining_seconds))} left" if remaining_seconds else ""),
            self._format_best(snapshot),
            f"{_format_si(last.evaluations)} evals" + f" at {_format_si(rates.evaluations)}/s" * (span_seconds > 0),
            format_count(worker_count, "worker"),
            f"round {snapshot.round_index + 1}" if plan else "pilot",
        ]
        return max((done / limit for limit, done, _ in rows if limit), default=None), " | ".join(parts)

    def _format_best(self, snapshot: RunSnapshot) -> str:
        scores, sign = snapshot.best_individuals.scores, self._problem.sign
        if not len(scores) or scores[0, 0] == math.inf:
            return "no value yet"
        text = f"front of {len(scores):,}" if self._problem.objectives > 1 else f"best {sign * scores[0, 1] + 0.0:.8g}"
        return text + " (not feasible)" * bool(scores[0, 0])

    def _draw_bar(self, fraction: float | None, text: str) -> None:
        if self._bar is None:
            from tqdm import tqdm  # Its plain text also suits a notebook, and needs no widgets.

            self._bar = tqdm(total=1.0, bar_format="{desc}", leave=False, dynamic_ncols=True)
        self._bar.bar_format = "{desc}" if fraction is None else "{percentage:3.0f}% {bar:10} {desc}"
        self._bar.n = min(fraction or 0.0, 1.0)
        self._bar.set_description_str(text)


def _format_time(seconds: float) -> str:
    minutes, second = divmod(round(max(seconds, 0.0)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def _format_si(count: float) -> str:
    """
    >>> [_format_si(count) for count in (0.0167, 999, 12_345, 999_999, 2.5e9)]
    ['0.0167', '999', '12.3k', '1M', '2.5G']
    """
    for prefix in ("", "k", "M", "G"):
        if count < 999.5:
            return f"{count:.3g}{prefix}"
        count /= 1000
    return f"{count:.3g}T"
