"""Finds the fused groups in which a model's training step spends the most time."""

import os

import torch

import wick

os.environ["WICK_CPU_TIER"] = "compile"  # Or a CPU would interpret the kernels that are still cold.
device = "cuda" if torch.cuda.is_available() else "cpu"
layer = torch.nn.TransformerEncoderLayer(256, 4, activation="gelu", batch_first=True, device=device)
model = torch.compile(layer, backend="wick")
x = torch.randn(8, 128, 256, device=device)

for _ in range(3):  # The first steps compile.
    model(x).sum().backward()
with wick.profile() as profile:
    model(x).sum().backward()

kernels = [row for row in profile.rows if row.kind == device]
for row in sorted(kernels, key=lambda row: -row.seconds)[:3]:
    print(f"{1e6 * row.seconds:8.0f} us {row.bytes / row.seconds / 1e9:6.1f} GB/s  {row.name}")
