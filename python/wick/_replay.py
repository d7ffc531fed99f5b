"""wick.replay_stats."""

import sys


def replay_stats() -> dict[str, int]:
    """CUDA graphs that torch.compile has replayed since import, those that it holds, and their
    memory on all GPUs.
    """
    replay = sys.modules.get("wick._compile.replay")  # It needs PyTorch.
    counts = replay.counts() if replay else (0, 0, 0)
    return dict(zip(("replays", "recordings", "bytes"), counts, strict=True))
