"""Trains a transformers Llama whose layers are formulas, where others write Triton kernels.

Each formula is one fused kernel, and wick derives its backward pass. The MLP's activations also go
through float8 in blocks of 128, as in quantisation-aware training.
"""

import contextlib
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

import wick

BLOCK = 128
LARGEST_FLOAT8 = 448.0


@wick.fuse(strict=True)
def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


@wick.fuse(strict=True)
def rotary_embedding(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotated(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotated(q), rotated(k)


@wick.fuse(strict=True)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    """The codes of each block, and its scale."""
    blocks = x.float().unflatten(-1, (-1, BLOCK))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / LARGEST_FLOAT8
    return (blocks / scales).to(torch.float8_e4m3fn), scales


@wick.fuse(strict=True)
def through_float8(x: Tensor) -> Tensor:
    """Its values are the quantised ones, and its gradient passes straight through."""
    codes, scales = quantise(x.detach())
    return (codes.float() * scales).flatten(-2).to(x.dtype) + (x - x.detach())


def norm_forward(self: Any, x: Tensor) -> Any:
    return rms_norm(x, self.weight, self.variance_epsilon)


def mlp_forward(self: Any, x: Tensor) -> Any:
    hidden = swiglu(self.gate_proj(x), self.up_proj(x))
    return self.down_proj(through_float8(hidden) if self.quantises else hidden)


@contextlib.contextmanager
def formulas_in(model: LlamaForCausalLM, quantises: bool) -> Iterator[None]:
    """The model keeps its class and its parameters, so checkpoints are as they were."""
    with contextlib.ExitStack() as patches:

        def patch(owner: Any, name: str, value: Any) -> None:
            patches.enter_context(mock.patch.object(owner, name, value, create=True))

        patch(modeling_llama, "apply_rotary_pos_emb", rotary_embedding)
        for module in model.modules():
            if isinstance(module, modeling_llama.LlamaRMSNorm):
                patch(module, "forward", types.MethodType(norm_forward, module))
            elif isinstance(module, modeling_llama.LlamaMLP):
                patch(module, "quantises", quantises)
                patch(module, "forward", types.MethodType(mlp_forward, module))
        yield


def small_llama(device: str) -> LlamaForCausalLM:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=2 * BLOCK,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    with torch.device(device):
        return LlamaForCausalLM(config)


def train(model: LlamaForCausalLM, steps: int) -> list[float]:
    """It learns to count in steps of 1 to 3, from any start."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    generator = torch.Generator().manual_seed(1)
    losses = []
    for _ in range(steps):
        starts = torch.randint(64, (8, 1), generator=generator)
        strides = torch.randint(1, 4, (8, 1), generator=generator)
        tokens = ((starts + strides * torch.arange(24)) % 64).to(model.device)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def losses_of_each(device: str, steps: int) -> dict[str, list[float]]:
    losses = {"unpatched": train(small_llama(device), steps)}
    for name, quantises in (("formulas", False), ("float8", True)):
        model = small_llama(device)
        with formulas_in(model, quantises):
            losses[name] = train(model, steps)
    return losses


if __name__ == "__main__":
    for name, losses in losses_of_each("cuda" if torch.cuda.is_available() else "cpu", 41).items():
        print(f"{name:10}", *(f"{loss:.4f}" for loss in losses[::10]))
