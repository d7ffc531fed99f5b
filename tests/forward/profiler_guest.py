"""Runs a few operators under torch.profiler, twice, and prints the second trace as JSON."""

import json
import sys
import tempfile

import torch
from torch.profiler import ProfilerActivity, profile, record_function

size = int(sys.argv[1])
x = torch.ones(size, size, device="cuda")
image, weight = torch.ones(size // 64, 64, 56, 56, device="cuda"), torch.ones(64, 64, 3, 3).cuda()


def step():
    with record_function("our step"):
        for _ in range(10):
            x.sin()
            (x @ x).softmax(1)
            torch.conv2d(image, weight)
    x[:8].cpu()


step()
for _ in range(2):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as recorded:
        step()
with tempfile.NamedTemporaryFile("r", suffix=".json") as trace:
    recorded.export_chrome_trace(trace.name)
    with open(trace.name) as written:
        events = [x for x in json.load(written)["traceEvents"] if x.get("ph") == "X"]
times = {x.key: x.self_device_time_total for x in recorded.key_averages()}
print(json.dumps({"events": events, "device_times": times}))
