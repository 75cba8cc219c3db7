import numba
import numpy as np
import pytest
from scipy.cluster import hierarchy

import raypga
from raypga.algorithms.base import ProblemInfo
from raypga.core.deme import EVALUATED_COUNT, GENERATION
from raypga.core.engine import NO_LIMIT, EngineLimits, advance_deme
from raypga.core.population import Population
from raypga.core.rng import create_rng
from raypga.errors import UsageError
from raypga.jit.function_pointers import get_kernel_address
from raypga.operators import linkage

INLINE_KEYWORDS = {"algorithm": raypga.GOM(), "backend": "inline", "workers": 1, "seed": 1}


@numba.njit
def compute_traps(x, blocks, optimal_value):
    """A block scores best if all its genes equal `optimal_value`; otherwise each matching gene lowers its score."""
    total = 0
    for block in blocks:
        match_count = 0
        for gene in block:
            match_count += x[gene] == optimal_value
        total += match_count if match_count == len(block) else len(block) - 1 - match_count
    return total


def create_shuffled_blocks(gene_count, block_size):
    return np.random.default_rng(0).permutation(gene_count).reshape(-1, block_size)


def compute_entropy(*columns):
    probabilities = np.unique(np.stack(columns), axis=1, return_counts=True)[1] / len(columns[0])
    return -probabilities @ np.log(probabilities)


@pytest.mark.parametrize(
    ("kernel", "value_count"), [(linkage.compute_bit_similarity, 2), (linkage.compute_label_similarity, 256)]
)
@pytest.mark.parametrize("population_size", [20, 64, 150])
def test_similarity_equals_mutual_information_over_joint_entropy(kernel, value_count, population_size):
    labels = np.random.default_rng(0).choice([0, 1, value_count - 1], (9, population_size)).astype(np.uint8)
    gene_indices, out = np.array([7, 0, 3, 4, 8], np.int32), np.zeros((5, 5), np.float32)
    frequencies = np.arange(1, population_size + 1)
    kernel(labels, gene_indices, np.r_[0, frequencies * np.log(population_size / frequencies)], out)
    for i, j in zip(*np.nonzero(1 - np.eye(5)), strict=True):
        a, b = labels[gene_indices[i]], labels[gene_indices[j]]
        assert out[i, j] == pytest.approx(
            (compute_entropy(a) + compute_entropy(b)) / compute_entropy(a, b) - 1, abs=1e-6
        )


@pytest.mark.parametrize("count", [2, 3, 40])
def test_clusters_match_scipy_average_linkage(count):
    noise = np.random.default_rng(count).random((count, count))
    similarity = ((noise + noise.T) / 2).astype(np.float32)
    tree = hierarchy.linkage(1.0 - similarity[np.triu_indices(count, 1)], "average")
    expected = [sorted(node.pre_order()) for node in hierarchy.to_tree(tree, rd=True)[1][:-1]]
    gene_indices, spans = np.arange(count, dtype=np.int32), np.zeros((2 * count, 2), np.int32)
    span_count = linkage.cluster_genes(similarity, gene_indices, spans, 0)
    assert sorted(sorted(gene_indices[start:end]) for start, end in spans[:span_count]) == sorted(expected)


def learn_subsets(labels, should_group_by_pattern):
    gene_indices = np.zeros(len(labels), np.int32)
    address = get_kernel_address(
        linkage.compute_bit_similarity, labels, gene_indices, np.zeros(0), np.zeros((0, 0), np.float32)
    )
    model = linkage.LinkageModel(address, gene_indices, np.zeros((2 * len(gene_indices), 2), np.int32))
    span_count = linkage.learn_linkage(model, labels, should_group_by_pattern, create_rng(0))
    return {frozenset(gene_indices[start:end].tolist()) for start, end in model.spans[:span_count]}


def test_dependent_genes_are_grouped_and_constant_genes_omitted():
    blocks, labels = create_shuffled_blocks(40, 4), np.ones((40, 50), np.uint8)
    labels[blocks[2:]] = np.random.default_rng(1).integers(2, size=(8, 1, 50))
    labels[::2] ^= 1
    subsets = learn_subsets(labels, False)
    assert {subset for subset in subsets if len(subset) <= 4} == set(map(frozenset, blocks[2:].tolist()))
    assert set().union(*subsets) == set(blocks[2:].ravel())


@pytest.mark.parametrize("should_group_by_pattern", [False, True])
def test_windows_of_long_genome_preserve_almost_every_block(should_group_by_pattern):
    gene_count = linkage.MAX_TREE_GENES + 452
    blocks = create_shuffled_blocks(gene_count, 5) if should_group_by_pattern else np.arange(gene_count).reshape(-1, 5)
    labels = np.zeros((gene_count, 64), np.uint8)
    labels[blocks] = np.random.default_rng(1).integers(2, size=(len(blocks), 1, 64))
    subsets = learn_subsets(labels, should_group_by_pattern)
    assert sum(frozenset(block) not in subsets for block in blocks.tolist()) <= 2  # One block per window boundary.
    assert max(map(len, subsets)) < linkage.MAX_TREE_GENES


def test_shuffled_binary_traps_are_solved_without_known_linkage():
    result = raypga.maximize(
        compute_traps,
        raypga.Binary(200),
        args=(create_shuffled_blocks(200, 5), 1),
        target=200,
        max_evaluations=300_000,
        **INLINE_KEYWORDS,
    )
    assert result.stop == "target"
    assert result.x.all()


def test_shuffled_integer_traps_are_solved():
    space = raypga.Integer(-1, 1, 60)
    result = raypga.maximize(
        compute_traps,
        space,
        args=(create_shuffled_blocks(60, 3), -1),
        target=60,
        max_evaluations=300_000,
        **INLINE_KEYWORDS,
    )
    assert (result.x == -1).all()


@pytest.mark.parametrize(
    "space", [raypga.Binary(1), raypga.Binary(70), raypga.Integer([0, 3, -9, 0, 0], [1, 3, 40, 2, 255])]
)
def test_candidates_are_valid_and_new_and_scores_never_worsen(space):
    model, empty_population = (
        raypga.Islands(1, 12),
        Population(np.zeros((0, space.word_count), np.uint64), np.zeros((0, 2))),
    )
    deme, bound_algorithm = model.create_state(
        0, raypga.GOM(), ProblemInfo(space), np.random.SeedSequence(0), empty_population
    )
    limits = EngineLimits(50, NO_LIMIT, NO_LIMIT, 2, -np.inf, np.zeros(1, np.int64))
    weights, previous_scores = np.random.default_rng(0).normal(size=space.gene_count), deme.scores.copy()
    while batch_size := advance_deme(deme, bound_algorithm, limits, 0, (), None):
        candidates, xs = deme.candidates[:batch_size], space.decode_batch(deme.candidates[:batch_size])
        np.testing.assert_array_equal([space.encode(x) for x in xs], candidates)
        if bound_algorithm.state.counters.any():
            assert (candidates != deme.genomes[bound_algorithm.state.active_rows[:batch_size]]).any(axis=1).all()
        assert (deme.scores <= previous_scores).all()
        previous_scores = deme.scores.copy()
        deme.candidate_scores[:batch_size] = np.c_[np.zeros(batch_size), np.sin(xs @ weights)]
        deme.counters[EVALUATED_COUNT] = batch_size
    assert deme.counters[GENERATION] < 50
    assert (deme.genomes == deme.genomes[0]).all()


def test_constrained_categorical_search_reaches_feasible_optimum():
    space = {f"part{index}": raypga.Categorical(["oak", "elm", "ash"]) for index in range(8)}
    result = raypga.maximize(
        lambda x: sum({"oak": 3, "elm": 2, "ash": 0}[material] for material in x.values()),
        space,
        constraints=lambda x: list(x.values()).count("oak") - 3,
        max_evaluations=2000,
        **INLINE_KEYWORDS,
    )
    assert (result.fun, result.feasible) == (3 * 3 + 5 * 2, True)


def test_run_resumed_mid_generation_equals_uninterrupted_run(tmp_path):
    def run_search(**keywords):
        model = raypga.Islands(2, 20, "ring", epoch=1)
        return raypga.maximize(
            compute_traps,
            raypga.Binary(60),
            args=(create_shuffled_blocks(60, 5), 1),
            model=model,
            **INLINE_KEYWORDS,
            **keywords,
        )

    uninterrupted = run_search(max_generations=3)
    interrupted = run_search(
        max_generations=3, checkpoint=tmp_path / "run", callback=lambda partial_result: partial_result.nfev > 2500
    )
    resumed = run_search(max_generations=3, checkpoint=tmp_path / "run")
    assert interrupted.nfev < resumed.nfev == uninterrupted.nfev
    np.testing.assert_array_equal(resumed.populations, uninterrupted.populations)


@pytest.mark.parametrize("space", [raypga.Real(0, 1, 3), raypga.Integer(0, 256, 3), raypga.Permutation(4)])
def test_unsupported_space_raises_usage_error(space):
    with pytest.raises(UsageError, match="GOM requires Binary"):
        raypga.minimize(sum, space, **INLINE_KEYWORDS)
