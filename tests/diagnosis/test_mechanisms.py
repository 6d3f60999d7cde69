"""Short programs, one for each mechanism and each harmless look-alike. A test's id is the kind that it must get."""

import functools

import numpy as np
import pytest
from scipy.special import expit, ndtr

import gradscope as gs
from gradscope import nn

rng = np.random.default_rng(0)
X, Y, W, V = rng.normal(size=(16, 8)), rng.normal(size=16), rng.normal(size=(8, 8)) / 3, rng.normal(size=8) / 3
LABELS, ROWS, SQUARE = rng.integers(8, size=16), np.arange(16), rng.normal(size=(8, 8))
F16, F32 = np.float16, np.float32


def fit(h, v):
    return np.mean((h @ v - Y) ** 2)


def softmax(z, axis=-1):
    e = np.exp(z - z.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def repeat(step, h, times):
    for _ in range(times):
        h = step(h)
    return h


def filled(h, spoil=lambda row: row):
    table = np.zeros(h.shape, like=h)
    for i in range(len(h)):
        table[i] = spoil(h[i]) if i == 3 else h[i]
    return table


def without_gradient(w):
    with gs.no_grad():
        return X @ w


def lorenz(s):
    x, y, z = s[0], s[1], s[2]
    return s + 0.01 * np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def cross_entropy(p, y):
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


def overwritten(h, index):
    h[index(h)] = 0
    return h


def stacked_layers(weights):
    h = X
    for i in range(len(weights)):
        h = np.tanh(h @ weights[i] + 0.1)
    return h


def epidemic(infect, recover):
    well, ill, loss = 1.0, 1e-7, 0
    for day in range(80):
        new = infect * well * ill
        well, ill = well - new, ill + new - recover * ill
        loss = loss + (ill - 0.2 * np.exp(-(((day - 45) / 10) ** 2))) ** 2
    return loss


def moments(x):
    return np.mean(x * x) - np.mean(x) ** 2


def log_softmax(z):
    z = z - z.max(-1, keepdims=True)
    return z - np.log(np.exp(z).sum(-1, keepdims=True))


def summed_over_time(rate, steps):
    position, speed, loss = 0, 0, 0
    for _ in range(steps):
        speed = speed + 0.01 * rate
        position = position + 0.01 * speed
        loss = loss + position
    return np.sum(loss)


def diffused(conductivity, steps):
    heat = np.zeros((steps + 1, 9), like=conductivity)
    heat[0] = np.cos(np.arange(9.0) ** 2)
    for n in range(steps):
        flux = conductivity * np.diff(heat[n])
        heat[n + 1] = heat[n]
        heat[n + 1, :-1] += flux
        heat[n + 1, 1:] -= flux
    return np.mean((heat - 1) ** 2)


def aligned(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), like=a)
    table[0, 1:] = table[1:, 0] = np.inf
    for i, j in np.ndindex(len(a), len(b)):
        before = np.stack([table[i, j + 1], table[i + 1, j], table[i, j]])
        table[i + 1, j + 1] = (
            (a[i] - b[j]) ** 2 + before.min() - np.log(np.sum(np.exp(4 * (before.min() - before)))) / 4
        )
    return table[-1, -1]


def tanh_gelu(x):
    return x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2


def gelu_rule(g, out, x):
    return g * (ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi))


def log_determinant(a):
    return 2 * np.log(np.diag(np.linalg.cholesky(a))).sum()


def remembering():
    kept = {}
    return gs.custom_op(lambda x: kept.update(x=x) or np.sin(x), lambda g, out, x: g * np.cos(kept["x"]))


def lookup_rule(g, out, table):
    gradient = np.zeros_like(table)
    gradient[LABELS % 3] += g
    return gradient


ALL_TIES = gs.custom_op(lambda x: x.max(0), lambda g, out, x: g * (x == out))
SHARED_TIES = gs.custom_op(lambda x: x.max(0), lambda g, out, x: g * (x == out) / (x == out).sum(0))
AVERAGED_BIAS = gs.custom_op(np.add, lambda g, out, x, b: (g, g.mean(0)))
LOOKUP = gs.custom_op(lambda table: table[LABELS % 3], lookup_rule)
APPROXIMATE = gs.custom_op(tanh_gelu, gelu_rule)
SYMMETRIC_ONLY = gs.custom_op(log_determinant, lambda g, out, a: g * np.linalg.inv(a))
STOPPED = gs.custom_op(lambda x: x, lambda g, out, x: np.zeros_like(g))
QUANTISED = gs.custom_op(lambda x, step: np.round(x / step) * step, lambda g, out, x, step: (g, None))
ROUND_THROUGH = gs.custom_op(np.round, lambda g, out, x: g)
REVERSED = gs.custom_op(lambda x: x, lambda g, out, x: -0.3 * g)
SCALED_SIGN = gs.custom_op(lambda x: np.sign(x) * np.abs(x).mean(), lambda g, out, x: g)
HALVED = gs.custom_op(np.square, lambda g, out, x: g * x)
UNMASKED_RELU = gs.custom_op(lambda x: np.maximum(x, 0), lambda g, out, x: g)
FORGETFUL = gs.custom_op(np.multiply, lambda g, out, a, b: (g * b, None))
UNGUARDED = gs.custom_op(np.abs, lambda g, out, x: g * x / out)
OWN_TANH = gs.custom_op(np.tanh, lambda g, out, x: g * (1 - out**2))
OWN_RELU = gs.custom_op(lambda x: np.maximum(x, 0), lambda g, out, x: g * (x > 0))

# Each is (kind, the op to blame, the loss of w and v), and a dtype where it matters.
FAULTS = [
    ("nan_forward", "log", lambda w, v: fit(filled(X @ w, np.log), v)),
    ("nan_forward", "softmax", lambda w, v: fit(nn.softmax(np.where(ROWS[:, None] > 0, X @ w, -np.inf)), v)),
    ("nan_forward", "mean", lambda w, v: fit(X @ w, v) + np.mean((X @ w)[Y > 9])),
    ("inf_forward", "where", lambda w, v: nn.cross_entropy(np.where(X > -1, X @ w + v, -np.inf), LABELS)),
    ("inf_forward", "log", lambda w, v: -np.mean(np.log(1 - expit(X @ w @ v + 50)))),
    ("nan_gradient", "sqrt", lambda w, v: fit(np.where(X @ w > 0, np.sqrt(X @ w * (X @ w > 0)), 0), v)),
    ("nan_gradient", "absolute", lambda w, v: fit(UNGUARDED(X @ w * (X > 0)), v)),
    ("inf_gradient", "sqrt", lambda w, v: fit(filled(X @ w, lambda row: np.sqrt(row - row.detach())), v)),
    ("wrong_gradient", "square", lambda w, v: fit(HALVED(X @ w), v)),
    ("wrong_gradient", "<lambda>", lambda w, v: fit(UNMASKED_RELU(X @ w - 2), v)),
    ("wrong_gradient", "multiply", lambda w, v: fit(FORGETFUL(X + v, X @ w), v)),
    ("wrong_gradient", "<lambda>", lambda w, v: fit(repeat(remembering(), 2 * X @ w, 3), v)),
    ("wrong_gradient", "<lambda>", lambda w, v: fit(ALL_TIES(np.stack([X @ w] * 2)), v)),
    ("wrong_gradient", "<lambda>", lambda w, v: np.mean((LOOKUP(X @ w @ v) - Y) ** 2)),
    ("wrong_gradient", "add", lambda w, v: fit(AVERAGED_BIAS(X @ w, v - v.detach()), V)),
    ("broadcast", "where", lambda w, v: -np.mean(np.log(np.where(Y > 0, p := expit(X @ w @ v[:, None]), 1 - p)))),
    ("broadcast", "subtract", lambda w, v: [np.max(error := X @ w @ v[:, None] - Y), np.mean(error**2)][1]),
    ("precision", "add", lambda w, v: (repeat(lambda t: t + 7e-4, w[0] @ v / 99 + 2e4, 50) - 2e4 - 0.02) ** 2, F32),
    ("exploding", "matmul", lambda w, v: fit(repeat(lambda h: np.abs(h @ (6 * w)), X, 12), v)),
    ("exploding", None, lambda w, v: np.sum(repeat(lorenz, (w @ v)[:3] + 5, 2000) ** 2)),
    ("exploding", "exp", lambda w, v: -np.mean(np.exp(X @ w @ v + 30 * (ROWS == 2)) * Y)),
    ("exploding", "inv", lambda w, v: np.sum(np.linalg.inv(w - w.detach() + np.diag([1e-9, *[1] * 7])) @ v)),
    ("exploding", "sqrt", lambda w, v: fit(np.sqrt(X @ (w - w.detach()) + np.where(X > 2, 1e-16, 1)), v)),
    ("exploding", "divide", lambda w, v: np.mean(expit(X @ w @ v) / np.where(ROWS == 2, 1e-12, 0.2) * Y)),
    ("exploding", "matrix_power", lambda w, v: fit(X @ np.linalg.matrix_power(4 * w, 30), v)),
    ("dead", "setitem", lambda w, v: fit(overwritten(X @ w - 20, lambda z: z < 0), v)),
    ("dead", "absolute", lambda w, v: fit((z := X @ w - 20) + np.abs(z), v)),
    ("disconnected", "setitem", lambda w, v: fit(overwritten(X @ w, lambda z: slice(None)) + X, v)),
    ("disconnected", "getitem", lambda w, v: fit(np.concatenate([X, X @ w], axis=1)[:, :8], v)),
    ("broadcast", "subtract", lambda w, v: np.mean((X @ w @ v[:, None] - (Y + X[:, :1])) ** 2)),
    ("vanishing", "expit", lambda w, v: fit(repeat(lambda h: expit(h @ SQUARE / 3), X @ w, 14), v)),
    ("vanishing", "multiply", lambda w, v: fit(X + np.tanh(X @ w) * 1e-10, v)),
    ("vanishing", "multiply", lambda w, v: fit(repeat(lambda h: h * 0.1 + 1, (X @ w).astype(F32), 80), v)),
    ("dead", "relu", lambda w, v: fit(nn.relu(X @ w - 20), v) + np.sum(w**2) + np.sum(v**2)),
    ("dead", "where", lambda w, v: fit(np.where((z := X @ w - 20) > 0, z, 0), v)),
    ("dead", "<lambda>", lambda w, v: fit(OWN_RELU(X @ w - 20), v)),
    ("dead", "matmul", lambda w, v: fit(np.tanh(X @ (w - w.detach())), v - v.detach())),
    ("dead", "multiply", lambda w, v: fit(X @ w * np.full((16, 8), 0.9).astype(int), v)),
    ("dead", "maximum", lambda w, v: np.mean((np.maximum(X @ w @ v - 20, 0) - np.abs(Y)) ** 2)),
    ("dead", "maximum", lambda w, v: fit(np.maximum(X @ np.tile(w, 8) - 20 * (np.arange(64) > 3), 0), np.tile(v, 8))),
    ("dead", None, lambda w, v: np.mean((softmax(X @ w @ v[:, None])[:, 0] - (Y > 0)) ** 2)),
    ("dead", "softmax", lambda w, v: np.mean((nn.softmax(X @ w @ v[:, None])[:, 0] - (Y > 0)) ** 2)),
    ("saturated", "tanh", lambda w, v: fit(np.tanh(40 * X @ w), v)),
    ("saturated", "tanh", lambda w, v: fit(OWN_TANH(X @ w + 40), v)),
    ("saturated", "sigmoid", lambda w, v: fit(nn.sigmoid(X @ w - 20), v)),
    ("saturated", "softmax", lambda w, v: fit(nn.softmax(X @ w * 300), v)),
    ("saturated", "gelu", lambda w, v: fit(nn.gelu(X @ w - 9), v)),
    ("saturated", None, lambda w, v: fit((z := X @ w + 3000) / (1 + np.abs(z)), v)),
    ("saturated", None, lambda w, v: fit(np.exp(-((X @ w - 9) ** 2)), v)),
    ("saturated", "expit", lambda w, v: np.mean((expit(X @ w @ v + 18) - (Y > 0)) ** 2)),
    ("disconnected", "matmul", lambda w, v: fit(without_gradient(w), v)),
    ("disconnected", "matmul", lambda w, v: fit((X @ w).numpy(), v)),
    ("disconnected", "matmul", lambda w, v: fit(1.0 * (X @ w > 0), v)),
    ("disconnected", "tanh", lambda w, v: [np.tanh(X @ w), fit(X, v)][1]),
    ("disconnected", "detach", lambda w, v: fit((X @ w).detach(), v) + np.sum(w**2)),
    ("disconnected", "leaf", lambda w, v: fit(X, v) + sum(np.sum(p**2) for p in (w, v))),
    ("broadcast", "subtract", lambda w, v: np.mean((X @ w @ v - Y[:, None]) ** 2)),
    ("broadcast", "multiply", lambda w, v: np.mean(np.maximum(0, 1 - np.sign(Y) * (X @ w @ v[:, None])))),
    ("broadcast", "multiply", lambda w, v: cross_entropy(expit(X @ w @ v[:, None]), Y > 0)),
    ("broadcast", "multiply", lambda w, v: np.mean(np.logaddexp(0, z := X @ w @ v[:, None]) - Y.reshape(1, 16) * z)),
    ("broadcast", "divide", lambda w, v: np.sum((e := np.exp(SQUARE @ w)) / e.sum(axis=1) @ v)),
    ("broadcast", "multiply", lambda w, v: -(profit := np.tanh(X @ w @ v[:, None]) * Y).mean() / profit.std()),
    ("dead", "round", lambda w, v: fit(np.round(X @ w), v)),
    ("dead", "round", lambda w, v: fit((z := X @ w) + (np.round(z) - z), v)),
    ("dead", "clip", lambda w, v: fit(np.clip(X @ w, 2, -2), v)),
    ("dead", "maximum", lambda w, v: fit((sides := np.maximum(X @ w - 20, 0)) * sides[::-1], v)),
    ("dead", "maximum", lambda w, v: fit(np.maximum(X @ np.tile(w, 2) * np.linspace(0.5, 1, 16) - 2.1, 0), Y * v[0])),
    ("dead", None, lambda w, v: -np.mean(log_softmax(X @ w @ v[:, None]))),
    ("saturated", "exp", lambda w, v: np.mean((softmax(v * -3000) @ w - 1) ** 2)),
    ("vanishing", "prod", lambda w, v: -np.prod(expit(np.tile(X @ w @ v, 4)))),
    ("vanishing", None, lambda w, v: fit(repeat(lambda h: np.tanh(h @ w / 3 + X / 9), v[LABELS[:8]], 30), V)),
    ("exploding", "cumprod", lambda w, v: np.mean((np.cumprod(np.tile(1.4 + w @ v / 99, 10)) - 1) ** 2)),
    ("exploding", "power", lambda w, v: np.mean(((w @ v / 99 + 1.3)[0] ** np.arange(100) - 1) ** 2)),
    ("exploding", "solve", lambda w, v: v @ np.linalg.solve(np.outer(w[0], w[0]) + 1e-13 * np.eye(8), v)),
    ("exploding", None, lambda w, v: diffused(0.7 + w @ v / 99, 20)),
    ("inf_forward", "log", lambda w, v: np.sum((X > 0) * (np.log((X @ w * v) ** 2 * (X > 0)) - np.log(1.0 * (X > 0))))),
    ("precision", "subtract", lambda w, v: moments(X.astype(F32) @ w @ v + 3e4), F32),
    ("precision", None, lambda w, v: np.mean(np.log(1 + 1e-8 * (X.astype(F32) @ w @ v) ** 2)) * 1e8, F32),
    ("precision", None, lambda w, v: np.mean((np.tanh(X.astype(F16) @ w) @ v * 1e-3 - 1e-2) ** 2) * 1e-2, F16),
]  # fmt: skip

HEALTHY = [
    lambda w, v: epidemic(0.5 + w[0, 0] / 99, 0.1 + v[0] / 99),
    lambda w, v: np.mean(expit(X[:8] @ w @ v[:, None] - X[8:] @ w @ v)),
    lambda w, v: np.mean(np.abs(ROWS[:, None] / 16 - ((e := Y - X @ w @ v[:, None]) < 0)) * np.abs(e)),
    lambda w, v: aligned(w @ v, Y[:6]),
    lambda w, v: aligned(w @ v, Y[6:14]),
    lambda w, v: np.mean(np.abs(np.subtract.outer(X @ w @ v, Y))),
    lambda w, v: v @ np.linalg.solve(np.diag(np.geomspace(1, 1e12, 8)) + w / 9, v),
    lambda w, v: np.sum((1 - np.eye(8)) * (((p := w @ v + ROWS[:8])[:, None] - p) ** 2 + 1e-6) ** -6),
    lambda w, v: -np.mean(np.diagonal(log_softmax((w / 99 + np.eye(8, dtype=w.dtype)) * v[3] * 25))),
    lambda w, v: fit(repeat(lambda h: (gate := expit(X @ w)) * h + (1 - gate) * X, np.tanh(v), 60), V),
    lambda w, v: summed_over_time(w @ v, 300),
    lambda w, v: np.mean((repeat(lambda e: e @ e, np.eye(8) + w / 2**16, 16) @ v - 1) ** 2),
    lambda w, v: -np.mean(log_softmax(np.tanh(X @ w) * (v - v.detach()))[ROWS, LABELS]),
    lambda w, v: np.mean(expit((X @ w[0] + (shift := X @ v)) - (X @ w[1] + shift))),
    lambda w, v: fit(X @ w, V) + np.sum(np.maximum(np.abs(v) - 9, 0)),
    lambda w, v: -np.mean(np.exp((z := X.astype(F32) @ w @ v) - z.detach()) * (Y - Y.mean()).astype(F32)),
    lambda w, v: -np.log(np.prod(expit(np.tile(X @ w @ v, 4)))),
    lambda w, v: np.mean((SQUARE[:, :1] * v - 1) ** 2) + fit(X @ w, V),
    lambda w, v: fit(remembering()(X @ w), v),
    lambda w, v: fit(SHARED_TIES(np.stack([X @ w] * 2)), v),
    lambda w, v: fit(APPROXIMATE(X @ w), v),
    lambda w, v: SYMMETRIC_ONLY(w @ w.T + np.diag(1 + v * v)),
    lambda w, v: fit((z := X @ w) - STOPPED(np.tanh(z)), v),
    lambda w, v: fit(QUANTISED(z := X @ w, np.abs(z).max() / 7), v),
    lambda w, v: fit(ROUND_THROUGH(4 * X @ w), v),
    lambda w, v: fit(SCALED_SIGN(X @ w), v),
    lambda w, v: fit(REVERSED(X @ w), v),
    lambda w, v: fit(filled(X @ w), v),
    lambda w, v: fit(X @ w, v) + np.sum((X @ w)[Y > 9]),
    lambda w, v: np.mean(np.abs(np.fft.rfft(X @ w * v) * (1 + 2j)) ** 2),
    lambda w, v: np.sum(np.linalg.svd(w)[1]) + np.sum(v**2),
    lambda w, v: np.sum((w - w.detach()) ** 2) + np.sum((v - v.detach()) ** 2),
    lambda w, v: np.mean(((h := X @ w @ v) - h.detach()) ** 2),
    lambda w, v: -np.mean(np.log(softmax(X @ w * 30 + v)[ROWS, LABELS])),
    lambda w, v: nn.cross_entropy(X @ w * 300 + v, LABELS),
    lambda w, v: np.mean(np.logaddexp(0, z := X @ w @ v + 30) - (Y > 0) * z),
    lambda w, v: fit(np.exp(X @ w / 9 - 25) * 1e11, v),
    lambda w, v: fit(nn.softmax(X @ w - 1e9 * (np.arange(8) > 1)), v),
    lambda w, v: fit(X @ w * 1e-15 * 1e15, v),
    lambda w, v: -np.sum(np.log(repeat(lambda a: a @ softmax(W) * softmax(V) / 9, softmax(X @ w + v), 40).sum(1))),
    lambda w, v: np.mean((np.log(repeat(lambda n: n * 1.5, np.exp(X @ w @ v), 60)) - 24) ** 2),
    lambda w, v: np.mean((repeat(lambda n: n * 1.5, np.exp(X @ w @ v), 40) / 1e7 - 1) ** 2),
    lambda w, v: np.mean((repeat(lambda n: n * 0.5, X @ w @ v, 40) * 1e12 - Y) ** 2),
    lambda w, v: fit(repeat(lambda h: np.tanh(h @ w / 2 + X), v * np.ones((16, 1)), 60), V),
    lambda w, v: np.mean(np.min(((X @ w @ v)[:, None] - Y) ** 2, axis=0)),
    lambda w, v: -np.mean(np.log(np.mean(np.exp(-((X @ w @ v[:, None] - Y) ** 2)), axis=0))),
    lambda w, v: 2 * np.mean(np.abs((s := X @ w @ v[:, None]) - Y)) - np.mean(np.abs(s - s.T)),
    lambda w, v: np.mean(((w @ v)[:, None] * v - SQUARE) ** 2),
    lambda w, v: np.mean((w @ v[:, None] + v - SQUARE) ** 2),
    lambda w, v: fit(X @ w, v) + 0.0 * np.sum(np.exp(X @ w)),
    lambda w, v: np.mean(np.where((m := np.sign((z := X @ w @ v).detach()) * z + 2) < 1, 1 - m, 0)),
    lambda w, v: np.sum(expit(200 * (v[0] + 1 - np.hypot(X - w[0, 0], X[::-1]))) * (X > 0)),
    lambda w, v: fit(gs.grad(lambda x: np.sum(np.tanh(x @ w)))(X), v),
    lambda w, v: fit(X @ w + gs.jacobian(softmax)(V)[0], v),
    lambda w, v: fit(gs.watch(X @ w, "h", hook=lambda g: -g), v),
]  # fmt: skip


def traced(loss, dtype=np.float64):
    params = {"w": gs.tensor(W, requires_grad=True, dtype=dtype), "v": gs.tensor(V, requires_grad=True, dtype=dtype)}
    with np.errstate(all="ignore"), gs.trace(params) as t:
        loss(**params).backward()
    return t


@pytest.mark.filterwarnings("ignore:Mean of empty")
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault[0]}-{fault[2].__code__.co_firstlineno}")
def test_fault(fault):
    kind, op, *program = fault
    t = traced(*program)
    (finding,) = gs.diagnose(t)
    assert finding.kind == kind, finding
    assert op in (None, t.node(finding.node).op), finding


def test_slices_of_one_parameter_are_layers_of_their_own():
    weights = gs.tensor(np.random.default_rng(1).normal(size=(12, 8, 8)) / 20, requires_grad=True)
    with gs.trace({"weights": weights}) as t:
        fit(stacked_layers(weights), V).backward()
    assert [(finding.kind, finding.param) for finding in gs.diagnose(t)] == [("vanishing", "weights")]


@pytest.mark.parametrize("dtype", [np.float64, F32])
@pytest.mark.parametrize("loss", HEALTHY, ids=lambda loss: str(loss.__code__.co_firstlineno))
def test_look_alike(loss, dtype):
    assert list(gs.diagnose(traced(loss, dtype))) == []


def test_a_column_of_biases_on_a_vector():
    params = {"w": gs.tensor(W, requires_grad=True), "b": gs.tensor(V[:, None], requires_grad=True)}
    with gs.trace(params) as t:
        np.sum((X @ np.tanh(params["w"] @ V + params["b"])) ** 2).backward()
    assert [(finding.kind, t.node(finding.node).op) for finding in gs.diagnose(t)] == [("broadcast", "add")]


@pytest.mark.parametrize("wrong", range(7))
def test_one_wrong_rule_among_several_called_from_one_line(wrong):
    slopes = [1 + (k == wrong) for k in range(7)]
    rules = [gs.custom_op(np.sin, lambda g, out, x, slope=slope: slope * g * np.cos(x)) for slope in slopes]
    t = traced(lambda w, v: fit(functools.reduce(lambda h, rule: rule(h), rules, X @ w), v))
    (finding,) = gs.diagnose(t)
    assert finding.nodes == ([node.id for node in t.nodes() if node.op == "sin"][wrong],)


def test_a_rule_that_is_wrong_in_one_call_of_many():
    unsigned = gs.custom_op(np.abs, lambda g, out, x: g)
    t = traced(lambda w, v: sum(np.sum(unsigned(w @ v + (-9 if k == 17 else 9))) for k in range(40)))
    assert [finding.kind for finding in gs.diagnose(t)] == ["wrong_gradient"]


def test_a_rule_with_no_gradient_for_a_parameter_does_not_break_the_search_for_gates():
    mute = gs.custom_op(np.sin, lambda g, out, x: None)
    assert gs.diagnose(traced(lambda w, v: fit(X @ mute(w), v)))[0].kind == "wrong_gradient"


def test_a_run_that_cannot_be_repeated_in_float64_says_so():
    def single_only(x):
        return np.sin(x.astype(F32, casting="safe"))

    sine = gs.custom_op(single_only, lambda g, out, x: g * np.cos(x))
    report = gs.diagnose(traced(lambda w, v: fit(X @ sine(w), v), F32))
    assert [note.message[:26] for note in report.notes] == ["Precision was not examined"]


def test_a_half_precision_parameter_that_is_its_own_loss():
    w = gs.tensor(1.0, requires_grad=True, dtype=F16)
    with gs.trace({"w": w}) as t:
        w.backward()
    assert list(gs.diagnose(t)) == []


def test_the_mark_stays_under_an_expression_after_wide_characters():
    t = traced(lambda w, v: np.sum((隐藏 := np.sqrt(w * 0)) * 隐藏 @ v))
    line, mark = repr(gs.diagnose(t)[0]).splitlines()[:2]
    assert mark.index("^") == line.index("np.sqrt") + len("隐藏")


def test_a_converged_iteration_on_one_parameter_is_healthy():
    a = gs.tensor([2.0, 9.0], requires_grad=True)
    with gs.trace({"a": a}) as t:
        np.sum(repeat(lambda x: (x + a / x) / 2, a, 30)).backward()
    assert a.grad == pytest.approx(0.5 / np.sqrt([2, 9]))
    assert list(gs.diagnose(t)) == []


def test_a_gradient_that_a_node_clip_set_to_zero_did_not_cancel():
    t = traced(lambda w, v: fit(gs.watch(X @ w, "h"), v))
    assert list(gs.diagnose(gs.replay(t, node_clips={"h": gs.ValueClip(0, 0)}))) == []


@pytest.mark.parametrize(
    ("objective", "kinds"),
    [
        (lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), []),
        (lambda x: np.sum(x**2) - np.sum(np.maximum(x - 10, 0)), []),
        (lambda x: np.sum((np.round(x) - 5) ** 2), ["dead"]),
    ],
)
def test_an_objective_with_no_data_is_not_taken_for_weight_decay(objective, kinds):
    x = gs.tensor(np.ones(4), requires_grad=True)
    with gs.trace({"x": x}) as t:
        objective(x).backward()
    assert [finding.kind for finding in gs.diagnose(t)] == kinds


def test_a_term_on_slices_of_one_parameter_may_be_at_its_minimum():
    t = traced(lambda w, v: np.mean((X @ w) ** 2) + np.sum((v[1:] - v[1:]) ** 2))
    assert "disconnected" not in [finding.kind for finding in gs.diagnose(t)]


def relu(x):
    return np.maximum(x, 0)


@pytest.mark.parametrize(
    "objective",
    [
        lambda w, v: np.sum(v**2) - relu(v - 10).sum() + np.sum(w**2),
        lambda w, v: np.sum(v**2) - relu(v - 10).sum() + np.mean((X @ w) ** 2),
        lambda w, v: np.sum(v**2) - relu(v - np.full(8, 10)).sum() + np.mean((X @ w) ** 2),
        lambda w, v: np.sum(v**2) - relu(v.sum() + w.sum() - 50) + np.sum(w**2),
        lambda w, v: np.sum(v**2) + np.where(v > 10, v - 10, 0).sum() + np.sum(w**2),
        lambda w, v: np.sum(v**2) + 100 * np.sum(relu(X @ v - 50) ** 2) + np.mean((X @ w) ** 2),
        lambda w, v: np.sum(v**2) + relu(X @ v - 50).sum() + np.mean((X @ w) ** 2),
    ],
)
def test_an_inactive_term_beside_a_decay_is_quiet(objective):
    assert list(gs.diagnose(traced(objective))) == []


def decayed(term):
    v = gs.tensor(V, requires_grad=True)
    with gs.trace({"v": v}) as t:
        (term(v) + 0.01 * np.sum(v**2)).backward()
    return gs.diagnose(t)


@pytest.mark.parametrize(
    ("term", "how"),
    [
        (lambda v: fit(X, v.numpy()), ".numpy()"),
        (lambda v: fit(X, v.data), ".data"),
        (lambda v: np.mean((gs.tensor((X @ v).numpy()) - Y) ** 2), ".numpy()"),
        (lambda v: fit(X, v).item(), ".item()"),
    ],
)
def test_weight_decay_does_not_hide_a_cut_of_the_only_parameter(term, how):
    (finding,) = decayed(term)
    assert (finding.kind, finding.param, finding.line) == ("disconnected", "v", term.__code__.co_firstlineno)
    assert finding.message.startswith(how)


@pytest.mark.parametrize("term", [lambda v: 0, lambda v: 2.5, lambda v: np.sum((v - 3) ** 2) + np.pi])
def test_logging_the_only_parameter_is_no_cut(term):
    path = []
    assert list(decayed(lambda v: path.append(v.numpy()) or term(v))) == []


def test_logging_a_parameter_at_the_exact_minimum_is_no_cut():
    t = traced(lambda w, v: (v.numpy(), np.sum(w**2) + np.sum((0 * v) ** 2))[1])
    assert "disconnected" not in [finding.kind for finding in gs.diagnose(t)]


@pytest.mark.parametrize(
    "read", [lambda w: w[LABELS], lambda w: nn.functional.embedding(LABELS, w), lambda w: (X > 0) @ w]
)
def test_indices_and_binary_features_are_data_beside_which_a_decay_shows(read):
    params = {name: gs.tensor(W, requires_grad=True) for name in ("users", "items", "v")}
    with gs.trace(params) as t:
        score = np.mean(read(params["users"]) * read(params["items"]))
        (score + sum(np.sum(p**2) for p in params.values())).backward()
    assert [(finding.kind, finding.param) for finding in gs.diagnose(t)] == [("disconnected", "v")]
