"""The libraries that matrix.py compares with.

Each `prepare_LIBRARY(case, generation_count)` returns a function that runs the case and returns its evaluation count.
"""

import random

import numba
import numpy as np

import raypga


@numba.njit
def compute_compiled_fitness(x):
    total = 0.0
    for gene in range(len(x)):
        total += abs(x[gene] - gene % 3)
    return total


@numba.njit
def compute_compiled_objectives(x):
    return compute_compiled_fitness(x), -1.0 * x[0] + x[1]


@numba.njit
def compute_compiled_constraint(x):
    return 1.0 * x[0] - x[1]


def compute_python_fitness(x):
    return float(abs(x[0] - x[1]) + abs(x[2] - x[-1]))


def compute_vectorized_fitness(xs):
    return np.abs(xs - np.arange(xs.shape[1]) % 3).sum(axis=1)


def compute_dict_fitness(x):
    return abs(x["n"] - 3) + x["rate"] + (x["kind"] == "b")


def get_scalar_fitness(case):
    """Return the fitness function that takes one genome."""
    return (
        compute_compiled_objectives
        if case.algorithm == "NSGA2"
        else compute_python_fitness
        if case.fitness == "plain"
        else compute_compiled_fitness
    )


class PygmoProblem:
    def __init__(self, case):
        self.case, self.f, self.is_integer = case, get_scalar_fitness(case), case.space != "Real"
        if case.algorithm == "NSGA2":
            self.fitness = self.f
        elif case.extra == "constraints":
            self.fitness = lambda x: (self.f(x), compute_compiled_constraint(x))

    def fitness(self, x):
        return (self.f(x),)

    def get_bounds(self):
        return [0] * self.case.gene_count, [1 if self.case.space == "Binary" else 9] * self.case.gene_count

    def get_nix(self):
        return self.case.gene_count * self.is_integer

    def get_nobj(self):
        return 1 + (self.case.algorithm == "NSGA2")

    def get_nic(self):
        return int(self.case.extra == "constraints")

    def __deepcopy__(self, memo):
        return self


def prepare_pygmo(case, generation_count):
    """Islands are evolved sequentially without migration, which understates pygmo's time."""
    import pygmo as pg

    algorithms = {
        "GA": lambda: pg.sga(generation_count, m=1 / case.gene_count, crossover="single", mutation="uniform"),
        "DE": lambda: pg.de(generation_count, ftol=0, xtol=0),
        "CMAES": lambda: pg.cmaes(generation_count, ftol=0, xtol=0, force_bounds=True),
        "NSGA2": lambda: pg.nsga2(generation_count),
    }
    problem = PygmoProblem(case)
    problem = pg.problem(pg.unconstrain(problem, "kuri") if case.extra == "constraints" else problem)
    algorithm = pg.algorithm(algorithms.get(case.algorithm, algorithms["GA"])())
    return lambda: sum(
        algorithm.evolve(pg.population(problem, case.size, seed=deme)).problem.get_fevals()
        for deme in range(case.deme_count)
    )


def prepare_scipy(case, generation_count):
    from scipy.optimize import differential_evolution

    def run_peer():
        start = np.random.default_rng(0).uniform(0, 9, (case.size, case.gene_count))
        options = {"vectorized": True, "updating": "deferred", "polish": False, "tol": 0, "init": start}
        result = differential_evolution(
            lambda xs: compute_vectorized_fitness(xs.T), [(0, 9)] * case.gene_count, maxiter=generation_count, **options
        )
        return (result.nit + 1) * case.size

    return run_peer


def prepare_evosax(case, generation_count):
    """Use evosax's compiled ask and tell with the vectorised fitness, in its default 32-bit floats."""
    import jax
    from evosax import algorithms

    strategy_types = {"GA": algorithms.SimpleGA, "DE": algorithms.DifferentialEvolution}
    if case.size > 10_000:  # Every peer's DE is quadratic in the population, so the GA is the baseline.
        strategy_types["DE"] = strategy_types["GA"]
    strategy_type = strategy_types.get(
        case.algorithm, algorithms.Sep_CMA_ES if case.gene_count > 100 else algorithms.CMA_ES
    )
    strategy = strategy_type(case.size, jax.numpy.zeros(case.gene_count))
    keys, settings = list(jax.random.split(jax.random.key(0), generation_count + 1)), strategy.default_params

    def run_peer():
        xs = np.random.default_rng(0).uniform(0, 9, (case.size, case.gene_count)).astype(np.float32)
        init_arguments = (
            (xs, compute_vectorized_fitness(xs).astype(np.float32)) if case.algorithm in strategy_types else (xs[0],)
        )
        state = strategy.init(keys[0], *init_arguments, settings)
        for key in keys[1:]:
            xs, state = strategy.ask(key, state, settings)
            state, _ = strategy.tell(
                key, xs, compute_vectorized_fitness(np.asarray(xs)).astype(np.float32), state, settings
            )
        jax.block_until_ready(state)
        return (generation_count + 1) * case.size

    return run_peer


def prepare_pycma(case, generation_count):
    import cma

    def run_peer():
        options = {"popsize": case.size, "verbose": -9, "CMA_diagonal": case.gene_count > 100, "seed": 1}
        strategy, f = cma.CMAEvolutionStrategy(np.full(case.gene_count, 4.0), 2.0, options), get_scalar_fitness(case)
        for _ in range(generation_count):
            xs = strategy.ask()
            strategy.tell(xs, list(map(f, xs)))
        return generation_count * case.size

    return run_peer


def prepare_deap(case, generation_count):
    from deap import algorithms, base, tools

    class MinimizedFitness(base.Fitness):
        weights = (-1.0,)

    class Individual(list):
        def __init__(self, items):
            super().__init__(items)
            self.fitness = MinimizedFitness()

        def __deepcopy__(self, memo):
            copy = Individual(self)
            copy.fitness.wvalues = self.fitness.wvalues
            return copy

    f, toolbox = get_scalar_fitness(case), base.Toolbox()
    toolbox.register("evaluate", lambda order: (f(np.array(order)),))
    toolbox.register("mate", tools.cxPartialyMatched)
    toolbox.register("mutate", tools.mutInversion)
    toolbox.register("select", tools.selTournament, tournsize=2)

    def run_peer():
        population = [Individual(random.sample(range(case.gene_count), case.gene_count)) for _ in range(case.size)]
        return sum(
            algorithms.eaSimple(population, toolbox, 0.4, 0.25, generation_count, verbose=False)[1].select("nevals")
        )

    return run_peer


def prepare_pymoo(case, generation_count):
    from pymoo.core.mixed import MixedVariableGA
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.core.variable import Choice, Integer, Real
    from pymoo.optimize import minimize

    class Mixed(ElementwiseProblem):
        def _evaluate(self, x, out):
            out["F"] = compute_dict_fitness(x)

    variables = {"n": Integer(bounds=(0, 9)), "rate": Real(bounds=(0, 1)), "kind": Choice(options=list("abc"))}
    return lambda: (
        minimize(
            Mixed(vars=variables), MixedVariableGA(case.size), ("n_gen", generation_count), seed=1
        ).algorithm.evaluator.n_eval
    )


def select_peers(case):
    """Return the libraries that can run `case` in seconds. pygmo's GA is quadratic in the population size."""
    if case.space in ("dict", "Permutation"):
        return [prepare_pymoo if case.space == "dict" else prepare_deap]
    is_full_matrix_too_large = case.algorithm == "CMAES" and case.gene_count > 100
    peers = [] if case.size > 10_000 or is_full_matrix_too_large else [prepare_pygmo]
    if (
        case.space == "Real"
        and case.algorithm != "NSGA2"
        and case.deme_count == 1
        and (case.fitness == "vectorised" or not peers)
    ):
        peers += [
            prepare_evosax,
            *{"DE": [prepare_scipy] * (case.size <= 10_000), "CMAES": [prepare_pycma]}.get(case.algorithm, []),
        ]
    return peers


def create_space(case):
    gene_count = case.gene_count
    return {
        "Binary": lambda: raypga.Binary(gene_count),
        "Integer": lambda: raypga.Integer(0, 9, gene_count),
        "Real": lambda: raypga.Real(0, 9, gene_count),
        "Categorical": lambda: raypga.Categorical(range(10), gene_count),
        "Permutation": lambda: raypga.Permutation(gene_count),
        "dict": lambda: {"n": raypga.Integer(0, 9), "rate": raypga.Real(0, 1), "kind": raypga.Categorical(list("abc"))},
    }[case.space]()
