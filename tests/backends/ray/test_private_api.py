"""The private names of Ray that raypga uses exist, and raypga degrades or refuses to start if they do not."""

import inspect
import pkgutil
import sys
import tempfile

import psutil
import pytest
import ray
from ray._private import node, ray_constants, services, worker

import raypga
from raypga.backends.ray import private_api
from raypga.errors import ClusterError


def test_loopback_patches_select_the_loopback_address_and_are_reverted():
    original = ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server
    with private_api.restrict_to_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"
        assert node.Node.start_api_server(None, include_dashboard=False) is None
    assert (ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server) == original


def test_api_server_is_started_only_through_the_patched_method():
    call = "services.start_api_server("
    assert inspect.getsource(node).count(call) == inspect.getsource(node.Node.start_api_server).count(call) == 1


@pytest.mark.parametrize(
    ("name", "reader_name"),
    [
        ("ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", "ray._private.worker"),
        ("utils.set_sigterm_handler", "ray._private.worker"),
        ("print_to_stdstream(", "ray._private.worker:listen_error_messages"),
        ("ray_constants.NUM_REDIS_GET_RETRIES", "ray._private.node"),
        ("self.start_raylet(", "ray._private.node:Node.start_ray_processes"),
        ("utils.get_dashboard_dependency_error", "ray._private.services:start_raylet"),
    ],
)
def test_ray_reads_each_optional_patch(name, reader_name):
    assert name in inspect.getsource(pkgutil.resolve_name(reader_name))


@pytest.mark.parametrize("patch", private_api.LOOPBACK_PATCHES, ids=lambda patch: patch.attribute)
@pytest.mark.parametrize("change", ["removed", "unused"])
def test_head_node_is_not_started_if_a_loopback_patch_does_not_apply(patch, change, tmp_path, monkeypatch):
    if change == "removed":
        monkeypatch.delattr(pkgutil.resolve_name(patch.owner_name), patch.attribute)
    else:
        reader = pkgutil.resolve_name(private_api.LOOPBACK_PATCHES[patch])
        monkeypatch.setattr(reader, "__code__", (lambda *_: None).__code__)
    monkeypatch.setattr(node.Node, "__init__", lambda *_, **__: pytest.fail("a node was started"))
    with pytest.raises(ClusterError, match=f"cannot be restricted to the loopback address.*{patch.attribute}"):
        private_api.start_head_node(1, str(tmp_path))


def test_run_is_rejected_if_the_patch_does_not_select_the_loopback_address(monkeypatch):
    monkeypatch.setattr(services, "get_node_ip_address", lambda: ray_constants.ENABLE_RAY_CLUSTER or "192.0.2.1")
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("the driver connected"))
    original, children = node.Node.start_api_server, set(psutil.Process().children())
    with pytest.raises(ClusterError, match="does not select the loopback address"):
        raypga.maximize(sum, raypga.Binary(4), backend="ray")
    assert set(psutil.Process().children()) <= children
    assert node.Node.start_api_server is original


def test_missing_optional_setting_is_skipped(monkeypatch):
    monkeypatch.delattr(worker, "print_to_stdstream")
    with private_api.apply_driver_settings(print):
        assert not hasattr(worker, "print_to_stdstream")
        assert ray_constants.NUM_REDIS_GET_RETRIES == 2
    assert ray_constants.NUM_REDIS_GET_RETRIES > 2


@pytest.mark.parametrize(
    ("module_name", "function", "expected"),
    [
        ("ray.util.client", private_api.is_direct_connection, False),
        ("ray._private.worker", private_api.is_worker_process, False),
        ("ray._private.state", private_api.get_draining_nodes, set()),
        ("ray._private.worker", private_api.get_session_directory, tempfile.gettempdir()),
        ("ray.core.generated.common_pb2", private_api.get_worker_endpoint, None),
        ("ray.experimental.internal_kv", lambda: private_api.open_key_value_store("raypga/"), None),
    ],
    ids=["client", "mode", "draining", "directory", "endpoint", "store"],
)
def test_optional_feature_returns_fallback_if_its_module_is_missing(module_name, function, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, module_name, None)
    assert function() == expected
