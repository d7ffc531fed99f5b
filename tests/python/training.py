"""What the tests of gradients through fused functions share."""

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

import wick
from wick._eager import run_eagerly


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if torch.is_tensor(x)]


def outcome(function, arguments, used=None, dtype=None):
    """The results, the arguments afterwards, and the gradients. `used` picks the results' uses."""

    def copy(x):
        typed = x.to(dtype) if dtype and x.is_floating_point() else x
        return typed.detach().clone().requires_grad_(x.requires_grad)

    leaves = tree_map(lambda x: copy(x) if torch.is_tensor(x) else x, arguments)
    given = tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, leaves)
    results = function(*given)
    outputs = tensors_in((results, given) if used is None else used(results))
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in outputs]
    pairs = [(x, weight) for x, weight in zip(outputs, weights, strict=True) if x.requires_grad]
    torch.autograd.backward(*zip(*pairs, strict=True))
    flags = [x.requires_grad for x in tensors_in((results, given))]
    return results, given, flags, [x.grad for x in tensors_in(leaves)]


def on_lists(function):
    return lambda *args: run_eagerly(function, args, {}, [str(i) for i in range(len(args))])


def assert_trains_alike(function, *arguments, used=None, strict=True):
    got = outcome(wick.fuse(function, strict=strict), arguments, used)
    assert_close(got, outcome(on_lists(function), arguments, used), equal_nan=True)


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*arguments)
    return saved


# ---- Functions that several files train ----


def rms_norm(x, w):
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x, w):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * w + w


def rotary(x, w):
    first, second = x.chunk(2, -1)
    return x * w.cos() + torch.cat([-second, first], -1) * w.sin()


def interleaved_rotary(x, w):
    even, odd, angle = x[..., ::2], x[..., 1::2], w[::2]
    pairs = even * angle.cos() - odd * angle.sin(), even * angle.sin() + odd * angle.cos()
    return torch.stack(pairs, -1).flatten(-2)


def updates_a_value_unseen(x, w):
    y = x * w
    with torch.no_grad():
        y.clamp_(min=0.5)
    return y.log()


def updates_a_value(x, w):
    y = x * w
    flat = y.view(-1)
    y += w
    y[0] = w * 3
    y[:, 1] *= 2
    return flat.exp()


def updates_its_input(x, w):
    return x.mul_(w).sin_()


def clipped(x, w):
    norm = wick.total(x * x).sqrt()
    return x * w / norm.clamp(min=1.0), norm, w * 2
