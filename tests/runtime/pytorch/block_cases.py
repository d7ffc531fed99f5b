"""The cases for the operators of int8 state, and what they mean in PyTorch."""

import torch

BLOCKS = [
    "block_amax(x, x)",
    "block_amax(x, y)",
    "block_amax(x[0, 0], x[0, 0])",
    "block_expand(block_amax(y, y) // 2, y) + y",
    "block_expand(s, y)",
    "block_expand(s.flip(0), x)",
    "memory_order(y)",
    "memory_order(x[:, 1:])",
    "rough_sqrt(x.abs() / 3)",
    "rough_reciprocal(x / 3)",
]


def block_inputs(dtype):
    x, y, s = (torch.randint(-99, 99, size).to(dtype) for size in ((5, 6, 7), (7, 5, 6), (4,)))
    return {"x": x, "y": y.permute(1, 2, 0), "s": s}


def numbered_like(like):
    """Each element's rank among the addresses."""
    span = 1 + sum((size - 1) * step for size, step in zip(like.shape, like.stride(), strict=True))
    addresses = torch.arange(span, device=like.device).as_strided(like.shape, like.stride())
    return torch.empty_like(like, dtype=torch.int64).copy_(
        addresses.flatten().argsort().argsort().view(like.shape)
    )


def block_amax(x, like):
    blocks = numbered_like(like) // 64
    return torch.stack([x[blocks == each].max() for each in blocks.unique()])


BLOCK_OPS = {
    "rough_sqrt": torch.sqrt,
    "rough_reciprocal": torch.reciprocal,
    "block_amax": block_amax,
    "block_expand": lambda x, like: x[numbered_like(like) // 64],
    "memory_order": lambda like: numbered_like(like).int(),
}
