"""The device that the tests run on: the CPU, or with --gpu a real GPU or the stand-in for one."""

import os

import pytest

import gradscope as gs
from gradscope.errors import DeviceError

# The values of --gpu under which a test with each mark runs.
RUNS_UNDER = {"cpu_only": [None], "gpu_only": ["real", "stand-in"], "stand_in_only": ["stand-in"]}
# A machine with a GPU often has only the numerical packages.
NOT_NEEDED_ON_A_GPU = ("anywidget", "IPython", "ipywidgets", "pandas", "sklearn")


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=["real", "stand-in"], help="put tensors on a GPU, or on the stand-in for one")


def pytest_configure(config):
    for mark, values in RUNS_UNDER.items():
        config.addinivalue_line("markers", f"{mark}: runs only when --gpu is among {values}")
    gpu = config.getoption("--gpu")
    # Kernels and other child processes inherit this.
    os.environ["GRADSCOPE_DEVICE"] = "cpu"
    if gpu == "stand-in":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from tests.gpu import stand_in

        stand_in.install()
    try:
        if gpu:
            gs.set_device("gpu")
    except DeviceError as error:
        raise pytest.UsageError(f"{error}\nTo run these tests without a GPU, pass --gpu=stand-in.") from None


def pytest_collection_modifyitems(config, items):
    barred = {mark for mark, values in RUNS_UNDER.items() if config.getoption("--gpu") not in values}
    left_out = {item for item in items if any(mark.name in barred for mark in item.iter_markers())}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if item.config.getoption("--gpu") and error.name in NOT_NEEDED_ON_A_GPU:
            pytest.skip(f"needs {error.name}")
        raise


@pytest.fixture
def measured():
    """A context manager that counts the stand-in's transfers and waits."""
    from tests.gpu.stand_in.meter import measured

    return measured
