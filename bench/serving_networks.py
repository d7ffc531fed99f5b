"""Models at a batch of 1 to 4, with random weights. Each builder takes whether to make it small."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Served(NamedTuple):
    model: nn.Module
    inputs: tuple[Tensor, ...]
    floor_bytes: int = 0  # The weights and the cache that a call must read, if they bound it.


class Shape(NamedTuple):
    width: int = 2048
    hidden: int = 5632
    heads: int = 16
    groups: int = 16
    layers: int = 16
    words: int = 32000
    cached: int = 1024
    rows: int = 1
    window: int = 0  # The latest positions that a query sees, if not all.
    has_biases: bool = False  # And layer norms, in place of RMS norms.
    dtype: torch.dtype = torch.bfloat16

    def shrunk(self) -> "Shape":
        return self._replace(width=16 * self.heads, hidden=96, layers=2, words=200, cached=48)


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


class Layer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, biased = shape.width, shape.has_biases
        self.counts, self.size = [shape.heads, shape.groups, shape.groups], width // shape.heads
        self.norms = nn.ModuleList((nn.LayerNorm if biased else nn.RMSNorm)(width) for _ in "ab")
        self.project = nn.Linear(width, sum(self.counts) * self.size, biased)
        self.merge = nn.Linear(width, width, biased)
        self.widen = nn.Linear(width, 2 * shape.hidden, biased)
        self.narrow = nn.Linear(shape.hidden, width, biased)
        cache = shape.rows, shape.groups, shape.cached, self.size
        self.register_buffer("keys", torch.randn(cache))
        self.register_buffer("values", torch.randn(cache))

    def forward(self, x: Tensor, position: Tensor, angles: Tensor, visible: Tensor) -> Tensor:
        heads = self.project(self.norms[0](x)).unflatten(-1, (-1, self.size)).transpose(1, 2)
        query, key, value = heads.split(self.counts, 1)
        self.keys.index_copy_(2, position, _rotated(key, angles))
        self.values.index_copy_(2, position, value)
        seen = F.scaled_dot_product_attention(
            _rotated(query, angles), self.keys, self.values, visible, enable_gqa=True
        )
        x = x + self.merge(seen.transpose(1, 2).flatten(2))
        gate, gated = self.widen(self.norms[1](x)).chunk(2, -1)
        result: Tensor = x + self.narrow(F.silu(gate) * gated)
        return result


class Decoder(nn.Module):
    """One step of decoding, with rotary positions and a cache of fixed length."""

    angles: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.words, shape.width)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.scores = nn.Linear(shape.width, shape.words, bias=False)
        self.register_buffer("angles", 6 * torch.rand(shape.cached, shape.width // shape.heads))

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        ages = position - torch.arange(self.shape.cached, device=position.device)
        visible = (ages >= 0) & (ages < self.shape.window) if self.shape.window else ages >= 0
        x, angles = self.embedding(tokens), self.angles[position]
        for layer in self.layers:
            x = layer(x, position, angles, visible.view(1, 1, 1, -1))
        result: Tensor = self.scores(x)
        return result


def decoder(shape: Shape) -> Callable[[bool], Served]:
    def build(small: bool) -> Served:
        own = shape.shrunk() if small else shape
        model = Decoder(own).to(own.dtype)
        read = (*model.layers.state_dict().values(), model.scores.weight)
        inputs = torch.randint(own.words, (own.rows, 1)), torch.tensor([own.cached // 2])
        return Served(model, inputs, sum(x.nbytes for x in read))

    return build


class _Encoder(nn.Module):
    def __init__(self, layers: int) -> None:
        import transformers

        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=layers))

    def forward(self, tokens: Tensor, is_real: Tensor) -> Any:
        return self.bert(tokens, attention_mask=is_real).last_hidden_state


def bert(small: bool) -> Served:
    is_real = (torch.arange(128) < 100).long().unsqueeze(0)
    return Served(_Encoder(1 if small else 12).bfloat16(), (torch.randint(999, (1, 128)), is_real))


def resnet(small: bool) -> Served:
    import torchvision

    model = torchvision.models.resnet18() if small else torchvision.models.resnet50()
    side = 32 if small else 224
    return Served(model.bfloat16(), (torch.randn(1, 3, side, side, dtype=torch.bfloat16),))


def language_model(small: bool) -> nn.Module:
    """For transformers' `generate`."""
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=64 if small else 2048,
        intermediate_size=96 if small else 8192,
        num_hidden_layers=1 if small else 8,
        num_attention_heads=4 if small else 32,
        num_key_value_heads=2 if small else 8,
        vocab_size=200 if small else 32000,
        eos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config).bfloat16()


_GROUPED = Shape(hidden=8192, heads=32, groups=8, layers=8)
SETS: dict[str, dict[str, Callable[[bool], Served]]] = {
    "core": {"decode": decoder(Shape()), "bert_b1": bert, "resnet50_b1": resnet},
    "varied": {
        "grouped": decoder(_GROUPED._replace(cached=4096)),
        "two_rows": decoder(_GROUPED._replace(rows=2, window=256, dtype=torch.float16)),
        "four_rows": decoder(_GROUPED._replace(rows=4)),
        "biased": decoder(Shape(896, 4864, 14, 2, 12, has_biases=True, dtype=torch.float32)),
    },
}
