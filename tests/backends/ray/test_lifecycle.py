"""Runs in a subprocess: the local instance's sockets, signal handling, and clean-up of processes and files."""

import contextlib
import json
import os
import signal
import sys

import psutil
import pytest

import raypga

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")

START_TIMEOUT_SECONDS = 240  # With an empty kernel cache, the workers compile first.
LONG_RUN_SOURCE = """
    import pathlib, signal, time, raypga

    signal.signal(signal.SIGTERM, lambda *_: None)  # The default handler would exit after the checkpoint.
    directory = pathlib.Path(__file__).parent

    def f(x):
        time.sleep(600 if (directory / "hang").exists() else 0.002)
        return x.sum()

    def mark_started(result):
        (directory / "started").touch()

    model = raypga.Islands(demes=2, deme_size=10, topology="+1", epoch=2)
    result = raypga.maximize(f, raypga.Binary(500), model=model, backend="ray", workers=2, seed=1,
                             max_evaluations=10**6, callback=mark_started, checkpoint=directory / "run.npz")
    print(result.stop, result.nfev)
"""


def query_live_processes(processes, query):
    """Concatenate the results of `query`. Ray has short-lived processes, which may have exited."""
    items = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            items += query(process)
    return items


def find_instance_resources(script):
    """Return the script's descendants and the directory of its Ray instance."""
    processes = script.children(recursive=True)
    arguments = query_live_processes(processes, psutil.Process.cmdline)
    (directory,) = {
        argument.removeprefix("--temp_dir=") for argument in arguments if argument.startswith("--temp_dir=")
    }
    return processes, directory


def is_cleaned_up(processes, directory):
    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_exited, processes)) and not os.path.exists(directory)


def test_instance_uses_only_loopback_and_exits_with_killed_driver(start_script, wait_until, tmp_path):
    script = start_script(LONG_RUN_SOURCE)
    wait_until((tmp_path / "started").exists, START_TIMEOUT_SECONDS)
    processes, directory = find_instance_resources(script)
    connections = query_live_processes([script, *processes], psutil.Process.net_connections)
    hosts = {
        address.ip.removeprefix("::ffff:")
        for connection in connections
        for address in (connection.laddr, connection.raddr)
        if address
    }
    assert hosts == {"127.0.0.1"}
    assert "dashboard.py" not in " ".join(query_live_processes(processes, psutil.Process.cmdline))
    script.kill()
    wait_until(lambda: is_cleaned_up(processes, directory), 20)


@posix_only
@pytest.mark.parametrize(("signal_number", "is_hanging"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_signal_to_process_group_returns_result_and_saves_checkpoint(
    signal_number, is_hanging, start_script, wait_until, tmp_path
):
    script = start_script(LONG_RUN_SOURCE)
    wait_until((tmp_path / "started").exists, START_TIMEOUT_SECONDS)
    processes, directory = find_instance_resources(script)
    if is_hanging:
        (tmp_path / "hang").touch()
    os.killpg(script.pid, signal_number)
    output, errors = script.communicate(timeout=30)
    stop, evaluation_count = output.split()
    assert (stop, errors, script.returncode) == ("interrupted", "", 0)
    assert is_cleaned_up(processes, directory)
    if not is_hanging:
        model = raypga.Islands(demes=2, deme_size=10, topology="+1", epoch=2)
        keywords = {"model": model, "seed": 1, "backend": "inline", "max_evaluations": int(evaluation_count) + 50}
        calls = []
        resumed = raypga.maximize(
            lambda x: calls.append(1) or x.sum(), raypga.Binary(500), checkpoint=tmp_path / "run.npz", **keywords
        )
        assert len(calls) == 50 + resumed.replayed


def test_run_relays_output_and_restores_process_state(start_script, tmp_path):
    (tmp_path / "sibling.py").write_text("BONUS = 100\n")
    source = """
        import json, os, signal, ray, raypga

        def f(x):
            import sibling
            print("called")
            return x.sum() + sibling.BONUS

        def get_process_state():
            return dict(os.environ), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)

        signal.signal(signal.SIGTERM, lambda *_: print("handler"))
        before = get_process_state()
        result = raypga.maximize(f, raypga.Binary(30), backend="ray", address="local", max_evaluations=9)
        signal.raise_signal(signal.SIGTERM)
        print(result.nfev + result.replayed)
        print(json.dumps([result.fun > 100, get_process_state() == before, ray.is_initialized()]))
    """
    script = start_script(source, env=os.environ | {"RAY_ADDRESS": "127.0.0.1:1"})
    output, errors = script.communicate(timeout=90)
    *printed, call_count, checks = output.splitlines()
    assert (errors, printed) == ("", ["called"] * int(call_count) + ["handler"])
    assert json.loads(checks) == [True, True, False]
