"""The cumulative operators under torch.compile, forward and backward."""

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("fresh_compiler")
NAMES = ["cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"]


def outcome(function, x):
    x = x.detach().clone().requires_grad_()
    results = function(x)
    results = tuple(results) if isinstance(results, tuple) else (results,)
    return results, torch.autograd.grad(results[0].sin().sum(), x)


def operators_left(function, x):
    with torch.profiler.profile(acc_events=True) as seen:
        outcome(function, x)
    return {event.name for event in seen.events() if event.name.startswith("aten::")}


def test_a_product_with_zeros_has_a_fused_gradient(device):
    x = 1 + torch.randn(6, 300, dtype=torch.float64, device=device) / 20
    x[1, 0] = x[2, -1] = x[3, 40] = x[3, 41] = x[4, 7] = x[4, 100] = x[5] = 0
    compiled = torch.compile(lambda x: x.cumprod(1), backend="wick", fullgraph=True)
    assert_close(outcome(compiled, x), outcome(lambda x: x.cumprod(1), x))
    assert not {"aten::cumprod", "aten::cumsum", "aten::cat"} & operators_left(compiled, x)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_samples(device, name, dynamic):
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = [info for info in op_db if info.name == name]
    for case in info.sample_inputs(device, torch.float64):
        torch._dynamo.reset()

        def function(x, case=case):
            return info.op(x, *case.args, **case.kwargs)

        compiled = torch.compile(function, backend="wick", fullgraph=True, dynamic=dynamic)
        assert_close(outcome(compiled, case.input), outcome(function, case.input), equal_nan=True)
        assert not [op for op in operators_left(compiled, case.input) if op.endswith(name)]
