import importlib

import pytest

from dataloader.cli.scene import record
from tests.support import write_dataset


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not importlib.import_module("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A data set that no test changes."""
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture
def own_data(tmp_path):
    return write_dataset(tmp_path / "data")


@pytest.fixture(params=[0, 2], ids=["inline", "workers"])
def workers(request):
    return request.param


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    record(root := tmp_path_factory.mktemp("demo"))
    return root
