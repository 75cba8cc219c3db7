"""With a checkpoint, no recorded evaluation is paid for twice."""

import itertools
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import raypga
from raypga import CheckpointError, Result

BOX = raypga.Real(-5, 5, size=3)
MODELS = {"stream": None, "islands": raypga.Islands(2, 8, epoch=2)}


class Simulator:
    def __init__(self, log_path, offset=0.0):
        self.log_path, self.offset = log_path, offset

    def __call__(self, x):
        time.sleep(0.006)
        with open(self.log_path, "a") as log:
            print(x.tobytes().hex(), file=log)
        return {"fun": float(x @ x) + self.offset, "first": x[0]}


def run_search(directory, offset=0.0, **keywords):
    keywords = {"seed": 1, "max_evaluations": 60, "checkpoint": directory / "run", "backend": "inline"} | keywords
    return raypga.minimize(Simulator(directory / "calls", offset), BOX, **keywords)


def read_calls(directory):
    return (directory / "calls").read_text().split()


def run_until_killed(directory, call_count, **keywords):
    """Run in a child process that ends without any clean-up, at the start of the call after `call_count` calls."""
    if not (process_id := os.fork()):
        counter, call = itertools.count(), Simulator.__call__
        Simulator.__call__ = lambda self, x: os._exit(9) if next(counter) == call_count else call(self, x)
        try:
            run_search(directory, **keywords)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 9


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_killed_runs_lose_no_evaluation(name, tmp_path):
    expected = run_search(tmp_path, model=MODELS[name], checkpoint=None)
    expected_calls = read_calls(tmp_path)
    (tmp_path / "calls").unlink()
    for call_count in (2, 9, 17, 20):
        run_until_killed(tmp_path, call_count, model=MODELS[name])
        stored = Result.load(tmp_path / "run")
        assert stored.stop is None and stored.fun == stored.evaluations["fun"].min() == stored.x @ stored.x
        assert set(stored.evaluations["first"]) == {np.frombuffer(bytes.fromhex(x))[0] for x in read_calls(tmp_path)}
    result = run_search(tmp_path, model=MODELS[name])
    assert (result.fun, result.nfev) == (expected.fun, expected.nfev) == (expected.fun, len(result.evaluations["fun"]))
    assert set(read_calls(tmp_path)) == set(expected_calls)
    assert len(read_calls(tmp_path)) <= len(expected_calls) + 4 * 3  # Each resume checks three genomes.
    with pytest.raises(CheckpointError, match="another run"):
        run_search(tmp_path, offset=1.0, model=MODELS[name])


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_journal_of_another_function_is_rejected_before_the_first_checkpoint(tmp_path):
    run_until_killed(tmp_path, 3)
    with pytest.raises(CheckpointError, match="another run"):
        run_search(tmp_path, offset=1.0)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("noisy", [None, True])
def test_finished_run_resumes_without_a_call(name, noisy, tmp_path):
    expected = run_search(tmp_path, model=MODELS[name], noisy=noisy)
    call_count = len(read_calls(tmp_path))
    for result in (run_search(tmp_path, model=MODELS[name], noisy=noisy), Result.load(tmp_path / "run")):
        assert (result.fun, result.nfev, result.stop) == (expected.fun, expected.nfev, expected.stop)
        np.testing.assert_equal(result.evaluations, expected.evaluations)
    assert len(read_calls(tmp_path)) == call_count


FINGERPRINT_SCRIPT = """
import sys, time, raypga
SCALE, calls = float(sys.argv[2]), []
def scale_value(value):
    return SCALE * value
def simulate(x):
    calls.append(x)
    time.sleep(0.006)
    return scale_value(x * x)
raypga.minimize(simulate, raypga.Real(1, 2), max_evaluations=20, checkpoint=sys.argv[1], backend="inline")
print(len(calls))
"""


def test_fingerprint_ignores_a_log_and_notices_a_changed_global(tmp_path):
    commands = ([sys.executable, "-c", FINGERPRINT_SCRIPT, tmp_path / "run", scale] for scale in "112")
    first, second, third = (subprocess.run(command, capture_output=True, text=True) for command in commands)
    assert (first.stdout, second.stdout) == ("20\n", "0\n") and "belongs to another run" in third.stderr


@pytest.mark.parametrize("damage", [lambda data: data[:-7], lambda data: data + b"\x05", lambda data: data + bytes(99)])
def test_torn_last_record_is_replaced(damage, tmp_path):
    run_search(tmp_path, max_evaluations=30)
    journal = tmp_path / "run.journal"
    journal.write_bytes(damage(journal.read_bytes()))
    assert (stored_count := len(Result.load(tmp_path / "run").evaluations["fun"])) >= 29
    run_search(tmp_path, max_evaluations=40)
    assert len(Result.load(tmp_path / "run").evaluations["fun"]) == stored_count + 10


def test_damaged_record_does_not_hide_the_later_ones(tmp_path, caplog):
    run_search(tmp_path, max_evaluations=30)
    journal = tmp_path / "run.journal"
    journal.write_bytes(journal.read_bytes().replace(b"start_seconds", b"start_sekonds", 1))
    assert len(Result.load(tmp_path / "run").evaluations["fun"]) == 29 and "damaged record" in caplog.text


def test_new_checkpoint_does_not_use_an_old_journal(tmp_path):
    run_search(tmp_path, max_evaluations=20)
    (tmp_path / "run").unlink()
    result = run_search(tmp_path, offset=5.0, max_evaluations=20)
    assert result.fun >= 5 and len(Result.load(tmp_path / "run").evaluations["fun"]) == 20


def test_other_file_at_the_journal_path_is_kept(tmp_path):
    (tmp_path / "run.journal").write_text("my notes")
    with pytest.raises(CheckpointError, match="not a raypga journal"):
        run_search(tmp_path)
    assert (tmp_path / "run.journal").read_text() == "my notes"


def test_result_can_be_loaded_during_the_run(tmp_path):
    counts = []
    run_search(
        tmp_path, callback=lambda _: counts.append((Result.load(tmp_path / "run").nfev, len(read_calls(tmp_path))))
    )
    assert len(counts) > 3 and all(stored_count == call_count for stored_count, call_count in counts)


def test_cheap_fitness_has_no_journal(tmp_path):
    result = raypga.minimize(lambda x: x @ x, BOX, max_evaluations=300, checkpoint=tmp_path / "run", backend="inline")
    assert os.listdir(tmp_path) == ["run"] and Result.load(tmp_path / "run").fun == result.fun


class Model:
    def __init__(self, offset):
        self._offset = offset

    def run_simulation(self, x):
        time.sleep(0.006)
        return float(x @ x) + self._offset


@pytest.mark.parametrize("form", ["closure", "args", "method", "list"])
def test_finished_run_of_edited_code_is_rejected(form, tmp_path):
    def run_model(offset):
        model, steps = Model(offset), [(lambda x: x @ x + 1) if offset else (lambda x: x @ x)]
        f, args = {
            "closure": (lambda x: model.run_simulation(x), ()),
            "args": (lambda x, item: item.run_simulation(x), (model,)),
            "method": (model.run_simulation, ()),
            "list": (lambda x: Model(0).run_simulation(0 * x) + steps[0](x), ()),
        }[form]
        return raypga.minimize(f, BOX, args=args, max_evaluations=12, checkpoint=tmp_path / "run", backend="inline")

    assert run_model(0).fun == (resumed := run_model(0)).fun and resumed.replayed == 0
    with pytest.raises(CheckpointError, match="another run"):
        run_model(1)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("budget", [30, 90])
def test_resume_with_another_budget_keeps_every_journalled_evaluation(name, budget, tmp_path):
    run_until_killed(tmp_path, 50, model=MODELS[name])
    result = run_search(tmp_path, model=MODELS[name], max_evaluations=budget)
    assert result.fun == result.evaluations["fun"].min()
    assert len(result.evaluations["fun"]) <= max(50, budget) and len(read_calls(tmp_path)) <= max(50, budget) + 3
