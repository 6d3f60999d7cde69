"""GradientClipper beside PyTorch's clip_grad_norm_ and clip_grad_value_."""

import time

import numpy as np

import gradscope as gs
from benchmarks.timing import duration, print_table

CASES = {
    "500 tensors of 64": [(64,)] * 500,
    "500 tensors of 16 × 16": [(16, 16)] * 500,
    "500 tensors of 32 × 32": [(32, 32)] * 500,
    "250 weights of 16 × 16, 250 biases": [(16, 16), (16,)] * 250,
    "10 tensors of a million": [(1000, 1000)] * 10,
    "1 tensor of 10 million": [(10_000, 1000)],
}


def mean_clip_seconds(clip, grads, originals, budget=0.4):
    """The mean time of `clip`, with the gradients put back between calls so that each call has work to do."""
    times = []
    while sum(times) < budget or len(times) < 5:
        for g, original in zip(grads, originals, strict=True):
            g[...] = original
        start = time.process_time()
        clip()
        times.append(time.process_time() - start)
    return np.mean(times[1:])


def ours(strategy, arrays):
    params = [gs.tensor(array, requires_grad=True) for array in arrays]
    for parameter, array in zip(params, arrays, strict=True):
        parameter.grad = array
    clipper = gs.GradientClipper(strategy)
    return mean_clip_seconds(lambda: clipper.clip(params), [p.grad for p in params], arrays)


def theirs(function, limit, arrays):
    import torch

    torch.set_num_threads(1)
    params = [torch.tensor(array, requires_grad=True) for array in arrays]
    for parameter, array in zip(params, arrays, strict=True):
        parameter.grad = torch.tensor(array)
    clip = getattr(torch.nn.utils, function)
    return mean_clip_seconds(lambda: clip(params, limit), [p.grad.numpy() for p in params], arrays)


def main():
    rng, rows = np.random.default_rng(0), []
    for strategy, function in ((gs.GlobalNorm(1), "clip_grad_norm_"), (gs.ValueClip(-1, 1), "clip_grad_value_")):
        for case, shapes in CASES.items():
            arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
            own, peer = ours(strategy, arrays), theirs(function, 1.0, arrays)
            rows.append((type(strategy).__name__, case, duration(own), duration(peer), f"{peer / own:.2f}"))
    print_table("Clipping float32 gradients", ("strategy", "gradients", "gradscope", "PyTorch", "times faster"), rows)


if __name__ == "__main__":
    main()
