"""A real cluster of `ray start` nodes on one Linux machine, each in its own network namespace.

Submits examples/clusters/search.py with the commands of docs/clusters.md and compares the result
with a local run's: without faults, and with a node that joins, is killed or is disconnected mid-run.
The nodes share a bridge that has no route out. Needs root, iproute2 and util-linux.

    python benchmarks/namespaces.py [--quick]
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import raypga

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[1] / "examples" / "clusters"
HEAD_ADDRESS = "10.77.0.1"

# Even with --node-ip-address, Ray looks for its own address by a socket toward a public DNS server.
SITE_CUSTOMIZATION = """
import os, ray._private.services as services
services.node_ip_address_from_perspective = lambda address=None: os.environ["NODE_ADDRESS"]
"""


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, timeout=600, **options)


def wait_until(condition, timeout_seconds=90):
    start_time = time.monotonic()
    while not condition():
        if time.monotonic() - start_time > timeout_seconds:
            raise TimeoutError(f"condition was not met within timeout_seconds={timeout_seconds}")
        time.sleep(0.05)
    return time.monotonic() - start_time


class Node:
    """A node with its own network and PID namespaces. All its processes end with its init process."""

    def __init__(self, node_number, home_directory, cpu_count):
        self.link = f"node{node_number}"
        isolation_command = "unshare --net --pid --fork --kill-child --mount-proc setpriv --pdeathsig KILL sleep 3600"
        self.namespace_process = psutil.Popen(
            ["setpriv", "--pdeathsig", "KILL", *isolation_command.split()], stderr=subprocess.DEVNULL
        )
        wait_until(lambda: [child for child in self.namespace_process.children() if child.name() == "sleep"])
        self.init_process = self.namespace_process.children()[0]
        address = f"10.77.0.{node_number}"
        path = os.pathsep.join(filter(None, [str(home_directory / "site"), os.environ.get("PYTHONPATH")]))
        self.environment = ["env", f"NODE_ADDRESS={address}", f"PYTHONPATH={path}"]
        run_command(
            "ip", "link", "add", self.link, "type", "veth", "peer", "name", "eth0", "netns", self.init_process.pid
        )
        run_command("ip", "link", "set", self.link, "master", "lan", "up")
        for step in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            run_command(*self.wrap_command("ip", *step.split()))
        (home_directory / "ray").mkdir(exist_ok=True)
        # Each node has a private Ray directory.
        run_command(*self.wrap_command("mount", "-t", "tmpfs", "disk", home_directory / "ray"))
        role = ["--head", "--port=6379", "--dashboard-host=127.0.0.1", "--disable-usage-stats"]
        role = (
            [*role, f"--temp-dir={home_directory}/ray"]
            if address == HEAD_ADDRESS
            else [f"--address={HEAD_ADDRESS}:6379"]
        )
        sizes = [f"--num-cpus={cpu_count}", "--object-store-memory=200000000"]
        run_command(
            *self.wrap_command("ray", "start", *role, f"--node-ip-address={address}", *sizes), stdout=subprocess.DEVNULL
        )

    def wrap_command(self, *command):
        return [
            "nsenter",
            f"--target={self.init_process.pid}",
            "--net",
            "--pid",
            "--mount",
            *self.environment,
            *map(str, command),
        ]

    def has_busy_worker(self):
        """Return whether a worker on this node is handling a call. Ray shows the method in the process title."""
        titles = (child.info["cmdline"] for child in psutil.process_iter(["cmdline"]) if self.has_process(child))
        return any("RaypgaWorker.call" in " ".join(title or ()) for title in titles)

    def has_process(self, process):
        try:
            return os.readlink(f"/proc/{process.pid}/ns/pid") == os.readlink(f"/proc/{self.init_process.pid}/ns/pid")
        except OSError:
            return False

    def disconnect(self):
        run_command("ip", "link", "set", self.link, "nomaster")

    def kill(self):
        if self.namespace_process.poll() is None:
            self.init_process.kill()
            self.namespace_process.wait()


def submit_job(head, *arguments):
    # `ray dashboard cluster.yaml` would bring the head's 127.0.0.1:8265 to the laptop.
    job = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", EXAMPLE_DIRECTORY, "--"]
    command = head.wrap_command(*job, "python", "search.py", *arguments)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def compare_results(home_directory, nodes, max_evaluations):
    local_path, cluster_path = home_directory / "laptop.npz", home_directory / "cluster.npz"
    budget = ["--evaluations", max_evaluations]
    run_command(
        sys.executable, EXAMPLE_DIRECTORY / "search.py", *budget, "--out", local_path, stdout=subprocess.DEVNULL
    )
    expected = raypga.Result.load(local_path)

    def add_node():
        nodes.append(Node(len(nodes) + 1, home_directory, cpu_count=1))
        return f"working after {wait_until(nodes[-1].has_busy_worker):.1f} s", "10 s"

    def inject_fault(node, fault):
        wait_until(node.has_busy_worker)
        fault()
        return "", ""

    def disconnect_node():
        inject_fault(nodes[2], nodes[2].disconnect)
        wait_until(lambda: not any(nodes[-1].has_busy_worker() or time.sleep(0.05) for _ in range(10)))
        return f"routed around after {0.5 + wait_until(nodes[-1].has_busy_worker):.1f} s", "20 s"

    print("| event | identical result | run | measured | target |\n|---|---|---|---|---|")
    events = {
        "none": lambda: ("", ""),
        "a node joins": add_node,
        "a node is killed": lambda: inject_fault(nodes[1], nodes[1].kill),
        "a node is disconnected": disconnect_node,
    }
    for name, event in events.items():
        job = submit_job(nodes[0], *budget, "--plan", local_path, "--out", cluster_path)
        wait_until(lambda job=job: nodes[2].has_busy_worker() or job.poll() is not None)
        measured, target = event() if job.poll() is None else ("", "")
        output = job.communicate(timeout=600)[0]
        if job.returncode:
            sys.exit(output)
        result = raypga.Result.load(cluster_path)
        is_identical = np.array_equal(result.x, expected.x) and (result.fun, result.nfev) == (
            expected.fun,
            expected.nfev,
        )
        print(f"| {name} | {'yes' if is_identical else 'NO'} | {result.timings.total:.1f} s | {measured} | {target} |")
        if not is_identical:
            sys.exit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="shorter runs")
    parser.add_argument("--parent-namespace", help=argparse.SUPPRESS)  # The mount namespace of the parent process.
    options = parser.parse_args()
    mount_namespace = os.readlink("/proc/self/ns/mnt")
    if options.parent_namespace in (None, mount_namespace):
        os.execvp(
            "unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv, "--parent-namespace", mount_namespace]
        )
    run_command("mount", "--bind", os.devnull, "/etc/resolv.conf")  # In this namespace only: no name server to ask.
    for step in ("link set lo up", "link add lan type bridge", "link set lan up"):
        run_command("ip", *step.split())
    with tempfile.TemporaryDirectory(prefix="ns") as directory:
        home_directory = Path(directory)
        # Without this file, Ray asks the cloud metadata addresses where it is.
        (home_directory / "ray_bootstrap_config.yaml").write_text("cluster_name: namespaces\n")
        (home_directory / "site").mkdir()
        (home_directory / "site" / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
        os.environ.update(
            HOME=directory,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_USAGE_STATS_ENABLED="0",
        )
        nodes = []
        try:
            for node_number, cpu_count in enumerate([0, 1, 1], start=1):
                nodes.append(Node(node_number, home_directory, cpu_count))
            compare_results(home_directory, nodes, 2500 if options.quick else 6000)
        finally:
            for node in nodes:
                node.kill()


if __name__ == "__main__":
    main()
