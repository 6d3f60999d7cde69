import pytest

from tests.ops.table import SAMPLES
from tests.oracle import assert_same_gradients, assert_same_values

every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


@every_sample
def test_value_and_dtype_are_numpys(sample):
    assert_same_values(sample.fn, sample.inputs)


@every_sample
def test_gradient_matches_finite_differences(sample):
    assert_same_gradients(sample.fn, sample.inputs)
