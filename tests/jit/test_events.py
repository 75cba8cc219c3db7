"""Contract tests for numba's compilation events and its compiler lock."""

import numba
import pytest
from numba.extending import overload

from raypga.jit import events
from raypga.jit.decorators import IS_JIT_DISABLED, compile_kernel

pytestmark = pytest.mark.skipif(IS_JIT_DISABLED, reason="tests compilation")


def run_during_compilation(callback):
    def placeholder():
        pass

    @overload(placeholder)
    def implement_placeholder():
        callback()
        return lambda: None

    numba.njit(lambda: placeholder())()


def test_is_compiling_is_true_only_during_compilation():
    observed = []
    run_during_compilation(lambda: observed.append(events.is_compiling()))
    assert set(observed) == {True} and not events.is_compiling()


def test_clock_excludes_compilation(monkeypatch):
    current_time = [1.0]
    monkeypatch.setattr(events, "perf_counter", lambda: current_time[0])
    monkeypatch.setattr(events._timer, "total_seconds", 0.0)
    run_during_compilation(lambda: current_time.__setitem__(0, 100.0))
    current_time[0] += 2
    assert events.get_time_excluding_compilation() == 3.0


def test_notice_is_printed_once_and_only_for_kernels(capsys):
    events._print_notice.cache_clear()
    notice = events.CompilationNotice()
    numba.njit(lambda: 0)()
    assert capsys.readouterr().err == ""
    compile_kernel(lambda: 1)()
    compile_kernel(lambda: 2)()
    notice.close()
    events._print_notice.cache_clear()
    compile_kernel(lambda: 3)()
    assert capsys.readouterr().err.count("raypga is compiling") == 1
