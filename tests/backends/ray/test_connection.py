"""Core counts and address checks, which need no running Ray instance."""

import importlib.machinery
import importlib.util
import socket
import sys

import pytest

import raypga
from raypga.backends.ray import connection
from raypga.errors import ClusterError


def test_cpu_quota_limits_the_usable_cores(monkeypatch):
    monkeypatch.setattr(connection, "_get_cpu_quota", lambda: 0.5)
    assert connection.count_usable_cores() == 1


def test_run_starts_while_ray_is_partially_imported(monkeypatch):
    monkeypatch.setitem(
        sys.modules, "ray", importlib.util.module_from_spec(importlib.machinery.ModuleSpec("ray", None))
    )
    assert raypga.maximize(sum, raypga.Binary(8), max_evaluations=20).nfev == 20


def test_closed_port_raises_cluster_error(monkeypatch):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unconnected_socket.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"No Ray cluster is reachable at {address}"):
            raypga.minimize(sum, raypga.Binary(4), address=address)
        monkeypatch.setenv("RAY_ADDRESS", f"ray://{address}")
        with pytest.raises(ClusterError, match="No Ray cluster is reachable"):
            raypga.minimize(sum, raypga.Binary(4))


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("head-node", "HOST:PORT"),
        ("127.0.0.1:port", "HOST:PORT"),
        ("http://127.0.0.1:8265", "ray job submit"),
    ],
)
def test_malformed_address_raises_cluster_error(address, message):
    with pytest.raises(ClusterError, match=message):
        raypga.minimize(sum, raypga.Binary(4), address=address)
