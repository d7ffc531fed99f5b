"""AdaBelief (Zhuang et al., 2020), which PyTorch lacks. A step is one launch for any model."""

from typing import Any

import torch

import wick


class AdaBelief(wick.optim.Optimizer):
    def __init__(self, params: Any, lr: float = 1e-3, **options: Any) -> None:
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-16}, **options)

    def buffers(self, group: Any) -> dict[str, float]:
        return {"mean": 0.0, "surprise": 0.0}

    def update(self, p: Any, g: Any, state: Any, group: Any) -> None:
        (beta1, beta2), step, eps = group["betas"], state["step"], group["eps"]
        mean = state["mean"].lerp_(g, 1 - beta1)
        surprise = state["surprise"].lerp_((g - mean) ** 2, 1 - beta2).add_(eps)
        spread = (surprise / (1 - beta2**step)).sqrt() + eps
        p -= group["lr"] / (1 - beta1**step) * mean / spread


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    model = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = AdaBelief(model.parameters(), lr=0.01, max_grad_norm=1.0)
    x = torch.randn(512, 2)
    for step in range(301):
        loss = (model(x) - x.prod(-1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
