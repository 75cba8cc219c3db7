"""The cost cache on disk."""

import json
import logging
import os

import numpy as np
import pytest

import raypga
from raypga import Real
from raypga.planning import cost_cache
from raypga.runtime.calibration import estimate_evaluation_costs

BOX = Real(-5, 5, size=3)


def compute_sphere(x):
    return x @ x


def test_cost_cache_evicts_least_recently_used_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPGA_CACHE_DIR", str(tmp_path))
    directory = tmp_path / "costs"
    directory.mkdir()
    keys = [f"{index:032x}" for index in range(1100)]
    for age, name in enumerate(["notes", *keys]):
        (directory / f"{name}.json").write_text('{"t_f": 0.001}')
        os.utime(directory / f"{name}.json", (age, age))
    cost_cache.load_cached_costs(keys[0])
    cost_cache.update_cached_costs("f" * 32, {"t_f": 1e-3}, {})
    remaining = {path.stem for path in directory.iterdir()}
    assert len(remaining) <= 1000
    assert {"notes", keys[0], keys[-1], "f" * 32} <= remaining
    assert keys[1] not in remaining


@pytest.mark.parametrize(
    "entry",
    [
        {"startup": 1.0},
        {"generations": 5},
        {"t_f_spread": "high"},
        {"t_f_spread": -1},
        {"t_f_spread": float("nan")},
        {"t_c": float("inf")},
        {"t_c": True},
        {"t_f": 10**400},
    ],
    ids=lambda entry: str(entry)[:30],
)
def test_invalid_cost_cache_entry_is_ignored(tmp_path, monkeypatch, entry):
    monkeypatch.setenv("RAYPGA_CACHE_DIR", str(tmp_path))
    raypga.plan(compute_sphere, BOX, workers=1)
    (path,) = (tmp_path / "costs").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | entry))
    assert cost_cache.load_cached_costs(path.stem) == {}
    assert raypga.minimize(compute_sphere, BOX, workers=1, max_evaluations=50).nfev == 50


def test_run_needs_no_home_directory(monkeypatch):
    pwd = pytest.importorskip("pwd")
    for name in ("RAYPGA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)  # A container's user, who is not in /etc/passwd.
    assert raypga.minimize(compute_sphere, BOX, workers=1, max_evaluations=50).nfev == 50


def test_cached_cost_is_replaced_only_at_threefold_difference(tmp_path, monkeypatch, caplog):
    def update_t_f(*milliseconds):
        measured, interquartile_range = estimate_evaluation_costs(np.array(milliseconds) / 1e3)
        return cost_cache.update_cached_costs("key", measured, {}, interquartile_range)["t_f"]

    monkeypatch.setenv("RAYPGA_CACHE_DIR", str(tmp_path))
    with caplog.at_level(logging.INFO, "raypga"):
        first = update_t_f(90, 1, 1, 1, 1, 1, 1, 1)
        assert first == pytest.approx(1e-3, rel=0.1)
        assert update_t_f(*[2.5] * 8) == update_t_f(*[0.4] * 8) == update_t_f(1, 1, 1, 1, 9, 9, 9, 9) == first
        assert not caplog.records
        assert update_t_f(*[4] * 8) == update_t_f(*[2] * 8) == pytest.approx(4e-3, rel=0.1)
    assert len(caplog.records) == 1
