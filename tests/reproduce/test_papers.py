"""Simulations against the published theory, on the papers' 20x4 trap."""

import csv

import numpy as np
import pytest

from raypga import Islands, MasterSlave, UsageError, theory
from raypga.reproduce import NAMES, reproduce
from raypga.reproduce.quality import DEGREE_TWO_TOPOLOGIES, compute_quality_rows
from raypga.reproduce.runs import PAPERS_GA, RUIN_PARAMETERS, TRAP, create_solver, simulate_epochs

RUN_COUNT = 100


@pytest.mark.parametrize("size", [64, 100, 200, 400])
def test_single_population_quality_matches_gamblers_ruin(size):
    actual = simulate_epochs(4, size, "isolated", 1, RUN_COUNT).quality[0]
    assert actual == pytest.approx(theory.success_probability(n=size, **RUIN_PARAMETERS), abs=0.04)


@pytest.mark.parametrize("size", [8, 24, 48])
def test_gamblers_ruin_underestimates_small_population_quality(size):
    actual = simulate_epochs(4, size, "isolated", 1, RUN_COUNT).quality[0]
    # 0.05 to 0.11 in an independent simulation, and two standard errors here are 0.01.
    assert 0.04 < actual - theory.success_probability(n=size, **RUIN_PARAMETERS) < 0.12


@pytest.mark.parametrize("size", [6, 30, 54, 102])
def test_later_epoch_quality_matches_effective_size(size):
    for row in compute_quality_rows("+1+2", size, RUN_COUNT)[1:]:
        assert row["quality_simulated"] == pytest.approx(row["quality_eq16"], abs=0.06)


def test_equal_degree_gives_equal_quality_after_two_epochs():
    actual = [simulate_epochs(8, 30, topology, 4, RUN_COUNT).quality[1] for topology in DEGREE_TWO_TOPOLOGIES]
    assert np.ptp(actual) < 0.02  # The true gap is about 0.01, and the standard error 0.005.
    assert simulate_epochs(8, 30, "+1", 4, RUN_COUNT).quality[1] < min(actual) - 0.05


def test_second_epoch_quality_increases_with_degree():
    isolated, sparse, full = (simulate_epochs(8, 32, name, 2, 40).quality for name in ("isolated", "+1+2", "full"))
    assert isolated[0] == isolated[1] == sparse[0] == full[0]
    assert full[1] > sparse[1] + 0.1 > isolated[1] + 0.2


def test_full_migration_every_generation_matches_single_population():
    def measure_quality(model, run_count):
        run = create_solver(TRAP, model, PAPERS_GA)
        return np.mean([TRAP.quality(np.concatenate(run(seed=seed).populations)).mean() for seed in range(run_count)])

    islands_quality = measure_quality(Islands(4, 32, "full", epoch=1), 60)
    # Migrants are copies, which adds drift: slightly below one population of the total size, far above one deme.
    assert islands_quality == pytest.approx(measure_quality(MasterSlave(128), 200), abs=0.08)
    assert islands_quality > measure_quality(MasterSlave(32), 200) + 0.25


def test_reproduce_writes_image_and_table_for_every_name(tmp_path):
    written_paths = reproduce(None, tmp_path / "new" / "directory", runs=1)
    assert [path.name for path in written_paths] == [f"{name}.{suffix}" for name in NAMES for suffix in ("png", "csv")]
    for image_path, table_path in zip(written_paths[::2], written_paths[1::2], strict=True):
        assert image_path.read_bytes().startswith(b"\x89PNG")
        rows = list(csv.DictReader(table_path.read_text().splitlines()))
        assert len(rows) >= 7
        assert all(any(row[name] for row in rows) for name in rows[0])


def test_reproduce_rejects_invalid_name_or_directory_before_writing(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'cellular'"):
        reproduce(["fig6", "celular"], tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="writable directory"):
        reproduce("fig6", tmp_path / "file")
