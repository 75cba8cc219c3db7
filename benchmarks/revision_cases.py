"""The cases that revisions.py runs once per source tree. They use only the public API, and print JSON."""

import functools
import hashlib
import json
import os
import sys
import time
from pathlib import Path

import numba
import numpy as np

import raypga
from raypga import CMAES, DE, GA, GOM, NSGA2, Binary, Categorical, Integer, Islands, Memetic, Permutation, Real

TIMING_HISTORY_KEYS = {"seconds", "compute", "communication"}
FAST_T_F, SLOW_T_F = 1e-6, 1e-2  # A plan enables the evaluation cache only for a slow fitness.


@numba.njit(cache=True)
def compute_trap(x):
    total = 0
    for start in range(0, len(x), 4):
        one_count = x[start] + x[start + 1] + x[start + 2] + x[start + 3]
        total += 4 if one_count == 4 else 3 - one_count
    return -total


@numba.njit(cache=True)
def compute_rastrigin(x):
    total = 0.0
    for value in x:
        total += value * value + 10 - 10 * np.cos(2 * np.pi * value)
    return total


@numba.njit(cache=True)
def compute_displacement(x):
    total = 0
    for index in range(len(x)):
        total += abs(x[index] - index * 7 % len(x))
    return total


@numba.njit(cache=True)
def compute_two_objectives(x):
    first, second = 0.0, 0.0
    for index in range(len(x)):
        first += (index + 1) * x[index] ** 2
        second += (index + 1) * (x[index] - 1) ** 2
    return first, second


@numba.njit(cache=True)
def compute_violation(x):
    return 1.0 - x[0] - x[1]


@numba.njit(cache=True)
def swap_genes(x, rng):
    first, second = int(rng.random() * len(x)), int(rng.random() * len(x))
    x[first], x[second] = x[second], x[first]
    return x


@numba.njit(cache=True)
def cross_uniformly(parent_a, parent_b, rng):
    for index in range(len(parent_a)):
        if rng.random() < 0.5:
            parent_a[index] = parent_b[index]
    return parent_a


def compute_dict_cost(x):
    order_cost = compute_displacement(np.array(x["order"]))
    return abs(np.log10(x["rate"]) + 3) + abs(x["depth"] - 4) + (x["category"] == "b") + order_cost + x["mask"].sum()


def compute_choice_cost(x):
    return sum(abs(ord(choice) - ord("a") - index % 4) for index, choice in enumerate(x))


def wrap_as_python(function):
    """Return a plain function, which the compiled engine cannot call by address."""
    return lambda x: function(x)


DICT_SPACE = {
    "rate": Real(1e-6, 1, log=True),
    "depth": Integer(1, 9),
    "category": Categorical(["a", "b"]),
    "order": Permutation(6),
    "mask": Binary(3),
}
ENCODINGS = {
    "binary": (compute_trap, Binary(80)),
    "real": (compute_rastrigin, Real(-5, 5, 6)),
    "integer": (compute_displacement, Integer(0, 11, 12)),
    "permutation": (compute_displacement, Permutation(20)),
    "categorical": (compute_choice_cost, Categorical(list("abcd"), 12)),
    "dict": (compute_dict_cost, DICT_SPACE),
}
ALGORITHMS = {
    "ga": (GA(), list(ENCODINGS)),
    "de": (DE(), ["real", "integer", "categorical", "dict"]),
    "cmaes": (CMAES(), ["real", "integer", "dict"]),
    "gom": (GOM(), ["binary", "integer", "categorical"]),
    "memetic": (Memetic(), list(ENCODINGS)),
    "default": (None, list(ENCODINGS)),
}
RING = Islands(demes=4, deme_size=16, topology="ring", epoch=3, epochs=999, migration_rate=0.125)
MODELS = {"planned": None, "master-slave": raypga.MasterSlave(24), "islands": RING}
GA_MODELS = {"panmictic": raypga.Panmictic(48, parts=3), "cellular": raypga.Cellular((6, 8), parts=2)}
OPERATOR_NAMES = {
    "binary": (["one_point", "two_point", "uniform"], []),
    "real": (["sbx", "one_point", "two_point", "uniform"], ["polynomial", "reset"]),
    "permutation": (["order", "position", "pmx", "cycle", "edge"], ["swap", "insert", "inversion"]),
}


def generate_fitness_variants(name, function, space, **keywords):
    """Yield the case with a plain fitness and, if `function` is compiled, with a numba fitness."""
    yield f"{name}/python", (wrap_as_python(function), space, keywords)
    if hasattr(function, "py_func"):
        yield f"{name}/numba", (function, space, keywords)


def generate_matrix_cases():
    for algorithm_name, (algorithm, encodings) in ALGORITHMS.items():
        for encoding in encodings:
            for model_name, model in (MODELS | GA_MODELS if algorithm_name == "ga" else MODELS).items():
                name = f"{algorithm_name}/{encoding}/{model_name}"
                yield from generate_fitness_variants(name, *ENCODINGS[encoding], algorithm=algorithm, model=model)
    for model_name, model in MODELS.items():
        for encoding in ("binary", "real", "integer", "permutation"):
            name, space = f"nsga2/{encoding}/{model_name}", ENCODINGS[encoding][1]
            yield from generate_fitness_variants(name, compute_two_objectives, space, objectives=2, model=model)


def generate_parameter_cases():
    for encoding, (crossovers, mutations) in OPERATOR_NAMES.items():
        for parameter, values in (("crossover", crossovers), ("mutation", mutations)):
            for value in values:
                keywords = {"algorithm": GA(**{parameter: value}), "model": MODELS["master-slave"]}
                yield f"{parameter}/{encoding}/{value}", (*ENCODINGS[encoding], keywords)
    cooling = raypga.Cooling(0.1, 0.01, 20)
    variants = {
        "ga-tournament": ("binary", GA(tournament=5, crossover_rate=0.7, elite=3), RING),
        "ga-no-mutation": ("binary", GA(mutation_rate=0), Islands(4, 16, topology="full", epoch="converged", epochs=3)),
        "de-fixed": ("real", DE(weight=0.6, crossover_rate=0.8), RING),
        "cmaes-diagonal": ("real", CMAES(diagonal=True), RING),
        "mixed-islands": ("real", [DE(), CMAES(), GA()], RING),
        "best-emigrants": ("real", GA(), Islands(4, 16, degree=2, epoch=2, emigrants="best", replace="worst")),
        "cellular-cooling": ("binary", GA(), raypga.Cellular(6, mutation_rate=cooling, elitist=False, parts=3)),
        "cellular-elitist": ("real", GA(), raypga.Cellular(6, elitist=True, parts=1)),
        "panmictic-elite": ("binary", GA(tournament=4, elite=3), raypga.Panmictic(50, parts=2)),
    }
    for name, (encoding, algorithm, model) in variants.items():
        yield f"parameters/{name}", (*ENCODINGS[encoding], {"algorithm": algorithm, "model": model})


def generate_feature_cases():
    for name, (algorithm, encodings) in ALGORITHMS.items():
        function, space = ENCODINGS[encodings[0]]
        keywords = {"algorithm": algorithm}
        yield from generate_fitness_variants(
            f"constraints/{name}", function, space, constraints=compute_violation, **keywords
        )
        yield from generate_fitness_variants(f"improve/{name}", function, space, improve=swap_genes, **keywords)
        yield f"cache/{name}", (wrap_as_python(function), space, keywords | {"t_f": SLOW_T_F})
        yield f"cache/{name}/islands", (wrap_as_python(function), space, keywords | {"t_f": SLOW_T_F, "model": RING})
        yield f"workers/{name}", (function, space, keywords | {"t_f": SLOW_T_F, "workers": 8})
        yield f"noisy/{name}", (function, space, keywords | {"noisy": True})
        yield f"convergence/{name}", (function, space, keywords | {"max_evaluations": 40_000})
    operators = {"crossover": cross_uniformly, "mutation": swap_genes}
    binary, real = ENCODINGS["binary"], ENCODINGS["real"]
    for name, model in (MODELS | GA_MODELS).items():
        yield from generate_fitness_variants(f"operators/ga/{name}", *binary, algorithm=GA(**operators), model=model)
    yield from generate_fitness_variants("operators/memetic", *binary, algorithm=Memetic(**operators))
    two_objectives = {"objectives": 2, "algorithm": NSGA2(**operators)}
    yield from generate_fitness_variants("operators/nsga2", compute_two_objectives, binary[1], **two_objectives)
    yield "constraints/nsga2", (compute_two_objectives, real[1], {"objectives": 2, "constraints": compute_violation})
    for count in (3, 5):
        yield (
            f"objectives/{count}",
            (lambda x, count=count: (x[:count] - x.mean()) ** 2, real[1], {"objectives": count}),
        )
    yield "keywords/vectorized", (lambda x: (x**2).sum(axis=1), real[1], {"vectorized": True})
    yield "keywords/initial", (*real, {"initial": np.full((2, 6), 0.25)})
    yield "keywords/target", (*binary, {"target": -60, "model": RING})
    yield "keywords/patience", (*binary, {"patience": 4, "model": RING})
    yield "keywords/callback", (*binary, {"callback": lambda result: result.nfev > 700})
    yield "keywords/nan", (lambda x: np.nan if x[0] > 2 else x @ x, real[1], {})
    yield "keywords/quality", (*binary, {"quality": 0.7, "blocks": raypga.Blocks(4, 20, variance=1.215)})


SEEDED_CASES = dict([*generate_matrix_cases(), *generate_parameter_cases(), *generate_feature_cases()])


def compute_digest(value):
    text = json.dumps(value, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def run_seeded_case(name):
    """Return a digest of each deterministic field of the result. A stated `t_f` keeps timings out of the plan."""
    function, space, case_keywords = SEEDED_CASES[name]
    keywords = {"seed": 7, "max_evaluations": 1500, "workers": 1, "backend": "inline", "noisy": False, "t_f": FAST_T_F}
    keywords |= {key: value for key, value in case_keywords.items() if value is not None}
    t_f = keywords.pop("t_f")
    try:
        plan = raypga.plan(function, space, t_f=t_f, **keywords)
        for planned_keyword in ("model", "quality", "blocks"):
            keywords.pop(planned_keyword, None)
        result = raypga.minimize(function, space, plan=plan, **keywords)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    names = ("x", "fun", "nfev", "generations", "stop", "violation", "failures", "deme_history")
    fields = {name: getattr(result, name) for name in names}
    fields |= {"populations": list(result.populations), "population_values": list(result.population_values)}
    fields |= {f"history.{key}": column for key, column in result.history.items() if key not in TIMING_HISTORY_KEYS}
    return {name: compute_digest(value) for name, value in fields.items()}


@numba.njit(cache=True)
def compute_sphere(x):
    total = 0.0
    for value in x:
        total += value * value
    return total


def create_timed_run(problem, algorithm, population, generation_count, unit):
    """Return a function that runs one deme and returns its count of `unit`: "generations" or "nfev"."""
    keywords = {"algorithm": algorithm, "max_generations": generation_count, "workers": 1, "backend": "inline"}
    plan = raypga.plan(problem, t_f=FAST_T_F, model=Islands(1, population), **keywords)
    return lambda: getattr(raypga.solve(problem, plan=plan, seed=1, **keywords), unit)


def create_small_call(function, space):
    def run_small_call():
        raypga.minimize(function, space, max_evaluations=1000, seed=1)
        return 1

    return run_small_call


def create_speed_cases():
    """Map each name to a factory of its timed function. The prefix of a name is the unit that its time is per."""
    from raypga.problems import Trap

    trap = Trap(20, 4)
    runs = {
        "generation/ga/built-in-trap": (trap, GA(), 200, 20_000, "generations"),
        "generation/ga/numba": (raypga.Problem(compute_trap, Binary(80)), GA(), 200, 10_000, "generations"),
        "generation/de/numba": (raypga.Problem(compute_sphere, Real(-5, 5, 100)), DE(), 100, 1000, "generations"),
        "generation/cmaes/numba": (raypga.Problem(compute_sphere, Real(-5, 5, 50)), CMAES(), 50, 300, "generations"),
        "evaluation/ga/python": (raypga.Problem(lambda x: x[0], Binary(80)), GA(), 200, 500, "nfev"),
        "evaluation/de/python": (raypga.Problem(lambda x: x @ x, Real(-5, 5, 30)), DE(), 100, 500, "nfev"),
    }
    return {name: functools.partial(create_timed_run, *arguments) for name, arguments in runs.items()} | {
        "second-call/numba": functools.partial(create_small_call, compute_trap, Binary(80)),
        "second-call/python": functools.partial(create_small_call, lambda x: x @ x, Real(-1, 1, 5)),
    }


def run_speed_case(name, min_seconds=0.5, min_repeat_count=3):
    """Return the minimum seconds per unit over several repeats, after one warm-up."""
    run = create_speed_cases()[name]()
    run()
    timings, deadline = [], time.perf_counter() + min_seconds
    while len(timings) < min_repeat_count or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        unit_count = run()
        timings.append((time.perf_counter() - start_time) / unit_count)
    return min(timings)


def main(command, *names):
    tree = Path(os.environ["PYTHONPATH"]).resolve()
    if not Path(raypga.__file__).resolve().is_relative_to(tree):
        sys.exit(f"raypga was imported from {raypga.__file__}; expected a path under {tree}.")
    if command == "list":
        return {"seeded": list(SEEDED_CASES), "speed": list(create_speed_cases())}
    run_case = run_seeded_case if command == "seeded" else run_speed_case
    return {name: run_case(name) for name in names}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
