"""One function per peer mode: ``mode(f, p, data) -> step``.

``f`` is a workload and ``(p, data)`` its builder's output. ``step()`` runs one forward and
backward pass and returns ``(loss, {name: gradient})``. A mode that does not cover a workload
raises NotImplementedError. Give each mode its own process: TorchLens patches
torch for good, and malloc and GC state leak between contenders.
"""

import os
import warnings

import numpy as np

from benchmarks import workloads


def _torch(p, data):
    import torch

    torch.set_num_threads(int(os.getenv("THREADS", "1")))
    return torch, workloads.torch_namespace(), *workloads.to_torch(p, data)


def _torch_step(forward, p):
    def step():
        for t in p.values():
            t.grad = None
        loss = forward()
        loss.backward()
        return loss.detach(), {k: t.grad for k, t in p.items()}

    return step


def _with_anomaly(inner):
    import torch

    warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")

    def step():
        with torch.autograd.detect_anomaly():
            return inner()

    return step


def torch_eager(f, p, data):
    _, ns, p, data = _torch(p, data)
    return _torch_step(lambda: f(ns, p, data), p)


def torch_fused(f, p, data):
    """Idiomatic torch (linear, layer_norm, attention, conv2d kernels), not the shared source."""
    torch, _, p, data = _torch(p, data)
    F = torch.nn.functional

    def mlp():
        h = data["x"]
        for i in range(data["layers"]):
            h = torch.addmm(p[f"b{i}"], h.relu() if i else h, p[f"w{i}"])
        return F.cross_entropy(h, data["y"])

    def transformer():
        x = F.embedding(data["tokens"], p["embed"]) + p["pos"]
        b, s, d = x.shape
        for i in range(data["layers"]):
            h = F.layer_norm(x, (d,), p[f"g1_{i}"], p[f"c1_{i}"])
            qkv = [(h @ p[f"w{n}_{i}"]).view(b, s, data["heads"], -1).transpose(1, 2) for n in "qkv"]
            mixed = F.scaled_dot_product_attention(*qkv, is_causal=True)
            x = x + mixed.transpose(1, 2).reshape(b, s, d) @ p[f"wo_{i}"]
            h = F.layer_norm(x, (d,), p[f"g2_{i}"], p[f"c2_{i}"])
            h = F.linear(h, p[f"w1_{i}"].T, p[f"b1_{i}"]).relu()
            x = x + F.linear(h, p[f"w2_{i}"].T, p[f"b2_{i}"])
        return F.cross_entropy(x.view(b * s, d) @ p["head"], data["y"])

    def cnn():
        x = data["x"].permute(0, 3, 1, 2)
        for i in range(2):
            kernel = p[f"k{i}"].view(3, 3, x.shape[1], -1).permute(3, 2, 0, 1)
            x = F.avg_pool2d(F.conv2d(x, kernel, p[f"b{i}"]).relu(), 2)
        return F.cross_entropy(x.permute(0, 2, 3, 1).flatten(1) @ p["w"], data["y"])

    forward = {"mlp": mlp, "transformer": transformer, "cnn": cnn}.get(f.__name__)
    if forward is None:
        raise NotImplementedError(f.__name__)
    return _torch_step(forward, p)


def torch_hooks(f, p, data):
    """L2 norm, max abs and zero fraction of every leaf's and intermediate's gradient."""
    torch, ns, p, data = _torch(p, data)
    stats = []

    def hook(g):
        norm = torch.linalg.vector_norm(g).item()
        stats.append((norm, g.abs().max().item(), 1 - torch.count_nonzero(g).item() / g.numel()))

    class HookEverything(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            out = func(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and out.grad_fn is not None:
                out.register_hook(hook)
            return out

    for t in p.values():
        t.register_hook(hook)

    def forward():
        stats.clear()
        with HookEverything():
            return f(ns, p, data)

    step = _torch_step(forward, p)
    step.stats = stats
    return step


def torch_anomaly(f, p, data):
    """Cost grows with Python stack depth: it formats a traceback for each op."""
    return _with_anomaly(torch_eager(f, p, data))


def torch_anomaly_hooks(f, p, data):
    return _with_anomaly(torch_hooks(f, p, data))


def torchlens_trace(f, p, data):
    """TorchLens trace with all activations and gradients saved (no statistics computed)."""
    import torchlens as tl

    torch, _, p, data = _torch(p, data)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.p = torch.nn.ParameterDict({k: torch.nn.Parameter(v.detach()) for k, v in p.items()})

        def forward(self, one):
            # Built here, so that it binds the functions that TorchLens has wrapped.
            return f(workloads.torch_namespace(), dict(self.p.items()), data) * one

    model, one = Model(), torch.ones((), dtype=next(iter(p.values())).dtype)
    warnings.filterwarnings("ignore", "TorchLens found tensor arguments")
    options = tl.options.CaptureOptions(save_grads=True, backward_ready=True)

    def step():
        model.zero_grad()
        trace = tl.trace(model, one, capture=options)
        loss = trace[trace.output_layers[0]].out
        trace.log_backward(loss)
        step.saved_grads = trace.num_saved_grad_ops
        return loss.detach(), {k: t.grad for k, t in model.p.items()}

    return step


def hips_autograd(f, p, data):
    import autograd
    import autograd.numpy as anp

    value_and_grad = autograd.value_and_grad(lambda p: f(anp, p, data))
    return lambda: value_and_grad(p)


def mygrad_eager(f, p, data):
    """MyGrad on real NumPy, with its default memory guard."""
    import mygrad

    p = {k: mygrad.tensor(v) for k, v in p.items()}

    def step():
        loss = f(np, p, data)
        loss.backward()
        return loss.data, {k: t.grad for k, t in p.items()}

    return step


def jax_debug_nans(f, p, data):
    """JAX without jit. XLA has no reliable one-thread switch: pin the process to a core."""
    import jax
    import jax.numpy as jnp

    p = {k: jnp.asarray(v) for k, v in p.items()}
    data = {k: jnp.asarray(v) if isinstance(v, np.ndarray) else v for k, v in data.items()}
    value_and_grad = jax.value_and_grad(lambda p: f(jnp, p, data))

    def step():
        with jax.debug_nans(True):
            return jax.block_until_ready(value_and_grad(p))

    return step


def numpy_by_hand(f, p, data):
    """Hand-written backprop, one step at a time as an engine would: the floor for NumPy."""

    def chain():
        x, w, saved = p["x"], p["w"], []
        for _ in range(data["ops"] // 4):
            t = np.tanh(x * w)
            saved.append((x, t))
            x = x + t * 0.002
        g, gw = np.ones_like(x), np.zeros_like(w)
        for x_in, t in reversed(saved):
            gz = g * 0.002 * (1 - t * t)
            gw += gz * x_in
            g = g + gz * w
        return x.sum(), {"x": g, "w": gw}

    def mlp():
        n, acts, picked = data["layers"], [data["x"]], (data["rows"], data["y"])
        for i in range(n):
            z = acts[-1] @ p[f"w{i}"]
            z += p[f"b{i}"]
            acts.append(np.maximum(z, 0, out=z) if i < n - 1 else z)
        z -= z.max(-1, keepdims=True)
        g = np.exp(z)
        total = g.sum(-1, keepdims=True)
        loss = (np.log(total[:, 0]) - z[picked]).mean()
        g /= total
        g[picked] -= 1
        g /= len(g)
        grads = {}
        for i in reversed(range(n)):
            grads[f"w{i}"], grads[f"b{i}"] = acts[i].T @ g, g.sum(0)
            if i:
                g = g @ p[f"w{i}"].T
                g *= acts[i] > 0
        return loss, grads

    def rnn():
        x, wx, wh, b, hs = p["x"], p["wx"], p["wh"], p["b"], [data["h0"]]
        for xt in x:
            hs.append(np.tanh(xt @ wx + hs[-1] @ wh + b))
        err = hs[-1] @ p["wo"] - data["target"]
        g = err * (2 / err.size)
        grads = {k: np.zeros_like(v) for k, v in p.items()}
        grads["wo"], g = hs[-1].T @ g, g @ p["wo"].T
        for t in reversed(range(len(x))):
            g = g * (1 - hs[t + 1] * hs[t + 1])
            grads["b"] += g.sum(0)
            grads["wx"] += x[t].T @ g
            grads["wh"] += hs[t].T @ g
            grads["x"][t] = g @ wx.T
            g = g @ wh.T
        return (err * err).mean(), grads

    step = {"chain": chain, "mlp": mlp, "rnn": rnn}.get(f.__name__)
    if step is None:
        raise NotImplementedError(f.__name__)
    return step


PEERS = {
    mode.__name__: mode
    for mode in (
        torch_eager,
        torch_fused,
        hips_autograd,
        mygrad_eager,
        numpy_by_hand,
        torch_anomaly,
        torch_hooks,
        torch_anomaly_hooks,
        torchlens_trace,
        jax_debug_nans,
    )
}
