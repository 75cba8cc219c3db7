"""Plan each round from the run's fixed costs and the results of the earlier rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.algorithms.profile import AlgorithmProfile
from raypga.errors import UsageError
from raypga.models.base import Model
from raypga.models.islands import Islands
from raypga.models.master_slave import MasterSlave
from raypga.planning.budget import Budget, compute_budget, create_cost_model
from raypga.planning.config_selection import (
    ConfigSelection,
    select_cooperative_config,
    select_default_config,
    select_formula_config,
    select_island_config,
    select_model_config,
)
from raypga.planning.configurations import ParallelConfig
from raypga.planning.cooperation import (
    allocate_demes,
    create_cooperative_model,
    is_cooperative_model,
    list_round_outcomes,
    select_deme_size,
)
from raypga.planning.default_algorithms import add_local_searches, select_default_algorithms
from raypga.planning.formulas import compute_analytic_optima, describe_limits
from raypga.planning.limits import MemoryChecker, check_setup_time
from raypga.planning.options import PlanningOptions
from raypga.planning.plan import Costs, Plan, Round, RoundSummary
from raypga.planning.population_sizing import compute_population_size, estimate_convergence_generations
from raypga.planning.portfolio import AlgorithmSelection, Portfolio
from raypga.planning.progress import ProgressModel
from raypga.planning.requirements import (
    MIN_CACHED_EVALUATION_SECONDS,
    RoundRequirements,
    estimate_workload,
    get_max_affordable_size,
)
from raypga.planning.slicing import compute_slice_range

__all__ = ["Planner", "PlanningOptions", "RoundSummary"]

_MIN_CHECKED_POPULATION_SIZE = 16  # The pilot and a small population must fit in memory.
_MIN_EXCLUDED_SLOWDOWN, _MAX_UNFILLED_TIME_FRACTION = 2, 0.15
_MIN_ASSUMED_RUN_LENGTH = 8  # In first rounds, for a run without a limit.


class Planner:
    """Extends a `Plan` one round at a time. `portfolio` holds the algorithms with their defaults resolved."""

    def __init__(self, problem_info: ProblemInfo, planning_options: PlanningOptions) -> None:
        """Raise `UsageError` for infeasible options, before any evaluation."""
        options, model = planning_options, planning_options.model
        # Islands with several algorithms run all of them in every round, in different demes.
        self._is_heterogeneous = isinstance(model, Islands) and len(options.algorithms) > 1
        if (
            isinstance(model, Islands)
            and self._is_heterogeneous
            and (model.demes, model.topology, model.degree) == (None, None, None)
        ):
            model = replace(model, demes=len(options.algorithms))
            options = replace(options, model=model)
        self.problem_info, self.options = problem_info, options
        self.has_fixed_size = model is not None and model.has_fixed_size
        self._profiles: dict[Algorithm, AlgorithmProfile] = {}
        self._slowdowns: dict[Algorithm, float] = {}
        self._memory_checker = MemoryChecker(problem_info.space, options.is_jitted)
        algorithms = options.algorithms or select_default_algorithms(problem_info, options)
        if model is not None:
            model.check_algorithms(algorithms)
            self._check_model(model, len(algorithms))
            algorithms = [model.adapt_algorithm(algorithm, problem_info) for algorithm in algorithms]
        self.portfolio = [algorithm.resolve_defaults(problem_info) for algorithm in algorithms]
        if model is not None and options.quality is None:
            self.plan_next_round(Plan((), Costs(1e-6), 1), [], 0)
        else:
            profile = self._get_profile(self.portfolio[0])
            size = max(_MIN_CHECKED_POPULATION_SIZE, profile.min_population_size)
            self._memory_checker.check_round([profile], [size])

    @property
    def can_grow(self) -> bool:
        """Whether the run may have more than one round."""
        return not self.has_fixed_size and (self.options.quality is None or self.options.has_user_target)

    def can_benefit_from_ray(self, costs: Costs) -> bool:
        """Return whether the run may be long enough for Ray, in which case `t_own` affects the plan."""
        criteria = self.options.stopping_criteria
        budget_seconds = min((criteria.max_evaluations or 0) * max(costs.t_f, 1e-6), criteria.max_seconds or math.inf)
        max_run_seconds = max(budget_seconds or criteria.max_seconds or 0, 1e4 * costs.t_f)
        return self.options.model is None and max_run_seconds > costs.startup

    def is_finished(self, plan: Plan, round_summaries: Sequence[RoundSummary]) -> bool:
        """Return whether every planned round has finished and no further round should follow."""
        if len(round_summaries) < len(plan.rounds):
            return False
        if not plan.grows or self.options.stopping_criteria.has_limit:
            return not plan.grows
        portfolio = self._create_portfolio(self._get_competing_algorithms(plan), plan, round_summaries)
        return portfolio.is_exhausted(self.options.has_user_target, self.problem_info.is_noisy)

    def plan_next_round(
        self, plan: Plan, round_summaries: Sequence[RoundSummary], evaluations: int, seconds: float = 0.0
    ) -> Plan:
        """Return `plan` with one more round, for a run that has used `evaluations` and `seconds` so far."""
        costs, criteria = plan.costs, self.options.stopping_criteria
        budget = compute_budget(self.options, plan, round_summaries, evaluations, seconds)
        selection = self._select_algorithm(plan, round_summaries, budget)
        requirements = self._create_requirements(selection, plan, round_summaries, budget)

        size, workload = requirements.population_size, requirements.workload
        serial_seconds = workload.estimate_serial_seconds(size, costs)
        serial_seconds_per_evaluation = serial_seconds / (size * workload.evaluation_count)
        max_seconds = min(budget.get_max_evaluations(requirements) * serial_seconds_per_evaluation, budget.seconds_left)
        runs_to_limit = (
            math.isfinite(max_seconds) and not criteria.can_stop_early and (self.can_grow or self.has_fixed_size)
        )
        # The median remaining time of a run of unknown length equals its elapsed time.
        expected_seconds = max(serial_seconds, budget.spent_seconds)
        horizon_seconds = max_seconds if runs_to_limit else min(max_seconds, expected_seconds)
        startup_seconds = 0.0 if any(item.uses_ray for item in plan.rounds) else costs.startup
        config_selection = self._select_config(
            requirements, selection.algorithm, plan, horizon_seconds, startup_seconds
        )
        config, uses_ray = config_selection.config, config_selection.should_use_ray(horizon_seconds, startup_seconds)
        algorithms = self._get_round_algorithms(selection.algorithm)
        if config.is_cooperative:
            algorithms, model = self._create_cooperating_demes(selection.algorithm, config, plan, round_summaries)
            config_selection = config_selection._replace(model=model)
        else:
            self._check_deme_sizes(config_selection.model, algorithms)

        round_seconds = config.seconds if uses_ray else config_selection.inline_seconds
        seconds_per_evaluation = round_seconds / config.evaluation_count
        max_evaluations = min(
            budget.get_max_evaluations(config_selection.requirements), budget.seconds_left / seconds_per_evaluation
        )
        uses_all_evaluations = self._is_open_ended and math.isfinite(max_evaluations) and not self._has_epoch_limit
        evaluation_count = max(
            1.0, max_evaluations if uses_all_evaluations else min(max_evaluations, config.evaluation_count)
        )
        next_round = self._create_round(
            algorithms,
            selection.seeds_with_incumbent or config.is_cooperative,
            config_selection,
            plan,
            slices=compute_slice_range(
                config, self.problem_info, self.options, costs, serial_seconds_per_evaluation, uses_ray
            ),
            uses_ray=uses_ray,
            evaluation_count=evaluation_count,
            seconds=evaluation_count * seconds_per_evaluation,
        )
        remaining_evaluations = max_evaluations if runs_to_limit and self.can_grow else evaluation_count
        total_seconds = budget.spent_seconds + seconds_per_evaluation * remaining_evaluations
        return replace(
            plan,
            rounds=(*plan.rounds, next_round),
            costs=replace(costs, generations=requirements.workload.generation_count),
            predicted_seconds=min(total_seconds, criteria.max_seconds or math.inf),
            grows=plan.grows if plan.rounds else self.can_grow,
            user_model=self.options.model,
            sizing=self.options.sizing,
        )

    @property
    def _is_open_ended(self) -> bool:
        """Whether a population of fixed size continues until a stopping criterion is met."""
        options, criteria = self.options, self.options.stopping_criteria
        has_one_epoch = isinstance(options.model, MasterSlave) and criteria.max_epochs is not None
        return self.has_fixed_size and (criteria.has_limit or options.has_user_target) and not has_one_epoch

    @property
    def _has_epoch_limit(self) -> bool:
        return isinstance(self.options.model, Islands) and self.options.model.epochs is not None

    def _is_cooperative(self, plan: Plan) -> bool:
        """Whether the user's islands leave the algorithms and the sizes to the planner."""
        options, info = self.options, self.problem_info
        if options.algorithms or options.quality is not None or options.sizing != "search" or plan.is_streaming:
            return False
        has_alternatives = len(self.portfolio) > 1 or not self._get_profile(self.portfolio[0]).is_divisible
        return (
            has_alternatives and info.objective_count == 1 and not info.is_noisy and is_cooperative_model(options.model)
        )

    def _list_cooperating_algorithms(self, selected: Algorithm, plan: Plan) -> list[Algorithm]:
        """Unless the user's model requires demes, a local search gets a short round of its own instead."""
        if self.problem_info.objective_count > 1 or self.problem_info.is_noisy:
            return [selected]
        algorithms = self._get_competing_algorithms(plan)
        return [item for item in algorithms if self.options.model or not self._get_profile(item).is_local]

    def _create_cooperating_demes(
        self, selected: Algorithm, config: ParallelConfig, plan: Plan, round_summaries: Sequence[RoundSummary]
    ) -> tuple[tuple[Algorithm, ...], Islands]:
        """Return each deme's algorithm, and the model."""
        members, user_model = self._list_cooperating_algorithms(selected, plan), self.options.model
        assert isinstance(user_model, Islands | None)
        shares = self._create_portfolio(self._get_competing_algorithms(plan), plan, round_summaries).get_shares()
        algorithms = allocate_demes({item: shares[item] for item in members}, selected, config.deme_count)

        def select_size(profile: AlgorithmProfile) -> int:
            return select_deme_size(
                profile,
                config.evaluation_count / config.deme_count,
                lambda size: self._memory_checker.can_grow_to(profile, size * config.deme_count),
            )

        sizes = {item: select_size(self._get_profile(item)) for item in dict.fromkeys(algorithms)}
        for item, size in sizes.items():
            self._memory_checker.check_round([self._get_profile(item)], [size] * algorithms.count(item))
        can_migrate = self.problem_info.objective_count == 1 and not self.problem_info.is_noisy
        profiles = [self._get_profile(item) for item in algorithms]
        return algorithms, create_cooperative_model(
            config, user_model, profiles, [sizes[item] for item in algorithms], can_migrate
        )

    def create_progress_model(
        self, algorithm: Algorithm, size: int | None = None, evaluation_count: float | None = None
    ) -> ProgressModel:
        """The defaults are the algorithm's initial population size and `max_evaluations`."""
        profile, criteria = self._get_profile(algorithm), self.options.stopping_criteria
        count = evaluation_count or criteria.max_evaluations
        count = count or _MIN_ASSUMED_RUN_LENGTH * profile.estimate_evaluation_count(profile.initial_population_size)
        is_evaluation_limited = criteria.max_evaluations is not None and count >= criteria.max_evaluations
        return ProgressModel(profile, size or profile.initial_population_size, count, is_evaluation_limited)

    def _get_profile(self, algorithm: Algorithm) -> AlgorithmProfile:
        if (profile := self._profiles.get(algorithm)) is None:
            profile = self._profiles[algorithm] = algorithm.create_profile(self.problem_info)
        return profile

    def _check_model(self, model: Model, algorithm_count: int) -> None:
        criteria = self.options.stopping_criteria
        if model.requires_ga and criteria.max_epochs is not None:
            raise UsageError(f"{type(model).__name__} has no epochs for max_epochs. Use max_generations.")
        max_algorithms = (model.demes or math.inf) if isinstance(model, Islands) else 1
        if (self.has_fixed_size or self._is_heterogeneous) and algorithm_count > max_algorithms:
            raise UsageError(f"{model!r} has too few demes for {algorithm_count} algorithms.")
        if self.has_fixed_size and self.options.quality is not None:
            raise UsageError("quality sizes the population, but the model fixes its size. Omit one of them.")
        if isinstance(model, Islands) and model.demes and criteria.max_seconds is not None:
            check_setup_time(model, criteria.max_seconds)

    def _check_deme_sizes(self, model: Model, algorithms: Sequence[Algorithm]) -> None:
        sizes, profiles = model.deme_sizes, [self._get_profile(algorithm) for algorithm in algorithms]
        for algorithm, profile in zip(algorithms, profiles, strict=True):
            if min(sizes) < profile.min_population_size and not model.requires_ga:
                raise UsageError(
                    f"A deme of {min(sizes)} is too small for {algorithm!r}. "
                    f"Use at least {profile.min_population_size}."
                )
        self._memory_checker.check_round(profiles, sizes)

    def _get_competing_algorithms(self, plan: Plan) -> list[Algorithm]:
        """Heterogeneous islands count as their first algorithm. A plan from the user keeps its own algorithms."""
        planned, portfolio = list(dict.fromkeys(item.algorithms[0] for item in plan.rounds)), self.portfolio
        if (
            not self.options.algorithms
            and self.options.quality is None
            and (self.options.model is None or self._is_cooperative(plan))
        ):
            portfolio = add_local_searches(portfolio, self.problem_info, self.options, plan)
        if any(algorithm not in portfolio for algorithm in planned):
            return planned
        return portfolio[:1] if self._is_heterogeneous else portfolio

    def _create_portfolio(
        self, algorithms: Sequence[Algorithm], plan: Plan, round_summaries: Sequence[RoundSummary]
    ) -> Portfolio:
        outcomes = []
        for item, summary in zip(plan.rounds, round_summaries, strict=True):
            outcomes += list_round_outcomes(item, summary, self._get_profile)

        def get_weighted_profile(algorithm: Algorithm) -> AlgorithmProfile:
            profile = self._get_profile(algorithm)
            if profile.is_local and all(outcome.algorithm != algorithm for outcome in outcomes):
                return profile  # Its first round is short, and may solve the problem.
            slowdown = self._estimate_slowdown(algorithm, plan)
            return profile if slowdown == 1 else profile._replace(budget_weight=profile.budget_weight / slowdown)

        return Portfolio(algorithms, get_weighted_profile, outcomes, create_cost_model(self.options, plan.costs))

    def _select_algorithm(
        self, plan: Plan, round_summaries: Sequence[RoundSummary], budget: Budget
    ) -> AlgorithmSelection:
        evaluation_budget = budget.affordable_evaluations
        options, model, primary = self.options, self.options.model, self.portfolio[0]
        costs, is_first_round = plan.costs, not round_summaries
        if options.quality is not None and is_first_round:
            assert options.blocks is not None and options.confidence is not None
            size = compute_population_size(options.blocks, options.quality, options.confidence)
            return AlgorithmSelection(primary, size)
        if isinstance(model, Islands) and model.deme_size:
            return AlgorithmSelection(primary, sum(model.deme_sizes) or model.mean_deme_size)
        if model is not None and model.has_fixed_size:
            return AlgorithmSelection(primary, sum(model.resolve_defaults(0, 1, primary, self.problem_info).deme_sizes))
        algorithms = self._get_competing_algorithms(plan)
        is_parallel = (
            model is None
            and plan.stream_worker_count > 1
            and costs.t_f > costs.t_c / 10
            and evaluation_budget * costs.t_f > 2 * costs.startup * is_first_round
        )
        if is_parallel:
            # Exclude an algorithm whose generations are too expensive for a population that occupies the workers.
            max_sizes = {
                algorithm: get_max_affordable_size(self._get_profile(algorithm), evaluation_budget, is_first_round)
                for algorithm in algorithms
            }
            min_size = min(plan.workers, max(max_sizes.values()) / 2)
            algorithms = [algorithm for algorithm in algorithms if max_sizes[algorithm] >= min_size]
        if self._should_fill_calls(costs):
            algorithms = [item for item in algorithms if self._can_afford_calls(item, plan, budget)]
        portfolio = self._create_portfolio(algorithms, plan, round_summaries)
        is_budget_exact = evaluation_budget == budget.evaluations_left and not options.stopping_criteria.can_stop_early
        selection = portfolio.select_next_algorithm(evaluation_budget, self.problem_info, is_budget_exact)
        profile, size = self._get_profile(selection.algorithm), selection.population_size
        if selection.algorithm.is_steady_state:  # Its population is only the initial sample.
            return selection._replace(population_size=profile.initial_population_size)
        while size > 2 * profile.min_population_size and not self._memory_checker.can_grow_to(profile, size):
            size //= 2
        return selection._replace(population_size=size)

    def _create_requirements(
        self, selection: AlgorithmSelection, plan: Plan, round_summaries: Sequence[RoundSummary], budget: Budget
    ) -> RoundRequirements:
        algorithm, size, options = selection.algorithm, selection.population_size, self.options
        profile, is_first_round = self._get_profile(algorithm), not round_summaries
        blocks = options.blocks if options.quality is not None and is_first_round else None
        workload = estimate_workload(
            profile,
            self.problem_info,
            size,
            plan.costs,
            known_generation_count=selection.generation_count
            or options.generation_count
            or (estimate_convergence_generations(blocks) if blocks else None),
            measured_candidate_seconds=plan.costs.t_own if algorithm == self.portfolio[0] else None,
            history=[
                (item, summary)
                for item, summary in zip(plan.rounds, round_summaries, strict=True)
                if item.algorithms == (algorithm,) and summary.generation_count and not selection.generation_count
            ],
        )
        min_valid_size = max(
            self._get_profile(item).min_population_size for item in self._get_round_algorithms(algorithm)
        )
        if blocks:
            min_deme_size = max(min_valid_size, 8, 2 ** (blocks.k - 1))
            return RoundRequirements(size, workload, min_deme_size, profile.is_divisible, None, 0)
        min_deme_size = max(min_valid_size, min(profile.initial_population_size, 16))
        # The first round's rate is the serial one, which the workers can multiply.
        evaluation_budget = min(
            budget.evaluations_left, budget.affordable_evaluations * (plan.workers if is_first_round else 1)
        )
        max_size = get_max_affordable_size(profile, evaluation_budget, is_first_round)
        max_size = min(max_size, profile.max_population_size)
        while (
            self._should_fill_calls(plan.costs)
            and max_size > size
            and not self._memory_checker.can_grow_to(profile, int(min(max_size, 2**20)))
        ):
            max_size = min(max_size, 2**20) // 2
        spent_count = sum(summary.evaluation_count for summary in round_summaries)
        run_count = max(2 * spent_count, _MIN_ASSUMED_RUN_LENGTH * size * workload.evaluation_count)
        if math.isfinite(evaluation_budget):
            is_limited = evaluation_budget == budget.evaluations_left
            run_count = (is_limited and options.stopping_criteria.max_evaluations) or spent_count + evaluation_budget
        return RoundRequirements(
            size,
            workload,
            min_deme_size,
            profile.is_divisible,
            evaluation_budget,
            max_size,
            self.create_progress_model(algorithm, size, run_count),
            self._get_min_deme_length(algorithm, plan),
            self._should_fill_calls(plan.costs),
        )

    def _should_fill_calls(self, costs: Costs) -> bool:
        """A short call is timed too roughly to decide a seeded answer, unless the clock may end the run anyway."""
        is_timed = self.options.stopping_criteria.max_seconds is not None
        return costs.t_call >= MIN_CACHED_EVALUATION_SECONDS or (costs.t_call > 0 and is_timed)

    def _can_afford_calls(self, algorithm: Algorithm, plan: Plan, budget: Budget) -> bool:
        """An algorithm that cannot fill its calls may take only a fraction of the remaining time."""
        if self._estimate_slowdown(algorithm, plan) < _MIN_EXCLUDED_SLOWDOWN:
            return True
        profile = self._get_profile(algorithm)
        call_count = profile.estimate_evaluation_count(profile.initial_population_size) / (profile.mean_batch_size or 1)
        return call_count * plan.costs.t_call <= _MAX_UNFILLED_TIME_FRACTION * budget.seconds_left

    def _estimate_slowdown(self, algorithm: Algorithm, plan: Plan) -> float:
        """Return how much less an algorithm with small batches gains from workers and calls than the primary one."""
        costs = plan.costs
        can_gain = (plan.workers > 1 and costs.t_f > costs.t_c / 10) or self._should_fill_calls(costs)
        if not (can_gain and self._get_profile(algorithm).mean_batch_size) or plan.is_streaming or self.options.model:
            return 1.0
        if algorithm not in self._slowdowns:
            first_plan = replace(plan, rounds=())
            gains = [self._estimate_batching_gain(item, first_plan) for item in (self.portfolio[0], algorithm)]
            self._slowdowns[algorithm] = max(1.0, gains[0] / gains[1])
        return self._slowdowns[algorithm]

    def _estimate_batching_gain(self, algorithm: Algorithm, plan: Plan) -> float:
        """Return the speed-up of a first round to equal quality, over evaluating each candidate alone."""
        costs, size = plan.costs, self._get_profile(algorithm).initial_population_size
        budget = compute_budget(self.options, plan, [], 0, 0.0)
        requirements = self._create_requirements(AlgorithmSelection(algorithm, size), plan, [], budget)
        workload, progress = requirements.workload, requirements.progress
        assert progress is not None
        single_seconds = workload.estimate_seconds(costs) / workload.evaluation_count + costs.t_call
        horizon_seconds = min(progress.run_evaluation_count * single_seconds, budget.seconds_left)
        selection = select_default_config(requirements, plan.workers, costs, horizon_seconds, costs.startup)
        config = selection.config
        seconds = (
            config.seconds if selection.should_use_ray(horizon_seconds, costs.startup) else selection.inline_seconds
        )
        return single_seconds * config.evaluation_count / (seconds * config.inflation)

    def _get_min_deme_length(self, selected: Algorithm, plan: Plan) -> float | None:
        """Cooperative rounds double in length, from the first round of the primary algorithm."""
        profile = self._get_profile(selected)
        if not self._is_cooperative(plan):
            if plan.workers == 1 or self.options.model or profile.is_local:
                return None
            if profile.is_divisible and len(self._list_cooperating_algorithms(selected, plan)) == 1:
                return None
        primary = self._get_profile(self.portfolio[0])
        lengths = (
            2 * item.predicted_evaluation_count / len(item.algorithms)
            for item in plan.rounds
            if item.epoch_evaluation_count
        )
        return max(primary.estimate_evaluation_count(primary.initial_population_size), *lengths, 1.0)

    def _get_round_algorithms(self, selected: Algorithm) -> tuple[Algorithm, ...]:
        return tuple(self.portfolio) if self._is_heterogeneous else (selected,)

    def _select_config(
        self,
        requirements: RoundRequirements,
        algorithm: Algorithm,
        plan: Plan,
        horizon_seconds: float,
        startup_seconds: float,
    ) -> ConfigSelection:
        user_model, size = self.options.model, requirements.population_size
        if self.options.sizing == "formulas" and isinstance(user_model, Islands | None):
            return select_formula_config(requirements, user_model, self._is_open_ended, plan.workers, plan.costs)
        if isinstance(user_model, Islands) and self._is_cooperative(plan):
            return select_cooperative_config(requirements, user_model, plan.workers, plan.costs)
        if user_model is None and plan.is_streaming:
            from raypga.planning.streaming import select_stream_config

            return select_stream_config(requirements, plan, algorithm.is_steady_state)
        if user_model is None:
            return select_default_config(requirements, plan.workers, plan.costs, horizon_seconds, startup_seconds)
        if isinstance(user_model, Islands):
            return select_island_config(requirements, user_model, self._is_open_ended, plan.workers, plan.costs)
        return select_model_config(
            requirements,
            lambda worker_count: user_model.resolve_defaults(size, worker_count, algorithm, self.problem_info),
            plan.workers,
            plan.costs,
        )

    def _create_round(
        self,
        algorithms: tuple[Algorithm, ...],
        seeds_with_incumbent: bool,
        config_selection: ConfigSelection,
        plan: Plan,
        *,
        slices: tuple[int, int],
        uses_ray: bool,
        evaluation_count: float,
        seconds: float,
    ) -> Round:
        (requirements, model, config, inline_seconds, alternatives), costs = config_selection, plan.costs
        is_deterministic = not (self.problem_info.is_noisy or self.problem_info.has_custom_operators)
        # A stream's pool already omits known genomes, and a cache would serve the placeholder of a steady-state ask.
        can_cache = model.can_cache_scores and not (plan.is_streaming and any(a.is_steady_state for a in algorithms))
        described_config = config if uses_ray else config._replace(uses_remote_evaluation=False)
        # Scale the time of each alternative to the work that this round is predicted to do.
        useful_count = evaluation_count / config.inflation
        scaled_alternatives = tuple(
            (other.format_description(), other.seconds_per_evaluation * other.inflation * useful_count)
            for other in alternatives
        )
        optima = compute_analytic_optima(requirements, plan.workers, costs)
        return Round(
            algorithms=algorithms,
            model=model,
            population_size=requirements.population_size,
            slices=slices,
            caching=can_cache and is_deterministic and costs.t_f >= MIN_CACHED_EVALUATION_SECONDS,
            seeds_with_incumbent=seeds_with_incumbent,
            ends_at_stagnation=not (self._is_open_ended or self._has_epoch_limit),
            workers=config.worker_count,
            uses_remote_evaluation=config.uses_remote_evaluation,
            speedup=max(inline_seconds, config.estimate_serial_seconds(costs)) / config.seconds,
            uses_ray=uses_ray,
            predicted_evaluation_count=evaluation_count,
            predicted_seconds=seconds,
            analytic_optima=optima.to_dict(),
            limits=describe_limits(optima, config, plan.workers, self.options.model, plan.is_streaming),
            description=described_config.format_description() if isinstance(model, Islands | MasterSlave) else "",
            alternatives=scaled_alternatives,
            epoch_evaluation_count=math.ceil(config.evaluation_count / config.deme_count / config.epoch_count)
            if config.is_cooperative
            else None,
            inflation=config.inflation,
        )
