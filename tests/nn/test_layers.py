"""Values against plain NumPy. The table of samples checks the gradients."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradscope as gs
from gradscope import nn

WIDE = np.linspace(-30, 30, 241)
ACTIVATIONS = {
    nn.ReLU(): lambda x: x * (x > 0),
    nn.LeakyReLU(0.2): lambda x: np.where(x > 0, x, 0.2 * x),
    nn.ELU(): lambda x: np.where(x > 0, x, np.expm1(x)),
    nn.GELU(): lambda x: x * special.ndtr(x),
    nn.GELU("tanh"): lambda x: x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    nn.SiLU(): lambda x: x * special.expit(x),
    nn.Sigmoid(): special.expit,
    nn.Softplus(2): lambda x: np.logaddexp(0, 2 * x) / 2,
    nn.Softmax(): special.softmax,
    nn.LogSoftmax(0): special.log_softmax,
    nn.logsumexp: special.logsumexp,
}


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda f: getattr(f, "__name__", repr(f)))
@pytest.mark.filterwarnings("error")
def test_activations_are_accurate_and_finite(activation):
    assert_allclose(activation(WIDE), ACTIVATIONS[activation](WIDE), rtol=1e-11)
    for dtype in (np.float16, np.float32, np.float64):
        x = gs.tensor([-1e4, -100, 0, 100, 1e4], dtype=dtype, requires_grad=True)
        y = activation(x)
        y.backward(np.ones(y.shape))
        assert y.dtype == dtype and np.isfinite(y.numpy()).all() and np.isfinite(x.grad).all()


def test_relu_stops_even_an_infinite_gradient():
    assert_array_equal(gs.grad(lambda x: np.sum(np.sqrt(nn.relu(x))))(np.array([-1.0, 0.0, 4.0])), [0, 0, 0.25])


def test_logsumexp_of_impossible_rows_and_of_large_ties():
    x = np.array([[-np.inf, -np.inf], [1e30, 1e30]])
    assert_array_equal(nn.logsumexp(x, axis=1), [-np.inf, 1e30])
    assert_array_equal(gs.grad(lambda x: nn.logsumexp(x, dim=1)[1])(x), [[0, 0], [0.5, 0.5]])


@pytest.mark.parametrize(("given", "computed"), [("f4", "f4"), ("f8", "f8"), ("u1", "f4"), ("i8", "f4")])
def test_layers_follow_the_inputs_precision(given, computed):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    loss = nn.cross_entropy(model(np.arange(72).reshape(2, 1, 6, 6).astype(given)), [0, 2])
    loss.backward()
    assert loss.dtype == computed and {p.grad.dtype for p in model.parameters()} == {np.dtype("f4")}


def test_initial_weights_are_seeded_and_have_pytorchs_spread():
    first = nn.Linear(100, 200).weight.numpy()
    gs.manual_seed(0)
    assert_array_equal(nn.Linear(100, 200).weight.numpy(), first)
    attention = nn.MultiheadAttention(50, 2)
    weights = first, nn.Conv2d(8, 90, 5, groups=2).weight, nn.LSTMCell(9, 100).weight_ih, attention.in_proj_weight
    assert_allclose([abs(gs.to_numpy(w)).max() for w in weights], [0.1, 0.1, 0.1, (6 / 200) ** 0.5], rtol=0.01)
    assert not attention.out_proj.bias.numpy().any()


def test_initialisers():
    weight = nn.Linear(200, 100).weight
    assert_allclose(nn.init.kaiming_normal_(weight, nonlinearity="relu").numpy().std(), 0.1, rtol=0.03)
    assert_allclose(nn.init.xavier_uniform_(weight).numpy().std(), 150**-0.5, rtol=0.03)
    rows = nn.init.orthogonal_(weight, 2).numpy()
    assert_allclose(rows @ rows.T, 4 * np.eye(100), atol=1e-5)


def test_linear(normal):
    x, w, b = normal(2, 5, 3), normal(4, 3), normal(4)
    assert_allclose(nn.linear(x.tolist(), w, b), x @ w.T + b)


@pytest.mark.parametrize(("mode", "numpys"), [("zeros", "constant"), ("reflect", "reflect"), ("circular", "wrap")])
def test_convolution(normal, mode, numpys):
    conv, x = nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2, padding_mode=mode), normal(3, 4, 7, 6)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (2, 2)), numpys).reshape(3, 2, 2, 9, 10)
    windows = sliding_window_view(padded, (3, 3), (3, 4))[..., ::2, :, :, ::2]
    expected = np.einsum("ngchwij,gocij->ngohw", windows, conv.weight.numpy().reshape(2, 3, 2, 3, 2))
    assert_allclose(conv(x).numpy(), expected.reshape(3, 6, 4, 8) + conv.bias.numpy()[:, None, None])
    assert_allclose(conv(x[1]).numpy(), conv(x).numpy()[1])


def test_same_padding_with_an_even_kernel():
    assert_array_equal(nn.conv1d([[1.0, 2, 3]], [[[1.0, 10]]], padding="same"), [[21, 32, 3]])


def test_pooling(normal):
    x = normal(2, 3, 5, 7)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    assert_array_equal(nn.MaxPool2d(3, 2, 1)(x), np.nanmax(windows, (4, 5)))
    assert_allclose(nn.AvgPool2d(3, 2, 1)(x), np.nansum(windows, (4, 5)) / 9)
    assert_allclose(nn.AvgPool2d(3, 2, 1, count_include_pad=False)(x), np.nanmean(windows, (4, 5)))
    assert_array_equal(nn.avg_pool1d([[1.0, 3, 8]], 2, ceil_mode=True), [[2, 8]])
    assert_allclose(nn.AdaptiveAvgPool2d((1, 2))(x)[..., 0, 1], x[..., 3:].mean((2, 3)))


def test_max_pooling_splits_ties_evenly():
    gradient = gs.grad(lambda x: np.sum(nn.max_pool2d(x, 2)))(np.array([[[1.0, 1, 9], [0, -1, 9]]]))
    assert_array_equal(gradient, [[[0.5, 0.5, 0], [0, 0, 0]]])


def test_embedding_sums_repeats_and_leaves_the_padding_row():
    table = nn.Embedding(4, 2, padding_idx=0)
    rows = table([[0, 2], [2, 3]])
    np.sum(rows).backward()
    assert_array_equal(rows.numpy()[0], [[0, 0], table.weight.numpy()[2]])
    assert_array_equal(table.weight.grad[:, 0], [0, 0, 2, 1])


def test_dropout():
    layer, x = nn.Dropout(0.25), np.ones(10_000, np.float32)
    dropped = layer(x)
    assert set(dropped) == {0, np.float32(4 / 3)} and dropped.mean() == pytest.approx(1, abs=0.02)
    assert layer.eval()(x) is x and not nn.dropout(x, 1).any()


def test_layer_and_group_norm(normal):
    x = normal(2, 4, 3)
    assert_allclose(nn.LayerNorm(3)(x).numpy(), standardized(x, 2))
    assert_allclose(nn.GroupNorm(2, 4)(x).numpy(), standardized(x.reshape(2, 2, 6), 2).reshape(x.shape))
    assert_allclose(nn.layer_norm(np.float16([[-1000, 1000]]), 2), [[-1, 1]])


def test_batch_norm_trains_on_the_batch_and_evaluates_on_running_statistics(normal):
    layer, x, axes = nn.BatchNorm2d(3).double(), 2 + normal(4, 3, 2, 2), (0, 2, 3)
    assert_allclose(layer(x).numpy(), standardized(x, axes))
    mean, variance = 0.1 * x.mean(axes, keepdims=True), 0.9 + 0.1 * x.var(axes, ddof=1, keepdims=True)
    assert_allclose(layer.eval()(x).numpy(), (x - mean) / np.sqrt(variance + 1e-5))
    assert_allclose(layer.running_mean, mean.ravel())


def test_cells(normal):
    x, h, c, sigmoid = normal(2, 3), normal(2, 4), normal(2, 4), special.expit

    def parts(cell):
        p = cell.state_dict()
        return x @ p["weight_ih"].T + p["bias_ih"], h @ p["weight_hh"].T + p["bias_hh"]

    rnn, gru, lstm = nn.RNNCell(3, 4), nn.GRUCell(3, 4), nn.LSTMCell(3, 4)
    assert_allclose(rnn(x, h).numpy(), np.tanh(sum(parts(rnn))))
    assert_allclose(rnn(x).numpy(), rnn(x, 0 * h).numpy())
    (rx, zx, nx), (rh, zh, nh) = (np.split(part, 3, 1) for part in parts(gru))
    z = sigmoid(zx + zh)
    assert_allclose(gru(x, h).numpy(), (1 - z) * np.tanh(nx + sigmoid(rx + rh) * nh) + z * h)
    i, f, g, o = np.split(sum(parts(lstm)), 4, 1)
    memory = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    assert_allclose(np.stack(lstm(x, (h, c))).numpy(), [sigmoid(o) * np.tanh(memory), memory])


@pytest.mark.parametrize("batch_first", [True, False])
def test_multihead_attention(normal, batch_first):
    layer, x = nn.MultiheadAttention(6, 2, batch_first=batch_first), normal(2, 4, 6)
    p, padding = layer.state_dict(), np.array([[False] * 4, [False, False, True, True]])
    q, k, v = (part.reshape(2, 4, 2, 3) for part in np.split(x @ p["in_proj_weight"].T, 3, -1))
    hidden = padding[:, None, None] | ~np.tri(4, dtype=bool)
    weights = special.softmax(np.where(hidden, -np.inf, np.einsum("blhe,bshe->bhls", q, k) / 3**0.5), -1)
    expected = np.einsum("bhls,bshe->blhe", weights, v).reshape(x.shape) @ p["out_proj.weight"].T
    x, expected = (a if batch_first else a.swapaxes(0, 1) for a in (x, expected))
    for causal in ({"is_causal": True}, {"attn_mask": ~np.tri(4, dtype=bool)}):
        output, averaged = layer(x, x, x, key_padding_mask=padding, **causal)
        assert_allclose(output.numpy(), expected)
        assert_allclose(averaged.numpy(), weights.mean(1))


def test_a_query_that_sees_nothing_gives_zeros(normal):
    x = gs.tensor(normal(2, 3), requires_grad=True)
    output = nn.scaled_dot_product_attention(x, x, x, np.array([[False, False], [False, True]]))
    np.sum(output).backward()
    assert_array_equal(output.numpy(), [[0, 0, 0], x.numpy()[1]])
    assert_array_equal(x.grad, [[0, 0, 0], [1, 1, 1]])


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: nn.Linear(3, 2)(np.ones((3, 4))), "in_features"),
        (lambda: nn.Linear(0, 2), "in_features"),
        (lambda: nn.Conv2d(3, 2, 3)(np.ones((1, 8, 8, 3))), "moveaxis"),
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((1, 1, 2, 8))), "does not fit"),
        (lambda: nn.Conv2d(1, 2, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), "must divide"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), "height, width"),
        (lambda: nn.Embedding(5, 2)([1, -1]), "-1 is out of range"),
        (lambda: nn.Embedding(5, 2)([1.0]), "astype"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), "ends in"),
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), "eval"),
        (lambda: nn.BatchNorm1d(3)(np.ones((4, 1))), "channels"),
        (lambda: nn.GRUCell(3, 4)(np.ones((2, 3)), np.ones((1, 4))), "hidden state"),
        (lambda: nn.LSTMCell(3, 4)(np.ones((2, 3)), np.ones((2, 4))), "pair"),
        (lambda: nn.MultiheadAttention(6, 4), "heads"),
        (lambda: nn.MultiheadAttention(2, 1)(*np.ones((3, 4, 2)), attn_mask=np.eye(4, dtype=int)), "ambiguous"),
        (lambda: nn.softmax(np.ones(3), dim=1), "axes"),
        (lambda: nn.relu(1j), "real"),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(gs.GradscopeError, match=remedy):
        call()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_batch_with_nan_leaves_the_running_statistics_usable():
    layer = nn.BatchNorm1d(2, momentum=0.5)
    layer(np.array([[np.nan, 1], [0, 3]], np.float32))
    assert_array_equal(gs.to_numpy(layer.running_mean), [0, 1])
    assert_array_equal(gs.to_numpy(layer.running_var), [1, 1.5])
