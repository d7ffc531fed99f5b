"""Trains a small Flax model, and prints its device, its losses and a steady step's seconds."""

import json
import sys
import time

import jax
import optax
from flax import linen as nn

width, steps, convolves = map(int, sys.argv[1:])


class Model(nn.Module):
    @nn.compact
    def __call__(self, images):
        embed = nn.Conv(width, (4, 4), 4) if convolves else nn.Dense(width)
        x = embed(images if convolves else images[:, ::4, ::4]).reshape(len(images), -1, width)
        for _ in range(2):
            x += nn.MultiHeadAttention(4)(nn.LayerNorm()(x))
            x += nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(nn.LayerNorm()(x))))
        return nn.Dense(10)(x.mean(1))


@jax.jit
def start(key):
    images = jax.random.normal(key, (width // 4, 64, 64, 3))
    weights = Model().init(key, images)
    return weights, optimizer.init(weights), images, jax.random.randint(key, [len(images)], 0, 10)


@jax.jit
def step(weights, state, images, labels):
    def loss_of(weights):
        logits = Model().apply(weights, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    updates, state = optimizer.update(gradients, state, weights)
    return optax.apply_updates(weights, updates), state, loss


optimizer = optax.adamw(1e-3)
weights, state, *batch = start(jax.random.key(0))
losses, seconds = [], []
for _ in range(steps):
    began = time.perf_counter()
    weights, state, loss = step(weights, state, *batch)
    losses.append(float(loss))
    seconds.append(time.perf_counter() - began)
found = {"device": jax.devices()[0].platform, "losses": losses}
print(json.dumps(found | {"seconds": sorted(seconds)[steps // 2]}))
