"""Steps with int8 state and master bits on the double. Prints what each kind of step costs."""

import torch

import wick

SHAPES = [(100_003,), (96, 128), (5,), (64,), (7, 3, 5, 5)]


def made(**options):
    params = [torch.zeros(shape, device="cuda", dtype=torch.bfloat16) for shape in SHAPES]
    params[-1] = torch.empty_like(params[-1], memory_format=torch.channels_last)
    for p in params:
        p.grad = torch.empty_like(p)
    return wick.optim.AdamW(params, state_dtype=torch.int8, master_bits=24, **options)


def measure(name, action):
    """The launches, and the bytes that were allocated but not kept."""
    torch.cuda.reset_peak_memory_stats()
    before = wick.stats()["launches"]
    action()
    spare = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    print(name, wick.stats()["launches"] - before, spare)


def scaled_step(optimizer):
    optimizer.grad_scale, optimizer.found_inf = torch.ones(2, device="cuda").unbind()
    optimizer.step()


def captured_step(optimizer):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    graph.replay()


if __name__ == "__main__":
    plain = made()
    measure("first", plain.step)
    measure("later", plain.step)
    measure("clipped", made(max_grad_norm=1.0).step)
    capturable = made(capturable=True)
    capturable.step()
    measure("captured", lambda: captured_step(capturable))
    measure("scaled", lambda: scaled_step(capturable))
