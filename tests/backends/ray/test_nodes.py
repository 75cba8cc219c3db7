"""A multi-node Ray cluster on the loopback address, whose nodes are added and removed during a run."""

import builtins
import collections
import contextlib
import dataclasses
import inspect
import os
import tempfile
import time
import types

import psutil
import pytest
import ray
import ray.cluster_utils
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.core.generated import autoscaler_pb2

import raypga
from raypga.backends.ray import actor_pool, local_instance, private_api
from raypga.errors import ClusterError, EvaluationError

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Ray has no multi-node test cluster on Windows")

BITS = raypga.Binary(2000)
ISLANDS = raypga.Islands(demes=6, deme_size=10, topology="+1+2", epoch=1)


@pytest.fixture(scope="module")
def head():
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as directory,  # Socket paths are short.
        pytest.MonkeyPatch.context() as patch,
        private_api.restrict_to_loopback(),
    ):
        for name, value in (local_instance.LOOPBACK_ENVIRONMENT | {"RAY_TMPDIR": directory}).items():
            patch.setenv(name, value)
        patch.setattr(ray._private.utils, "get_dashboard_dependency_error", ImportError)
        # Ray then detects a killed node in 2 s instead of 15 s. A suspended one still takes five timeouts of 10 s.
        system_config = {"health_check_period_ms": 400, "health_check_initial_delay_ms": 400}
        settings = {"num_cpus": 0, "include_dashboard": False, "no_monitor": True, "_system_config": system_config}
        cluster = ray.cluster_utils.Cluster(True, head_node_args=settings, shutdown_at_exit=False)
        services = ray._private.services
        if "gcs_address" in inspect.signature(services.get_node_to_connect_for_driver).parameters:
            # This Ray attaches a driver to any node with its address, and then refuses to remove that node.
            head_info = services.get_node(cluster.gcs_address, cluster.head_node.node_id)
            patch.setattr(services, "get_node_to_connect_for_driver", lambda *_: head_info)
        try:
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def cluster(head, wait_until):
    """Return a cluster with a head node that has no CPU and a worker node that has one."""
    if not head.worker_nodes:
        head.add_node()
    # Ray schedules actors on a node that an earlier test removed until it marks the node as dead.
    wait_until(lambda: count_live_nodes(head) == 2, timeout_seconds=120)
    yield head
    ray.shutdown()
    for node in list(head.worker_nodes)[1:]:
        head.remove_node(node, allow_graceful=True)


def count_live_nodes(cluster):
    nodes = cluster.head_node.get_gcs_client().get_all_node_info()
    return sum(node.state == node.ALIVE for node in nodes.values())


def count_ones(x):
    return x.sum()


def list_node_processes(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [raylet, *raylet.children(recursive=True)]


def create_plan(workers, uses_remote_evaluation=False):
    plan = raypga.maximize(count_ones, BITS, model=ISLANDS, backend="inline", workers=1, max_evaluations=200).plan
    return dataclasses.replace(
        plan,
        rounds=(dataclasses.replace(plan.rounds[0], workers=workers, uses_remote_evaluation=uses_remote_evaluation),),
    )


def create_step_callback(steps):
    """Return a callback that advances the generator `steps` once per slice, and stops the run when it is exhausted."""
    return lambda _: next(steps, "end") == "end"


def yield_until(condition, timeout_seconds=60):
    """Poll `condition` once per step. A blocking callback would prevent the driver from replacing workers."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition was not met within timeout_seconds={timeout_seconds}"
        yield time.sleep(0.1)


@pytest.mark.parametrize("uses_remote_evaluation", [False, True])
def test_added_drained_suspended_and_killed_nodes_do_not_change_the_result(
    uses_remote_evaluation, cluster, tmp_path, assert_same, monkeypatch
):
    monkeypatch.setattr(actor_pool, "UNRESPONSIVE_TIMEOUT_SECONDS", 2.0)
    calls = tmp_path / "calls"

    def f(x):
        with open(calls, "a") as log:
            print(ray.get_runtime_context().get_node_id(), file=log)
        time.sleep(0.002)
        return x.sum()

    def yield_until_evaluating_on(*nodes):
        """Yield until exactly `nodes` have made the last 150 evaluations."""
        deadline = time.monotonic() + 60
        calls.write_text("")
        while True:
            yield
            latest = collections.Counter(calls.read_text().split()[-150:])
            if latest.total() == 150 and set(latest) == {node.node_id for node in nodes}:
                return
            assert time.monotonic() < deadline, latest

    def generate_steps():
        (first,) = cluster.worker_nodes
        second = cluster.add_node()
        yield from yield_until_evaluating_on(first, second)
        preemption = autoscaler_pb2.DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
        cluster.head_node.get_gcs_client().drain_node(first.node_id, preemption, "test", 0)
        yield from yield_until_evaluating_on(second)
        cluster.remove_node(first, allow_graceful=False)
        third = cluster.add_node()
        yield from yield_until_evaluating_on(second, third)
        suspended_processes = list_node_processes(second)
        try:
            for process in suspended_processes:
                process.suspend()
            yield from yield_until_evaluating_on(third)
        finally:
            for process in suspended_processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        cluster.remove_node(second, allow_graceful=True)
        cluster.remove_node(third, allow_graceful=False)
        yield from yield_until_evaluating_on(cluster.add_node())

    advance_step, evaluation_counts = create_step_callback(generate_steps()), []

    def record_slice(result):
        evaluation_counts.append(result.nfev)
        return advance_step(result)

    plan = create_plan(2, uses_remote_evaluation)
    result = raypga.maximize(f, BITS, plan=plan, seed=4, address=cluster.address, callback=record_slice)
    inline = raypga.maximize(
        count_ones,
        BITS,
        plan=plan,
        seed=4,
        backend="inline",
        callback=lambda result: result.nfev >= evaluation_counts[-1],
    )
    assert_same(result, inline)
    # Draining is not a fault. Either Ray or the liveness probe may be the first to detect the killed node.
    assert len(result.faults) == 2 and "became unresponsive" in result.faults[0]
    assert not ray.is_initialized()


def count_pending_cpus(cluster):
    demands = get_cluster_status(cluster.address).resource_demands.ray_task_actor_demand
    return sum(item.bundle["CPU"] * item.count for demand in demands for item in demand.bundles_by_count)


@pytest.mark.parametrize("should_fail", [False, True])
def test_planned_workers_are_requested_only_during_the_run(should_fail, cluster, tmp_path, wait_until):
    def f(x):
        assert not (tmp_path / "fail").exists()
        return x.sum()

    def generate_steps():
        yield from yield_until(lambda: count_pending_cpus(cluster) == 5 - 1)  # One worker is already running.
        if should_fail:
            (tmp_path / "fail").touch()
            yield from yield_until(lambda: False)

    ray.init(address=cluster.address)
    with pytest.raises(EvaluationError) if should_fail else contextlib.nullcontext():
        assert (
            raypga.maximize(f, BITS, plan=create_plan(5), callback=create_step_callback(generate_steps())).stop
            == "callback"
        )
    wait_until(lambda: count_pending_cpus(cluster) == 0 and ray.available_resources().get("CPU") == 1)
    assert ray.is_initialized()


def test_pending_actors_that_fail_with_their_node_do_not_stop_the_run(cluster):
    def count_pending_actors_by_node():
        actors = ray._private.state.actors(actor_state_name="PENDING_CREATION").values()
        return collections.Counter(actor["Address"]["NodeID"] for actor in actors)

    def yield_until_queue_is_full():
        return yield_until(lambda: count_pending_actors_by_node().total() == 30 - len(cluster.worker_nodes))

    def generate_steps():
        yield from yield_until_queue_is_full()
        while len(cluster.worker_nodes) > 1:
            pending_counts = count_pending_actors_by_node()
            busiest_node = max(cluster.worker_nodes, key=lambda node: pending_counts[node.node_id])
            cluster.remove_node(busiest_node, allow_graceful=True)
            yield from yield_until_queue_is_full()

    for _ in range(3):
        cluster.add_node()
    plan = create_plan(30, uses_remote_evaluation=True)
    assert (
        raypga.maximize(
            count_ones, BITS, plan=plan, address=cluster.address, callback=create_step_callback(generate_steps())
        ).stop
        == "callback"
    )


def test_run_plans_for_autoscaler_limit_and_waits_for_first_node(cluster, tmp_path, monkeypatch):
    node_types = "{head: {resources: {CPU: 0}}, big: {resources: {CPU: 4, licence: 2}, max_workers: 3}}"
    config = f"{{head_node_type: head, max_workers: 9, available_node_types: {node_types}}}"
    (tmp_path / "ray_bootstrap_config.yaml").write_text(config)
    monkeypatch.setattr(
        "raypga.backends.ray.capacity.AUTOSCALER_CONFIG_PATH", str(tmp_path / "ray_bootstrap_config.yaml")
    )
    monkeypatch.setattr(actor_pool, "CPU_WAIT_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(actor_pool.log, "warning", lambda *_: cluster.add_node(resources={"licence": 1}))
    keywords = {"address": cluster.address, "max_evaluations": 50}
    assert raypga.maximize(count_ones, BITS, resources={"licence": 1}, **keywords).plan.workers == 3 * 2
    with pytest.raises(ClusterError, match=r"No node can provide resources.*'licence': 3"):
        raypga.maximize(count_ones, BITS, resources={"licence": 3}, **keywords)


def test_run_from_zero_through_proxy_requests_all_workers_before_first_node(cluster, monkeypatch):
    driver_id = os.getpid()
    monkeypatch.setattr(actor_pool.capacity, "count_autoscaled_slots", lambda _: 6 * (os.getpid() != driver_id))
    monkeypatch.setattr(private_api, "is_direct_connection", lambda: False)
    requested_counts = []

    def record_request(_, count):
        requested_counts.append(count)
        raise ClusterError("requested")

    monkeypatch.setattr(actor_pool.ActorPool, "request_workers", record_request)
    with pytest.raises(ClusterError, match="requested"):
        raypga.maximize(
            lambda x: x[0], BITS, address=cluster.address, resources={"unavailable": 1}, max_evaluations=5000
        )
    assert requested_counts[0] == 6


def test_modules_beside_the_script_reach_a_node_that_lacks_them(cluster, start_script, tmp_path):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "__init__.py").write_text("")
    (tmp_path / "helpers" / "bonus.py").write_text("BONUS = 100\n")
    (tmp_path / "model.py").write_text("def f(x):\n    from helpers import bonus\n    return bonus.BONUS\n")
    source = """
        import os, pathlib, shutil, model, raypga

        class ModuleRemover:
            "Removes the modules after they are serialized, as if the worker were on another machine."
            def __reduce__(self):
                os.remove(model.__file__)
                shutil.rmtree(pathlib.Path(model.__file__).parent / "helpers")
                return int, ()

        f = model.f
        print(raypga.minimize(lambda x, _: f(x), raypga.Binary(9), args=ModuleRemover(), max_evaluations=5).fun)
    """
    script = start_script(source, env=os.environ | {"RAY_ADDRESS": cluster.address})
    assert script.communicate(timeout=90) == ("100.0\n", "")


def test_run_on_cluster_needs_no_private_name_of_ray(cluster, monkeypatch):
    def hide_private_names(set_attribute):
        """Make each import of Ray's internals by `private_api` fail, without affecting Ray itself."""
        import_name = builtins.__import__

        def raise_import_error(name):
            raise ImportError(name)

        def import_public_name(name, namespace=None, *arguments, **keywords):
            if namespace is vars(private_api) and name.startswith("ray."):
                raise_import_error(name)
            return import_name(name, namespace, *arguments, **keywords)

        set_attribute(builtins, "__import__", import_public_name)
        set_attribute(private_api, "importlib", types.SimpleNamespace(import_module=raise_import_error))
        set_attribute(private_api, "pkgutil", types.SimpleNamespace(resolve_name=raise_import_error))

    class RestrictedActor(actor_pool.WorkerActor):
        def __init__(self, thread_count):
            hide_private_names(setattr)
            super().__init__(thread_count)

    def count_fallbacks(x):
        return (private_api.get_worker_endpoint() is None) + (private_api.open_key_value_store("") is None)

    monkeypatch.setattr(actor_pool, "_get_actor_class", lambda: ray.remote(RestrictedActor))
    hide_private_names(monkeypatch.setattr)
    result = raypga.minimize(count_fallbacks, BITS, backend="ray", address=cluster.address, max_evaluations=20)
    assert (result.fun, result.nfev) == (2, 20)


def test_version_mismatch_raises_cluster_error(cluster, monkeypatch):
    monkeypatch.setattr(ray._private.utils, "compute_version_info", lambda: ("2.0.0", "3.11.0"))
    with pytest.raises(ClusterError, match=r"Version mismatch.*Ray: 2\.0\.0.*Install the cluster's versions"):
        raypga.maximize(count_ones, BITS, address=cluster.address)
    assert not ray.is_initialized()


def test_address_that_conflicts_with_existing_connection_is_rejected(cluster):
    ray.init(address=cluster.address)
    with pytest.raises(ClusterError, match="already connected"):
        raypga.maximize(count_ones, BITS, address="local")
