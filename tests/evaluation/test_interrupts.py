"""SIGTERM and SIGINT: the run is saved, and the signal then reaches whatever would have received it."""

import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

import numba
import pytest

import raypga

BOX = raypga.Real(-5, 5, size=3)

THREE_RUNS = """
import os, signal, sys, raypga
calls = []
def f(x):
    calls.append(x)
    if len(calls) == 300:
        os.kill(os.getpid(), signal.SIGTERM)
    return x @ x
for index in range(3):
    raypga.minimize(f, raypga.Real(-5, 5, size=3), seed=1, max_evaluations=900, checkpoint=f"{sys.argv[1]}/{index}")
    print("finished", flush=True)
"""


def test_sigterm_saves_the_checkpoint_and_ends_the_script(tmp_path):
    process = subprocess.run([sys.executable, "-c", THREE_RUNS, tmp_path], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout) == (-signal.SIGTERM, "")
    calls = []
    raypga.minimize(lambda x: calls.append(x) or x @ x, BOX, seed=1, max_evaluations=900, checkpoint=tmp_path / "0")
    assert 600 <= len(calls) < 610


def test_sigterm_reaches_the_previous_handler_after_the_run():
    received, calls = [], []

    def signal_once(x):
        calls.append(x)
        if len(calls) == 100:
            signal.raise_signal(signal.SIGTERM)
        return x @ x

    previous = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        result = raypga.minimize(signal_once, BOX, max_evaluations=900, backend="inline")
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (result.stop, received) == ("interrupted", [signal.SIGTERM])


def test_interrupt_in_a_nested_run_ends_the_outer_run():
    calls = []

    def interrupt_once(y):
        calls.append(y)
        if len(calls) == 170:
            signal.raise_signal(signal.SIGINT)
        return y @ y

    def run_inner(x):
        return x @ x + raypga.minimize(interrupt_once, BOX, seed=1, max_evaluations=50, backend="inline").fun

    result = raypga.minimize(run_inner, BOX, max_evaluations=20, backend="inline")
    assert (result.stop, result.nfev, len(calls)) == ("interrupted", 3, 170)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_does_not_inherit_the_handlers():
    expected, exit_codes = signal.getsignal(signal.SIGTERM), []

    def fork_child(x):
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(signal.getsignal(signal.SIGTERM) is not expected)
        )
        child.start()
        child.join()
        exit_codes.append(child.exitcode)
        return 0

    raypga.minimize(fork_child, BOX, max_evaluations=2, backend="inline")
    assert exit_codes == [0, 0]


def test_signal_inside_an_llvm_callback_interrupts_the_run(tmp_path):
    def interrupt_in_callback(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "_object_compiled_hook":
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    (tmp_path / "model.py").write_text("def f(x):\n    return x[0] * 3\n")
    f = numba.njit(cache=True)(runpy.run_path(str(tmp_path / "model.py"))["f"])
    sys.setprofile(interrupt_in_callback)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            assert raypga.minimize(f, BOX, max_evaluations=100, backend="inline").stop == "interrupted"
    finally:
        sys.setprofile(None)
    assert f(BOX.low) == -15
