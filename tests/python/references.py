"""Plain optimizers for wick's to follow, and a way to compare them a step at a time."""

import copy

import rule
import torch

import wick


class Lion(torch.optim.Optimizer):
    """As the paper's Algorithm 2 has it."""

    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0.0, foreach=None):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            (beta1, beta2), lr, decay = group["betas"], group["lr"], group["weight_decay"]
            for p in (p for p in group["params"] if p.grad is not None):
                m = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
                p -= lr * ((beta1 * m + (1 - beta1) * p.grad).sign() + decay * p)
                m.copy_(beta2 * m + (1 - beta2) * p.grad)


class Lamb(torch.optim.Optimizer):
    """As the paper's Algorithm 2 has it."""

    def __init__(
        self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-6, weight_decay=1e-2, foreach=None
    ):
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in (p for p in group["params"] if p.grad is not None):
                state = self.state[p]
                t = state.setdefault("step", torch.tensor(0.0)).add_(1).item()
                m, v = (
                    state.setdefault(key, torch.zeros_like(p)) for key in ("exp_avg", "exp_avg_sq")
                )
                m.copy_(beta1 * m + (1 - beta1) * p.grad)
                v.copy_(beta2 * v + (1 - beta2) * p.grad**2)
                r = m / (1 - beta1**t) / ((v / (1 - beta2**t)).sqrt() + group["eps"])
                change = r + group["weight_decay"] * p
                trust = p.norm() / change.norm() if p.norm() > 0 and change.norm() > 0 else 1
                p -= group["lr"] * trust * change


NAMES = "SGD Adam AdamW Adagrad RMSprop NAdam RAdam Adamax Adadelta ASGD Rprop Adafactor Lion Lamb"
NAMESAKES = [name for name in NAMES.split() if hasattr(torch.optim, name)]
PLAIN = {name: globals().get(name) or getattr(torch.optim, name) for name in NAMES.split()}


def make_params(
    device="cpu", dtype=torch.float32, shapes=((7, 5), (67,), (), (2, 3, 4, 5), (3, 1))
):
    params = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    last = torch.channels_last
    return [(p.to(memory_format=last) if p.ndim == 4 else p).requires_grad_() for p in params]


def set_grads(params, scale=1.0):
    for p in params:
        p.grad = torch.randn_like(p) * scale


def params_of(optimizer):
    return [p for group in optimizer.param_groups for p in group["params"]]


def plain_twin(optimizer, widen=False):
    """The plain optimizer of the same name on the CPU, with copies of all that this one has."""

    def copied(tensor):
        dtype = torch.promote_types(tensor.dtype, torch.float64) if widen else tensor.dtype
        return tensor.detach().to("cpu", dtype, copy=True)

    twins = {p: copied(p).requires_grad_() for p in params_of(optimizer)}
    twin = PLAIN[type(optimizer).__name__](list(twins.values())[:1])
    twin.param_groups = [
        copy.deepcopy({k: v for k, v in group.items() if k != "params"})
        | {"params": [twins[p] for p in group["params"]], "capturable": False}
        | {"foreach": False, "fused": None}
        for group in optimizer.param_groups
    ]
    for group in twin.param_groups:
        group["lr"] = float(group["lr"])
        if isinstance(optimizer, wick.optim.Adafactor) and group["eps"][0] is None:
            group["eps"] = torch.finfo(params_of(optimizer)[0].dtype).eps, group["eps"][1]
    for p, own in twins.items():
        own.grad = None if p.grad is None else copied(p.grad)
        if p in optimizer.state:
            twin.state[own] = {name: copied(value) for name, value in optimizer.state[p].items()}
    return twin


def assert_step_agrees(optimizer, before_plain_step=lambda twin: None, step=None):
    """Steps it, and holds its parameters and state to the rule, against a plain step."""
    plain, exact = plain_twin(optimizer), plain_twin(optimizer, widen=True)
    for twin in (plain, exact):
        before_plain_step(twin)
        twin.step()
    (step or optimizer.step)()
    for i, (p, own, wide) in enumerate(
        zip(*map(params_of, (optimizer, plain, exact)), strict=True)
    ):
        checks = {"the parameter": (p, own, wide)}
        for name, value in plain.state.get(own, {}).items():
            checks[name] = optimizer.state[p][name], value, exact.state[wide][name]
        for name, (got, wanted, exactly) in checks.items():
            assert got.dtype == wanted.dtype and got.shape == wanted.shape, name
            found = rule.value_fault(got.detach().cpu(), wanted.detach(), exactly.detach)
            assert not found, f"{name} at position {i}: {found}"
