import numpy as np
import pytest

from raypga.core import pareto, sorting
from raypga.core.population import Population
from raypga.search.archive import DEFAULT_FRONT_SIZE, ParetoArchive, select_front_rows
from raypga.search.dominance import select_final_front
from raypga.search.history import compute_hypervolume
from raypga.search.hypervolume_subset import select_hypervolume_subset


def generate_tied_scores(count, objective_count, level_count, seed=0):
    """Return scores with ties, duplicates, violations, infinities and one failed evaluation."""
    rng = np.random.default_rng(seed)
    scores = rng.integers(level_count, size=(count, 1 + objective_count)) - level_count / 2
    scores[:, 0] = rng.choice([0, 0, 0, 0, 1e-12, 2e-12, 1e20], count)
    scores[:, 1:][rng.random((count, objective_count)) < 0.02] = np.inf
    scores[:, 1:][rng.random((count, objective_count)) < 0.002] = -np.inf
    scores[count // 2] = np.inf
    return scores


def compute_naive_fronts(scores):
    """Repeatedly remove the non-dominated rows. Among equal rows, the earlier one dominates."""
    row_scores, other_scores = scores[:, None], scores[None]
    is_earlier = np.tri(len(scores), k=-1, dtype=bool).T
    dominates = (row_scores <= other_scores).all(axis=2) & ((row_scores < other_scores).any(axis=2) | is_earlier)
    dominates |= row_scores[..., 0] < other_scores[..., 0]
    front_indices = np.full(len(scores), -1)
    while (is_unassigned := front_indices < 0).any():
        front_indices[is_unassigned & ~dominates[is_unassigned].any(axis=0)] = front_indices.max() + 1
    return front_indices


def assign_fronts(kernel, scores):
    order, front_indices = np.lexsort(scores.T[::-1]).astype(np.int32), np.zeros(len(scores), np.int32)
    kernel(scores, order, front_indices)
    return front_indices[order.argsort()]


def generate_sphere_front(count, objective_count, seed=0):
    points = abs(np.random.default_rng(seed).normal(size=(count, objective_count)))
    return np.c_[np.zeros(count), points / np.linalg.norm(points, axis=1, keepdims=True)]


def create_population(scores):
    scores = np.array(scores, float)
    return Population(scores.view(np.uint64).copy(), scores)


@pytest.mark.parametrize("count", [1, 2, 33, 512, 1500])
@pytest.mark.parametrize("level_count", [3, 10**12])
def test_row_sort_matches_lexsort(count, level_count):
    scores, rows = generate_tied_scores(count, 3, level_count), np.arange(count, dtype=np.int32)
    np.testing.assert_array_equal(sorting.sort_rows(scores, rows, 0, 3), np.lexsort(scores.T[::-1]))
    np.testing.assert_array_equal(sorting.sort_rows(scores, rows, 2, 2), scores[:, 2].argsort(kind="stable"))


@pytest.mark.parametrize("objective_count", [2, 3, 4, 6])
@pytest.mark.parametrize("count", [1, 2, 7, 64, 300])
@pytest.mark.parametrize("level_count", [4, 1000])
def test_fronts_match_naive_reference(objective_count, count, level_count):
    scores = generate_tied_scores(count, objective_count, level_count)
    expected = compute_naive_fronts(scores)
    for kernel in [pareto.assign_fronts_by_bisection] * (objective_count <= 3) + [pareto.assign_fronts_by_pairs] * (
        objective_count >= 3
    ):
        np.testing.assert_array_equal(assign_fronts(kernel, scores), expected)
    for max_count in (1, count // 2 + 1, count):
        rows, nondominated_count = pareto.rank_by_front(scores, max_count, False)
        assert len(set(rows)) == max_count
        np.testing.assert_array_equal(expected[rows], np.sort(expected)[:max_count])
        assert nondominated_count == (expected[rows] == 0).sum()


@pytest.mark.parametrize("level_count", [12, 1000])
def test_bisection_and_pairwise_fronts_match_on_large_population(level_count):
    scores = generate_tied_scores(5000, 3, level_count)
    np.testing.assert_array_equal(
        assign_fronts(pareto.assign_fronts_by_bisection, scores), assign_fronts(pareto.assign_fronts_by_pairs, scores)
    )


@pytest.mark.parametrize("objective_count", [2, 3, 5])
@pytest.mark.parametrize("count", [400, 2500])
def test_truncated_front_keeps_extremes_and_beats_random_subset(objective_count, count):
    scores = generate_sphere_front(count, objective_count)
    selected = scores[select_front_rows(scores, 40)]
    assert len(np.unique(selected, axis=0)) == 40
    np.testing.assert_array_equal(selected.min(axis=0), scores.min(axis=0))
    reference = [1.1] * objective_count
    assert compute_hypervolume(selected[:, 1:], reference) > compute_hypervolume(scores[:40, 1:], reference)


def test_truncation_is_invariant_to_objective_scale():
    scores = generate_sphere_front(300, 3)
    np.testing.assert_array_equal(
        select_front_rows(scores, 50), select_front_rows(scores * [1, 2.0**-200, 1, 2.0**300], 50)
    )


def test_outlier_does_not_reduce_diversity_of_other_points():
    scores = generate_sphere_front(400, 2)
    with_outlier = np.r_[scores, [[0, -1e-9, 1e9]]]
    baseline_volume, outlier_volume = (
        compute_hypervolume(rows[select_front_rows(rows, 20), 1:], [1.1, 1.1]) for rows in (scores, with_outlier)
    )
    assert outlier_volume > 0.99 * baseline_volume


def test_merge_keeps_nondominated_points_and_returns_same_archive_if_unchanged():
    archived = create_population([[0, 1, 4], [0, 3, 2]])
    assert (
        ParetoArchive().merge_populations(archived, [create_population([[0, 1, 4], [0, 3, 3], [0.1, 0, 0]])])
        is archived
    )
    merged = ParetoArchive().merge_populations(archived, [create_population([[0, 2, 2], [0, 0, 9]])])
    assert merged.scores.tolist() == [[0, 0, 9], [0, 1, 4], [0, 2, 2]]
    np.testing.assert_array_equal(merged.genomes.view(float), merged.scores)
    assert (
        len(ParetoArchive().merge_populations(archived, [create_population(generate_sphere_front(1000, 2))]).scores)
        == DEFAULT_FRONT_SIZE
    )


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_front_improves_only_with_better_values_more_points_or_less_violation(unit):
    front = generate_sphere_front(100, 3) * unit
    for after, expected in [
        (front, False),
        (front * (1 - 1e-5), False),
        (front * 0.99, True),
        (front * 1.01, False),
        (generate_sphere_front(101, 3) * unit, True),
        (front / 2 + [1, 0, 0, 0], False),
    ]:
        assert ParetoArchive().has_improved(create_population(front), create_population(after)) == expected
    assert ParetoArchive().has_improved(create_population([[2, 0, 0]]), create_population([[1, 5, 5]]))


def test_first_feasible_front_sets_reference_point():
    pilot = np.array([[1, -4, -6], [np.inf] * 3])
    first = ParetoArchive().get_history_columns(create_population([[1, -4, -6]]), -np.ones(2), {}, pilot)
    second = ParetoArchive().get_history_columns(create_population([[0, -2, -2]]), -np.ones(2), first, pilot)
    third = ParetoArchive().get_history_columns(
        create_population([[0, -3, -1], [0, -2, -2]]), -np.ones(2), second, pilot
    )
    assert [row["hypervolume"] for row in (first, second, third)] == [0, 2, 3]
    assert (third["best"], third["reference_0"], third["reference_1"]) == (3, 1, 0)


def test_five_objective_hypervolume_approximates_exact_value():
    import moocore

    units = np.array([1, 1e3, 1e-3, 1, 5])
    values = generate_sphere_front(60, 5)[:, 1:] * units
    exact = moocore.hypervolume(values, ref=1.5 * units)
    assert compute_hypervolume(values, list(1.5 * units)) == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("objective_count", [4, 7])
def test_elimination_matches_naive_reference(objective_count):
    scores = generate_sphere_front(60, objective_count)
    points = pareto.normalize_objectives(scores, np.arange(60, dtype=np.int32))[:, :60].T.astype(float)
    terms = (1e-5 + (np.maximum(points[None] - points[:, None], 0) ** 2).sum(axis=2)) ** -2 * ~np.eye(60, dtype=bool)
    protected = set((points + 0.03 * points.sum(axis=1, keepdims=True)).argmin(axis=0).tolist())
    remaining = list(range(60))
    while len(remaining) > 20:
        remaining.remove(max(remaining, key=lambda row: (row not in protected, terms[row, remaining].sum())))
    assert sorted(select_front_rows(scores, 20)) == remaining


@pytest.mark.parametrize("objective_count", [2, 3])
def test_hypervolume_subset_is_as_good_as_exact_greedy_selection(objective_count):
    scores, reference = generate_sphere_front(150, objective_count), [1.1] * objective_count
    greedy_rows = list(scores[:, 1:].argmin(axis=0))
    while len(greedy_rows) < 20:
        greedy_rows.append(
            max(range(150), key=lambda row: compute_hypervolume(scores[[*greedy_rows, row], 1:], reference))
        )
    selected = scores[select_hypervolume_subset(scores * [1, 1e-6, 1e6, 1][: 1 + objective_count], 20)]
    assert len(np.unique(selected, axis=0)) == 20
    np.testing.assert_array_equal(selected.min(axis=0), scores.min(axis=0))
    expected_volume = compute_hypervolume(scores[greedy_rows, 1:], reference)
    assert compute_hypervolume(selected[:, 1:], reference) > 0.999 * expected_volume


@pytest.mark.parametrize("objective_count", [2, 3, 5])
@pytest.mark.parametrize("max_count", [1, 2, 7, 600])
def test_final_front_is_undominated_with_ties_and_infinities(objective_count, max_count):
    scores = np.r_[
        generate_sphere_front(300, objective_count).round(2), generate_tied_scores(50, objective_count, 4) + 3
    ]
    scores[:2, 1:3], scores[:, 0] = [[np.inf, -1], [-np.inf, 1e300]], scores[:, 0] > 0
    front = select_final_front(create_population(scores[:5]), [create_population(scores[5:])], max_count).scores
    expected = set(map(tuple, scores[compute_naive_fronts(scores) == 0]))
    assert len(set(map(tuple, front)) & expected) == len(front) == min(max_count, len(expected))
