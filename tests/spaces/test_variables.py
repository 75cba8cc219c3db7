"""Steps, shapes, subsets, repeated items, conditional variables, constants, and dicts as records."""

import itertools
import pickle

import numba
import numpy as np
import pytest
import scipy.stats

import raypga
from raypga import Binary, Categorical, Integer, Permutation, Real, Subset, UsageError
from raypga.evaluation.compiled_evaluator import link_evaluator
from raypga.evaluation.spec import EvaluationSpec
from raypga.spaces import convert_space
from raypga.spaces.permutation import sort_keys
from raypga.spaces.record import create_record_layout, decode_record, enable_records

INLINE = {"backend": "inline", "seed": 1}
KERNEL = Categorical([{"kind": "a"}, {"kind": "b", "order": Categorical([None, Integer(1, 3)]), "sizes": [1, 2]}])
FINITE_SPACES = [
    (Real(0.1, 0.75, step=0.2), [0.1, 0.3, 0.5, 0.7]),
    (Integer(-3, 10, step=5), [-3, 2, 7]),
    (Integer(1, 6, log=True), [1, 2, 3, 4, 5, 6]),
    (Subset(5, 3), [list(item) for item in itertools.combinations(range(5), 3)]),
    (Subset(3, 3), [[0, 1, 2]]),
    (Permutation([7, 7, 2]), [[7, 7, 2], [7, 2, 7], [2, 7, 7]]),
    (Permutation(items=["a", "b", "a"]), [list("aab"), list("aba"), list("baa")]),
    (Binary((2, 1)), [[[a], [b]] for a in (0, 1) for b in (0, 1)]),
    (Categorical(["u", "v"], (1, 2)), [[[a, b]] for a in "uv" for b in "uv"]),
    (Integer([[0], [5]], [[1], [5]]), [[[0], [5]], [[1], [5]]]),
    (KERNEL, [{"kind": "a"}, *({"kind": "b", "order": order, "sizes": [1, 2]} for order in (None, 1, 2, 3))]),
    ({"p": Permutation([1, 1, 2]), "c": 4}, [{"p": p, "c": 4} for p in ([1, 1, 2], [1, 2, 1], [2, 1, 1])]),
    ({"a": ["x", None], "b": {"c": "k"}}, [{"a": a, "b": {"c": "k"}} for a in ("x", None)]),
]


def convert_to_lists(x):
    if isinstance(x, dict):
        return {name: convert_to_lists(value) for name, value in x.items()}
    return x.tolist() if isinstance(x, np.ndarray | np.generic) else x


def sample_any_genomes(space, count):
    """Include the genomes that operators can produce but `sample_genomes` does not, and those at the bounds."""
    rng = np.random.default_rng(0)
    genomes = space.sample_genomes(count, rng)
    if space.encoding != "numeric":
        return genomes
    return np.concatenate([rng.permuted(genomes, axis=0), np.array(space.gene_bounds[:2]).view(np.uint64)])


@pytest.mark.parametrize(("space", "members"), FINITE_SPACES, ids=lambda item: repr(item)[:40])
def test_canonical_genomes_correspond_to_members(space, members):
    space = pickle.loads(pickle.dumps(convert_space(space)))
    genomes = sample_any_genomes(space, 400)
    texts, canonical = [repr(convert_to_lists(x)) for x in space.decode(genomes)], space.canonicalize_genomes(genomes)
    assert set(texts) == set(map(repr, members))
    assert [repr(convert_to_lists(x)) for x in space.decode(canonical)] == texts
    assert len(np.unique(canonical, axis=0)) == space.count_genomes() == len(members)
    for member in members:
        assert convert_to_lists(space.decode(space.encode(member)[None])[0]) == member


@pytest.mark.parametrize(
    ("space", "x"),
    [
        (Real(0, 1, step=0.25), 0.3),
        (Integer(0, 9, step=3), 4),
        (Subset(5, 2), [1, 1]),
        (Subset(5, 2), [1, 5]),
        (Permutation([1, 1, 2]), [1, 2, 2]),
        (Real(0, 1, (2, 3)), np.zeros((3, 2))),
        (KERNEL, {"kind": "a", "order": 1}),
        ({"a": Real(0, 1), "b": 2}, {"a": 0, "b": 3}),
    ],
    ids=repr,
)
def test_encode_rejects_nonmember(space, x):
    with pytest.raises(UsageError, match="not in the space"):
        convert_space(space).encode(x)


@pytest.mark.parametrize(
    ("create_space", "message"),
    [
        (lambda: Real(1, 2, log=True, step=0.1), "cannot be combined"),
        (lambda: Real(0, 1, step=0), "step=0"),
        (lambda: Real(0, 1, step=1e-30), "precision"),
        (lambda: Integer(0, 9, log=True), "above 0"),
        (lambda: Integer(0, 9, step=0.5), "step=0.5"),
        (lambda: Real(np.zeros((2, 3)), 1, size=(3, 2)), "disagree"),
        (lambda: Binary((3, 0)), r"size\[1\]=0"),
        (lambda: Subset(3, 4), "above size"),
        (lambda: Permutation([]), "empty"),
        (lambda: Permutation([Real(0, 1)]), "holds the space"),
        (lambda: Categorical([{"a": Real(0, 1)}], size=2), "size=2"),
        (lambda: Categorical([[Real(0, 1)]]), "in a list"),
        (lambda: {"a": 1}, "only constants"),
        (lambda: {"a": []}, r"space\['a'\].*empty"),
        (lambda: {"a": {"b": (0, 1)}}, r"space\['a'\]\['b'\].*Real\(low, high\)"),
        (lambda: {"a": {1, 2}}, "order is fixed"),
        (lambda: {"a": Real}, "Call it"),
        (lambda: {"a": scipy.stats.uniform()}, "distribution"),
    ],
)
def test_invalid_space_error_names_cause(create_space, message):
    with pytest.raises(UsageError, match=message):
        convert_space(create_space())


def test_log_integers_are_uniform_in_logarithm():
    space = Integer(1, 10**6, log=True)
    assert 500 < np.median(space.decode(space.sample_genomes(4000, np.random.default_rng(0)))) < 1000


def test_changing_one_gene_of_subset_exchanges_at_most_one_member():
    space, rng = Subset(12, 8), np.random.default_rng(0)
    genes = rng.integers(12, size=(300, 8)).astype(float)
    changed = np.column_stack([rng.integers(12, size=300), genes[:, 1:]])
    for before, after in zip(space.decode(genes.view(np.uint64)), space.decode(changed.view(np.uint64)), strict=True):
        assert len(set(before) - set(after)) <= 1


@pytest.mark.parametrize("size", [1, 2, 9, 70])
def test_sort_keys_matches_stable_argsort(size):
    rng, order = np.random.default_rng(size), np.empty(size, np.int64)
    for keys in (rng.random(size), rng.integers(3, size=size) / 2, (rng.permutation(size) + 0.5) / size):
        sort_keys(keys.view(np.uint64), order)
        np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


def test_record_holds_decoded_dict():
    variables = {"r": Real(-1, 1), "log": Real(1e-5, 1, (2, 2), log=True), "grid": Real(0, 1, step=0.1), "c": 2.5}
    variables |= {"n": Integer(1, 99, log=True), "m": Integer(0, 50, 3, step=7), "mask": Binary(3, bool)}
    variables |= {
        "name": ["relu", "tanh6"],
        "flag": [True, False],
        "items": Permutation([5, 5, 8]),
        "set": Subset(9, 4),
    }
    space = convert_space(variables | {"inner": {"order": Permutation(6), "pair": Categorical([(1, 2), (3, 4)])}})
    enable_records(space)
    genomes, dtype = sample_any_genomes(space, 50), space.create_dict().dtype
    layout, words = create_record_layout(space, dtype), np.zeros((1, dtype.itemsize // 8), np.int64)
    for row, x in enumerate(space.decode(genomes)):
        decode_record(layout, genomes, row, words)
        assert words.view(dtype)[0, 0] == pickle.loads(pickle.dumps(x)).create_record()


def compute_record_cost(x):
    return abs(x["rate"] - 0.5) + (x["kind"] == "b") + np.abs(x["inner"]["order"][0] - x["offset"]) + x["table"][1, 0]


def test_jitted_fitness_reads_dict_as_record():
    space = {"rate": Real(0, 1), "kind": ["a", "b"], "offset": 3, "inner": {"order": Permutation(5)}}
    space["table"], f = Integer(0, 9, (2, 2)), numba.njit(compute_record_cost)
    keywords = INLINE | {"algorithm": raypga.DE(), "max_evaluations": 300}
    compiled, plain = (raypga.minimize(function, space, **keywords) for function in (f, compute_record_cost))
    assert f(compiled.x) == compiled.fun == plain.fun
    assert convert_to_lists(compiled.x) == convert_to_lists(plain.x) and type(plain.x) is dict
    problem = raypga.Problem(f, space)
    enable_records(problem.space)
    assert link_evaluator(EvaluationSpec(problem), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("space", "message"), [({"a": KERNEL}, "conditional"), ({1: Real(0, 1)}, "strings"), ({"a": [None, 1]}, "numbers")]
)
def test_jitted_fitness_rejects_dict_without_record(space, message):
    with pytest.raises(UsageError, match=message):
        raypga.minimize(numba.njit(compute_record_cost), space, **INLINE)


def test_every_kind_of_fitness_receives_shape():
    def compute_cost(x):
        return abs(x[0, 2] - x[1, 0] - 0.25)

    space, keywords = Real(0, 1, (2, 3)), INLINE | {"algorithm": raypga.DE(), "max_evaluations": 200}
    results = [raypga.minimize(f, space, **keywords) for f in (compute_cost, numba.njit(compute_cost))]
    results.append(raypga.minimize(lambda xs: compute_cost(xs.transpose(1, 2, 0)), space, vectorized=True, **keywords))
    assert all(result.x.shape == (2, 3) and result.fun == results[0].fun for result in results)


@pytest.mark.parametrize(("space", "members"), [FINITE_SPACES[index] for index in (2, 3, 5, 10, 11)], ids=range(5))
def test_costly_search_evaluates_each_member_once_after_the_pilot(space, members):
    texts = []
    with raypga.Optimizer(space, seed=1, max_evaluations=200, noisy=False, algorithm=raypga.GA()) as optimizer:
        while candidate := optimizer.ask():
            texts.append(repr(convert_to_lists(candidate.x)))
            optimizer.tell(candidate, len(set(texts[-1])))
    assert len(texts) <= 8 + len(members)
