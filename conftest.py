"""Shared by the tests and the docstring examples."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

STARTUP = Path(__file__).parent / "tests" / "startup"
collect_ignore = [STARTUP]

# torch's idle threads spin, which is very slow while other tests hold the cores. Their number is
# left alone, as some tests need it to differ from a worker's.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # spares every later collection the objects of torch and the other imports


@pytest.fixture(autouse=True, scope="session")
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAMEFEED_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(STARTUP), prepend=os.pathsep)
        for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def specimens():
    """Public recordings that are not part of this repository."""
    default = Path(__file__).parent.parent / "shared" / "data"
    folder = Path(os.environ.get("FRAMEFEED_SPECIMENS", default))
    if not folder.is_dir():
        pytest.skip("the public specimens are absent; set FRAMEFEED_SPECIMENS to their folder")
    return folder
