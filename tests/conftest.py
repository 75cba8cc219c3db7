import signal
from pathlib import Path

import pytest
import threadpoolctl

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the Ray tests, which mostly wait, in one process while the other compiles. Other groups are files."""
    for item in items:
        is_cluster_test = item.path.parent == Path(__file__).parent / "backends" / "ray"
        item.add_marker(pytest.mark.xdist_group("cluster" if is_cluster_test else item.path.stem))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public instances are not beside this checkout")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def isolate_cost_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYPGA_CACHE_DIR", str(tmp_path_factory.mktemp("costs")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def limit_blas_threads():
    """Two test processes share the cores, and an idle BLAS thread spins on one."""
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def restore_sigint_handler():
    """A shell starts background jobs with SIGINT ignored, which the tests and their subprocesses would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
