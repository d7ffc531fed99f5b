"""Trains a small network beside a large state, as turns.py tells it to, a line at a time.

Each turn replays a graph that was captured at the start, and changes and reads all of the state.
"""

import hashlib
import sys
import time

import torch

WIDTH, STEPS, PART_BYTES = 512, 5, 1 << 30


class Trainer:
    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        layers = [torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, WIDTH)]
        self.model = torch.nn.Sequential(*layers).cuda()
        self.x = torch.randn(WIDTH, WIDTH, device="cuda")
        self.state: list[torch.Tensor] = []
        # PyTorch asks for a step on a side stream before a capture.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.step()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.step()

    def step(self) -> None:
        loss = (self.model(self.x) - self.x.roll(1, 1)).square().mean()
        weights = list(self.model.parameters())
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.detach().sub_(gradient, alpha=0.1)

    def grow(self, size: int) -> None:
        """To that size in all. Only the last size may have part of a part."""
        for done in range(len(self.state) * PART_BYTES, size, PART_BYTES):
            count = min(PART_BYTES, size - done) // 8
            self.state.append(torch.empty(count, dtype=torch.int64, device="cuda"))

    def fill(self) -> None:
        for part in self.state:
            part.random_()

    def take_turn(self) -> str:
        for _ in range(STEPS):
            self.x.normal_()
            self.graph.replay()
        # Each element is mixed with one far away, so one in the wrong place changes the sum.
        sums = []
        for part in self.state:
            low, high = part.chunk(2)
            sums.append(low.mul_(high.bitwise_or_(1)).sum())
        fetched = [torch.stack(sums), *self.model.parameters()]
        return hashlib.sha256(
            b"".join(x.detach().cpu().numpy().tobytes() for x in fetched)
        ).hexdigest()


def main() -> None:
    """After each command it prints the seconds taken, and the result."""
    for line in sys.stdin:
        command, number = line.split()
        start, result = time.perf_counter(), None
        match command:
            case "free":
                result = str(torch.cuda.mem_get_info()[0])
            case "start":
                trainer = Trainer(int(number))
            case "grow":
                trainer.grow(int(number))
            case "fill":
                trainer.fill()
            case "touch":
                trainer.x[0, 0].item()
            case "turn":
                result = trainer.take_turn()
            case "drop":
                trainer.state.clear()
                torch.cuda.empty_cache()
        torch.cuda.synchronize()
        print(time.perf_counter() - start, result, flush=True)


if __name__ == "__main__":
    main()
