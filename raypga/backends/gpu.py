"""Detect that this process computes on a GPU, whichever library it uses."""

from __future__ import annotations

import contextlib
import functools
import os

_DEVICE_PATHS = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")  # CUDA, ROCm, and either under WSL.
_DESCRIPTOR_DIRECTORY = "/proc/self/fd"


@functools.cache
def _has_gpu_driver() -> bool:
    return any(map(os.path.exists, (*_DEVICE_PATHS, "/dev/nvidiactl")))


def is_gpu_open() -> bool:
    """Return whether this process has a GPU's compute device open. It is False on any system but Linux."""
    if _has_gpu_driver():
        for name in os.listdir(_DESCRIPTOR_DIRECTORY):
            with contextlib.suppress(OSError):
                if os.readlink(os.path.join(_DESCRIPTOR_DIRECTORY, name)) in _DEVICE_PATHS:
                    return True
    return False
