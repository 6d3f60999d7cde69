"""The layers and losses as functions, under the name that PyTorch gives them. Each is also in `gs.nn` itself."""

from gradscope.nn.absent import explaining_absence
from gradscope.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from gradscope.nn.attention import scaled_dot_product_attention
from gradscope.nn.basic import dropout, embedding, linear
from gradscope.nn.convolution import conv1d, conv2d
from gradscope.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from gradscope.nn.normalization import batch_norm, group_norm, layer_norm
from gradscope.nn.pooling import adaptive_avg_pool2d, avg_pool1d, avg_pool2d, max_pool1d, max_pool2d

__all__ = [
    "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "cross_entropy", "dropout", "elu", "embedding", "gelu",
    "group_norm", "huber_loss", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsumexp",
    "max_pool1d", "max_pool2d", "mse_loss", "nll_loss", "relu", "scaled_dot_product_attention", "sigmoid", "silu",
    "softmax", "softplus", "tanh",
]  # fmt: skip
__getattr__ = explaining_absence("gs.nn.functional", "NumPy calls on tensors")
