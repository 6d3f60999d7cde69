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


@pytest.mark.parametrize(
    ("prepare", "cause", "remedy"),
    [
        ("", "sees no GPU", "driver"),
        ("sys.modules['cupy'] = None", "not installed", "cuda12"),
        (BROKEN, "libcudart is of another version", "cuda12"),
    ],
    ids=["no device", "no CuPy", "broken CuPy"],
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
