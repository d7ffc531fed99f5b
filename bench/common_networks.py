"""Eight widely trained models, with random weights, at sizes that keep an H100 busy."""

import functools
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from workload import Classifier, LossOf, Network, SelfAttention, Workload, perceptron


class DecoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), SelfAttention(width, is_causal=True))
        self.widen = nn.Sequential(
            nn.LayerNorm(width), perceptron(nn.GELU, width, 4 * width, width)
        )

    def forward(self, x: Tensor) -> Any:
        x = x + self.attend(x)
        return x + self.widen(x)


def nanogpt(small: bool) -> Network:
    width, depth, vocabulary, shape = (
        (64, 1, 320, (2, 16)) if small else (768, 12, 50304, (8, 1024))
    )
    body = nn.Sequential(
        nn.Embedding(vocabulary, width),
        *(DecoderBlock(width) for _ in range(depth)),
        nn.LayerNorm(width),
        nn.Linear(width, vocabulary, bias=False),
        nn.Flatten(0, 1),
    )
    tokens = torch.randint(vocabulary, shape)
    return Network(Classifier(body), {"inputs": tokens, "labels": tokens.flatten().clone()})


def _text(shape: tuple[int, int]) -> dict[str, Tensor]:
    """Few distinct tokens, so that many rows of the embedding's gradient are sums."""
    tokens = torch.randint(300, shape)
    return {"input_ids": tokens, "labels": tokens}


def qwen3(small: bool) -> Network:
    width, depth, heads, vocabulary = (64, 1, 2, 300) if small else (1024, 8, 16, 151936)
    sizes: dict[str, Any] = {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": depth,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 2,
        "tie_word_embeddings": True,
        "use_cache": False,
    }
    model = LossOf(transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes)))
    return Network(model.bfloat16(), _text((2, 16) if small else (4, 1024)))


def t5(small: bool) -> Network:
    sizes: dict[str, Any] = {"num_layers": 1 if small else 4, "dropout_rate": 0.0}
    sizes |= {"decoder_start_token_id": 0, "use_cache": False}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes))
    return Network(LossOf(model), _text((2, 16) if small else (16, 512)))


def _of_timm(name: str, small: bool) -> Network:
    import timm

    count = 2 if small else 64
    batch = {"inputs": torch.randn(count, 3, 224, 224), "labels": torch.randint(1000, (count,))}
    return Network(Classifier(timm.create_model(name)), batch)


class ResidualBlock(nn.Module):
    def __init__(self, given: int, channels: int) -> None:
        super().__init__()
        self.shortcut = nn.Conv2d(given, channels, 1)
        self.body = nn.Sequential()
        for count in (given, channels):
            self.body += nn.Sequential(
                nn.GroupNorm(32, count), nn.SiLU(), nn.Conv2d(count, channels, 3, padding=1)
            )

    def forward(self, x: Tensor) -> Any:
        return self.body(x) + self.shortcut(x)


class UNet(nn.Module):
    LEVELS = 3

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4, channels, 3, padding=1)
        self.down = nn.ModuleList(ResidualBlock(channels, channels) for _ in range(self.LEVELS))
        self.up = nn.ModuleList(ResidualBlock(2 * channels, channels) for _ in range(self.LEVELS))
        self.head = nn.Conv2d(channels, 4, 3, padding=1)

    def forward(self, latents: Tensor) -> Tensor:
        x = self.stem(latents)
        kept = []
        for block in self.down:
            kept.append(block(x))
            x = functional.avg_pool2d(kept[-1], 2)
        for block, finer in zip(self.up, reversed(kept), strict=True):
            x = block(torch.cat((functional.interpolate(x, scale_factor=2.0), finer), dim=1))
        return functional.mse_loss(self.head(x), latents)


def unet(small: bool) -> Network:
    channels, count, side = (32, 2, 8) if small else (128, 64, 64)
    return Network(UNet(channels), {"latents": torch.randn(count, 4, side, side)})


class GraphConvolutions(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        for layer in self.layers:
            messages = layer(nodes)[sources] * weights.unsqueeze(1)
            nodes = torch.zeros_like(nodes).index_add(0, targets, messages).relu()
        return nodes.square().mean()


def gnn(small: bool) -> Network:
    nodes, edges = (50, 300) if small else (100_000, 2_000_000)
    batch = {"nodes": torch.randn(nodes, 128), "weights": 0.1 * torch.rand(edges)}
    batch |= {end: torch.randint(nodes, (edges,)) for end in ("sources", "targets")}
    return Network(GraphConvolutions(128), batch)


WORKLOADS = {
    "efficientnet_b0": Workload(functools.partial(_of_timm, "efficientnet_b0"), 3),
    "swin_tiny": Workload(functools.partial(_of_timm, "swin_tiny_patch4_window7_224"), 5),
    "convnext_tiny": Workload(functools.partial(_of_timm, "convnext_tiny"), 4),
    "qwen3": Workload(qwen3, 5),
    "t5": Workload(t5, 4),
    "nanogpt": Workload(nanogpt, 5),
    "unet": Workload(unet, 2),
    "gnn": Workload(gnn, 2),
}
