"""Contract tests for numba's cache classes, on which the content-addressed kernel cache builds."""

import importlib
import sys

import numba
import pytest

import raypga
from raypga.jit import disk_cache
from raypga.jit.decorators import IS_JIT_DISABLED

pytestmark = pytest.mark.skipif(IS_JIT_DISABLED, reason="tests compiled code")

CALLEE_SOURCE = """
from raypga.jit.decorators import compile_kernel

@compile_kernel
def get_offset():
    return {offset}
"""
CALLER_SOURCE = """
from raypga.cached_callee import get_offset
from raypga.jit.decorators import compile_kernel

@compile_kernel
def add_offset(value):
    return value + get_offset()
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that writes two modules of raypga to `tmp_path` and imports them as a new process would."""
    monkeypatch.setattr(raypga, "__path__", [*raypga.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def unload_modules():
        disk_cache._compute_source_digest.cache_clear()
        for name in ("cached_caller", "cached_callee"):
            sys.modules.pop(f"raypga.{name}", None)
            vars(raypga).pop(name, None)

    def write_and_import(offset):
        (tmp_path / "cached_callee.py").write_text(CALLEE_SOURCE.format(offset=offset))
        (tmp_path / "cached_caller.py").write_text(CALLER_SOURCE)
        unload_modules()
        importlib.invalidate_caches()
        return importlib.import_module("raypga.cached_caller").add_offset

    yield write_and_import
    unload_modules()


def test_kernel_is_loaded_from_disk_until_its_callee_changes(import_kernel):
    for offset, is_cached in [(1, False), (1, True), (2, False), (1, True)]:
        kernel = import_kernel(offset)
        assert (kernel(10), bool(kernel.stats.cache_hits)) == (10 + offset, is_cached)


def test_truncated_entry_is_recompiled(import_kernel, tmp_path):
    import_kernel(1)(10)
    (entry_path,) = tmp_path.glob("__pycache__/cached_caller.*.nbc")
    entry_path.write_bytes(entry_path.read_bytes()[:100])
    kernel = import_kernel(1)
    assert kernel(10) == 11 and not kernel.stats.cache_hits


def test_overloads_are_part_of_the_source_digest():
    importlib.import_module("raypga.evaluation.kernels")
    assert "raypga.jit.overloads" in disk_cache._find_compiled_imports("raypga.evaluation.kernels")


def test_callee_is_linked_from_disk_and_has_machine_code_only_if_python_calls_it(import_kernel, tmp_path):
    import_kernel(1)(10)
    (entry_path,) = tmp_path.glob("__pycache__/cached_caller.*.nbc")
    entry_path.unlink()
    kernel = import_kernel(1)
    callee = sys.modules["raypga.cached_callee"].get_offset
    assert kernel(10) == 11 and callee._link_only_kernel.stats.cache_hits and not callee.overloads
    assert callee() == 1
