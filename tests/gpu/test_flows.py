"""The main flows on the GPU, each against the same flow on the CPU."""

import io

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

import gradscope as gs
from benchmarks import gpu as benchmark
from gradscope import nn
from gradscope.backend import device_of
from gradscope.plots.style import to_png
from gradscope.widgets.details import details
from gradscope.widgets.state import Inspection
from tests import programs

pytestmark = pytest.mark.gpu_only
# Where terms cancel, rounding decides the share of zeros.
SIZES = ("node", "norm", "rms", "max_abs", "finite")
STRATEGIES = [
    lambda: gs.GlobalNorm(0.05),
    lambda: gs.PerTensorNorm(0.02),
    lambda: gs.ValueClip(-1e-3, 1e-3),
    lambda: gs.Adaptive(factor=1.01),
    lambda: gs.AutoClip(),
    lambda: gs.ZClip(z=0.5, warmup=3),
    lambda: gs.UnitwiseClip(0.01),
]


@pytest.fixture(autouse=True)
def back_on_the_gpu():
    yield
    gs.set_device("gpu")


def on_both(flow):
    """What `flow` returns with the GPU as the default device, and with the CPU."""
    results = []
    for device in ("gpu", "cpu"):
        gs.set_device(device)
        gs.manual_seed(0)
        results.append(flow())
    return results


def assert_same_rows(got, wanted, fields=None):
    for field in fields or wanted.dtype.names:
        assert_allclose(got[field], wanted[field], rtol=1e-6, atol=1e-12, err_msg=field)


def transformer():
    return programs.workload("transformer", layers=1, d=8, seq=4, batch=2, vocab=8, dtype="float64")


def train(steps, spoil_at=None, **options):
    rng = np.random.default_rng(0)
    model = nn.Sequential(nn.Linear(50, 60), nn.ReLU(), nn.Dropout(0.1), nn.Linear(60, 8), nn.Tanh(), nn.Linear(8, 3))
    debugger, optimizer = gs.GradientDebugger(model.double(), **options), gs.optim.Adam(model.parameters(), lr=0.01)
    for step in range(steps):
        batch = rng.normal(size=(40, 50))
        batch[3, 4] = np.nan if step == spoil_at else 0
        with np.errstate(all="ignore"), debugger.step():
            nn.cross_entropy(model(batch), np.argmax(batch[:, :3], 1)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return debugger, model


def test_a_trace_and_its_replay_have_the_cpus_flow():
    gpu, cpu = on_both(transformer)
    assert device_of(gpu.gradient("head")) == device_of(gpu.value("scores")) == "gpu"
    assert list(gpu.graph.edges) == list(cpu.graph.edges)
    assert_same_rows(gpu.flow(), cpu.flow(), SIZES)
    clips = {"clip": gs.GlobalNorm(0.1), "node_clips": {"scores": gs.ValueClip(-1e-3, 1e-3)}}
    assert_same_rows(gs.replay(gpu, **clips).flow(), gs.replay(cpu, **clips).flow(), SIZES)


@pytest.mark.parametrize("program", [programs.nan_gradient, lambda: programs.mlp(programs.wrong_tanh())])
def test_a_fault_is_told_in_the_same_words(program):
    gpu, cpu = on_both(lambda: [(f.kind, f.node, f.line, f.message, f.fix) for f in gs.diagnose(program())])
    assert gpu == cpu != []


def test_checks_pass_whole_rules_and_find_a_wrong_one():
    assert gs.check_nodes(transformer(), config=gs.GradCheckConfig.fast()).passed
    assert {check.op for check in gs.check_nodes(programs.mlp(programs.wrong_tanh())).failed} == {"squash"}
    x = gs.tensor(np.linspace(-1, 1, 6).reshape(2, 3), dtype="f4")
    assert gs.gradcheck(lambda a: np.tanh(a @ a.T), x, order=2).passed
    assert gs.gradcheck(programs.wrong_tanh(), x).status == "fail"
    # Hand-written backprop may mix what it is given with arrays on the host.
    assert gs.gradcheck(lambda a: np.sum(a * a * np.ones(3)), x, grad=lambda a: 2 * a * np.ones(3)).passed


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda strategy: type(strategy()).__name__)
def test_a_clipped_run_has_the_cpus_history_and_weights(strategy):
    (gpu, gpu_model), (cpu, cpu_model) = on_both(lambda: train(8, clip=strategy()))
    assert any(record.clipped for record in gpu.history)
    for got, wanted in zip(gpu.history, cpu.history, strict=True):
        assert_allclose(*((r.loss, r.global_norm, r.clipped_norm, r.clipped) for r in (got, wanted)), rtol=1e-6)
        assert_same_rows(got.entries, wanted.entries)
    for name, weight in cpu_model.state_dict().items():
        assert_allclose(gpu_model.state_dict()[name], weight, atol=1e-8)


def test_a_failing_step_is_raised_or_skipped():
    with pytest.raises(gs.GradientError) as raised:
        train(3, spoil_at=1)
    assert (raised.value.step, raised.value.report[0].kind) == (1, "nan_forward")
    debugger, model = train(3, spoil_at=1, on_nonfinite="skip")
    assert [record.skipped for record in debugger.history] == [False, True, False]
    assert all(np.isfinite(weight).all() for weight in model.state_dict().values())


def test_plain_gradients_on_the_gpu_are_recorded_and_clipped_in_place():
    grads = {"w": gs.tensor([3.0, 4.0]).data.copy(), "b": np.zeros(2)}
    debugger = gs.GradientDebugger(clip=gs.GlobalNorm(2.5))
    debugger.record(grads, loss=grads["w"].sum())
    assert (debugger.history[0].loss, debugger.history[0].global_norm, grads["w"].tolist()) == (7, 5, [1.5, 2])


def test_a_background_run_steps_on_the_gpu():
    w = gs.tensor([1.0, 2.0], requires_grad=True)
    gs.GradientDebugger([w]).run(lambda _: np.sum(w * w).backward(), 2, optimizer=gs.optim.SGD([w], lr=0.25)).wait()
    assert (w.device, w.tolist()) == ("gpu", [0.25, 0.5])


@pytest.mark.parametrize("plot", ["plot_flow", "plot_graph", "plot_history"])
def test_a_plot_is_the_cpus(plot):
    subject = (lambda: train(4)[0]) if plot == "plot_history" else programs.mlp
    gpu, cpu = on_both(lambda: imread(io.BytesIO(to_png(getattr(gs, plot)(subject())))))
    assert cpu.std() > 0.05
    assert np.mean(gpu != cpu) < 1e-4


def test_the_inspector_shows_what_it_does_on_the_cpu():
    def shown():
        # Too large for the details to bring it to the host whole.
        weights = np.random.default_rng(0).normal(size=(300, 300))
        state = Inspection(programs.traced(lambda w: np.mean(np.sqrt(np.maximum(w, 0) * 2)), w=weights))
        kinds = [finding.kind for finding in state.diagnose()]
        state.show_check(state.run_check(None, gs.GradCheckConfig.fast()))
        panes = []
        for node in range(len(state.recording)):
            state.select([node])
            panes.append(details(state))
        return kinds, panes

    gpu, cpu = on_both(shown)
    assert gpu == cpu


def test_a_saved_run_and_its_export_hold_what_the_gpu_computed(tmp_path):
    debugger, _ = train(3)
    gs.save(debugger, tmp_path / "run.gs")
    loaded = gs.load(tmp_path / "run.gs")
    assert_same_rows(loaded.history[2].entries, debugger.history[2].entries)
    assert_same_rows(loaded.trace_at(2).flow(), debugger.trace_at(2).flow())
    gs.export_html(debugger.trace_at(2), tmp_path / "trace.html")
    assert "tanh" in (tmp_path / "trace.html").read_text(encoding="utf-8")


def test_the_benchmark_runs_and_its_contenders_agree(capsys, monkeypatch):
    monkeypatch.setattr(benchmark, "has_peer", lambda: False)
    sizes = benchmark.sizes_for(0)
    sizes["mlp"] |= {"sizes": (8, 8, 4), "batch": 4}
    sizes["transformer"] |= {"layers": 1, "d": 16, "seq": 4, "vocab": 8}
    benchmark.compare("the device of the tests", sizes, budget=0)
    assert "| traced over plain | 1.3 or less |" in capsys.readouterr().out
