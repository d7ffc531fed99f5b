"""What the benchmark of training steps needs to know of a model."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn


class Network(NamedTuple):
    """Called on its batch, the model gives a loss, or a record that has one."""

    model: nn.Module
    batch: dict[str, Tensor]


class Workload(NamedTuple):
    build: Callable[[bool], Network]  # Given True, it builds a small one, for a CPU.
    gigabytes: int  # About the most that a compiled step holds. It decides how many start at once.


class Classifier(nn.Module):
    """A model that gives logits, with the classes on the second axis, and its loss."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.body(inputs), labels)


class LossOf(nn.Module):
    """One of transformers' models, with its logits dropped."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, **batch: Tensor) -> Any:
        return self.body(**batch).loss


class SelfAttention(nn.Module):
    HEAD_WIDTH = 64

    def __init__(self, width: int, is_causal: bool) -> None:
        super().__init__()
        self.is_causal = is_causal
        self.inward = nn.Linear(width, 3 * width)
        self.outward = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Any:
        batch, length, width = x.shape
        query, key, value = (
            part.view(batch, length, -1, self.HEAD_WIDTH).transpose(1, 2)
            for part in self.inward(x).split(width, dim=2)
        )
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=self.is_causal
        )
        return self.outward(mixed.transpose(1, 2).reshape(batch, length, width))


def perceptron(activation: type[nn.Module], *widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])
