"""A plan and its text form. With the seed and the stopping criteria, a plan determines the result of a run."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from raypga import models
from raypga.algorithms.base import Algorithm
from raypga.algorithms.registry import load_algorithm_class
from raypga.errors import UsageError
from raypga.formatting import format_count, format_duration
from raypga.models.base import Model
from raypga.persistence import schemas
from raypga.persistence.value_types import SchemaError, ValueType, decode_tree
from raypga.planning import parameters

_MAX_PRINTED_ROUNDS = 6
_BAR_WIDTH = 40
_MIN_PRINTED_INFLATION = 1.05


class ClusterProfile(NamedTuple):
    """A cluster's size and the cost of its messages. The defaults suit Ray on one machine."""

    worker_count: int
    t_c: float = 1e-3  # Seconds for one small message to a worker and its response.
    t_message: float = 3e-4  # Seconds that each additional worker adds to a broadcast.
    t_byte: float = 5e-9


@dataclass(frozen=True)
class Costs:
    """The planner's inputs. Times are in seconds.

    Attributes
    ----------
    t_f, t_f_spread
        The time of one evaluation, and its standard deviation as a fraction of that.
    t_call
        For a vectorised fitness, the fixed time of a call. `t_f` is then the time that each genome adds.
    t_own
        The first algorithm's time per candidate, without the evaluation.
    t_c, t_message, t_byte
        The round-trip time of a message, and the time added per additional worker and per byte.
    startup
        The time to start Ray, or 0 if the run uses Ray in any case.
    generations
        g, the generations that a population takes to converge.
    """

    t_f: float
    t_c: float = ClusterProfile._field_defaults["t_c"]
    generations: float | None = None
    t_f_spread: float = 0.0
    t_own: float | None = None
    t_message: float = ClusterProfile._field_defaults["t_message"]
    t_byte: float = ClusterProfile._field_defaults["t_byte"]
    startup: float = 0.0
    t_call: float = 0.0


@dataclass(frozen=True)
class Round:
    """The search of one population, from initialisation to convergence or a stopping criterion.

    Attributes
    ----------
    algorithms
        Assigned to the demes round-robin.
    population_size
        The size of the single population whose solution quality the model should match.
    slices
        The minimum and maximum evaluations of a deme between two checks of the stopping criteria.
    caching
        Whether a deme caches the scores of the genomes that it has evaluated.
    seeds_with_incumbent
        Whether the best genome so far joins the initial population.
    ends_at_stagnation
        If False, the round lasts until its last epoch, a stopping criterion or full convergence.
    workers, uses_remote_evaluation, speedup
        On Ray: the best worker count, whether the workers only evaluate candidates, and the predicted speed-up.
    uses_ray
        Whether the time saved is expected to exceed Ray's startup time. If False, the predicted time is inline.
    analytic_optima, description, alternatives
        The closed-form optima, the selected configuration, and the next best ones with their predicted seconds.
    limits
        What separates the selected deme count, degree and epoch count from the closed-form optima.
    epoch_evaluation_count
        For cooperating demes, whose generations differ in length: the evaluations of each deme in an epoch.
    inflation
        The predicted ratio of its evaluations to those of a serial search that reaches the same quality.
    """

    algorithms: tuple[Algorithm, ...]
    model: Model
    population_size: int
    slices: tuple[int, int]
    caching: bool = False
    seeds_with_incumbent: bool = False
    ends_at_stagnation: bool = True
    workers: int = 1
    uses_remote_evaluation: bool = False
    speedup: float = 1.0
    uses_ray: bool = False
    predicted_evaluation_count: float = 0.0
    predicted_seconds: float = 0.0
    analytic_optima: dict[str, float] = field(default_factory=dict)
    description: str = ""
    alternatives: tuple[tuple[str, float], ...] = ()
    limits: str = ""
    epoch_evaluation_count: int | None = None
    inflation: float = 1.0


class RoundSummary(NamedTuple):
    """The counters and the best score of a finished round."""

    evaluation_count: int
    generation_count: int
    best_score: tuple[float, ...]
    has_improved: bool
    # For cooperating demes: each one's evaluation count and best score.
    deme_outcomes: tuple[tuple[int, tuple[float, ...]], ...] = ()


@dataclass(frozen=True, repr=False)
class Plan:
    """How a run is divided, and why. Pass it as `plan=` to repeat a run anywhere.

    Attributes
    ----------
    rounds
        The rounds planned so far. If `grows`, more follow until a stopping criterion is met.
    workers
        The maximum number of workers.
    predicted_seconds
        For all of `rounds`, without start-up, as predicted before the last one began.
    user_model, sizing
        The keywords `model` and `sizing` as the user specified them. They also apply to later rounds.
    pilot_size
        The number of genomes that are evaluated first, to time the fitness. They join the first population.
    speedups
        Predicted pairs of workers and speed-up to equal quality. Only `raypga.plan` computes them.
    lag, first_wave_size
        For a stream with a fixed lag: candidate k depends on the results up to k - `lag`, and the first
        `first_wave_size` candidates on none. `lag` is None for any other plan.
    asynchronous, order, issued_counts
        Whether it is a stream in completion order; the candidates' ids in that order; and how many had been issued
        before each result was used.
    """

    rounds: tuple[Round, ...]
    costs: Costs
    workers: int
    predicted_seconds: float = 0.0
    grows: bool = True
    user_model: Model | None = None
    pilot_size: int = 0
    speedups: tuple[tuple[int, float], ...] = ()
    lag: int | None = None
    first_wave_size: int = 0
    asynchronous: bool = False
    order: tuple[int, ...] = ()
    issued_counts: tuple[int, ...] = ()
    sizing: str = "search"

    @property
    def is_streaming(self) -> bool:
        return self.asynchronous or self.lag is not None

    @property
    def stream_worker_count(self) -> int:
        return min(self.workers, self.lag or self.workers)

    @property
    def is_costly(self) -> bool:
        """Whether the driver can afford to handle each evaluation singly."""
        return self.costs.t_f >= parameters.MIN_COSTLY_SECONDS and self.workers <= self.max_stream_worker_count

    @property
    def max_stream_worker_count(self) -> int:
        return int(parameters.MAX_SEARCH_LOAD * self.costs.t_f / parameters.DRIVER_SECONDS_PER_CANDIDATE)

    @property
    def model(self) -> Any:
        """The last round's model, with every argument resolved."""
        return self.rounds[-1].model if self.rounds else None

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values. "model" repeats the last round's for readers of the JSON, and is not read back."""
        model = self.model and schemas.MODEL.encode(self.model)
        return {"format": schemas.FORMAT_VERSION, **schemas.PLAN.encode(self), "model": model}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Plan:
        from raypga.persistence.migrations import migrate_tree

        try:
            version = decode_tree(schemas.PLAN_HEADER, values, {})["format"]
            if version > schemas.FORMAT_VERSION:
                raise UsageError(f"The plan has format {version}, newer than {schemas.FORMAT_VERSION}. Upgrade raypga.")
            tree = {key: value for key, value in values.items() if key not in ("format", "model")}
            plan: Plan = decode_tree(schemas.PLAN, migrate_tree(tree, "plan", version), PLAN_CONSTRUCTORS)
        except SchemaError as error:
            raise UsageError(f"This is not a plan from Plan.to_json(): {error}.") from None
        return plan

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str) -> Plan:
        try:
            values = json.loads(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"This is not a plan from Plan.to_json(): {error}.") from None
        return cls.from_dict(values)

    def __repr__(self) -> str:
        return format_plan(self)

    def _repr_html_(self) -> str:
        import html

        return f"<pre>{html.escape(repr(self))}</pre>"


PLAN_CONSTRUCTORS: dict[ValueType, Callable[..., Any]] = {
    schemas.ALGORITHM: load_algorithm_class,
    schemas.MODEL: partial(getattr, models),
    schemas.RESOLVED_MODEL: partial(getattr, models),
    schemas.ROUND: Round,
    schemas.COSTS: Costs,
    schemas.PLAN: Plan,
}


def format_round(planned_round: Round) -> str:
    names = " and ".join(dict.fromkeys(algorithm.get_display_name() for algorithm in planned_round.algorithms))
    sizes = planned_round.model.deme_sizes
    workers = format_count(planned_round.workers if planned_round.uses_ray else 1, "worker")
    return f"{names}, {format_count(len(sizes), 'deme')} of {max(sizes):,}, on {workers}"


def format_plan(plan: Plan) -> str:
    costs = plan.costs
    spread = f" (+-{costs.t_f_spread:.0%})" if costs.t_f_spread else ""
    cost_texts = [f"T_f = {format_duration(costs.t_f)}{spread}", f"T_c = {format_duration(costs.t_c)}"]
    cost_texts += [f"{format_duration(costs.t_call)} per call"] if costs.t_call else []
    cost_texts += [f"g = {costs.generations:.0f}"] if costs.generations else []
    cost_texts += [f"algorithm {format_duration(costs.t_own)} per candidate"] if costs.t_own else []
    cost_texts += [f"Ray startup {format_duration(costs.startup)}"] if costs.startup else []
    lines = [f"Plan for up to {format_count(plan.workers, 'worker')}", f"  costs       {', '.join(cost_texts)}"]
    if plan.is_streaming and plan.stream_worker_count > 1:
        order = "in completion order" if plan.asynchronous else f"with a fixed lag of {plan.lag}"
        lines.append(f"  schedule    no generation barrier; results are used {order}")
    for number, item in list(enumerate(plan.rounds, 1))[-_MAX_PRINTED_ROUNDS:]:
        lines.append(f"  round {number:<5} {format_round(item)}")
    if plan.rounds:
        last = plan.rounds[-1]
        lines += [f"  algorithm   {algorithm!r}" for algorithm in last.algorithms]
        lines.append(
            f"  formulas    {', '.join(f'{name} = {value:.3g}' for name, value in last.analytic_optima.items())}"
        )
        lines += [f"  limits      {last.limits}"] if last.limits else []
        lines.append(f"  selected    {last.description or last.model}: {format_duration(last.predicted_seconds)}")
        if last.inflation >= _MIN_PRINTED_INFLATION:
            lines.append(f"  progress    {last.inflation:.2g} evaluations do the work of one in a serial search")
        lines += [f"  alternative {name}: {format_duration(seconds)}" for name, seconds in last.alternatives]
        if last.description and len(last.model.deme_sizes) > 1:
            lines.append(f"  model       {last.model!r}")
    growth_note = "; later rounds double the population" if plan.grows else ""
    lines.append(f"  predicted   {format_duration(plan.predicted_seconds)}{growth_note}")
    if plan.speedups:
        max_speedup = max(speedup for _, speedup in plan.speedups)
        lines.append("  workers     speed-up to equal quality")
        for workers, speedup in plan.speedups:
            lines.append(
                f"  {workers:>7,}     {speedup:7.1f}x {'#' * max(1, round(_BAR_WIDTH * speedup / max_speedup))}"
            )
    return "\n".join(lines)
