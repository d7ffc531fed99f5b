"""Runs a test file as a script, once for each rank of a group on loopback."""

import contextlib
import datetime
import os
import subprocess
import sys

import torch.distributed as dist


def run(script, count, folder, *arguments, on_gpu=False):
    """Fails unless every rank ends well. The script finds `arguments` through `joined`."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    if not on_gpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    store = folder / "store"
    store.unlink(missing_ok=True)
    commands = [[sys.executable, script, store, count, rank, *arguments] for rank in range(count)]
    ranks = [subprocess.Popen(list(map(str, x)), env=environment) for x in commands]
    try:
        statuses = [rank.wait(timeout=600) for rank in ranks]
        assert statuses == [0] * count, statuses
    finally:
        for rank in ranks:
            rank.kill()


@contextlib.contextmanager
def joined(backend="gloo"):
    """The body of a rank. The process ends with it."""
    store, count, rank, *arguments = sys.argv[1:]
    patience = datetime.timedelta(seconds=300)
    dist.init_process_group(backend, f"file://{store}", patience, int(count), int(rank))
    yield arguments
    dist.barrier()
    # DTensor's caches keep gloo's threads alive past destroy_process_group. One that lets go of a
    # tensor while the interpreter shuts down aborts the process, so there is no shutdown.
    sys.stdout.flush()
    os._exit(0)
