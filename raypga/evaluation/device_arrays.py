"""Copy the arrays of PyTorch, JAX, CuPy and other DLPack libraries to NumPy, without importing any of them."""

from __future__ import annotations

from typing import Any

import numpy as np


def copy_to_host(value: Any) -> Any:
    """Return a DLPack array, on any device, as a NumPy array. Return any other value unchanged."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack__"):
        return value
    if getattr(value, "requires_grad", False):  # PyTorch exports no tensor that is part of a graph.
        value = value.detach()
    try:
        return np.array(np.from_dlpack(value, device="cpu"))
    except (BufferError, RuntimeError, TypeError, ValueError):
        # NumPy has no bfloat16, and neither it nor the producer could copy between devices before DLPack 1.0.
        return np.array(value.tolist()) if hasattr(value, "tolist") else np.array(np.from_dlpack(value))
