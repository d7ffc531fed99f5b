"""Muon in float64, and how far another's step is from it."""

import torch


def exact_step(p, grad, momentum_buffer, group):
    """The change in the weights, and the new momentum."""
    p, grad, momentum = (x.detach().double().cpu() for x in (p, grad, momentum_buffer))
    momentum = group["momentum"] * momentum + (1 - group["momentum"]) * grad
    x = grad + group["momentum"] * (momentum - grad) if group["nesterov"] else momentum
    # The iteration acts on each singular value by itself.
    left, values, right = torch.linalg.svd(x / x.norm().clamp(min=group["eps"]), False)
    a, b, c = group["ns_coefficients"]
    for _ in range(group["ns_steps"]):
        values = a * values + b * values**3 + c * values**5
    rows, columns = p.shape
    factor = {
        "match_rms_adamw": 0.2 * max(rows, columns) ** 0.5,
        "spectral_unclamped": (rows / columns) ** 0.5,
    }.get(group["adjust_lr_fn"], max(1, rows / columns) ** 0.5)
    change = factor * (left * values) @ right + group["weight_decay"] * p
    return -float(group["lr"]) * change, momentum


def distance(got, wanted):
    wanted = wanted.detach().double().cpu()
    return ((got.detach().double().cpu() - wanted).norm() / wanted.norm()).item()


def errors_of_step(optimizer):
    """Steps it, and gives the relative error of each matrix's change."""
    before = []
    for group in optimizer.param_groups:
        for p in (p for p in group["params"] if p.grad is not None):
            momentum = optimizer.state.get(p, {}).get("momentum_buffer", torch.zeros_like(p))
            before.append((p, p.detach().clone(), exact_step(p, p.grad, momentum, group)[0]))
    optimizer.step()
    return [distance(p.double() - old.double(), change) for p, old, change in before]
