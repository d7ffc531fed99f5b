"""Trains a small network with an upload, a graph's replay and downloads at every step.

It says "ready", waits for a line, and then prints a digest of each step's results. cuts.py runs it.
"""

import hashlib
import sys

import torch

WIDTH, BATCH, STEPS = (64, 32, 20) if "--small" in sys.argv else (1024, 1024, 200)

torch.manual_seed(0)
first = torch.nn.Linear(WIDTH, WIDTH)
model = torch.nn.Sequential(first, torch.nn.GELU(), torch.nn.Linear(WIDTH, WIDTH)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
batches = torch.randn(8, BATCH, WIDTH).pin_memory()
x = batches[0].cuda()


def step() -> torch.Tensor:
    loss: torch.Tensor = (model(x) - x.roll(1, 1)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


# PyTorch asks for a few steps on a side stream before a capture.
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        step()
        optimizer.zero_grad()
torch.cuda.current_stream().wait_stream(side)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()

print("ready", flush=True)
input()
for number in range(STEPS):
    x.copy_(batches[number % len(batches)], non_blocking=True)
    graph.replay()
    fetched = [each.detach().cpu().numpy().tobytes() for each in (loss, first.weight, x)]
    print(hashlib.sha256(b"".join(fetched)).hexdigest())
