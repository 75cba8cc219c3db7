"""Elasticity under Ray's real autoscaler (v2), with nodes that are processes on this machine.

Each case starts a head with no CPUs, runs a search, terminates one node in the middle of it, and waits until the
autoscaler has removed the others. Everything runs in new network and PID namespaces, so nothing can leave the machine
and every process ends with the case. Needs Linux, root, iproute2 and util-linux.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import filelock
import psutil
import yaml
from harness import print_table, run_benchmarks
from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_NODE_KIND, TAG_RAY_USER_NODE_TYPE

from raypga.backends.ray.local_instance import LOOPBACK_ENVIRONMENT
from raypga.backends.ray.processes import kill_processes

GCS_PORT, CLIENT_PORT = 6379, 10001
IDLE_TIMEOUT_SECONDS, CASE_TIMEOUT_SECONDS = 15, 400
NODE_TYPES = {
    "head": {"resources": {"CPU": 0}, "max_workers": 0},
    "plain": {"resources": {"CPU": 2}, "max_workers": 3},
    "licensed": {"resources": {"CPU": 1, "licence": 1}, "max_workers": 2},
}
CASES = {
    "on the head": {"address": f"127.0.0.1:{GCS_PORT}", "workers": 6},
    "through ray://": {"address": f"ray://127.0.0.1:{CLIENT_PORT}", "workers": 6},
    "resources, through ray://": {"address": f"ray://127.0.0.1:{CLIENT_PORT}", "resources": {"licence": 1}},
}


def start_own_process(function_name, *arguments, **options):
    """Run a function of this file in a new process."""
    source = f"import elasticity, json, sys; elasticity.{function_name}(*json.loads(sys.argv[1]))"
    command = [*options.pop("prefix", ()), sys.executable, "-c", source, json.dumps(arguments)]
    return psutil.Popen(command, **options)


def append_event(**event):
    with open(Path(os.environ["CLUSTER_DIRECTORY"], "events"), "a") as file:
        print(json.dumps({"time": time.time(), **event}), file=file)


def read_events(kind):
    path = Path(os.environ["CLUSTER_DIRECTORY"], "events")
    events = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return [event for event in events if event["kind"] == kind]


def kill_process_tree(process_id):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process_id)
        processes = [root, *root.children(recursive=True)]
        kill_processes(lambda: [item for item in processes if is_alive(item.pid)])


def is_alive(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_worker(process_id):
    with contextlib.suppress(psutil.Error):
        return any("WorkerActor" in "".join(item.cmdline()) for item in psutil.Process(process_id).children(True))
    return False


class ProcessProvider(NodeProvider):
    """The autoscaler's cloud. A node is a process that joins the cluster on the loopback address."""

    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self._tags = {"head": {TAG_RAY_NODE_KIND: NODE_KIND_HEAD, TAG_RAY_USER_NODE_TYPE: "head"}}
        self._process_ids = {"head": os.getpid()}
        self._lock = threading.Lock()

    def non_terminated_nodes(self, tag_filters):
        return [node_id for node_id, process_id in list(self._process_ids.items()) if is_alive(process_id)]

    def is_running(self, node_id):
        return is_alive(self._process_ids[node_id])

    def node_tags(self, node_id):
        return self._tags[node_id]

    def set_node_tags(self, node_id, tags):
        self._tags[node_id] |= tags

    def internal_ip(self, node_id):
        return "127.0.0.1"

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        for _ in range(count):
            with self._lock:
                node_id = f"node{len(self._tags)}"
                names = {"RAY_CLOUD_INSTANCE_ID": node_id, "RAY_NODE_TYPE_NAME": tags[TAG_RAY_USER_NODE_TYPE]}
                process = start_own_process("run_node", dict(resources), False, env=os.environ | names)
                self._tags[node_id], self._process_ids[node_id] = dict(tags), process.pid
            append_event(kind="launch", process_id=process.pid, request=tags["ray-launch-request"])

    def terminate_node(self, node_id):
        kill_process_tree(self._process_ids[node_id])


def run_node(resources, is_head):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from raypga.backends.ray.private_api import LOCAL_SYSTEM_CONFIG, restrict_to_loopback

    settings = {"num_cpus": resources.pop("CPU"), "resources": resources, "object_store_memory": 2**27}
    settings["temp_dir"] = os.path.join(os.environ["CLUSTER_DIRECTORY"], "r")
    if is_head:
        settings |= {
            "gcs_server_port": GCS_PORT,
            "ray_client_server_port": CLIENT_PORT,
            "autoscaling_config": os.path.expanduser("~/ray_bootstrap_config.yaml"),
            "_system_config": dict(LOCAL_SYSTEM_CONFIG),
        }
    else:
        settings["gcs_address"] = f"127.0.0.1:{GCS_PORT}"
    # Nodes that start at once on one loaded machine can exceed Ray's timeout, so they start in turn.
    with filelock.FileLock(Path(os.environ["CLUSTER_DIRECTORY"], "lock")), restrict_to_loopback():
        Node(RayParams(node_ip_address="127.0.0.1", include_dashboard=False, **settings), is_head, False)
    append_event(kind="head" if is_head else "join")
    threading.Event().wait()


def wait_until(condition, timeout_seconds=300):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition was not met within timeout_seconds={timeout_seconds}")
        time.sleep(0.2)


def start_head(directory):
    """Only the head has the cluster's file in its home directory, as after `ray up`."""
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config = {
        "cluster_name": "benchmark",
        "upscaling_speed": 10.0,  # As in cluster.yaml. By default, the autoscaler launches one node at a time.
        "max_workers": sum(item["max_workers"] for item in NODE_TYPES.values()),
        "idle_timeout_minutes": IDLE_TIMEOUT_SECONDS / 60,
        "provider": {"type": "external", "module": "elasticity.ProcessProvider", "disable_node_updaters": True},
        "head_node_type": "head",
        "available_node_types": {name: {"node_config": {}, **item} for name, item in NODE_TYPES.items()},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in commands},
    }
    (directory / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    names = {"HOME": str(directory), "RAY_CLOUD_INSTANCE_ID": "head", "RAY_NODE_TYPE_NAME": "head"}
    start_own_process("run_node", {"CPU": 0}, True, env=os.environ | names)
    wait_until(lambda: read_events("head"))


def run_case(keywords, evaluation_count):
    """Run as the init process of the namespaces, and record the case's row."""
    import raypga
    from raypga.backends.ray.actor_pool import ActorPool

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    directory = Path(os.environ["CLUSTER_DIRECTORY"])
    start_head(directory)
    if not keywords["address"].startswith("ray://"):
        os.environ["HOME"] = str(directory)

    def compute_sphere(x):
        time.sleep(0.2)
        return float(x @ x)

    def terminate_one_node(result):
        if result.nfev > evaluation_count / 3 and not read_events("kill"):
            append_event(kind="kill")
            kill_process_tree(next(filter(has_worker, (event["process_id"] for event in read_events("launch")))))

    demands, request_workers = [0], ActorPool.request_workers

    def record_demand(pool, count):
        demands.extend([count] * (count != demands[-1]))
        request_workers(pool, count)

    ActorPool.request_workers = record_demand

    start_time = time.time()
    keywords |= {"seed": 1, "max_evaluations": evaluation_count, "algorithm": raypga.DE()}
    result = raypga.minimize(compute_sphere, raypga.Real(-5, 5, size=4), callback=terminate_one_node, **keywords)
    end_time, launches = time.time(), read_events("launch")
    wait_until(lambda: not any(is_alive(event["process_id"]) for event in read_events("launch")))
    release_seconds = time.time() - end_time
    keywords |= {"address": None, "resources": None, "backend": "inline", "plan": result.plan}
    inline = raypga.minimize(lambda x: float(x @ x), raypga.Real(-5, 5, size=4), callback=lambda _: None, **keywords)
    first_launches = [event for event in launches if event["time"] < read_events("kill")[0]["time"]]
    row = [
        " then ".join(map(str, demands[1:])),
        len(first_launches),
        len({event["request"] for event in first_launches}),
        first_launches[-1]["time"] - start_time,
        len(result.faults),
        len(launches) - len(first_launches),
        (inline.fun, inline.nfev) == (result.fun, result.nfev),
        release_seconds,
    ]
    append_event(kind="row", row=row)


def benchmark_from_zero(is_quick):
    def measure_row(name, keywords):
        with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # Socket paths are short.
            paths = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
            os.environ["CLUSTER_DIRECTORY"] = directory
            settings = {"PYTHONPATH": paths, "RAY_enable_autoscaler_v2": "1", "RAY_AUTH_MODE": "disabled"}
            prefix = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
            evaluation_count = 100 * keywords.get("workers", 2)
            environment = os.environ | LOOPBACK_ENVIRONMENT | settings
            process = start_own_process("run_case", keywords, evaluation_count, prefix=prefix, env=environment)
            try:
                if process.wait(CASE_TIMEOUT_SECONDS):
                    raise RuntimeError(f"The case {name!r} failed.")
            finally:
                kill_process_tree(process.pid)
            return name, *read_events("row")[0]["row"]

    header = [
        "driver",
        "workers requested",
        "nodes",
        "launches",
        "s until launched",
        "lost workers",
        "replacement nodes",
    ]
    header += ["equals the inline run", f"s until all are removed ({IDLE_TIMEOUT_SECONDS} s idle timeout)"]
    cases = list(CASES.items())[-1:] if is_quick else CASES.items()
    print_table("From a head with no CPUs", header, (measure_row(*case) for case in cases))


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_from_zero)
