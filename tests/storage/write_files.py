"""Writes the present format version's files in `files/`: `python -m tests.storage.write_files`.

Those of a released version stand for what users have saved. Never write them again.
"""

import zipfile
from pathlib import Path

import numpy as np

import gradscope as gs
from gradscope.storage.archive import VERSION
from tests.ops.table import SAMPLES
from tests.oracle import leaves, scalarized

FILES = Path(__file__).parent / "files"
ROOT = Path(__file__).parents[2]


def trace():
    """A wrong custom op, a scope, a hook, writes in place and clips."""
    cube = gs.custom_op(lambda x: x**3, lambda grad, out, x: 2 * x**2 * grad, name="cube")
    w = gs.tensor([1.0, 2.0, 2.0], requires_grad=True)
    clips = [
        gs.GlobalNorm(1e9), gs.PerTensorNorm(1e9), gs.ValueClip(-1e9, 1e9), gs.UnitwiseClip(1e9),
        gs.Adaptive(), gs.AutoClip(), gs.ZClip(),
    ]  # fmt: skip
    with gs.trace({"w": w}, node_clips={f"clipped {i}": clip for i, clip in enumerate(clips)}) as t:
        with gs.scope("größe"):
            cubed = cube(w)
        rows = np.zeros((2, 3), like=w)
        for i in range(2):
            rows[i] = gs.watch(cubed, "reversed", hook=lambda g: -g) * (i + 1)
        loss = np.sum(rows * rows)
        for i in range(len(clips)):
            loss = gs.watch(loss, f"clipped {i}")
        loss.backward()
    return t


def debugger():
    """A spike at step 12 and a NaN at step 15."""
    w = gs.tensor([3.0, 4.0], requires_grad=True)
    run = gs.GradientDebugger({"w": w}, clip=gs.Adaptive(), on_nonfinite="skip", keep_traces=2)
    for step in range(20):
        with run.step():
            hidden = np.maximum(w, 0) * {12: 100, 15: 0}.get(step, 1)
            np.sqrt(hidden @ hidden).backward()
        if w.grad is not None:
            w.data -= 0.1 * w.grad
        w.zero_grad()
    return run


def _features(t):
    """The ops of a trace, and the name and type of each of their parameters."""
    nodes = t.recording.nodes
    params = {(node.op.name, name, type(value)) for node in nodes for name, value in node.params.items()}
    return {node.op.name for node in nodes} | params


def _backward(samples):
    with gs.trace() as t:
        sum(scalarized(sample.fn)(*leaves(sample.inputs)) for sample in samples).backward()
    return t


def ops():
    """Enough of the op samples to use every op and every kind of parameter."""
    chosen, covered = [], set()
    for sample in SAMPLES:
        if not (features := _features(_backward([sample]))) <= covered:
            chosen.append(sample)
            covered |= features
    return _backward(chosen)


def _repack(path):
    """Make the source paths relative, and compress the arrays too."""
    with zipfile.ZipFile(path) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members:
            archive.writestr(member, content.replace(f"{ROOT}/".encode(), b""), zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    for make in (trace, debugger, ops):
        path = FILES / f"v{VERSION}-{make.__name__}.gradscope"
        gs.save(make(), path)
        _repack(path)
