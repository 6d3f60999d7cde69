"""`gs.grad`, `gs.hvp`, `gs.jacobian` and `gs.hessian` beside autograd and `torch.func`, NumPy in and NumPy out."""

import autograd
import autograd.numpy as anp
import numpy as np
import torch

import gradscope as gs
from benchmarks.timing import duration, mean_seconds, print_table

# Parameters and observations of a curve fit.
SIZES = ((5, 20), (200, 1000))


def problem(xp, design, target):
    def residuals(w):
        return xp.tanh(design @ w) - target

    return residuals, lambda w: xp.sum(xp.log1p(residuals(w) ** 2))


def with_gradscope(design, target):
    residuals, loss = problem(np, design, target)
    return gs.grad(loss), lambda w: gs.hvp(loss)(w, w), gs.jacobian(residuals), gs.hessian(loss)


def with_autograd(design, target):
    residuals, loss = problem(anp, design, target)
    hvp = autograd.hessian_vector_product(loss)
    return autograd.grad(loss), lambda w: hvp(w, w), autograd.jacobian(residuals), autograd.hessian(loss)


def with_torch(design, target):
    residuals, loss = problem(torch, torch.tensor(design), torch.tensor(target))
    functions = (
        torch.func.grad(loss),
        lambda w: torch.autograd.functional.vhp(loss, w, w)[1],
        torch.func.jacfwd(residuals),
        torch.func.hessian(loss),
    )
    return [lambda w, f=f: f(torch.from_numpy(w)).numpy() for f in functions]


def main():
    rng, rows = np.random.default_rng(0), []
    for n, m in SIZES:
        design, target, w = rng.normal(size=(m, n)) / n**0.5, rng.normal(size=m), rng.normal(size=n)
        libraries = [build(design, target) for build in (with_gradscope, with_autograd, with_torch)]
        for name, *functions in zip(("grad", "hvp", "jacobian", "hessian"), *libraries, strict=True):
            for peer in functions[1:]:
                np.testing.assert_allclose(functions[0](w), peer(w), atol=1e-9)
            ours, *peers = [mean_seconds(lambda f=f, w=w: f(w), budget=0.3) for f in functions]
            rows.append([name, f"{n} × {m:,}", *map(duration, (ours, *peers)), f"{min(peers) / ours:.2f}"])
    header = ["", "parameters × observations", "gradscope", "autograd", "PyTorch", "times faster than both"]
    print_table("Functional derivatives", header, rows)
