"""Trains a model for some steps from a cold start, and prints the seconds that the first took.

That time includes starting CUDA and uploading the weights, but not the imports.
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch import nn

Example = tuple[nn.Module, torch.Tensor]
CLASSES = 1000


def vision(name: str, batch: int) -> Example:
    import torchvision

    return torchvision.models.get_model(name), torch.randn(batch, 3, 224, 224)


def convolutions(batch: int) -> Example:
    """Plain, grouped and transposed ones, in a model that needs only PyTorch."""
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, 2)]
    for width in (16, 32, 64):
        layers += [nn.Conv2d(width, 2 * width, 3, padding=1, groups=2), nn.ReLU()]
        layers += [nn.ConvTranspose2d(2 * width, 2 * width, 2), nn.BatchNorm2d(2 * width)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, CLASSES)]
    return nn.Sequential(*layers, *head), torch.randn(batch, 3, 32, 32)


def transformer(batch: int) -> Example:
    layers = [nn.TransformerEncoderLayer(256, 4, 512, batch_first=True) for _ in range(4)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(8), nn.Flatten(), nn.Linear(1024, CLASSES))
    return model, torch.randn(batch, 128, 256)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(64, CLASSES, num_layers=2, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)[0][:, -1]  # type: ignore[no-any-return]


MODELS: dict[str, Callable[[int], Example]] = {
    "resnet50": lambda batch: vision("resnet50", batch),
    "efficientnet_b0": lambda batch: vision("efficientnet_b0", batch),
    "convolutions": convolutions,
    "transformer": transformer,
    "lstm": lambda batch: (Recurrent(), torch.randn(batch, 32, 64)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--float32", action="store_true", help="in place of bfloat16 autocast")
    parser.add_argument("--benchmark", action="store_true", help="let cuDNN time its engines")
    parser.add_argument("--deterministic", action="store_true")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = options.benchmark
    torch.backends.cudnn.deterministic = options.deterministic
    model, inputs = MODELS[options.model](options.batch)
    labels = torch.randint(CLASSES, (options.batch,))
    optimizer = torch.optim.AdamW(model.parameters())

    start = time.perf_counter()
    model.cuda()
    for step in range(options.steps):
        x, y = (each.pin_memory().cuda(non_blocking=True) for each in (inputs, labels))
        with torch.autocast("cuda", torch.bfloat16, enabled=not options.float32):
            loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        if step == 0:
            print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
