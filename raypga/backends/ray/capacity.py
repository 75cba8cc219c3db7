"""Worker slots on the live nodes and at the autoscaler's limit."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

Resources = Mapping[str, float]

AUTOSCALER_CONFIG_PATH = "~/ray_bootstrap_config.yaml"  # `ray up` writes it on the head node, where jobs run.


def _count_slots(available: Resources, required: Resources) -> int:
    counts = (available.get(name, 0) / amount for name, amount in required.items() if amount)
    return int(min(counts, default=max(1, available.get("CPU", 0))) + 1e-6)


def count_live_slots(nodes: list[dict[str, Any]], required: Resources) -> int:
    """Return the number of workers that fit on the live nodes, ignoring other work on them."""
    return sum(_count_slots(node["Resources"], required) for node in nodes if node["Alive"])


def get_max_node_resources(nodes: list[dict[str, Any]], required: Resources) -> Resources:
    return {name: max(node["Resources"].get(name, 0) for node in nodes if node["Alive"]) for name in required}


def count_autoscaled_slots(required: Resources) -> float:
    """Return the number of workers that fit at the autoscaler's limit: 0 without an autoscaler, infinite if unknown."""
    if "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ:  # KubeRay stores its limits in Kubernetes.
        return math.inf
    try:
        config = yaml.safe_load(Path(AUTOSCALER_CONFIG_PATH).expanduser().read_bytes())
        node_types, remaining_node_count = config["available_node_types"], config["max_workers"]
        if not all(
            node_type["resources"] for name, node_type in node_types.items() if name != config["head_node_type"]
        ):
            return math.inf if remaining_node_count else 0
        slot_count = _count_slots(node_types[config["head_node_type"]]["resources"], required)
    except (OSError, KeyError, TypeError):
        return 0
    for node_type in sorted(node_types.values(), key=lambda node_type: -_count_slots(node_type["resources"], required)):
        node_count = min(remaining_node_count, node_type.get("max_workers", remaining_node_count))
        slot_count += node_count * _count_slots(node_type["resources"], required)
        remaining_node_count -= node_count
    return slot_count
