"""`Optimizer`: the search of `minimize`, for callers that run the evaluations themselves."""

from __future__ import annotations

import contextlib
import math
import operator
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, Unpack, overload

import numpy as np

from raypga.api.keywords import SearchKeywords, create_run_config
from raypga.core.batch import EvaluationBatch, EvaluationResult
from raypga.errors import UsageError
from raypga.evaluation.kernels import InvalidReturnError
from raypga.evaluation.told_values import ValueScorer
from raypga.planning.plan import Costs, Plan
from raypga.problem import Problem
from raypga.reporting.result import Result
from raypga.runtime.ask_tell import AskTellDriver
from raypga.runtime.session import RunSession
from raypga.validation import check_integer, check_number

_DEFAULT_EVALUATION_SECONDS = 1.0
_MAX_ASK_COUNT = 10_000_000
_MIN_DURABLE_SECONDS = 0.1  # From this `t_f`, every call is on disk when it returns.


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """A point to evaluate. `id` is unique within the run, also across a resume."""

    id: int
    x: Any
    _genome: np.ndarray | None = field(default=None, repr=False)


class Optimizer:
    """Ask for candidates, evaluate them anywhere, and tell their values in any order. It starts no Ray.

    Parameters
    ----------
    space, sense
        As for `Problem`.
    workers
        How many candidates the caller keeps outstanding; 1 by default. The population is sized for it.
    t_f
        The seconds that one evaluation takes. By default the function is assumed to be costly.
    asynchronous
        If true, `ask` never waits for a result, and values are used in the order told. That is the default, unless
        `model`, `plan`, `quality` or a custom algorithm is given. If false, `ask` returns None while
        the search needs an outstanding result, and the order of telling does not change the answer.
    **keywords
        The search keywords and stopping criteria of `solve`, and `checkpoint`.

    Examples
    --------
    >>> import raypga
    >>> optimizer = raypga.Optimizer(raypga.Real(-5, 5, size=2), seed=1, max_evaluations=400)
    >>> while candidate := optimizer.ask():
    ...     optimizer.tell(candidate, candidate.x @ candidate.x)
    >>> optimizer.get_result().fun < 1e-3
    True
    """

    def __init__(
        self,
        space: Any,
        sense: str | Sequence[str] = "min",
        *,
        t_f: float | None = None,
        **keywords: Unpack[SearchKeywords],
    ) -> None:
        t_f = _DEFAULT_EVALUATION_SECONDS if t_f is None else check_number("t_f", t_f, 0, inclusive=False)
        problem = Problem(_reject_call, space, sense, name="the optimizer")
        config = create_run_config(problem, keywords, SearchKeywords)
        self._space, self._lock, self._is_closed = problem.space, threading.RLock(), False
        self._is_durable = t_f >= _MIN_DURABLE_SECONDS
        self._ask_times: dict[int, float] = {}  # By candidate id.
        with contextlib.ExitStack() as exit_stack:
            if config.checkpoint:
                exit_stack.enter_context(config.checkpoint.file.hold_lock())
            session = self._session = RunSession(config)
            exit_stack.callback(session.recorder.close)
            is_asynchronous = config.can_stream and keywords.get("asynchronous") is not False
            worker_count = config.execution_options.max_workers or 1
            plan = Plan((), Costs(t_f), worker_count, asynchronous=is_asynchronous)
            plan = config.search.plan or session.coordinator.state.plan or plan
            self._scorer = ValueScorer(session.evaluation_spec)
            self._driver = AskTellDriver(session, plan, keywords.get("callback"))
            for result in self._driver.replay_record():
                self._record_results([result])
            self._exit_stack = exit_stack.pop_all()

    @overload
    def ask(self) -> Candidate | None: ...

    @overload
    def ask(self, count: int) -> list[Candidate]: ...

    def ask(self, count: int | None = None) -> Candidate | list[Candidate] | None:
        """Return one candidate or, with `count`, a list. After a resume, the untold ones come first.

        It never blocks. It returns None, or a shorter list, when a stopping criterion is met or the budget is all
        handed out, and in synchronous mode also while the search needs an outstanding result.
        """
        max_count = 1 if count is None else check_integer("count", count, 0, _MAX_ASK_COUNT)
        candidates: list[Candidate] = []
        with self._lock:
            self._check_open()
            if self._session.criteria.max_seconds is not None:
                self._check_timeout()
            try:
                while len(candidates) < max_count and (issued := self._issue_unknown_candidate()):
                    candidates.append(self._create_candidate(*issued))
            except BaseException:
                self._driver.reissue_ids.extendleft(candidate.id for candidate in reversed(candidates))
                raise
            self._save_checkpoint()
        if count is None:
            return candidates[0] if candidates else None
        return candidates

    def enqueue(self, x: Any) -> Candidate:
        """Return a candidate for a point of your own, whose value the search then uses like any other.

        It needs an asynchronous run, and the seed and the plan no longer repeat that run.
        """
        genome = self._space.encode(x)
        with self._lock:
            self._check_open()
            if not (self._driver.plan and self._driver.plan.asynchronous):
                raise UsageError("enqueue needs an asynchronous Optimizer. Pass known points as initial= instead.")
            if self._driver.pool_state.issued_count >= (self._session.criteria.max_evaluations or math.inf):
                raise UsageError(f"All of max_evaluations={self._session.criteria.max_evaluations} are handed out.")
            candidate = self._create_candidate(*self._driver.issue_genome(genome))
            self._save_checkpoint()
        return candidate

    def tell(self, candidate: Candidate | int, value: Any) -> None:
        """Record the value of a candidate, or of its id: whatever a fitness may return, or NaN for a failure.

        A `UsageError` for an unknown id, a second tell or a value of the wrong shape leaves the optimizer unchanged.
        """
        with self._lock:
            self._check_open()
            candidate_id = self._get_outstanding_id(candidate)
            is_journalled = False
            try:
                self._record_value(candidate_id, value)
                is_journalled = self._can_replay_journal()
            finally:
                self._save_checkpoint(is_journalled)

    def get_result(self) -> Result:
        """Return the result so far, which covers every value told. Its `stop` is None while the search continues."""
        with self._lock:
            result = self._driver.create_result()
        if result is None:
            raise UsageError("There is no result yet. Call tell(candidate, value) first.")
        return result

    def close(self) -> None:
        """Write and release the checkpoint. `get_result` still works afterwards."""
        with self._lock, self._exit_stack:
            if not self._is_closed:
                self._is_closed = True
                self._driver.save_checkpoint(is_final=True)
                self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise UsageError("The optimizer is closed. Create another one; with the same checkpoint, it resumes.")

    def _get_outstanding_id(self, candidate: Candidate | int) -> int:
        try:
            candidate_id = candidate.id if isinstance(candidate, Candidate) else operator.index(candidate)
        except TypeError:
            raise UsageError(f"candidate={candidate!r} must be a candidate from ask(), or its id.") from None
        pool_state = self._driver.pool_state
        if self._driver.is_awaited(candidate_id):
            genome, own_genome = getattr(candidate, "_genome", None), pool_state.outstanding[candidate_id].genome
            if genome is not None and genome is not own_genome and not np.array_equal(genome, own_genome):
                raise UsageError(f"The candidate with id={candidate_id} is from another optimizer.")
            return candidate_id
        if 0 <= candidate_id < pool_state.issued_count:
            raise UsageError(f"The candidate with id={candidate_id} has already been told.")
        raise UsageError(f"id={candidate_id} is unknown: ask() has returned {pool_state.issued_count} candidates.")

    def _create_candidate(self, candidate_id: int, genome: np.ndarray) -> Candidate:
        self._ask_times[candidate_id] = time.time()
        return Candidate(candidate_id, self._space.decode(genome[None])[0], genome)

    def _issue_unknown_candidate(self) -> tuple[int, np.ndarray] | None:
        """Skip the candidates whose scores the record has, or will get from a duplicate."""
        recorder = self._session.recorder
        while (issued := self._driver.issue_candidate()) and recorder.has_known_scores:
            batch = EvaluationBatch(self._driver.get_evaluation_id(issued[0]), issued[1][None])
            known_results, batches = recorder.split_batch(batch)
            if batches:
                break
            self._record_results(known_results)
        return issued

    def _record_results(self, results: list[EvaluationResult]) -> None:
        for result in results:
            if self._driver.is_awaited(candidate_id := result.first_id.evaluation_index):
                self._driver.record_scores(candidate_id, result.scores[0].tolist(), result.get_extras(0))

    def _record_value(self, candidate_id: int, value: Any) -> None:
        driver, recorder = self._driver, self._session.recorder
        genome = driver.pool_state.outstanding[candidate_id].genome
        try:
            scores, extras = self._scorer.compute_scores(genome, value)
        except InvalidReturnError as error:
            raise UsageError(f"For the candidate with id={candidate_id}, {error}.") from None
        now, duplicates = time.time(), []
        start_time = self._ask_times.pop(candidate_id, now)
        if recorder.is_enabled:
            times, issued_count = (start_time, now - start_time), driver.pool_state.issued_count
            row = (*driver.get_evaluation_id(candidate_id), genome, scores, *times, extras, issued_count)
            duplicates = recorder.record_single_row(row)
        try:
            driver.record_scores(candidate_id, scores, extras)
        finally:
            if duplicates:
                self._record_results(duplicates)

    def _check_timeout(self) -> None:
        session = self._session
        can_stop = self._driver.pool_state.told_count and not session.coordinator.stop_reason
        if can_stop and session.get_remaining_seconds() <= 0:
            self._driver.request_stop("max_seconds")

    def _can_replay_journal(self) -> bool:
        """Whether a resume finds a told value in the journal, for a candidate that the last checkpoint holds."""
        session, plan = self._session, self._driver.plan
        return bool(plan and plan.is_streaming and session.recorder.is_costly and not session.coordinator.stop_reason)

    def _save_checkpoint(self, is_journalled: bool = False) -> None:
        checkpoint = self._session.checkpoint
        if checkpoint and ((self._is_durable and not is_journalled) or checkpoint.file.is_due()):
            self._driver.save_checkpoint()


def _reject_call(x: Any) -> None:
    raise UsageError("An Optimizer has no function to call. Pass values to tell().")
