import json

import numpy as np
import pytest

from gradscope.widgets.arrays import INFINITE, MAX_COLUMNS, MAX_ROWS, NAN, summarize_array


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "array",
    [
        np.float32(2), np.array(True), np.array(1j), np.empty((0, 3)), np.zeros(5), np.full((2, 2), np.nan),
        np.arange(720).reshape(2, 3, 4, 5, 6), np.array([True, False]), np.array([3 + 4j, 0]), np.ones((9, 1, 1)),
        np.array([-1.7e308, 1.7e308]), np.array([5e-324, 0]), np.array([1, 1 + 2e-16]), np.float16([6e4, 6e4, 1]),
        np.broadcast_to(1.0, (300, 400)),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)  # fmt: skip
def test_any_array_becomes_a_little_json(array):
    assert len(json.dumps(summarize_array(array), allow_nan=False)) < 4000


def test_statistics_leave_out_and_count_what_is_not_finite():
    summary = summarize_array(np.array([0, 2, 4, np.nan, np.inf, -np.inf]))
    assert dict(summary["stats"]) == {"norm": "NaN", "mean": "2", "std": "1.63", "min": "0", "max": "4", "zeros": "17%"}
    assert summary["problems"] == "1 NaN, 2 inf"
    assert sum(summary["histogram"]["counts"]) == 3
    assert summary["heat"]["rows"] == [f"0MZ{NAN}{INFINITE}{INFINITE}"]


def test_one_bad_element_shows_in_the_heat_map_of_a_large_array():
    x = np.ones((10, MAX_ROWS * 3, MAX_COLUMNS * 8))
    x[0, 0, 0], x[-1, -1, -1] = -50, np.nan
    rows = summarize_array(x)["heat"]["rows"]
    assert (len(rows), len(rows[0])) == (MAX_ROWS, MAX_COLUMNS)
    assert "".join(rows) == "z" + "A" * (MAX_ROWS * MAX_COLUMNS - 2) + NAN
