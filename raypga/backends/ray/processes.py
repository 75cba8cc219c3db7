"""Terminate the processes that a worker started, including those that left its session or lost their parent."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import psutil

WORKER_ID_VARIABLE = "RAYPGA_WORKER_ID"  # Set in each worker, and inherited by the processes that it starts.
GRACE_PERIOD_SECONDS = 2.0  # Between SIGTERM and SIGKILL.
_EXIT_TIMEOUT_SECONDS = 5.0


class WorkerProcess(NamedTuple):
    pid: int
    worker_id: str
    spool_file: str


def terminate_descendants(workers: list[WorkerProcess], are_alive: bool) -> bytes:
    """Suspend `workers` on this node and terminate their descendants. Return their unsent log records."""
    from raypga.backends.ray.log_relay import drain_spool

    pids, worker_ids = {worker.pid for worker in workers}, {worker.worker_id for worker in workers}
    found: set[psutil.Process] = set()
    for pid in pids if are_alive else ():
        with contextlib.suppress(psutil.Error):
            found.add(process := psutil.Process(pid))
            process.suspend()  # Otherwise the evaluation continues when its solver exits.

    def find_descendants() -> set[psutil.Process]:
        children = collections.defaultdict(list)
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                children[process.ppid()].append(process)
                if process.environ().get(WORKER_ID_VARIABLE) in worker_ids:
                    found.add(process)
        parents = [process for process in found if process.is_running()]
        for parent in parents:
            parents.extend(children.pop(parent.pid, ()))
        found.update(parents)
        return {process for process in found if process.pid not in pids}

    if descendants := find_descendants():
        # Parents first: a shell whose child exits first may exit before its own trap runs.
        _signal_processes(sorted(descendants, key=_count_ancestors), psutil.Process.terminate)
        _wait_for_exit(descendants, GRACE_PERIOD_SECONDS)
        kill_processes(find_descendants)
    return b"".join(drain_spool(worker.spool_file) for worker in workers)


def kill_processes(find_processes: Callable[[], Iterable[psutil.Process]]) -> None:
    # Suspend first: a process that forks while its parent is being killed would leave the tree.
    found: set[psutil.Process] = set()
    while new_processes := set(find_processes()) - found:
        found |= new_processes
        _signal_processes(new_processes, psutil.Process.suspend)
    _signal_processes(found, psutil.Process.kill)
    _wait_for_exit(found, _EXIT_TIMEOUT_SECONDS)


def _signal_processes(processes: Iterable[psutil.Process], send_signal: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            send_signal(process)


def _count_ancestors(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0


def _wait_for_exit(processes: Iterable[psutil.Process], timeout_seconds: float) -> None:
    deadline = time.monotonic() + timeout_seconds
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_running(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
