"""GPT-2 in plain NumPy, with the weights of distilgpt2 (82 million parameters), and a wrong rule found inside it.

    pip install huggingface_hub safetensors tokenizers
    python examples/gpt2.py

The first run downloads 350 MB. Nothing in the model mentions gradscope: it runs as it is on NumPy arrays too.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer

import gradscope as gs

MODEL = "distilbert/distilgpt2"
BLOCKS, HEADS = 6, 12
TEXT = (
    "The lighthouse stood at the end of a long spit of shingle, and for most of the year nobody came there but the "
    "keeper and the birds. Every evening he climbed the ninety steps, trimmed the lamp, and wrote the weather in a "
    "book. In the autumn of the third year he noticed that the ships were passing closer to the rocks than they had "
    "before. The light was as bright as ever, and the charts had not changed. He took the lens apart, one prism after"
    " another, and laid the pieces on the floor in the order in which he had found them. One of them, near the "
    "bottom, had been put in upside down. It had taken him a week to find, and it took him a minute to mend."
)
# A Python float: one of NumPy's would turn float32 activations into float64.
ROOT_2_OVER_PI = (2 / np.pi) ** 0.5


def gelu(x):
    return 0.5 * x * (1 + np.tanh(ROOT_2_OVER_PI * (x + 0.044715 * x * x * x)))


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def linear(x, params, name):
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def layer_norm(x, params, name):
    normal = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return normal * params[f"{name}.weight"] + params[f"{name}.bias"]


def attention(x, params, name):
    length, width = x.shape
    query, key, value = linear(x, params, f"{name}.c_attn").reshape(length, 3, HEADS, -1).transpose(1, 2, 0, 3)
    scores = np.where(np.tri(length, dtype=bool), query @ key.mT / (width / HEADS) ** 0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    heads = weights / weights.sum(axis=-1, keepdims=True) @ value
    return linear(heads.transpose(1, 0, 2).reshape(length, width), params, f"{name}.c_proj")


def feed_forward(x, params, name, activation):
    hidden = activation(linear(x, params, f"{name}.c_fc"))
    return linear(hidden, params, f"{name}.c_proj")


def block(x, params, name, activation):
    x = x + attention(layer_norm(x, params, f"{name}.ln_1"), params, f"{name}.attn")
    return x + feed_forward(layer_norm(x, params, f"{name}.ln_2"), params, f"{name}.mlp", activation)


def next_token_loss(params, tokens, activations=(gelu,) * BLOCKS):
    """The mean cross-entropy of each token given those before it. `activations` has one function for each block."""
    x = params["wte.weight"][tokens] + params["wpe.weight"][: len(tokens)]
    for i, activation in enumerate(activations):
        x = block(x, params, f"h.{i}", activation)
    logits = layer_norm(x[:-1], params, "ln_f") @ params["wte.weight"].T
    return -log_softmax(logits)[np.arange(len(logits)), tokens[1:]].mean()


def load_params():
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as weights:
        # `.attn.bias` is the causal mask, not a parameter.
        names = [name for name in weights.keys() if not name.endswith(".attn.bias")]  # noqa: SIM118
        return {
            name.removeprefix("transformer."): gs.tensor(weights.get_tensor(name), requires_grad=True) for name in names
        }


def tokenize(text, length=128):
    return np.array(Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).encode(text).ids[:length])


def traced(params, tokens, activations=(gelu,) * BLOCKS):
    """The trace of one forward and backward pass."""
    with gs.trace(params) as t:
        loss = next_token_loss(params, tokens, activations)
        loss.backward()
    return t


def hand_written_gelu(exponent=3):
    """GELU with a backward rule of its own. With `exponent=1`, the slope of x³ has lost its factor of 3."""

    def backward(grad, out, x):
        tanh = np.tanh(ROOT_2_OVER_PI * (x + 0.044715 * x * x * x))
        inner_slope = ROOT_2_OVER_PI * (1 + exponent * 0.044715 * x * x)
        return grad * 0.5 * (1 + tanh + x * (1 - tanh * tanh) * inner_slope)

    return gs.custom_op(gelu, backward)


def with_faulty_gelu(faulty_block):
    """A hand-written GELU for each block. One has slopes that are off by up to 0.03."""
    return [hand_written_gelu(exponent=1 if i == faulty_block else 3) for i in range(BLOCKS)]


def main():
    params, tokens = load_params(), tokenize(TEXT)
    t = traced(params, tokens)
    print(f"Loss on {len(tokens)} tokens: {t.value('loss').item():.4f}", t, gs.diagnose(t), sep="\n")

    print("\nWith a wrong GELU rule in block 3:")
    t = traced(params, tokens, with_faulty_gelu(3))
    print(gs.diagnose(t))


if __name__ == "__main__":
    main()
