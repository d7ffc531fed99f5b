"""wick.explain."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import wick

pytestmark = pytest.mark.usefixtures("fresh_compiler")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Dropout())
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        x.mul_(2)
        y = self.layers(x)
        torch._dynamo.graph_break()
        return torch.linalg.qr(y.exp()).R.sum()


def test_it_reports_both_passes_and_changes_nothing(device):
    model, x = Stateful().to(device), torch.randn(40, 16, device=device)
    model.layers[0].weight.grad = gradient = torch.ones(32, 16, device=device)
    pending = (model.layers[0].bias * x[0, 0]).sum()  # Its backward pass checks x's version.
    state, x_before = copy.deepcopy(model.state_dict()), x.clone()
    torch.manual_seed(1)
    report = wick.explain(model, x)
    drawn = torch.rand(3, device=device)
    torch.manual_seed(1)
    assert torch.equal(drawn, torch.rand(3, device=device))
    torch.testing.assert_close((model.state_dict(), x), (state, x_before), atol=0, rtol=0)
    assert model.calls == 0 and model.layers[0].bias.grad is None
    assert model.layers[0].weight.grad is gradient and (gradient == 1).all()
    pending.backward()

    names = ["graph 0, forward", "graph 1, forward", "graph 1, backward", "graph 0, backward"]
    assert [graph.name for graph in report.graphs] == names
    assert all(graph.launches >= sum(x.calls for x in graph.groups) > 0 for graph in report.graphs)
    product = report.graphs[0].aten[0]
    assert product[:3] == ("addmm", 1, 4 * (32 + 40 * 16 + 16 * 32 + 40 * 32)) and product.reason
    sizes = [x.bytes for x in report.graphs[2].aten]
    assert sizes == sorted(sizes, reverse=True) and len(sizes) > 1
    assert [__file__ in x.place for x in report.breaks] == [True]
    assert "linalg_qr" in str(report) and "graph break at" in str(report)


def test_it_leaves_a_compiled_function_as_it_was():
    shapes = []

    def backend(module, inputs):
        shapes.append([tuple(x.shape) if torch.is_tensor(x) else "a size" for x in inputs])
        return module

    def function(x):
        return x.sin()

    run = torch.compile(function, backend=backend)
    run(torch.ones(3))
    with torch._dynamo.config.patch(recompile_limit=2):
        for length in (3, 4, 5):
            assert wick.explain(run, torch.ones(length)).graphs[0].launches == 1
        run(torch.ones(3))
        run(torch.ones(3).double())  # It is still static, and is still under the limit.
    assert shapes == [[(3,)], [(3,)]]


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [False, True])
def test_it_takes_a_compiled_module(counted, in_place):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.ones(2, 4)
    if in_place:
        model = Stateful()
        x = torch.randn(40, 16)
        model.compile(backend="eager")
    else:
        model = torch.compile(model, backend="eager")
    assert wick.explain(model, x).graphs[0].launches > 0
    with counted(launches=0):
        model(x)


@pytest.mark.slow
def test_it_undoes_a_whole_training_step_and_one_that_raises():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    state = copy.deepcopy(model.state_dict())

    def step(x, fails):
        model(x).square().sum().backward()
        optimizer.step()
        if fails:
            raise KeyError("late")

    source = torch.ones(2, 4, requires_grad=True)
    x = source.exp()
    assert any("backward" in graph.name for graph in wick.explain(step, x, fails=False).graphs)
    with pytest.raises(KeyError, match="late"):
        wick.explain(step, x, fails=True)
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert not optimizer.state and model.weight.grad is None and source.grad is None
    x.sum().backward()


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_it_follows_a_compiled_layer_that_a_checkpoint_runs_again(reentrant):
    layer = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    run = torch.compile(layer, backend="eager")

    @torch.compiler.disable
    def checkpointed(x):
        return checkpoint(run, x, use_reentrant=reentrant)

    x = torch.ones(2, 4, requires_grad=True)
    graphs = wick.explain(lambda x: checkpointed(x.exp()), x).graphs
    assert sum("backward" in graph.name for graph in graphs) == 2
    assert x.grad is None and layer[0].weight.grad is None
