"""A fitness whose values in workers differ from those in the driver is detected and does not corrupt the result."""

import os
import time

import numpy as np
import pytest

import raypga
from raypga import EvaluationError
from raypga.backends import placement
from raypga.runtime.worker_check import WorkerCheck

BOX = raypga.Real(-5, 5, size=2)
KEYWORDS = {"seed": 1, "workers": 2, "max_evaluations": 60}


def create_process_dependent_fitness():
    caller_pid = os.getpid()

    def compute_distance(x):
        time.sleep(0.03)
        offset = x - 3 * (os.getpid() == caller_pid)
        return offset @ offset

    return compute_distance


def create_racing_fitness(path):
    def write_and_read(x):
        path.with_suffix(f".{os.getpid()}").write_text(repr(float(x @ x)))
        path.with_suffix(f".{os.getpid()}").replace(path)
        time.sleep(0.05)
        return float(path.read_text())

    return write_and_read


def create_fitness_with_one_wrong_value(directory, seconds, f=lambda x: float(x @ x)):
    """Call number 15 returns -1, as if it had read another call's output. The first checks cannot sample it."""

    def evaluate(x):
        with (directory / "calls").open("ab", buffering=0) as file:
            file.write(b".")
            call_number = file.tell()
        time.sleep(seconds)
        return -1.0 if call_number == 15 else f(x)

    return evaluate


@pytest.fixture(params=["process", "race"])
def faulty_case(request, tmp_path):
    """Return a fitness that gives wrong values in workers, and the expected text of the diagnosis."""
    if request.param == "race":
        return create_racing_fitness(tmp_path / "output.txt"), "race on a shared file"
    return create_process_dependent_fitness(), "state that cannot be copied"


def test_automatic_switch_to_ray_is_cancelled(faulty_case, monkeypatch, caplog):
    f, cause = faulty_case
    monkeypatch.setattr(placement, "estimate_local_startup_seconds", lambda workers, cores: 0.05)
    result = raypga.minimize(f, BOX, **KEYWORDS)
    assert result.fun == f(result.x) and not result.noisy and cause in caplog.text


class TestOnRunningCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def cluster(cls):
        with raypga.local_cluster(2):
            yield

    def test_auto_backend_falls_back_to_inline(self, faulty_case, caplog):
        f, cause = faulty_case
        result = raypga.minimize(f, BOX, **KEYWORDS | {"max_evaluations": 25})
        assert result.fun == f(result.x) and result.nfev == 25 and not result.noisy and cause in caplog.text

    def test_ray_backend_is_rejected(self, faulty_case):
        f, cause = faulty_case
        with pytest.raises(EvaluationError, match=cause):
            raypga.minimize(f, BOX, backend="ray", **KEYWORDS)

    @pytest.mark.parametrize("seed", range(4))
    def test_discrete_noise_is_not_reported_as_disagreement(self, seed):
        def draw_bernoulli(x):
            return float(np.random.default_rng().random() < 0.3)

        assert raypga.maximize(
            draw_bernoulli, BOX, backend="ray", **KEYWORDS | {"seed": seed, "max_evaluations": 200}
        ).noisy

    def test_check_costs_one_evaluation(self):
        assert raypga.minimize(lambda x: x @ x, BOX, backend="ray", **KEYWORDS).replayed == 1

    @pytest.mark.parametrize(
        "keywords",
        [{}, {"noisy": False}, {"asynchronous": True}, {"model": raypga.MasterSlave(6)}, {"target": -0.5}],
        ids=str,
    )
    def test_wrong_best_value_is_found_after_the_samples_agreed(self, keywords, tmp_path, caplog):
        f = create_fitness_with_one_wrong_value(tmp_path, 0.01)
        result = raypga.minimize(f, BOX, **KEYWORDS | {"max_evaluations": 25} | keywords)
        assert result.fun == f(result.x) and result.nfev == len(result.evaluations["fun"]) == 25
        assert min(result.evaluations["fun"]) >= 0 and not result.noisy and "race on a shared file" in caplog.text

    def test_wrong_best_value_of_cheap_fitness_is_rejected(self, tmp_path):
        with pytest.raises(EvaluationError, match="race on a shared file"):
            raypga.minimize(
                create_fitness_with_one_wrong_value(tmp_path, 0), BOX, backend="ray", noisy=False, **KEYWORDS
            )

    def test_race_is_found_in_the_record_when_the_best_value_is_right(self, tmp_path, monkeypatch, caplog):
        monkeypatch.setattr(WorkerCheck, "find_difference_in_pilot", lambda *_: None)
        f = create_racing_fitness(tmp_path / "output.txt")

        def return_early_at_optimum(x):
            return f(x) if x.any() else 0.0

        keywords = KEYWORDS | {"max_evaluations": 16, "initial": [[0, 0]], "model": raypga.MasterSlave(16)}
        result = raypga.minimize(return_early_at_optimum, BOX, noisy=False, **keywords)
        assert result.fun == 0 and "race on a shared file" in caplog.text

    def test_contradicted_discrete_value_is_replaced(self, tmp_path, caplog):
        f = create_fitness_with_one_wrong_value(tmp_path, 0.01, lambda x: float(x[0] > 0))
        result = raypga.minimize(f, BOX, **KEYWORDS | {"max_evaluations": 25})
        assert result.fun == f(result.x) and result.noisy and "another value when evaluated alone" in caplog.text
