import ast
import subprocess
import sys
from pathlib import Path

import gradscope as gs

PACKAGE = Path(gs.__file__).parent
# Each layer imports only from itself and those before it.
LAYERS = [
    "errors", "backend", "stats", "display", "collector",
    "settings", "ops", "autograd", "nn", "optim", "clipping", "tracing", "checking",
    "diagnosis", "training", "storage", "plots", "widgets", "magic",
]  # fmt: skip


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if layer != "__init__":
            yield path, layer, [name.split(".") for name in imports(path)]


def test_imports_run_one_way():
    upward = [
        (path.name, ".".join(name))
        for path, layer, names in modules()
        for name in names
        if name[0] == "gradscope" and LAYERS.index(name[1]) > LAYERS.index(layer)
    ]
    assert upward == []


def test_only_the_backend_imports_cupy_and_nothing_imports_the_peers():
    users = {(name[0], layer) for _, layer, names in modules() for name in names}
    assert {layer for package, layer in users if package in ("cupy", "cupyx")} == {"backend"}
    assert not {package for package, _ in users} & {"torch", "triton", "jax", "autograd", "mygrad"}


def test_importing_and_tracing_load_nothing_heavy():
    program = """
import sys, gradscope as gs
with gs.trace() as t:
    (gs.tensor(1.0, requires_grad=True, device="cpu") * 2).backward()
t.flow()
print(*{"networkx", "matplotlib", "ipywidgets", "IPython", "scipy", "cupy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


def test_every_public_name_resolves():
    assert all(getattr(gs, name) is not None for name in gs.__all__)
