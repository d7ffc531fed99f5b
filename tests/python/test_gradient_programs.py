"""The gradients of seeded random functions, which mix operators, views, updates and totals."""

import os
import random

import pytest
import torch
from compiling import leaf
from torch.testing import assert_close
from training import on_lists, outcome

import wick

# Every variable broadcasts to (rows, 6). A line that eager refuses is left out.
EXPRESSIONS = """
    A + B; A * B; A - 0.5 * B; A / (B.abs() + 1); torch.maximum(A, B); torch.where(A > 0, A, B)
    A.tanh(); A.relu(); A.round() + A; A.clamp(-1, 1); A.detach(); A.double(); A.clone(); A * n
    A.sum(-1, keepdim=True); A.mean(0); A.amax(-1, keepdim=True); A.max(0).values; A.sum()
    A.softmax(-1); A.log_softmax(0); A.logsumexp(-1, True); A.norm(dim=-1, keepdim=True)
    A.var(-1, keepdim=True, correction=0); torch.layer_norm(A, (6,)); A.cumsum(-1); A.flip(-1)
    A[..., 2:3]; A[0]; A[...]; A.T.T; A.view(A.shape); A.expand_as(x); A.T.contiguous().T
    torch.cat([A[..., 4:], B[..., :4]], -1); A.chunk(2, -1)[1].repeat_interleave(2, -1)
    A[..., order]; A.index_add(-1, order, B); wick.total(A); wick.total(A.tanh(), "max")
"""
STATEMENTS = """
    A += B; A *= B.sin(); A.tanh_(); A[..., :2] = B[..., 4:] * 2; A[..., 1] *= 3; A.copy_(B + 1)
    with torch.no_grad(): NEW = A * B
"""


def choices(text):
    return [x.strip() for line in text.strip().splitlines() for x in line.split(";")]


def function_of(lines, results):
    scope = {"torch": torch, "wick": wick}
    source = "def function(x, y, w, n, order):\n" + "".join(f" {line}\n" for line in lines)
    exec(f"{source} return {', '.join(results)},", scope)
    return scope["function"]


def passes_eagerly(function, arguments, used=None):
    try:
        outcome(on_lists(function), arguments, used)
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    return True


def random_case(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    is_listed = rng.random() < 0.3
    x, y = ([leaf(rows, 6) for rows in (5, 6, 1)] if is_listed else leaf(6, 6) for _ in "xy")
    arguments = x, y, leaf(6).requires_grad_(rng.random() < 0.7), 1.5, torch.randint(6, [6])
    names, lines = ["x", "y", "w"], []
    for _ in range(rng.randint(2, 10)):
        expression = f"NEW = {rng.choice(choices(EXPRESSIONS))}"
        form = rng.choice(choices(STATEMENTS)) if rng.random() < 0.25 else expression
        name = f"v{len(lines)}"
        line = form.replace("NEW", name).replace("A", rng.choice(names[-4:]))
        line = line.replace("B", rng.choice(names))
        # On lists, what an update of a shared tensor means is another test's matter.
        if is_listed and "NEW" not in form:
            line = f"{name} = x * {names[-1]}; " + form.replace("A", name).replace("B", "y")
        known = [*names, name] if name in line else names
        if passes_eagerly(function_of([*lines, line], known), arguments):
            names, lines = known, [*lines, line]
    results = [names[-1], *rng.sample(names, rng.randint(0, 2))]
    return lines, results, arguments


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The use of `x.T`")
def test_random_functions(falls_back):
    count, fused = int(os.environ.get("WICK_TEST_CASES", 100)), 0
    for seed in range(count):
        lines, results, arguments = random_case(seed)
        function, before = function_of(lines, results), wick.stats()["fallbacks"]
        for used in (None, lambda results: results[0], lambda results: results[0][0]):
            if not passes_eagerly(function, arguments, used):
                continue
            with falls_back("", calls=None):
                got = outcome(wick.fuse(function), arguments, used)
            wanted = outcome(on_lists(function), arguments, used)
            label = f"{seed}: {lines} {results}"
            assert_close(got, wanted, equal_nan=True, msg=lambda text, at=label: f"{at}\n{text}")
        fused += wick.stats()["fallbacks"] == before
    assert fused > 0.75 * count
