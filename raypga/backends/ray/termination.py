"""Terminate workers and their descendants in the background, so that the grace period does not block the run."""

from __future__ import annotations

import functools
import logging
import threading

import ray
from ray.actor import ActorHandle
from ray.remote_function import RemoteFunction

from raypga.backends.ray.log_relay import emit_records
from raypga.backends.ray.processes import WorkerProcess, terminate_descendants

log = logging.getLogger("raypga")

NODE_ID_LABEL = "ray.io/node-id"  # A default label of every node.
_REMOTE_TIMEOUT_SECONDS = 20.0


@functools.cache
def _get_remote_function() -> RemoteFunction:
    return ray.remote(num_cpus=0, max_retries=0, enable_task_events=False)(terminate_descendants)


class Terminator:
    def __init__(self, is_local: bool) -> None:
        self._is_local = is_local
        self._threads: list[threading.Thread] = []

    def terminate_workers(self, actors: dict[WorkerProcess, ActorHandle], node_id: str, are_alive: bool = True) -> None:
        thread = threading.Thread(target=self._run_termination, args=(actors, node_id, are_alive), daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def wait_until_finished(self) -> None:
        for thread in self._threads:
            thread.join()

    def _run_termination(self, actors: dict[WorkerProcess, ActorHandle], node_id: str, are_alive: bool) -> None:
        try:
            if self._is_local:
                log_records = terminate_descendants(list(actors), are_alive)
            else:
                task = _get_remote_function().options(label_selector={NODE_ID_LABEL: node_id})
                log_records = ray.get(task.remote(list(actors), are_alive), timeout=_REMOTE_TIMEOUT_SECONDS)
            emit_records(log_records)
        except Exception as error:
            log.warning("The child processes of a worker on node %s could not be terminated: %s", node_id, error)
        finally:
            for actor in actors.values() if ray.is_initialized() else ():
                ray.kill(actor)  # Last, because Ray then kills the worker's process group.
