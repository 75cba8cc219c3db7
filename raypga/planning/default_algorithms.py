"""The algorithms that a problem gets when the user specifies none."""

from __future__ import annotations

import math

from raypga import algorithms
from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.planning import parameters
from raypga.planning.options import PlanningOptions
from raypga.planning.plan import Plan
from raypga.planning.population_sizing import create_reference_ga
from raypga.spaces import Permutation, Space, Subset
from raypga.spaces.numeric import INTEGER, REAL, NumericSpace
from raypga.spaces.permutation import RandomKeys

# A quadratic model is worth its time on a budget of this many evaluations a gene, or from this `t_f`.
_MAX_MODEL_BUDGET_PER_GENE, _MIN_MODEL_T_F = 300, 2e-3
_MAX_GENES_FOR_MODEL_FIRST = 7  # With more, a few gradients cost less than the model's first fit.
_MIN_GENES_FOR_LABELS = 20


def select_default_algorithms(problem_info: ProblemInfo, options: PlanningOptions) -> list[Algorithm]:
    if options.quality is not None and options.blocks is not None:
        return [create_reference_ga(options.blocks)]
    if options.model is not None and options.model.requires_ga:
        return [algorithms.GA()]
    if options.model is not None and options.model.has_fixed_size:
        return [_create_fixed_size_algorithm(problem_info)]
    return create_default_portfolio(problem_info)


def create_default_portfolio(problem_info: ProblemInfo) -> list[Algorithm]:
    """Return the algorithms that rounds select from, in the order of their first rounds."""
    if problem_info.objective_count > 1:
        return [algorithms.NSGA2()]
    space = problem_info.space
    if _is_annealing_suitable(problem_info) and is_combinatorial(space):
        return [algorithms.Annealing()]
    if space.encoding == "permutation":
        return [algorithms.GA(2 if problem_info.is_noisy else 4)]
    if _has_ordinal_genes(space):
        return _create_ordinal_portfolio(problem_info)
    return _create_nominal_portfolio(problem_info)


def add_local_searches(
    portfolio: list[Algorithm], problem_info: ProblemInfo, options: PlanningOptions, plan: Plan
) -> list[Algorithm]:
    """Return the default `portfolio` with the searches written in Python that suit the problem and its costs.

    One that the plan already has stays, so that a resume with other stopping criteria keeps the whole portfolio.
    """
    space, criteria, models = problem_info.space, options.stopping_criteria, _select_surrogate(problem_info, plan)
    has_reals = isinstance(space, NumericSpace) and space.count_genomes() == math.inf and not is_combinatorial(space)
    if not (has_reals and problem_info.objective_count == 1 and _is_annealing_suitable(problem_info)):
        return models + portfolio
    searches, hops = _select_local_searches(problem_info)
    budget = criteria.max_evaluations or math.inf
    is_model_useful = budget <= _MAX_MODEL_BUDGET_PER_GENE * space.gene_count or plan.costs.t_f >= _MIN_MODEL_T_F
    excluded = set() if is_model_useful else {algorithms.QuadraticCMAES()}
    if (criteria.max_generations, criteria.max_epochs, criteria.patience) != (None, None, None):
        excluded = {*searches, *hops}  # A limit in generations presumes a population.
    excluded -= {algorithm for item in plan.rounds for algorithm in item.algorithms}
    # `Surrogate` occupies any number of workers, suits any budget, and models discrete variables and failures.
    is_real = isinstance(space, NumericSpace) and (space.gene_bounds.gene_types == REAL).all()
    is_serial = plan.stream_worker_count == 1 and criteria.max_evaluations is not None
    leaders = searches + models if is_real and (problem_info.is_constrained or is_serial) else models + searches
    return [algorithm for algorithm in leaders + portfolio + hops if algorithm not in excluded]


def _select_local_searches(problem_info: ProblemInfo) -> tuple[list[Algorithm], list[Algorithm]]:
    """Return the single descents, in the order of their first rounds, and the kinds of basin hopping."""
    from raypga.algorithms.local.config import MAX_MODEL_GENES, MAX_SQP_GENES

    gene_count, hops = problem_info.space.gene_count, [algorithms.BasinHopping(), algorithms.BasinHopping("cmaes")]
    if problem_info.is_constrained:
        return ([algorithms.QuasiNewton()], hops) if gene_count <= MAX_SQP_GENES else ([], hops[1:])
    searches = [algorithms.QuasiNewton(), algorithms.CoordinateSearch()]
    if gene_count <= MAX_MODEL_GENES:
        searches.insert(0 if gene_count <= _MAX_GENES_FOR_MODEL_FIRST else 2, algorithms.QuadraticCMAES())
    return searches, hops


def _select_surrogate(problem_info: ProblemInfo, plan: Plan) -> list[Algorithm]:
    """Return `Surrogate` for a stream unless its time per candidate would leave most workers idle."""
    space = problem_info.space
    if not (plan.is_streaming and isinstance(space, NumericSpace)) or problem_info.objective_count > 1:
        return []
    if plan.costs.t_f < parameters.MIN_COSTLY_SECONDS or problem_info.has_custom_operators or is_combinatorial(space):
        return []
    from raypga.algorithms.surrogate.search import MAX_GENE_COUNT, estimate_proposal_seconds

    load = plan.stream_worker_count * estimate_proposal_seconds(space.gene_count) / plan.costs.t_f
    return (
        [algorithms.Surrogate()] if space.gene_count <= MAX_GENE_COUNT and load <= parameters.MAX_SURROGATE_LOAD else []
    )


def _create_fixed_size_algorithm(problem_info: ProblemInfo) -> Algorithm:
    """Return the default for a population of fixed size, which has only one round."""
    name = "NSGA2" if problem_info.objective_count > 1 else "DE" if _has_ordinal_genes(problem_info.space) else "GA"
    return getattr(algorithms, name)()  # type: ignore[no-any-return]


def _is_annealing_suitable(problem_info: ProblemInfo) -> bool:
    """One chain keeps a score that is good only through noise, and `improve` would undo its small moves."""
    return not (problem_info.is_noisy or problem_info.has_custom_operators)


def is_combinatorial(space: Space) -> bool:
    """Whether at least half of the genes belong to permutations and subsets."""
    return 2 * _count_combinatorial_genes(space) >= space.gene_count


def _count_combinatorial_genes(space: Space) -> int:
    """Count the genes of permutations and subsets."""
    variables = (segment.space for segment in space.list_segments())
    return sum(item.gene_count for item in variables if isinstance(item, Permutation | RandomKeys | Subset))


def _has_ordinal_genes(space: Space) -> bool:
    """Return whether any gene is real, or an integer with more than two values."""
    if not isinstance(space, NumericSpace):
        return False
    low, high, gene_types = space.gene_bounds
    return REAL in gene_types or bool(((gene_types == INTEGER) & (high - low > 1)).any())


def _create_nominal_portfolio(problem_info: ProblemInfo) -> list[Algorithm]:
    if problem_info.is_noisy:  # GOM would keep every change whose score is good only through noise.
        return [algorithms.GA(crossover="uniform")]
    from raypga.algorithms.gom import is_space_supported

    can_anneal, gom = _is_annealing_suitable(problem_info), algorithms.GOM()
    other = algorithms.Annealing() if can_anneal else algorithms.GA(4, "uniform")
    if not is_space_supported(problem_info.space):
        return [other]
    # GOM's hill climbing is slow along a constraint boundary, or when a gene has many values.
    is_gom_faster = is_space_supported(problem_info.space, 2 if can_anneal else 4) and not problem_info.is_constrained
    return [gom, other] if is_gom_faster else [other, gom]


def _create_ordinal_portfolio(problem_info: ProblemInfo) -> list[Algorithm]:
    from raypga.algorithms.cmaes.config import MAX_LOCAL_STEP

    assert isinstance(problem_info.space, NumericSpace)
    gene_types = problem_info.space.gene_bounds.gene_types
    global_cmaes, local_cmaes, de = algorithms.CMAES(), algorithms.CMAES(step=MAX_LOCAL_STEP), algorithms.DE()
    if problem_info.is_noisy:  # Only CMA-ES averages out noise, and a noisy incumbent is no basis for a local search.
        return [global_cmaes]
    portfolio = [global_cmaes, de, local_cmaes]
    can_anneal = _is_annealing_suitable(problem_info)
    if REAL not in gene_types:
        from raypga.algorithms.gom import is_space_supported

        if is_space_supported(problem_info.space, max_values=16):
            portfolio.append(algorithms.GOM())
            if can_anneal and len(gene_types) >= _MIN_GENES_FOR_LABELS:  # Many small integers often stand for choices.
                return [algorithms.Annealing(), *portfolio]
    is_discrete = REAL not in gene_types and len(gene_types) >= _MIN_GENES_FOR_LABELS
    if can_anneal and (is_discrete or _count_combinatorial_genes(problem_info.space)):
        portfolio.append(algorithms.Annealing())
    return portfolio
