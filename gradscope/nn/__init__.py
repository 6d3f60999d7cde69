"""Layers, activations and losses with PyTorch's names, defaults and layouts."""

from gradscope.nn import functional, init
from gradscope.nn.absent import explaining_absence
from gradscope.nn.activations import ELU, GELU, LeakyReLU, LogSoftmax, ReLU, Sigmoid, SiLU, Softmax, Softplus, Tanh
from gradscope.nn.attention import MultiheadAttention
from gradscope.nn.basic import Dropout, Embedding, Flatten, Identity, Linear
from gradscope.nn.containers import ModuleDict, ModuleList, Sequential
from gradscope.nn.convolution import Conv1d, Conv2d
from gradscope.nn.functional import *  # noqa: F403
from gradscope.nn.losses import BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, L1Loss, MSELoss, NLLLoss
from gradscope.nn.module import Module, functional_call
from gradscope.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm
from gradscope.nn.parameter import Parameter
from gradscope.nn.pooling import AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d
from gradscope.nn.recurrent import GRUCell, LSTMCell, RNNCell

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "HuberLoss",
    "Identity",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "MultiheadAttention",
    "NLLLoss",
    "Parameter",
    "RNNCell",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "functional",
    "functional_call",
    "init",
]  # fmt: skip
__all__ += functional.__all__
__getattr__ = explaining_absence("gs.nn", "NumPy calls in the forward() of your own nn.Module")
