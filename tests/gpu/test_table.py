"""Every sample of the op table on the GPU, against the CPU's answers, which finite differences vouch for."""

import numpy as np
import pytest

import gradscope as gs
from tests.ops.table import SAMPLES
from tests.ops.test_table import curved, directions_for, narrowed
from tests.oracle import outputs

pytestmark = pytest.mark.gpu_only


def on(device, inputs):
    return [gs.tensor(x, requires_grad=True, device=device) for x in inputs]


def values_and_derivatives(sample, device):
    """The results, the gradients, and a Hessian-vector product."""
    loss, tensors, directions = curved(sample), on(device, sample.inputs), directions_for(sample.inputs)
    results = [gs.to_numpy(x) for x in outputs(sample.fn(*tensors))]
    loss(*tensors).backward()
    first = [np.zeros(t.shape, t.dtype) if t.grad is None else gs.to_numpy(t.grad) for t in tensors]
    for tensor, given in zip(tensors, sample.inputs, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), given, "an op changed its input")
        tensor.zero_grad()
    grads = gs.grad(loss, tuple(range(len(tensors))))(*tensors)
    slope = sum(np.sum(np.real(g * np.conj(v))) for g, v in zip(grads, directions, strict=True))
    if getattr(slope, "requires_grad", False):
        slope.backward()
    return results + first + [gs.to_numpy(0 if t.grad is None else t.grad) + np.zeros(t.shape) for t in tensors]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_values_and_two_orders_of_derivative_are_the_cpus(sample):
    for got, wanted in zip(values_and_derivatives(sample, "gpu"), values_and_derivatives(sample, "cpu"), strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-8 * scale, strict=True)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_low_precision_has_numpys_dtypes(sample):
    for dtype in (np.float32, np.float16):
        inputs = [narrowed(x, dtype) for x in sample.inputs]
        try:
            expected = outputs(sample.fn(*map(np.array, inputs)))
        except TypeError:
            continue  # NumPy itself has no such loop.
        results = outputs(sample.fn(*on("gpu", inputs)))
        assert [gs.to_numpy(x).dtype for x in results] == [np.asarray(x).dtype for x in expected]
        for result in [x for x in results if getattr(x, "requires_grad", False)][:1]:
            result.backward(np.ones(result.shape))
