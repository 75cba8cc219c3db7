"""Serialize nested containers, scalars and arrays without pickle: one line of JSON, then the bytes of each array."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

_EXACT_TYPES = {dict, list, tuple, bytes, str, int, float, bool, type(None), np.ndarray}


def write_tree(tree: Any, is_exact: bool = False) -> list[Any]:
    """Return the serialized `tree` as a list of buffers.

    If `is_exact`, a value that `read_tree` cannot restore with its type raises `TypeError`. Otherwise a NumPy scalar
    becomes a built-in one, and an unsupported object, such as a user-defined choice, becomes its repr.
    """
    arrays: list[np.ndarray] = []
    text = json.dumps(_flatten_node(tree, arrays, is_exact))
    return [text.encode() + b"\n", *(array.reshape(-1).view(np.uint8).data for array in arrays if array.size)]


def read_tree(content: bytes) -> Any:
    """Return the tree that `write_tree` serialized to `content`."""
    position = content.find(b"\n") + 1

    def restore_node(node: dict[str, Any]) -> Any:
        nonlocal position
        match node:
            case {"$array": [dtype, shape]}:
                array = np.frombuffer(content, dtype, math.prod(shape), position).reshape(shape).copy()
                position += array.nbytes
                return array
            case {"$scalar": array}:
                return array[()]
            case {"$objects": [items, shape]}:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case {"$tuple": items}:
                return tuple(items)
            case {"$dict": pairs}:
                return dict(pairs)
            case {"$bytes": text}:
                return bytes.fromhex(text)
        return node

    return json.loads(content[:position], object_hook=restore_node)


def _flatten_node(node: Any, arrays: list[np.ndarray], is_exact: bool) -> Any:
    """Return `node` as JSON values, and append the arrays that they refer to to `arrays`."""
    if is_exact and isinstance(node, np.generic):
        return {"$scalar": _flatten_node(np.asarray(node), arrays, is_exact)}
    if is_exact and (type(node) not in _EXACT_TYPES or (type(node) is np.ndarray and node.dtype.names)):
        raise TypeError(f"a value of type {'structured array' if type(node) is np.ndarray else type(node).__name__}")
    if isinstance(node, np.ndarray):
        if node.dtype.hasobject:
            return {"$objects": [_flatten_node(node.ravel().tolist(), arrays, is_exact), node.shape]}
        arrays.append(np.ascontiguousarray(node))
        return {"$array": [node.dtype.str, node.shape]}
    if isinstance(node, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in node):
            return {key: _flatten_node(value, arrays, is_exact) for key, value in node.items()}
        return {"$dict": [_flatten_node(list(pair), arrays, is_exact) for pair in node.items()]}
    if isinstance(node, list | tuple):
        items = [_flatten_node(item, arrays, is_exact) for item in node]
        return items if isinstance(node, list) else {"$tuple": items}
    if isinstance(node, bytes):
        return {"$bytes": node.hex()}
    node = node.item() if isinstance(node, np.generic) else node
    return node if isinstance(node, str | int | float | None) else repr(node)
