"""One of torchrun's ranks. It trains under DDP and FSDP2, and prints a digest of each model.

With "sums" it first checks each kind of collective, which needs a GPU that computes.
"""

import datetime
import hashlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard


def sharded(model):
    for layer in model[::2]:
        fully_shard(layer)
    return fully_shard(model)


def trained(wrap):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8)).cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(4):
        optimizer.zero_grad()
        model(torch.randn(32, 64).cuda()).square().mean().backward()
        optimizer.step()
    weights = (x.full_tensor() if hasattr(x, "full_tensor") else x for x in model.parameters())
    return hashlib.sha256(b"".join(x.detach().cpu().numpy().tobytes() for x in weights)).hexdigest()


def check_sums(rank, ranks):
    def of(rank):
        return torch.arange(ranks << 16, device="cuda").float() + 1000 * rank

    everyone = torch.stack([of(x) for x in range(ranks)])
    total, whole, part = of(rank), torch.empty_like(everyone), torch.empty(1 << 16, device="cuda")
    swapped, passed = torch.empty_like(total), torch.empty_like(total)
    dist.all_reduce(total)
    dist.all_gather_into_tensor(whole.view(-1), of(rank))
    dist.reduce_scatter_tensor(part, of(rank))
    dist.all_to_all_single(swapped, of(rank))
    ring = [
        dist.P2POp(dist.isend, of(rank), (rank + 1) % ranks),
        dist.P2POp(dist.irecv, passed, (rank - 1) % ranks),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert total.equal(everyone.sum(0)) and whole.equal(everyone)
    assert part.equal(total.chunk(ranks)[rank]) and passed.equal(everyone[rank - 1])
    assert swapped.equal(everyone.chunk(ranks, 1)[rank].flatten())
    graph, value, group = torch.cuda.CUDAGraph(), of(rank), dist.new_group()
    dist.all_reduce(total, group=group)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(value, group=group)
    graph.replay()
    assert value.equal(everyone.sum(0))


device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=120), device_id=device)
if "sums" in sys.argv:
    check_sums(dist.get_rank(), dist.get_world_size())
digests = [trained(nn.parallel.DistributedDataParallel), trained(sharded)]
os.write(1, f"{dist.get_rank()} {' '.join(digests)}\n".encode())
dist.barrier()
dist.destroy_process_group()
