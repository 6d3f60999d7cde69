"""A pretrained model: distilgpt2 in plain NumPy (examples/gpt2.py), held against transformers on PyTorch."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import gradscope as gs
from benchmarks.timing import duration, mean_seconds, print_table
from examples import gpt2

FAULTY_BLOCK = 3
MEMORY_LIMIT = 4e9
# Relative to the norm. Float32 rounds at 6e-8, and that builds up over sums of thousands of terms and six blocks.
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 1e-5, 2e-4


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def relative_error(value, reference):
    return np.linalg.norm(np.subtract(value, reference, dtype=float)) / np.linalg.norm(np.asarray(reference, float))


def gradient_errors(gradients, reference):
    return {name: relative_error(gradient, reference[name]) for name, gradient in gradients.items()}


def run_pytorch(tokens, path):
    """Measure a pass in float32, and save the loss and gradients of one in float64 to `path`.

    Float64 is the referee, since PyTorch's own float32 gradients are only good to about 1e-3 on this model.
    """
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, batch = transformers.AutoModelForCausalLM.from_pretrained(gpt2.MODEL).eval(), torch.tensor(tokens[None])

    def step():
        model.zero_grad()
        # Given `labels`, the model would round its logits to float32.
        loss = torch.nn.functional.cross_entropy(model(batch).logits[0, :-1], batch[0, 1:])
        loss.backward()
        return loss.item(), {name: p.grad.numpy() for name, p in model.transformer.named_parameters()}

    seconds, (_, gradients), peak = mean_seconds(step), step(), peak_bytes()
    model.zero_grad()
    model.double()
    loss, reference = step()
    np.savez(path, loss=loss, **reference)
    return seconds, peak, gradient_errors(gradients, reference)


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def agreement(t, errors, reference):
    loss, expected = t.value("loss").item(), reference["loss"].item()
    yield "The loss matches", f"{loss:.6f} against {expected:.6f}", relative_error(loss, expected) < LOSS_TOLERANCE
    worst = max(errors, key=errors.get)
    yield (
        "Every gradient matches",
        f"{len(errors)} parameters, largest relative error {errors[worst]:.1e} ({worst})",
        {"loss", *errors} == set(reference) and all(error < GRADIENT_TOLERANCE for error in errors.values()),
    )
    dtypes = {str(node.dtype) for node in t.nodes() if node.requires_grad}
    yield "It runs in float32 throughout", ", ".join(sorted(dtypes)), dtypes == {"float32"}


def silence(t):
    report, seconds = timed(gs.diagnose, t)
    yield "`diagnose` is silent", f"{report.summary} In {duration(seconds)}", not report and report.gradients_examined


def folding(t):
    inspector = gs.inspect(t)
    boxes = inspector.state.drawn.boxes
    blocks = [box for box in boxes if not isinstance(box.child, int) and box.child.title.startswith("block")]
    inspector.close()
    yield (
        "The inspector opens folded into the blocks",
        f"{len(t.nodes())} nodes in {len(boxes)} boxes, of which {len(blocks)} are blocks",
        len(blocks) == gpt2.BLOCKS,
    )


def block_of(t, node):
    """The number of blocks that had run to their last op before a node."""
    last_ops = (min(t.graph.successors(t.node(f"h.{i}.mlp.c_proj.bias").id)) for i in range(gpt2.BLOCKS))
    return sum(last_op < node for last_op in last_ops)


def location(t):
    """All six blocks have a hand-written rule, so to point at one is more than to point at the only custom op."""

    def verdict(tool, nodes, seconds):
        found = [(t.node(node).op, block_of(t, node)) for node in nodes]
        measured = ", ".join(f"{op} in block {block}" for op, block in found) or "nothing"
        return (
            f"`{tool}` locates a wrong rule",
            f"{measured}. In {duration(seconds)}",
            found == [("gelu", FAULTY_BLOCK)],
        )

    report, seconds = timed(gs.diagnose, t)
    yield verdict("diagnose", [node for finding in report for node in finding.nodes or [finding.node]], seconds)
    result, seconds = timed(lambda: gs.check_nodes(t, config=gs.GradCheckConfig.fast(), progress=lambda *_: None))
    yield verdict("check_nodes", [check.node for check in result.failed], seconds)


def cost_row(name, seconds, peak, errors):
    return name, duration(seconds), f"{peak / 1e9:.2f} GB", f"{max(errors.values()):.1e}"


def main():
    tokens = gpt2.tokenize(gpt2.TEXT)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.npz")
        # PyTorch has a process of its own, so that this one's peak memory is gradscope's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pytorch = pool.submit(run_pytorch, tokens, path).result()

        params = gpt2.load_params()

        def step():
            for p in params.values():
                p.zero_grad()
            return gpt2.traced(params, tokens)

        seconds, t, peak = mean_seconds(step), step(), peak_bytes()
        with np.load(path) as reference:
            errors = gradient_errors({name: gs.to_numpy(p.grad) for name, p in params.items()}, reference)
            claims = [*agreement(t, errors, reference), *silence(t), *folding(t)]
    del t
    claims += location(gpt2.traced(params, tokens, gpt2.with_faulty_gelu(FAULTY_BLOCK)))
    claims.append(("All of that stays within 4 GB", f"{peak_bytes() / 1e9:.2f} GB", peak_bytes() < MEMORY_LIMIT))

    size = sum(p.size for p in params.values())
    print_table(
        f"distilgpt2 ({size / 1e6:.0f} million parameters), forward and backward on {len(tokens)} tokens",
        ["In float32", "Time", "Peak memory", "Largest relative error of a gradient"],
        [cost_row("gradscope, traced", seconds, peak, errors), cost_row("transformers, untraced", *pytorch)],
    )
    print_table(
        "distilgpt2 against transformers in float64",
        ["Claim", "Measured", "Holds"],
        [(claim, measured, "yes" if holds else "NO") for claim, measured, holds in claims],
    )
    if failed := [claim for claim, _, holds in claims if not holds]:
        sys.exit(f"Failed: {'; '.join(failed)}.")
