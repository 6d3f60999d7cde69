import errno
import gc
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gradscope as gs
from tests.ops.table import SAMPLES
from tests.oracle import leaves, scalarized


def example():
    cube = gs.custom_op(lambda x: x**3, lambda grad, out, x: 2 * x**2 * grad, name="cube")
    w = gs.tensor([1.0, 2.0, 3.0], requires_grad=True)
    with gs.trace({"w": w}) as t:
        with gs.scope("größe <b>"):
            cubed = cube(w)
        rows = np.zeros((2, 3), like=w)
        for i in range(2):
            rows[i] = gs.watch(cubed, "reversed", hook=lambda g: -g) * (i + 1)
        np.sum(rows * rows).backward()
    return t


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my run (größe).gradscope"


def reopened(obj, path):
    gs.save(obj, path)
    return gs.load(path)


def test_a_trace_reopens_whole(path):
    t = example()
    loaded = reopened(reopened(t, path), path)
    assert dict(loaded.graph.nodes(data=True)) == dict(t.graph.nodes(data=True))
    assert repr(gs.diagnose(loaded)) == repr(gs.diagnose(t))
    assert [check.node for check in gs.check_nodes(loaded).failed] == [t.node("cubed").id]
    for node in t.nodes():
        assert loaded.node(node.id).source.text == node.source.text
        assert_array_equal(loaded.value(node.id), gs.to_numpy(t.value(node)), strict=True)
        assert_array_equal(gs.replay(loaded).gradient(node.id), loaded.gradient(node.id))
        if node.requires_grad:
            assert_array_equal(loaded.gradient(node.id), gs.to_numpy(t.gradient(node)), strict=True)


def test_a_trace_reopens_in_a_new_process(path):
    gs.save(example(), path)
    program = "import sys, gradscope as gs; print(gs.diagnose(gs.load(sys.argv[1])))"
    assert "cubed = cube(w)" in subprocess.check_output([sys.executable, "-c", program, path], text=True)


def test_every_builtin_op_replays_to_the_same_gradients(path):
    inputs = []
    with gs.trace() as t:
        total = 0
        for sample in SAMPLES:
            tensors = leaves(sample.inputs)
            total = total + scalarized(sample.fn)(*tensors)
            inputs += [(sample.name, tensor) for tensor in tensors]
        total.backward()
    replayed = gs.replay(reopened(t, path))
    for name, tensor in inputs:
        if tensor.grad is not None:
            assert_allclose(replayed.gradient(t.node(tensor).id), gs.to_numpy(tensor.grad), 1e-9, 1e-11, err_msg=name)


def test_a_recorded_rule_scales_and_refuses_to_guess(path):
    t = example()
    loaded, by_norm = reopened(t, path), {"cubed": gs.GlobalNorm(1.0)}
    expected = gs.to_numpy(gs.replay(t, node_clips=by_norm).gradient("w"))
    assert_allclose(gs.replay(loaded, node_clips=by_norm).gradient("w"), expected)
    with pytest.raises(gs.GradscopeError, match="no code"):
        gs.replay(loaded, node_clips={"cubed": gs.ValueClip(-1, 1)})


def test_a_clipped_replay_keeps_its_results(path):
    t = gs.replay(example(), clip=gs.GlobalNorm(1.0), node_clips={"cubed": gs.Adaptive()})
    loaded = reopened(t, path)
    assert list(loaded.clipping) == list(t.clipping)
    assert loaded.node("w").grad_norm == pytest.approx(1)


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    path.write_bytes(b"earlier")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gradscope.storage.archive._write_pool", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gs.save(example(), path)
    assert gc.isenabled()
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("action", [lambda path: gs.save(example(), path), gs.load], ids=["save", "load"])
@pytest.mark.parametrize(("name", "error"), [("missing/run", FileNotFoundError), ("folder", IsADirectoryError)])
def test_an_unusable_path_is_named(tmp_path, action, name, error):
    (tmp_path / "folder").mkdir()
    with pytest.raises(error, match=f"{name}': ") as caught:
        action(tmp_path / name)
    assert isinstance(caught.value, gs.GradscopeError)
    assert [file.name for file in tmp_path.rglob("*")] == ["folder"]
    assert gc.isenabled()


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    path.write_bytes(b"earlier")

    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match=r"my run.*No space left") as caught:
        gs.save(example(), path)
    assert caught.value.errno == errno.ENOSPC
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_saving_again_keeps_a_link_and_the_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    gs.save(example(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert gs.load(path).node("cubed").op == "cube"


def test_arguments_of_the_wrong_type(path):
    with pytest.raises(TypeError, match=r"gs\.save\(obj, path\)"):
        gs.save(path, example())
    with pytest.raises(TypeError, match="Pass a path"):
        gs.save(example(), io.BytesIO())


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "trace"
    gs.save(example(), path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def npy(array):
    data = io.BytesIO()
    np.save(data, array)
    return data.getvalue()


REFUSED = {
    "empty": (lambda m: b"", "not a gradscope file"),
    "truncated": (lambda m: zipped(m)[:-40], "truncated"),
    "foreign": (lambda m: zipped({"x.npy": npy(np.ones(2))}), "not a gradscope file"),
    "newer": (lambda m: zipped(m | {"manifest.json": json.dumps({"format": "gradscope", "version": 2})}), "Upgrade"),
    "pickled": (lambda m: zipped(m | {"arrays/0.npy": npy(np.array([print]))}), "damaged"),
    "lying header": (
        lambda m: zipped(m | {"arrays/0.npy": npy(np.ones(2)).replace(b"(2,), }" + b" " * 12, b"(2000000000000,), }")}),
        "header",
    ),
    "bomb": (lambda m: zipped(m | {"document.json": b" " * (1 << 26) + b"{}"}), "beyond the limit"),
}


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_files_are_refused(members, path, make, message):
    path.write_bytes(make(members))
    with pytest.raises(ValueError, match=message) as caught:
        gs.load(path)
    assert isinstance(caught.value, gs.GradscopeError)


def test_the_size_limit_holds_both_ways(members, path, monkeypatch):
    path.write_bytes(zipped(members))
    monkeypatch.setattr("gradscope.storage.archive.MAX_ARRAY_BYTES", 100)
    for action in (lambda: gs.load(path), lambda: gs.save(example(), path)):
        with pytest.raises(gs.GradscopeError, match="over the limit"):
            action()


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(where=st.floats(0, 1, exclude_max=True), patch=st.binary(min_size=1, max_size=4), truncate=st.booleans())
def test_a_corrupted_file_is_refused_or_unchanged(members, tmp_path_factory, where, patch, truncate):
    data, path = zipped(members), tmp_path_factory.getbasetemp() / "corrupted"
    path.write_bytes(data)
    expected, at = gs.load(path).flow(), int(where * len(data))
    path.write_bytes(data[:at] if truncate else data[:at] + patch + data[at + len(patch) :])
    try:
        flow = gs.load(path).flow()
    except gs.GradscopeError:
        return
    assert_array_equal(flow, expected)
