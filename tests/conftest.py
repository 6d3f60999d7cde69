"""The device that the tests run on: the CPU, or with --gpu a real GPU or the stand-in for one."""

import os

import pytest

import gradscope as gs


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=["real", "stand-in"], help="put tensors on a GPU, or on the stand-in for one")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only(reason): holds for NumPy arrays alone, so --gpu leaves it out")
    gpu = config.getoption("--gpu")
    # Kernels and other child processes inherit this.
    os.environ["GRADSCOPE_DEVICE"] = "gpu" if gpu == "real" else "cpu"
    if gpu == "stand-in":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from tests.gpu import stand_in

        stand_in.install()
    if gpu:
        gs.set_device("gpu")


def pytest_runtest_setup(item):
    if item.config.getoption("--gpu") and (marker := item.get_closest_marker("cpu_only")):
        pytest.skip(*marker.args)
