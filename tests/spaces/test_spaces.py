"""The values that a fitness receives from each space, and invalid spaces."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from scipy.optimize import Bounds

import raypga
from raypga import GA, Binary, Categorical, Integer, Islands, MasterSlave, Permutation, Real, UsageError

MAX_FLOAT = np.finfo(float).max
NUMERIC_SPACES = [
    Real([0.002, -900], [0.003, -899]),
    Real(-MAX_FLOAT, MAX_FLOAT, size=3),
    Real(1e-300, 1e300, size=2, log=True),
    Real([1, 2], [1, 5]),
    Real(0, 1, size=1),
    Integer(-(2**63), 2**63 - 1, size=2),
    Integer(2**60, 2**60 + 3, size=2),
    Integer([4, -2], [4, 9]),
]
MODELS = [None, Islands(3, 10, epoch=2), MasterSlave(11), raypga.Panmictic(12, 2), raypga.Cellular((3, 4))]


def collect_genomes(space, f, **keywords):
    genomes = []
    result = raypga.minimize(
        lambda x: genomes.append(x) or f(x), space, seed=1, max_evaluations=400, backend="inline", **keywords
    )
    return [*genomes, result.x, *(x for population in result.populations for x in population)]


@pytest.mark.parametrize("space", NUMERIC_SPACES, ids=repr)
@pytest.mark.parametrize("algorithm", [None, GA(), raypga.DE(), raypga.CMAES()], ids=repr)
@pytest.mark.parametrize("sign", [1, -1])
def test_genomes_stay_in_bounds_when_optimum_is_outside(space, algorithm, sign):
    genomes = np.array(collect_genomes(space, lambda x: sign * (x / 8).sum(), algorithm=algorithm))
    assert genomes.dtype == space.low.dtype
    assert ((space.low <= genomes) & (genomes <= space.high)).all()


@pytest.mark.parametrize("size", [1, 2, 3, 57])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_permutation_genomes_are_valid(size, model):
    genomes = collect_genomes(Permutation(size), lambda x: np.abs(np.diff(x)).sum(), model=model)
    assert (np.sort(genomes) == np.arange(size)).all()


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_dict_space_preserves_variable_types(model):
    oak, elm = ("oak",), ("elm",)
    space = {"n": Integer(-2, 9), "rate": Real(1e-4, 1, log=True), "tree": Categorical([oak, elm])}
    space |= {"order": Permutation(4), "mask": Binary(3, dtype=bool), "pair": [(0, 1), (2, 3)]}
    for x in collect_genomes(space, lambda x: len(range(x["n"])) + x["rate"] + x["order"][0], model=model):
        assert (type(x["n"]), type(x["rate"]), x["mask"].dtype) == (int, float, bool)
        assert x["tree"] is oak or x["tree"] is elm
        assert sorted(x["order"]) == [0, 1, 2, 3]
        assert 2 <= x["pair"][1] <= 3


def test_dict_decodes_one_genome_as_it_decodes_a_batch():
    variables = [Real(-1, 2), Real(1e-9, 7, log=True), Real(-MAX_FLOAT, MAX_FLOAT), Integer(-3, 9), Permutation(1)]
    variables += [Integer(2**60, 2**60 + 3), Integer(-(2**63), 2**63 - 1), Categorical([[1], "b", 2.5])]
    space = raypga.Problem(len, dict(enumerate(variables))).space
    bounds = np.array(space.gene_bounds[:2]).view(np.uint64)
    genomes = np.concatenate([space.sample_genomes(500, np.random.default_rng(0)), bounds])
    assert repr([space.decode(genome[None])[0] for genome in genomes]) == repr(space.decode(genomes))


@pytest.mark.parametrize(
    "space",
    [Binary(70), Integer(0, 5, size=6), Real(-1, 1, size=4), Permutation(9), Categorical([1, 5, 7], size=5)],
    ids=repr,
)
def test_python_vectorized_and_jitted_fitness_agree(space):
    def evaluate_one(x):
        return abs(x[0] - 0.3) + 2 * abs(x[1] - x[2])

    def evaluate_batch(x):
        return abs(x[:, 0] - 0.3) + 2 * abs(x[:, 1] - x[:, 2])

    keywords = {"seed": 4, "model": Islands(2, 12, epoch=3), "max_generations": 10, "backend": "inline"}
    results = [
        raypga.minimize(evaluate_one, space, **keywords),
        raypga.minimize(evaluate_batch, space, vectorized=True, **keywords),
        raypga.minimize(numba.njit(evaluate_one), space, **keywords),
    ]
    for other in results[1:]:
        assert (other.fun, other.nfev) == (results[0].fun, results[0].nfev)
        np.testing.assert_array_equal(other.populations, results[0].populations)


@pytest.mark.parametrize("bounds", [[(0, 1), (2, 3)], np.array([[0, 1], [2, 3]]), Bounds([0, 2], [1, 3])])
def test_scipy_style_bounds_are_a_real_space(bounds):
    assert raypga.minimize(np.sum, bounds, seed=1, max_evaluations=2000).x == pytest.approx([0, 2], abs=1e-4)


def test_scalar_bounds_give_python_scalar():
    result = raypga.minimize(lambda n: abs(n - 7), Integer(0, 20), seed=1)
    assert (type(result.x), result.x) == (int, 7)


@pytest.mark.parametrize(
    ("create_space", "message"),
    [
        (lambda: Binary(0), "size=0"),
        (lambda: Binary(10**12), "too large"),
        (lambda: Real(1, 0), "above high"),
        (lambda: Real(0, np.inf), "finite"),
        (lambda: Real(0, 1, log=True), "above 0"),
        (lambda: Real([0, 0], [1, 1, 1]), "length"),
        (lambda: Integer(0.5, 3), "integer"),
        (lambda: Categorical([]), "empty"),
        (lambda: Categorical("abc"), "list"),
        (lambda: raypga.Problem(sum, [(0, None)]), "high"),
        (lambda: raypga.Problem(sum, 5), "not a space"),
    ],
)
def test_invalid_space_error_names_cause(create_space, message):
    with pytest.raises(UsageError, match=message):
        create_space()


PRINT_SET_CHOICES = """
import collections, dataclasses, enum, functools, numpy as np, raypga
tags = set("abcdefgh")
Config = dataclasses.make_dataclass("Config", ["tags"], slots=True)
Pair = collections.namedtuple("Pair", "tags rank")
print(raypga.Categorical([
    tags, {"key": [frozenset(tags)]}, {frozenset(tags): 1}, {frozenset(tags), frozenset("xyz")}, {(t, 1) for t in tags},
    Config(tags), Pair(tags, 1), np.array([tags]), functools.partial(len, tags), set(enum.Enum("E", "A B C D")),
    {None, 1, 2, len, b"x"},
]))
"""


def test_categorical_repr_with_sets_does_not_depend_on_hash_seed():
    command = [sys.executable, "-c", PRINT_SET_CHOICES]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second and first.startswith(b"Categorical([{'a', 'b', 'c',")


def test_categorical_repr_keeps_order_of_numeric_sets_and_dicts():
    choices = [{8, 10, 3}, frozenset({(2, 1), (1, 0)}), {"b": 1, "a": 2}, "{b, a}", set()]
    assert repr(Categorical(choices)) == f"Categorical({choices!r})"
