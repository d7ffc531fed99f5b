"""Fits a logistic regression on a worker, with one round trip for every hundred steps.

    python train_on_a_worker.py HOST:PORT

Any PyTorch program can use a worker's GPU instead: wick exec --worker HOST:PORT -- python train.py
"""

import sys
from typing import Any

import numpy as np

import wick


@wick.fuse
def step(weights: Any, x: Any, labels: Any, lr: float) -> Any:
    errors = 1 / (1 + np.exp(-(x * weights).sum(-1, keepdims=True))) - labels
    weights -= lr * (errors * x).mean(0)
    return (abs(errors) < 0.5).mean()


random = np.random.default_rng(0)
points = random.standard_normal((4096, 64), np.float32)
truth = (points @ random.standard_normal((64, 1)) > 0).astype(np.float32)

with wick.connect(sys.argv[1]) as far:
    weights, x, labels = far.put([np.zeros(64, np.float32), points, truth])
    for count in range(301):
        accuracy = step(weights, x, labels, 1.0)
        if count % 100 == 0:
            print(f"step {count}: accuracy {accuracy.item():.3f}")
