"""The interface to numba: decorators, function pointers, intrinsics, the disk cache and compilation events."""
