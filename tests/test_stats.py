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
