"""What an installation gets. The wheel is built from the source archive, as `python -m build` does it."""

import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

import gradscope as gs

ROOT = Path(__file__).parents[1]


def build(kind, project, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder]
    subprocess.run(command, cwd=project, check=True)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that the wheel unpacks to."""
    folder = tmp_path_factory.mktemp("packaging")
    with tarfile.open(build("sdist", ROOT, folder / "sdist")) as sdist:
        sdist.extractall(folder / "source", filter="data")
    (project,) = (folder / "source").iterdir()
    with zipfile.ZipFile(build("wheel", project, folder / "wheel")) as wheel:
        wheel.extractall(folder / "installed")
    return folder / "installed"


def files_in(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix() for path in paths}


def test_the_wheel_carries_the_whole_package(installed):
    files = files_in(installed / "gradscope")
    assert {"py.typed", "widgets/static/graph.js", "widgets/static/theme.css"} <= files
    assert files == files_in(ROOT / "gradscope")


def test_the_wheel_carries_nothing_else(installed):
    assert {path.name for path in installed.iterdir()} == {"gradscope", f"gradscope-{gs.__version__}.dist-info"}


@pytest.fixture
def required(installed):
    """The requirements of an install without extras."""
    metadata = message_from_bytes(next(installed.glob("*.dist-info/METADATA")).read_bytes())
    return [line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line]


def test_every_requirement_has_a_floor_for_the_oldest_versions_to_be_tested_at(required):
    assert [line for line in required if ">=" not in line] == []


def test_an_install_without_extras_is_light(required):
    assert any(line.startswith("numpy") for line in required)
    assert not [line for line in required if line.startswith(("cupy", "jupyterlab", "pandas", "scipy", "torch"))]


def test_the_wheel_draws_without_the_checkout_or_the_extras(installed, tmp_path):
    program = """
import sys
sys.path.insert(0, sys.argv[1])
sys.modules.update(dict.fromkeys(["cupy", "pandas", "scipy", "sklearn"]))  # None makes an import fail.
import gradscope as gs

w = gs.tensor([3.0, 4.0], requires_grad=True)
debugger = gs.GradientDebugger({"w": w})
with debugger.step():
    (w @ w).backward()
gs.inspect(debugger.trace_at(0))
gs.export_html(debugger, "run.html")
print(gs.__file__)
"""
    printed = subprocess.check_output([sys.executable, "-I", "-c", program, installed], cwd=tmp_path, text=True)
    assert Path(printed.strip()).is_relative_to(installed)
    assert "data-node" in (tmp_path / "run.html").read_text(encoding="utf-8")
