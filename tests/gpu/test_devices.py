"""Where CuPy differs from NumPy, tensors give NumPy's answers, and host data meets them unaided."""

import subprocess
import sys

import numpy as np
import pytest

import gradscope as gs
from gradscope.backend import device_of, fetch, to_device
from gradscope.errors import DeviceError

pytestmark = pytest.mark.gpu_only
VALUES = np.array([[1.0, -2.0, 3.0], [-4.0, 5.0, 0.5]])


@pytest.fixture
def x():
    return gs.tensor(VALUES, requires_grad=True)


def test_tensors_and_their_gradients_land_on_the_gpu(x):
    np.sum(x * VALUES + [1, 2, 3]).backward()
    assert gs.get_device() == x.device == device_of(x.grad) == "gpu"
    assert x.grad.tolist() == VALUES.tolist()


def test_moving_is_differentiable_both_ways(x):
    on_host = gs.tensor(VALUES, requires_grad=True, device="cpu")
    np.sum((x * on_host.to("gpu")).to("cpu") ** 2).backward()
    assert (device_of(x.grad), device_of(on_host.grad)) == ("gpu", "cpu")
    assert x.grad.tolist() == on_host.grad.tolist() == (2 * VALUES**3).tolist()
    assert gs.hessian(lambda a: np.sum(a.to("cpu") ** 3))(np.array([2.0])).tolist() == [[12]]


@pytest.mark.parametrize(
    "combine",
    [
        np.add,
        lambda a, b: a @ b.T,
        lambda a, b: np.dot(a, b.T),
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: np.where(VALUES > 0, a, b),
        lambda a, b: np.einsum("ij,ij", a, b),
        lambda a, b: np.interp(a[0], b[0] * 0 + [0, 1, 2], b[1]),
        lambda a, b: np.polyfit(a[0], b[0], 1),
        lambda a, b: np.linalg.solve(a[:, :2], b),
        lambda a, b: np.linspace(a, b, 3),
        lambda a, b: np.kron(a, b),
        lambda a, b: gs.nn.functional.linear(a, b),
        lambda a, b: (a * 1).__setitem__(..., b),
        lambda a, b: (a * 1).__setitem__([0, 1], b),
        lambda a, b: np.add.at(a * 1, [0, 1], b),
        lambda a, b: (a * 1).__iadd__(b),
    ],
)
@pytest.mark.parametrize("devices", [("gpu", "cpu"), ("cpu", "gpu")], ids=" with ".join)
def test_tensors_on_two_devices_are_refused(combine, devices):
    with pytest.raises(DeviceError, match=r"both the CPU and the GPU.*\.to\("):
        combine(*(gs.tensor(VALUES, requires_grad=True, device=device) for device in devices))


@pytest.mark.parametrize("place", [np.array, list, gs.tensor, lambda index: to_device(np.array(index), "gpu")])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: x.T[..., i],
        lambda x, i: x.T[None, [0, 0], i],
        lambda x, i: x.T[None][np.ones((1, 3), bool), i],
        lambda x, i: (x * 1).__setitem__(i, 0),
        lambda x, i: np.add.at(x * 1, i, 1),
        lambda x, i: np.take(x, i, 0),
        lambda x, i: np.take_along_axis(x[:, 0], np.stack(list(i)) if type(i) is list else i, 0),
    ],
)
def test_an_index_out_of_range_raises(x, use, place):
    for index in ([0, 2], [-3, 0]):
        with pytest.raises(IndexError, match="out of bounds"):
            use(x, place(index))


def test_a_repeated_index_keeps_the_last_value_and_gives_it_the_gradient():
    values, y = gs.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True), gs.tensor(np.zeros(3))
    y[[0, 2, 0, -1]] = values
    np.sum(y).backward()
    assert (y.tolist(), values.grad.tolist()) == ([3, 0, 4], [0, 0, 1, 1])


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, np.ones(2))])
def test_a_singular_matrix_raises(function):
    with pytest.raises(np.linalg.LinAlgError):
        function(gs.tensor(np.zeros((2, 2)), requires_grad=True))


@pytest.mark.parametrize("function", [np.remainder, np.floor_divide])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@np.errstate(all="ignore")
def test_remainders_and_whole_quotients_are_numpys(function, dtype):
    values = np.array([0, 1, -1, 0.1, -2.5, 3, -3, 1e6 + 1, *([np.inf, -np.inf, np.nan] * (dtype != "i8"))]).astype(
        dtype
    )
    for a, b in [(values[:, None], values), (values, 0.1), (values, -2)]:
        np.testing.assert_array_equal(function(gs.tensor(a), b).numpy(), function(a, b), strict=True)


@pytest.mark.parametrize("function", [np.abs, np.sign, np.angle, np.std, np.linalg.norm])
def test_a_complex_kink_has_no_gradient(function):
    z = gs.tensor([0j, 0j], requires_grad=True)
    np.sum(function(z)).real.backward()
    assert z.grad.tolist() == [0, 0]


def test_a_reused_host_buffer_is_read_afresh(x):
    buffer, totals = np.zeros(3), []
    for fill in (1, 2):
        buffer[:] = fill
        totals.append(np.sum(x * buffer))
    assert [total.item() for total in totals] == [3.5, 7]


def test_fetch_keeps_dtypes_shapes_and_order():
    arrays = [np.array([True, False, True]), VALUES.T, np.float16(2), np.empty((0, 2), "f4"), np.array([1j])]
    for got, wanted in zip(fetch([to_device(a, "gpu") for a in arrays]), arrays, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_watch_keeps_its_record_on_the_host(x):
    with gs.trace({"x": x}) as t:
        h = np.sqrt(x * x - x * x)
        np.sum(gs.watch(h, "watched", device="cpu") * VALUES).backward()
    assert type(t.gradient("watched")) is type(t.gradient("h")) is np.ndarray
    assert t.gradient("watched").tolist() == VALUES.tolist()
    assert device_of(t.gradient("x")) == device_of(x.grad) == "gpu"
    assert gs.diagnose(t)[0].kind in ("nan_gradient", "inf_gradient")
    assert len(t.flow()) == len(gs.replay(t).flow())
    assert not gs.check_nodes(t, "watched").failed


def test_a_watch_moves_the_record_of_each_pass_and_not_the_gradient_that_flows_on(x, tmp_path):
    debugger = gs.GradientDebugger({"x": x})
    with debugger.step():
        watched = gs.watch(x * 2, "watched", hook=lambda g: -g, device="cpu")
        for _ in range(2):
            np.sum(watched * VALUES).backward()
    gs.save(debugger.trace_at(0), tmp_path / "trace.gs")
    for t in (debugger.trace_at(0), gs.replay(debugger.trace_at(0)), gs.load(tmp_path / "trace.gs")):
        assert type(t.gradient("watched")) is np.ndarray
        assert t.gradient("watched").tolist() == (2 * VALUES).tolist()
    assert (device_of(x.grad), x.grad.tolist()) == ("gpu", (-4 * VALUES).tolist())


def test_a_trace_from_the_gpu_opens_without_cupy(x, tmp_path):
    with gs.trace({"x": x}) as t:
        y = np.sqrt(x[[0, 0]] * (VALUES > 0))
        y[[1, 1]] = x
        np.sum(y).backward()
    gs.save(t, tmp_path / "trace.gs")
    program = """
import sys, gradscope as gs
sys.modules["cupy"] = None
t = gs.load(sys.argv[1])
print(t.gradient("x").tolist(), gs.replay(t).gradient("x").tolist(), gs.diagnose(t)[0].kind)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "trace.gs"], text=True)
    assert printed == f"{x.grad.tolist()} {x.grad.tolist()} {gs.diagnose(t)[0].kind}\n"


def test_running_out_of_memory_says_what_was_kept(x):
    debugger = gs.GradientDebugger([x])
    with debugger.step():
        np.sum(x).backward()
    with pytest.raises(MemoryError) as raised, debugger.step():
        np.exp(np.broadcast_to(np.sum(x * 2), (1 << 28, 1 << 28)))
    graph, trace, kept = raised.value.__notes__
    assert "smaller batch" in graph and "gs.no_grad()" in graph
    assert "3 ops (0.0 MiB)" in trace
    assert "1 earlier step" in kept and "keep_traces" in kept
