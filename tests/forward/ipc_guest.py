"""Passes tensors and an event through torch.multiprocessing. It only copies, as the double can."""

import torch
import torch.multiprocessing

SIZES = [5, 1 << 16, 3 << 20] * 2


def negate(tasks, results):
    event = tasks.get()
    while (tensor := tasks.get()) is not None:
        tensor.copy_((-tensor.cpu()).pin_memory(), non_blocking=True)
        event.record()
        del tensor
        results.put(True)


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("spawn")
    tasks, results = context.Queue(), context.Queue()
    child = context.Process(target=negate, args=(tasks, results), daemon=True)
    child.start()
    event = torch.cuda.Event(interprocess=True)
    tasks.put(event)
    for size in SIZES:
        values = torch.randn(size)
        shared = values.cuda()
        tasks.put(shared[1:])
        results.get(timeout=120)
        event.wait()
        assert torch.equal(shared.cpu(), torch.cat([values[:1], -values[1:]]))
    tasks.put(None)
    child.join()
    assert child.exitcode == 0
    print("passed")
