import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest


@pytest.fixture
def assert_same():
    def assert_same_result(result, expected):
        assert (result.nfev, result.stop, result.failures) == (
            expected.nfev,
            expected.stop,
            expected.failures,
        )
        np.testing.assert_equal(result.fun, expected.fun)
        np.testing.assert_equal(result.x, expected.x)
        np.testing.assert_equal(list(result.populations), list(expected.populations))

    return assert_same_result


@pytest.fixture
def wait_until():
    def poll_condition(condition, timeout_seconds=60):
        deadline = time.monotonic() + timeout_seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"condition was not met within timeout_seconds={timeout_seconds}"
            time.sleep(0.02)
        return value

    return poll_condition


@pytest.fixture
def start_script(tmp_path):
    """Return a function that runs `source` as tmp_path/main.py, from another directory and in its own session."""
    processes = []

    def start_process(source, **options):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, str(tmp_path / "main.py")]
        processes.append(psutil.Popen(command, cwd=tmp_path.parent, start_new_session=True, **pipes, **options))
        return processes[-1]

    yield start_process
    for script in processes:
        if script.poll() is None:
            script.kill()
        script.communicate()
