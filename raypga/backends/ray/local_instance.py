"""A loopback-only Ray instance on this machine, owned by a supervisor process.

The supervisor has its own session and environment, so the terminal's SIGINT does not reach Ray and the driver's
process is not modified. When its standard input closes, which also happens if the driver is killed, it kills all its
descendants and removes the instance's directory.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from raypga.backends.ray.processes import kill_processes
from raypga.errors import ClusterError

LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Selects the loopback address, on Linux too.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_OTHER_CLUSTER_VARIABLES = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR")
_SUPERVISOR_SOURCE = (
    f"import json, sys; sys.path[:] = json.loads(input()); import {__name__} as local; local.run_supervisor()"
)
_MAX_PARENT_PATH_BYTES = 19  # A Unix socket's path has at most 103 bytes; raypga adds 18 and Ray up to 66.


class LocalInstance:
    """The constructor starts the instance in the background. `wait_for_address` blocks until it is running."""

    def __init__(self, cpu_count: int) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in _OTHER_CLUSTER_VARIABLES}
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", "-c", _SUPERVISOR_SOURCE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | LOOPBACK_ENVIRONMENT,
            text=True,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # On Windows, use a separate console.
        )
        self._environment = environment
        self.directory: Path | None = None
        for message in ([str(entry) for entry in sys.path], cpu_count):
            print(json.dumps(message), file=self._supervisor.stdin, flush=True)

    def wait_for_address(self) -> str:
        assert self._supervisor.stdout is not None
        response = json.loads(self._supervisor.stdout.readline() or '{"error": "the supervisor process exited"}')
        if "error" in response:
            raise ClusterError(f"Ray could not start on this machine: {response['error']}")
        self.directory = Path(response["directory"])
        return str(response["address"])

    def get_environment_changes(self) -> dict[str, str | None]:
        """Return the variables that this process has set, or removed (None), since the instance started."""
        current = dict(os.environ)
        names = (name for name in current.keys() | self._environment.keys() if not name.startswith("RAY_"))
        return {name: current.get(name) for name in names if current.get(name) != self._environment.get(name)}

    def get_last_output_time(self) -> float:
        """Return the wall-clock time of the last write to any worker's output."""
        files = self.directory.glob("session_2*/logs/worker-*") if self.directory else ()
        return max((file.stat().st_mtime for file in files), default=0.0)

    def close(self) -> None:
        # End-of-file alone is not enough: a forked child of the driver may hold the pipe open.
        self._supervisor.communicate("\n")


def run_supervisor() -> None:
    """The supervisor's entry point: start Ray, write its address to standard output, and clean up after the driver."""
    cpu_count = json.loads(input())
    response_file = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    parent_directory = os.environ.get("RAY_TMPDIR", tempfile.gettempdir())
    if os.name == "posix" and len(os.fsencode(parent_directory)) > _MAX_PARENT_PATH_BYTES:
        parent_directory = "/tmp"
    directory = tempfile.mkdtemp(prefix="raypga-", dir=parent_directory)
    # Each worker that starts makes Ray's directory 0777, so only the 0700 of its parent keeps the logs private.
    ray_directory = os.path.join(directory, "r")
    driver = psutil.Process().parent()
    shutdown_event = threading.Event()

    def start_ray() -> None:
        try:
            from raypga.backends.ray.private_api import start_head_node

            response = {"address": start_head_node(cpu_count, ray_directory), "directory": ray_directory}
        except Exception as error:
            response = {"error": str(error)}
        with contextlib.suppress(OSError):
            print(json.dumps(response), file=response_file, flush=True)
        threading.Event().wait()  # Linux kills Ray's processes when the thread that started them exits.

    def wait_for_input() -> None:
        os.read(0, 1)
        shutdown_event.set()

    for target in (start_ray, wait_for_input):
        threading.Thread(target=target, daemon=True).start()
    while not shutdown_event.wait(0.5) and driver is not None and driver.is_running():
        pass
    kill_processes(lambda: psutil.Process().children(recursive=True))
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)
