"""A checkpoint resumes for the same call, and only for that call."""

import os
import subprocess
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import raypga
from raypga import CheckpointError, Real

SPACE = Real(-5, 5, size=3)
NOISE = np.random.default_rng(0)


def compute_noisy_value(x, *args):
    return float(x @ x) + NOISE.normal()


def compute_objectives(x, *args):
    return float(x @ x), float((x - 2) @ (x - 2))


@pytest.fixture
def run_with_checkpoint(tmp_path):
    def run_search(f=lambda x: float(x @ x), space=SPACE, **keywords):
        defaults = {"seed": 1, "max_evaluations": 200, "backend": "inline", "checkpoint": tmp_path / "run"}
        return raypga.minimize(f, space, **defaults | keywords)

    return run_search


@dataclass
class Settings:
    centre: float


class Simulator:
    def __init__(self, centre):
        self.centre, self.lock, self.parent = centre, threading.Lock(), self


@pytest.mark.parametrize("keywords", [{"f": compute_noisy_value}, {"f": compute_objectives, "objectives": 2}])
@pytest.mark.parametrize(
    "create_argument", [float, lambda value: np.full(3, value), lambda value: {"a": [value]}, Settings, Simulator]
)
def test_other_args_are_rejected_where_reevaluation_cannot_verify_them(keywords, create_argument, run_with_checkpoint):
    run_with_checkpoint(args=("name", create_argument(1)), **keywords)
    with pytest.raises(CheckpointError, match=r"its args\[1\] had another value"):
        run_with_checkpoint(args=("name", create_argument(2)), **keywords)
    assert run_with_checkpoint(args=("name", create_argument(1)), max_evaluations=300, **keywords).nfev == 300


def test_args_that_the_fitness_mutates_do_not_identify_the_run(run_with_checkpoint):
    calls, keywords = [], {"f": lambda x, calls, rng: calls.append(1) or rng.normal()}
    for max_evaluations in (100, 200, 300):
        run_with_checkpoint(args=(calls, np.random.default_rng()), max_evaluations=max_evaluations, **keywords)
    assert len(calls) < 400


def test_fingerprint_is_the_same_in_every_process():
    code = (
        "import logging, threading, numpy as np\n"
        "from raypga.persistence.fingerprint import compute_fingerprint\n"
        "class Data:\n"
        "    def __init__(self): self.names, self.token, self._id = set('abcdef'), object(), id(self)\n"
        "print(compute_fingerprint([Data(), {name: 1 for name in set('abcdef')}, lambda: 0, threading.Lock(),\n"
        "    logging.getLogger(), np.random.default_rng(), np.array([object(), 'a'], object), np.eye(3).T, 9**9999]))"
    )
    outputs = [
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    ]
    assert outputs[0] == outputs[1]


def test_new_initial_is_rejected_and_the_same_or_none_resumes(run_with_checkpoint, tmp_path):
    run_with_checkpoint(initial=[1, 1, 1])
    assert run_with_checkpoint(max_evaluations=250).nfev == 250
    assert run_with_checkpoint(initial=np.ones(3), max_evaluations=300).nfev == 300
    run_with_checkpoint(checkpoint=tmp_path / "other")
    for name in ("run", "other"):
        with pytest.raises(CheckpointError, match="initial"):
            run_with_checkpoint(initial=[0, 0, 0], checkpoint=tmp_path / name)


@pytest.mark.parametrize("f", [compute_noisy_value, lambda x: float(NOISE.random() < 0.5)])
@pytest.mark.parametrize("noisy", [None, False])
def test_run_with_undetected_noise_resumes(f, noisy, run_with_checkpoint):
    run_with_checkpoint(f, max_evaluations=40, noisy=noisy)
    assert run_with_checkpoint(f, max_evaluations=40, noisy=noisy).nfev == 40
    assert run_with_checkpoint(f, max_evaluations=80, noisy=noisy).nfev == 80


@pytest.mark.parametrize(
    ("create_space", "message"),
    [
        (lambda high: [(-5, 5), (-2, high), (0, 1)], "x[1] within (-2.0, 5.0), not (-2.0, 6.0)"),
        (lambda high: [(-5, 5), (-5, 5), (-5, high)], "x[2] within (-5.0, 5.0), not (-5.0, 6.0)"),
        (lambda high: {"a": Real(0, 1), "b": raypga.Integer(1, high)}, "x['b'] within (1, 5), not (1, 6)"),
        (lambda high: {"a": raypga.Categorical([1, high])}, "x['a'] in Categorical([1, 5]), not Categorical([1, 6])"),
    ],
)
def test_changed_bound_is_reported_with_its_variable(create_space, message, run_with_checkpoint):
    run_with_checkpoint(lambda x: 0.0, create_space(5), max_evaluations=20)
    with pytest.raises(CheckpointError) as raised:
        run_with_checkpoint(lambda x: 0.0, create_space(6))
    assert message in str(raised.value)


def test_explicit_default_arguments_do_not_change_the_identity(run_with_checkpoint):
    run_with_checkpoint(algorithm=raypga.CMAES())
    assert (
        run_with_checkpoint(algorithm=[raypga.CMAES(step=0.2)], objectives=1, args=(), max_evaluations=250).replayed > 0
    )
