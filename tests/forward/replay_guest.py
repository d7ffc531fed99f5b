"""Compiled graphs of float32 products, which the double computes, so replays have true values."""

import torch
from torch_guest import whole_numbers

import wick
from wick._compile.replay import memory


def products(x, a, b):
    return x @ a @ b @ a


def operands():
    return whole_numbers(4, 8), whole_numbers(8, 8), whole_numbers(8, 8)


def results_stay_valid():
    run = torch.compile(products, backend="wick")
    calls = [operands() for _ in range(6)]
    sent = [[x.to("cuda:1") for x in call] for call in calls]  # It is not the current one.
    results = [run(*call) for call in sent]
    assert all(torch.equal(y.cpu(), products(*x)) for x, y in zip(calls, results, strict=True))


def a_custom_operator_splits():
    seen = []

    @torch.library.custom_op("guest::noted", mutates_args=())
    def noted(x: torch.Tensor) -> torch.Tensor:
        seen.append(x.cpu())
        return x.cpu().sign().to(x.device)

    noted.register_fake(torch.empty_like)

    def function(x, a, b):
        return products(noted(products(x, a, b)), a, b)

    run = torch.compile(function, backend="wick", fullgraph=True)
    _, a, b = operands()
    weights, held = (a.cuda(), b.cuda()), []
    for x in (whole_numbers(4, 8) for _ in range(8)):
        held.append(x.cuda())
        assert torch.equal(run(held[-1], *weights).cpu(), function(x, a, b))
        assert torch.equal(*seen[-2:])


def training():
    """Two forward passes come before each backward pass, so the second cannot have the first's."""

    def function(x, a, b, c):
        return x @ a @ b @ c

    run = torch.compile(function, backend="wick", mode="reduce-overhead")
    weights = [whole_numbers(8, 8).requires_grad_() for _ in range(3)]
    sent = [torch.nn.Parameter(x.detach().cuda()) for x in weights]
    for _ in range(8):
        inputs, above = [whole_numbers(4, 8) for _ in range(2)], whole_numbers(4, 8)
        results = [run(x.cuda(), *sent) for x in inputs]
        for x, y in zip(inputs, results, strict=True):
            got = torch.autograd.grad(y, sent, above.cuda())
            wanted = torch.autograd.grad(function(x, *weights), weights, above)
            assert all(torch.equal(p.cpu(), q) for p, q in zip(got, wanted, strict=True))


def draws_advance_the_generator():
    def function(x, a, b):
        y = products(x, a, b)
        return products(y + torch.rand_like(y), a, b)

    run = torch.compile(function, backend="wick", mode="reduce-overhead")
    sent, generator = [x.cuda() for x in operands()], torch.cuda.default_generators[0]
    steps = set()
    for _ in range(6):
        before = generator.get_offset()
        run(*sent)
        steps.add(generator.get_offset() - before)
    assert len(steps) == 1 and 0 not in steps


def equal_layers_share_a_workspace():
    """The double does not run wick's kernels, so this looks only at what a recording holds."""

    def centred_layers(x, w, depth):
        for _ in range(depth):
            x = (x - x.mean()) @ w
        return x

    run = torch.compile(centred_layers, backend="wick", dynamic=False)
    x, w = whole_numbers(16384, 8).cuda(), whole_numbers(8, 8).cuda()
    for depth in (3, 9):
        for _ in range(3):
            run(x, w, depth)
    latest = sorted(memory.budget_of(0).recordings(), key=lambda x: x.last_used)[-2:]
    shallow, deep = (x._graph.workspace_bytes() for x in latest)
    assert 0 < shallow == deep


if __name__ == "__main__":
    for check in (
        equal_layers_share_a_workspace,
        results_stay_valid,
        a_custom_operator_splits,
        training,
        draws_advance_the_generator,
    ):
        before = wick.replay_stats()["replays"]
        check()
        print(check.__name__, wick.replay_stats()["replays"] - before)
