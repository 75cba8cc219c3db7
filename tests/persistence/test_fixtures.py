"""Files that earlier releases stored open whole and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.stored_cases import CASES, summarize_result

import raypga

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
CHECKPOINTS = sorted(FIXTURE_DIRECTORY.glob("format_*/*.checkpoint"))


def copy_checkpoint(name, directory):
    return shutil.copyfile(FIXTURE_DIRECTORY / "format_1" / f"{name}.checkpoint", directory / "run")


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_files_open_and_resume(path, tmp_path, caplog):
    case, expected = CASES[path.stem], json.loads(path.with_suffix(".expected.json").read_text())
    stored = raypga.Result.load(path.with_suffix(".result"))
    assert summarize_result(stored) == expected
    plan = raypga.Plan.from_json(path.with_suffix(".plan.json").read_text())
    assert plan == stored.plan
    assert case.run(plan=plan, max_evaluations=100).nfev == 100

    checkpoint = shutil.copyfile(path, tmp_path / "run")
    if stored.evaluations:
        shutil.copyfile(f"{path}.journal", tmp_path / "run.journal")
        np.testing.assert_equal(raypga.Result.load(checkpoint).evaluations, stored.evaluations)
    repeated = summarize_result(case.run(checkpoint=checkpoint, max_evaluations=case.max_evaluations))
    varying_keys = {"x", "fun", "best_history"} if stored.noisy or case.problem.objectives > 1 else set()
    for key in expected.keys() - varying_keys:
        assert repeated[key] == expected[key], key

    extended = case.run(checkpoint=shutil.copyfile(path, checkpoint), max_evaluations=case.max_evaluations + 200)
    assert expected["nfev"] < extended.nfev <= case.max_evaluations + 200
    assert extended.history["evaluations"][0] == stored.history["evaluations"][0]
    if not varying_keys:
        assert (extended.violation, case.problem.sign * extended.fun) <= (
            stored.violation,
            case.problem.sign * stored.fun,
        )
    assert "restarts" not in caplog.text


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("diagonal-cmaes", {"algorithm": raypga.CMAES(step=0.3, diagonal=True)}, "its algorithm"),
        ("diagonal-cmaes", {"algorithm": None}, "its algorithm"),
        ("reals", {"algorithm": raypga.DE()}, "its algorithm"),
        ("cooling", {"model": raypga.Cellular((5, 6))}, "its model"),
        ("quality", {"quality": 0.7}, "its quality"),
        ("reals", {"seed": 4}, "its seed"),
    ],
)
def test_format_1_checkpoint_of_another_call_is_rejected(name, change, message, tmp_path):
    with pytest.raises(raypga.CheckpointError, match=message):
        CASES[name].run(checkpoint=copy_checkpoint(name, tmp_path), **change)
