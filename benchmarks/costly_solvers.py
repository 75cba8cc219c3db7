"""The solvers of costly.py behind one interface.

Each `create_*` takes the variables, the worker count, the number of asks and a seed, and returns `ask`. `ask()` returns
a point as a vector, and a function that takes the point's value. Every solver is asynchronous.
"""

import functools

import numpy as np

import raypga


def create_raypga(variables, worker_count, ask_count, seed):
    """The defaults, with no knowledge of the budget."""
    if all(variable.kind == "real" for variable in variables):
        space = raypga.Real([variable.low for variable in variables], [variable.high for variable in variables])
    else:
        constructors = {
            "real": raypga.Real,
            "integer": raypga.Integer,
            "categorical": lambda low, high: raypga.Categorical(list(range(high + 1))),
        }
        space = {f"x{index}": constructors[kind](low, high) for index, (low, high, kind) in enumerate(variables)}
    optimizer = raypga.Optimizer(space, workers=worker_count, seed=seed)

    def ask():
        candidate = optimizer.ask()
        x = [candidate.x[name] for name in space] if isinstance(space, dict) else candidate.x
        return x, functools.partial(optimizer.tell, candidate)

    return ask


def create_nevergrad(optimizer_name, variables, worker_count, ask_count, seed):
    import nevergrad

    # nevergrad 1.0.12 calls float() on an array of one element there, which NumPy 2.4 rejects.
    nevergrad.optimization.metamodel.float = lambda value: float(np.asarray(value).item())

    def create_parameter(low, high, kind):
        if kind == "categorical":
            return nevergrad.p.Choice(list(range(high + 1)))
        scalar = nevergrad.p.Scalar(lower=low, upper=high)
        return scalar.set_integer_casting() if kind == "integer" else scalar

    if all(variable.kind == "real" for variable in variables):
        low, high = np.array([variable[:2] for variable in variables]).T
        parametrization = nevergrad.p.Array(init=(low + high) / 2, lower=low, upper=high)
    else:
        parametrization = nevergrad.p.Tuple(*(create_parameter(*variable) for variable in variables))
    np.random.seed(seed)  # Some of its optimizers use the global generator.
    parametrization.random_state = np.random.RandomState(seed)
    optimizer = nevergrad.optimizers.registry[optimizer_name](parametrization, ask_count, worker_count)

    def ask():
        candidate = optimizer.ask()
        return candidate.value, functools.partial(optimizer.tell, candidate)

    return ask


def create_optuna(sampler_name, variables, worker_count, ask_count, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if sampler_name == "TPE":
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
    else:
        sampler = optuna.samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False)
    study = optuna.create_study(sampler=sampler)
    constructors = {
        "real": optuna.distributions.FloatDistribution,
        "integer": optuna.distributions.IntDistribution,
        "categorical": lambda low, high: optuna.distributions.CategoricalDistribution(range(high + 1)),
    }
    distributions = {f"x{index}": constructors[kind](low, high) for index, (low, high, kind) in enumerate(variables)}

    def ask():
        trial = study.ask(distributions)
        parameters = trial.params
        return [parameters[name] for name in distributions], functools.partial(study.tell, trial)

    return ask


def create_dycors(variables, worker_count, ask_count, seed):
    """A cubic RBF and a symmetric Latin hypercube, as in pySOT's examples. A category is an integer to pySOT."""
    from poap.strategy import EvalRecord
    from pySOT.experimental_design import SymmetricLatinHypercube
    from pySOT.optimization_problems import OptimizationProblem
    from pySOT.strategy import DYCORSStrategy
    from pySOT.surrogate import RBFInterpolant

    np.random.seed(seed)
    problem = OptimizationProblem()
    problem.dim = size = len(variables)
    problem.lb, problem.ub = np.array([variable[:2] for variable in variables], float).T
    is_real = np.array([variable.kind == "real" for variable in variables])
    problem.cont_var, problem.int_var = np.flatnonzero(is_real), np.flatnonzero(~is_real)
    design = SymmetricLatinHypercube(size, max(2 * (size + 1), worker_count + size))
    strategy = DYCORSStrategy(ask_count + 1, problem, design, RBFInterpolant(size, problem.lb, problem.ub))

    def ask():
        try:
            proposal = strategy.propose_action()
        except np.linalg.LinAlgError:  # Coinciding points make its RBF singular.
            strategy.sample_restart()
            proposal = strategy.propose_action()
        proposal.record = EvalRecord(proposal.args)
        proposal.accept()
        return proposal.args[0], proposal.record.complete

    return ask


SOLVERS = {
    "raypga": create_raypga,
    "nevergrad CMA": functools.partial(create_nevergrad, "CMA"),
    "nevergrad NGOpt": functools.partial(create_nevergrad, "NGOpt"),
    "pySOT DYCORS": create_dycors,
    "Optuna CMA-ES": functools.partial(create_optuna, "CMA-ES"),
    "Optuna TPE": functools.partial(create_optuna, "TPE"),
}
