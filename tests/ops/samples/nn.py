import functools

import numpy as np

from gradscope import nn
from gradscope.ops.nn_gaussian import NORMAL_CDF
from tests.oracle import sample, uniform

LABELS = np.array([2, 0, -100, 2])
ACTIVATIONS = (nn.relu, nn.leaky_relu, nn.elu, nn.gelu, nn.silu, nn.sigmoid, nn.softplus)
REDUCTIONS = ("mean", "sum", "none")


def case(function, *inputs, **options):
    """A sample of a function of gs.nn, named by its shapes and options."""
    shapes = [x if isinstance(x, tuple) else x.shape for x in inputs]
    return sample(f"nn.{function.__name__} {shapes} {options}", functools.partial(function, **options), *inputs)


def seeded_dropout(x):
    nn.random.manual_seed(0)
    return nn.dropout(x, 0.4)


def weighted_logits(z, y, weight, positive, reduction):
    return nn.binary_cross_entropy_with_logits(z, y, weight, pos_weight=positive, reduction=reduction)


def batch_statistics(x, weight, bias):
    return nn.batch_norm(x, None, None, weight, bias, training=True)


SAMPLES = [
    *(case(function, shape) for function in ACTIVATIONS for shape in ((2, 3), ())),
    case(nn.gelu, (5,), approximate="tanh"),
    case(nn.softplus, (5,), beta=2.5),
    sample("normal_cdf", NORMAL_CDF, (5,)),
    case(seeded_dropout, (3, 3)),
    *(case(function, (2, 3), dim=dim) for function in (nn.softmax, nn.log_softmax, nn.logsumexp) for dim in (0, None)),
    case(nn.logsumexp, (2, 3, 2), dim=(0, -1), keepdim=True),
    *(case(nn.linear, shape, (2, 3), (2,)) for shape in ((3,), (2, 3), (2, 1, 3))),
    case(nn.linear, (2, 3), (2, 3)),
    case(nn.conv1d, (2, 5), (2, 2, 2), padding="same"),
    case(nn.conv2d, (2, 2, 3, 3), (2, 2, 2, 2), (2,)),
    case(nn.conv2d, (1, 2, 4, 3), (4, 1, 2, 2), (4,), stride=(2, 1), padding=1, dilation=(1, 2), groups=2),
    *(case(pool, (2, 1, 4, 5), kernel_size=2) for pool in (nn.max_pool2d, nn.avg_pool2d)),
    *(
        case(pool, (1, 4, 4), kernel_size=3, stride=2, padding=1, ceil_mode=True)
        for pool in (nn.max_pool2d, nn.avg_pool2d)
    ),
    case(nn.adaptive_avg_pool2d, (1, 4, 3), output_size=(3, 2)),
    case(nn.layer_norm, (2, 2, 3), normalized_shape=(2, 3)),
    sample("nn.layer_norm with gain", lambda x, w, b: nn.layer_norm(x, 4, w, b), (2, 4), (4,), (4,)),
    sample("nn.group_norm", lambda x, w, b: nn.group_norm(x, 2, w, b), (2, 4, 2), (4,), (4,)),
    case(batch_statistics, (3, 2, 2), (2,), (2,)),
    case(nn.scaled_dot_product_attention, (3, 2), (3, 2), (3, 2), is_causal=True),
    *(
        case(loss, (3, 2), (2,), reduction=reduction)
        for loss in (nn.mse_loss, nn.l1_loss, nn.huber_loss)
        for reduction in REDUCTIONS
    ),
    *(case(weighted_logits, (3, 2), uniform((3, 2), 0, 1), (2,), (), reduction=reduction) for reduction in REDUCTIONS),
    case(nn.binary_cross_entropy, uniform(4, 0.1, 0.9), uniform(4, 0, 1, seed=2), (4,)),
    *(case(nn.cross_entropy, (4, 3), target=LABELS, reduction=reduction) for reduction in REDUCTIONS),
    case(nn.cross_entropy, (4, 3), target=LABELS, weight=[1.0, 2.0, 0.5], label_smoothing=0.1),
    case(nn.cross_entropy, (2, 3, 2), uniform((2, 3, 2), 0, 1)),
]
