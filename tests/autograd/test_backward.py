import threading
import tracemalloc

import numpy as np
import pytest

import gradscope as gs


@pytest.fixture
def w():
    return gs.tensor([1.0, 2.0], requires_grad=True)


def test_a_long_chain_does_not_recurse(w):
    with gs.trace() as t:
        x = w
        for _ in range(100_000):
            x = x + 1.0
        np.sum(x).backward()
    assert w.grad.tolist() == [1, 1]
    assert len(t.flow()) == 100_002
    del x, t
    np.sum(w).backward()


def test_two_losses_share_a_trunk(w):
    trunk = w * w
    np.sum(trunk).backward()
    np.sum(trunk * 2).backward()
    assert w.grad.tolist() == [6, 12]


def test_a_released_graph_is_an_error_that_changes_no_gradient(w):
    trunk = w * w
    np.sum(trunk).backward()
    np.sum(w).backward()
    with pytest.raises(RuntimeError, match=r"\.detach\(\)"):
        np.sum(trunk + w).backward()
    assert w.grad.tolist() == [3, 5]


def test_a_view_of_a_parameter_outlives_release(w):
    flipped = w[::-1]
    for loss in (lambda: flipped[0], lambda: np.sum(w), lambda: flipped[0]):
        loss().backward()
    assert w.grad.tolist() == [1, 3]


@pytest.mark.parametrize("used_again", [True, False])
def test_state_carried_past_an_update_is_an_error(w, used_again):
    state = np.tanh(w * w)
    np.sum(state).backward()
    w.data -= 0.1
    with pytest.raises(RuntimeError, match=r"updated since.*\.detach\(\)"):
        np.sum(state * (w if used_again else 2)).backward()
    np.sum(state.detach() * w).backward()


@pytest.mark.parametrize("traced", [False, True])
def test_kept_losses_keep_no_activations(w, traced):
    batch, losses = np.ones((50_000, 2)), []
    tracemalloc.start()
    for _ in range(30):
        with gs.trace() if traced else gs.scope("plain"):
            losses.append(np.mean(np.tanh(batch * w)))
            losses[-1].backward()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 6 * batch.nbytes


def test_threads_do_not_release_each_others_graphs(w):
    trunk = w * w
    np.sum(trunk).backward()
    other = threading.Thread(target=lambda: gs.tensor(1.0, requires_grad=True).backward())
    other.start()
    other.join()
    np.sum(trunk).backward()
    assert w.grad.tolist() == [4, 8]


def test_an_interrupt_during_backward_changes_no_gradient_and_it_can_run_again(w):
    interrupts = [KeyboardInterrupt()]

    def rule(grad, out, x):
        if interrupts:
            raise interrupts.pop()
        return grad

    late = gs.tensor(1.0, requires_grad=True)
    loss = np.sum(gs.custom_op(lambda x: x, rule)(w)) * late
    with pytest.raises(KeyboardInterrupt):
        loss.backward()
    assert (w.grad, late.grad) == (None, None)
    loss.backward()
    assert (w.grad.tolist(), late.grad) == ([1, 1], 3)


def test_complex_gradients_follow_pytorchs_convention():
    z = gs.tensor(3 + 4j, requires_grad=True)
    with gs.trace() as t:
        np.real(z * np.conj(z)).backward()
    assert z.grad == t.gradient(z) == 6 + 8j


def test_half_precision_sums_over_a_broadcast_do_not_stall():
    bias = gs.tensor(np.zeros(2, "f2"), requires_grad=True)
    np.sum(np.zeros((5000, 2), "f2") + bias).backward()
    assert bias.grad.tolist() == [5000, 5000]
