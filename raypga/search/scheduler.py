"""Issue the tasks of a round's islands, allocate the budget, and decide when the round or the run ends."""

from __future__ import annotations

from raypga.core.deme import ACTIVE, CONVERGED, STAGNATED
from raypga.core.engine import NO_LIMIT
from raypga.core.population import Population
from raypga.search.island import IslandStatus, IslandTask
from raypga.search.state import RunCounters, RunState
from raypga.stopping import StoppingCriteria

# A slice adds this fraction to the evaluations so far. That bounds the work done after a target is
# met, and spaces the history evenly on a log scale.
_SLICE_GROWTH_FRACTION = 1 / 6
_MAX_CONVERGED_EPOCHS = 200
_MAX_IDLE_EPOCHS = 1000


class RoundScheduler:
    def __init__(self, state: RunState, criteria: StoppingCriteria, evaluation_budget: int) -> None:
        self.state, self._criteria, self._evaluation_budget = state, criteria, evaluation_budget
        self._round, self._model = state.current_round, state.current_round.model

    def start_round(self) -> None:
        state, island_count = self.state, len(self._model.deme_sizes)
        state.best_before_round = state.best_individuals
        state.epoch, state.converged_epoch_count, state.last_evaluating_epoch = 0, 0, (0, 0)
        no_individuals = state.best_individuals.select_rows(slice(0))
        state.statuses = [IslandStatus(False, 0, 0, 0, 0, 0, ACTIVE, no_individuals, False, None, b"")] * island_count
        self._start_epoch([None] * island_count)

    def _start_epoch(self, immigrants: list[Population | None]) -> None:
        state, length, is_single = self.state, self._model.get_epoch_length(self.state.epoch), len(immigrants) == 1
        has_epoch_limit = self._model.max_epochs < NO_LIMIT or self._criteria.max_epochs is not None
        evaluation_count = self._round.epoch_evaluation_count
        ends_at_stagnation = ((is_single or evaluation_count) and self._round.ends_at_stagnation) or (
            length is None and (has_epoch_limit or not is_single)
        )
        convergence_limit = STAGNATED if ends_at_stagnation else CONVERGED
        length = evaluation_count or (NO_LIMIT // 2 if length is None else length)
        # A cumulative limit, so that a batch that overshoots one epoch shortens the next.
        end_count = min(evaluation_count * (state.epoch + 1), NO_LIMIT) if evaluation_count else NO_LIMIT
        state.tasks = [
            IslandTask(
                state.epoch,
                population,
                min(status.generation + length, NO_LIMIT),
                convergence_limit,
                0,
                0,
                0,
                end_count,
            )
            for status, population in zip(state.statuses, immigrants, strict=True)
        ]
        state.statuses = [status._replace(is_epoch_over=False, emigrants=None) for status in state.statuses]
        self.schedule_slice(should_allocate=True)

    def schedule_slice(self, should_allocate: bool = False) -> None:
        """Quotas are reallocated only when all are used up, so that they do not depend on the slice length."""
        tasks, statuses = self.state.tasks, self.state.statuses
        max_generations = min(self._get_generation_limit(), self._get_target_test_generation())
        evaluation_count, (min_length, max_length) = self.state.count_evaluations(), self._round.slices
        length = min(max(int(evaluation_count * _SLICE_GROWTH_FRACTION / len(tasks)), min_length), max_length)
        active = [index for index, status in enumerate(statuses) if not status.is_epoch_over]
        runnable = [index for index in active if statuses[index].generation < max_generations] or active
        allocation = None
        if should_allocate or all(statuses[i].evaluation_count >= tasks[i].max_evaluations for i in runnable):
            quotas = self._model.allocate_quotas(max(0, self._evaluation_budget - evaluation_count), runnable)
            allocation = dict(zip(runnable, quotas, strict=True))
        for index in active:
            task, status = tasks[index], statuses[index]
            quota = task.max_evaluations if allocation is None else status.evaluation_count + allocation.get(index, 0)
            tasks[index] = IslandTask(*task[:4], max_generations, status.evaluation_count + length, quota, task[-1])
            statuses[index] = IslandStatus(False, *status[1:])

    def _get_generation_limit(self) -> int:
        """Return the generation of this round at which `max_generations` or `patience` is met."""
        criteria, state = self._criteria, self.state
        max_generations = NO_LIMIT if criteria.max_generations is None else criteria.max_generations
        limit = min(max_generations, state.last_improved_generation + (criteria.patience or NO_LIMIT))
        return limit - state.completed_counters.generation_count

    def _get_target_test_generation(self) -> int:
        """With noise, the target is tested at generations that do not depend on the slice length."""
        state, previous = self.state, self.state.target_check_generation
        if not state.is_noisy or self._criteria.target is None:
            return NO_LIMIT
        return previous + max(4, previous // 4) - state.completed_counters.generation_count

    def _has_reached_generation(self, generation: int) -> bool:
        statuses = self.state.statuses
        return any(status.generation >= generation for status in statuses) and all(
            status.is_epoch_over or status.generation >= generation for status in statuses
        )

    def is_target_test_due(self) -> bool:
        return bool(self.state.is_noisy) and self._has_reached_generation(self._get_target_test_generation())

    def get_stop_reason(self, counters: RunCounters, target: float) -> str | None:
        """Return the keyword whose limit is met at the end of a slice."""
        criteria, (violation, value, *_) = self._criteria, self.state.best_individuals.scores[0].tolist()
        if violation == 0 and value <= target and not self.state.is_noisy:
            return "target"
        if counters.evaluation_count >= self._evaluation_budget:
            return "max_evaluations"
        if self._has_reached_generation(self._get_generation_limit()):
            is_last = criteria.max_generations is not None and counters.generation_count >= criteria.max_generations
            return "max_generations" if is_last else "patience"
        return "max_epochs" if counters.epoch_count >= (criteria.max_epochs or NO_LIMIT) else None

    def advance_round(self, should_allocate: bool = False) -> str | None:
        """Schedule the next slice, after a migration if the epoch is over. Or return why the round has ended."""
        state, statuses, model = self.state, self.state.statuses, self._model
        if not all(status.is_epoch_over for status in statuses):
            self.schedule_slice(should_allocate)
            return None
        convergence = min(status.convergence_status for status in statuses)
        ends_at_stagnation = self._round.ends_at_stagnation
        if state.epoch + 1 >= model.max_epochs:
            return "converged" if len(statuses) == 1 and ends_at_stagnation else "epochs"
        if convergence == CONVERGED and (
            state.converged_epoch_count >= _MAX_CONVERGED_EPOCHS
            or model.is_globally_converged([status.converged_genome for status in statuses])
        ):
            return "converged"
        if convergence >= STAGNATED and ends_at_stagnation and model.get_epoch_length(state.epoch) is not None:
            return "converged"
        if self._is_generating_only_duplicates():
            return "converged"
        state.converged_epoch_count = state.converged_epoch_count + 1 if convergence == CONVERGED else 0
        state.epoch += 1
        self._start_epoch(model.route_migrants([status.emigrants for status in statuses]))
        return None

    def _is_generating_only_duplicates(self) -> bool:
        """As in a space of one genome, where the evaluation budget would never be used up."""
        state, criteria = self.state, self._criteria
        evaluation_count = sum(status.evaluation_count for status in state.statuses)
        if evaluation_count > state.last_evaluating_epoch[1]:
            state.last_evaluating_epoch = (state.epoch, evaluation_count)
        is_bounded = criteria.max_generations or criteria.max_epochs or self._model.max_epochs < NO_LIMIT
        return not is_bounded and state.epoch - state.last_evaluating_epoch[0] >= _MAX_IDLE_EPOCHS
