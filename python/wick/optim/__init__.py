"""Optimizers that take the place of PyTorch's, and step all their tensors in one launch."""

from ._adam import Adam, Adamax, AdamW, Lamb, NAdam, RAdam
from ._adaptive import Adadelta, Adafactor, Adagrad, RMSprop, Rprop
from ._averaging import EMA, get_ema_multi_avg_fn, get_swa_multi_avg_fn
from ._buffers import Buffer
from ._clipping import clip_grad_norm_, get_total_norm
from ._muon import Muon
from ._optimizer import Optimizer
from ._sgd import ASGD, SGD, Lion

LAMB = Lamb

__all__ = [
    "ASGD",
    "EMA",
    "LAMB",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Buffer",
    "Lamb",
    "Lion",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "clip_grad_norm_",
    "get_ema_multi_avg_fn",
    "get_swa_multi_avg_fn",
    "get_total_norm",
]
