import math

import numpy as np
import pytest

from gradscope import stats


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f2", 1e4), ("f4", 1e20), ("f4", 1e-25), ("f4", 1e-42), ("f8", 1e200), ("f8", 1e-200), ("c8", 1e25)],
)
@pytest.mark.parametrize("repeats", [1, 5000])
def test_norms_neither_overflow_nor_underflow(dtype, scale, repeats):
    x = np.tile(np.array([3 * scale, -4 * scale, 0, 0], dtype), repeats)
    expected = (5 * scale * math.sqrt(repeats), 2.5 * scale, 4 * scale, 0.5, True)
    assert stats.norm(x) == pytest.approx(expected[0], rel=1e-3, abs=0)
    for row in stats.summarize([x, x]):
        assert row.tolist() == pytest.approx(expected, rel=1e-3, abs=0)


def test_non_finite_empty_and_scalar_arrays():
    table = stats.summarize(
        [np.array([np.nan, np.inf]), np.array([1, -np.inf]), np.zeros(2), np.zeros(0), np.float32(-2)]
    )
    np.testing.assert_array_equal(table["norm"], [np.nan, np.inf, 0, 0, 2])
    assert table["finite"].tolist() == [False, False, True, True, True]


def test_views_are_measured_like_their_copies():
    x = np.random.default_rng(0).normal(size=(20, 30, 40))
    x[x < -1] = 0
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=0)
    views = [x, x.T, x.reshape(-1), x[::-1], x[:10], x[:, ::2], x.view(np.int64), x.view(complex), windows, windows.T]
    views += [np.broadcast_to(part, x.shape) for part in (x[0], x[:, :1], x[0, 0, 0])]
    views += [np.broadcast_to(x, (2, *x.shape)), x]
    for view, row in zip(views, stats.summarize(views), strict=True):
        size = abs(view).astype(float)
        expected = (np.sqrt(np.sum(size**2)), np.sqrt(np.mean(size**2)), size.max(), np.mean(size == 0), True)
        assert row.tolist() == pytest.approx(expected)
