"""Choosing the device where there is no GPU."""

import os
import subprocess
import sys

import pytest

import gradscope as gs

pytestmark = pytest.mark.cpu_only
PROGRAM = """
import sys, gradscope as gs
assert "cupy" not in sys.modules
{prepare}
assert gs.tensor(1.0).device == gs.get_device() == "cpu"
try:
    gs.tensor(1.0, device="cuda")
except gs.errors.DeviceError as error:
    print(error)
"""
BROKEN = """
class Broken:
    def find_spec(self, name, *_):
        if name == "cupy":
            raise RuntimeError("libcudart is of another version")
sys.meta_path.insert(0, Broken())
"""
# A CuPy that sees a device, and fails when it first computes.
FAILING = """
import types
def ones(shape):
    raise {}
sys.modules["cupy"] = types.SimpleNamespace(is_available=lambda: True, ones=ones, ndarray=())
"""


@pytest.mark.parametrize(
    ("prepare", "cause", "remedy"),
    [
        ("", "sees no GPU", "driver"),
        ("sys.modules['cupy'] = None", "not installed", "cuda12"),
        (BROKEN, "libcudart is of another version", "cuda12"),
        (FAILING.format("RuntimeError('libnvrtc.so.12 was not found')"), "libnvrtc", "cuda12"),
        (FAILING.format("MemoryError"), "memory is full", "other programs"),
    ],
    ids=["no device", "no CuPy", "broken CuPy", "no toolkit", "no memory"],
)
def test_auto_is_quiet_and_gpu_names_the_cause(prepare, cause, remedy):
    if not prepare:
        pytest.importorskip("cupy")
    environment = os.environ | {"GRADSCOPE_DEVICE": "auto", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-W", "error", "-c", PROGRAM.format(prepare=prepare)]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.stderr == ""
    assert cause in run.stdout and remedy in run.stdout


@pytest.mark.parametrize("device", ["tpu", 0, ["gpu"]])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(gs.GradscopeError, match='"cpu", "gpu" or "auto"'):
        gs.set_device(device)


@pytest.mark.parametrize("command", ["pytest --gpu=real tests/gpu", "benchmarks.gpu"])
def test_the_gpu_targets_fail_in_one_line_without_a_gpu(command, pytestconfig):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = [sys.executable, "-m", *command.split()]
    run = subprocess.run(arguments, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode != 0
    assert "Cannot use the GPU" in run.stderr and "Traceback" not in run.stderr
