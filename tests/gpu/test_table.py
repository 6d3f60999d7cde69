"""Every sample of the op table on the GPU, against the CPU's answers, which finite differences vouch for."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.special

import gradscope as gs
from docs import numpy_support
from gradscope.ops import host
from tests.ops.table import SAMPLES
from tests.ops.test_table import curved, directions_for, narrowed
from tests.oracle import outputs

pytestmark = pytest.mark.gpu_only


def on(device, inputs):
    return [gs.tensor(x, requires_grad=True, device=device) for x in inputs]


def needs_grad(x):
    return getattr(x, "requires_grad", False)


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
    if needs_grad(slope):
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
        for result in [x for x in results if needs_grad(x)][:1]:
            result.backward(np.ones(result.shape))


def is_listed_as_hosted(node):
    name, _, method = node.op.name.partition(".")
    if method in numpy_support.UFUNC_METHODS:
        return numpy_support.method_runs_on_host(getattr(np, name), method)
    is_complex_special = node.dtype.kind == "c" and hasattr(scipy.special, name)
    return numpy_support.runs_on_host(node.op) or name in numpy_support.PARTLY_ON_HOST or is_complex_special


@np.errstate(all="ignore")
def test_the_support_page_lists_all_that_goes_to_the_host(monkeypatch):
    monkeypatch.setattr(host, "to_host", spy := Mock(wraps=host.to_host))
    explained = {}
    for sample in SAMPLES:
        spy.reset_mock()
        with gs.trace() as t:
            for result in [x for x in outputs(sample.fn(*on("gpu", sample.inputs))) if needs_grad(x)][:1]:
                result.backward(np.ones(result.shape))
        if spy.called:
            explained[sample.name] = any(map(is_listed_as_hosted, t.ops))
    assert explained
    assert [name for name, is_listed in explained.items() if not is_listed] == []
