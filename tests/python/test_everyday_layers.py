"""Layers as their authors wrote them, with nothing changed for wick, fuse in both passes."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import wick

LAYERS = {}


def layer(*shapes):
    """A shape gives floats, and a pair of a count and a shape gives classes."""
    return lambda function: LAYERS.setdefault(function.__name__, (function, shapes))[0]


@layer((2, 5, 8), (2, 16))
def adaptive_layer_norm(x, conditioning):
    shift, scale = conditioning.chunk(2, dim=1)
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)


@layer((2, 5, 16))
def geglu(x):
    x, gate = x.chunk(2, dim=-1)
    return x * F.gelu(gate, approximate="tanh")


@layer((2, 8, 5, 4), (8,), (8,), (2, 8))
def residual_blocks_norm(x, weight, bias, time):
    return F.silu(F.group_norm(x + time[..., None, None], 4, weight, bias))


@layer((2, 5, 4, 8), (8,), (8,))
def global_response_norm(x, gamma, beta):
    energy = torch.norm(x, p=2, dim=(1, 2), keepdim=True)
    return gamma * (x * (energy / (energy.mean(dim=-1, keepdim=True) + 1e-6))) + beta + x


@layer((6, 5), (6, 5))
def focal_loss(logits, targets, alpha=0.25, gamma=2):
    targets = (targets > 0).to(logits.dtype)
    p = torch.sigmoid(logits)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    loss = entropy * (1 - (p * targets + (1 - p) * (1 - targets))) ** gamma
    return ((alpha * targets + (1 - alpha) * (1 - targets)) * loss).mean()


@layer((2, 4, 5, 6), [4, (2, 5, 6)])
def dice_loss(logits, labels):
    hot = F.one_hot(labels, logits.shape[1]).permute(0, 3, 1, 2).type_as(logits)
    p = logits.softmax(dim=1)
    return 1 - ((2 * (p * hot).sum((0, 2, 3)) + 1) / ((p + hot).sum((0, 2, 3)) + 1)).mean()


@layer((6, 9), (6, 9), [9, (6,)])
def distillation(student, teacher, labels, t=2.0):
    soft = F.log_softmax(student / t, dim=-1), F.softmax(teacher / t, dim=-1)
    hard = F.cross_entropy(student, labels, label_smoothing=0.1)
    return 0.5 * F.kl_div(*soft, reduction="batchmean") * t**2 + 0.5 * hard


@layer((2, 3, 6, 6), (3,))
def causal_softmax(scores, slopes):
    n = scores.size(-1)
    places = torch.arange(n, device=scores.device)
    biased = 30 * torch.tanh(scores / math.sqrt(n) / 30) + slopes.view(-1, 1, 1) * places
    mask = torch.ones(n, n, dtype=torch.bool, device=scores.device).tril()
    return biased.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1)


@layer((2, 5, 3, 8), (5, 4))
def complex_rotary_embedding(x, angles):
    turns = torch.polar(torch.ones_like(angles), angles)
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns.view(1, x.shape[1], 1, -1)).flatten(3).type_as(x)


@layer((2, 5, 8), (5, 4), (5, 4))
def interleaved_rotary_embedding(x, cos, sin):
    turned = torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2)
    return x * cos.repeat_interleave(2, -1) + turned * sin.repeat_interleave(2, -1)


@layer((2, 8, 8, 3))
def shifted_windows(x, size=4):
    batch, height, width, channels = x.shape
    x = torch.roll(x, shifts=(-2, -2), dims=(1, 2))
    x = x.view(batch, height // size, size, width // size, size, channels)
    return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, size, size, channels)


@layer((2, 6, 8), (8,))
def token_shift(x, mix):
    return torch.lerp(x, F.pad(x, (0, 0, 1, -1)), mix.sigmoid()).relu().square()


@layer((2, 4, 9), (4, 3))
def short_causal_convolution(x, weight):
    windows = F.pad(x, (2, 0)).unfold(-1, 3, 1)
    return F.silu((windows * weight[:, None]).sum(-1))


@layer((2, 7, 9), [9, (2, 7)], (1,))
def preference_loss(logits, labels, margin):
    picked = torch.gather(logits[:, :-1].log_softmax(-1), 2, labels[:, 1:].unsqueeze(2)).squeeze(2)
    totals = (picked * (labels[:, 1:] != 0)).sum(-1)
    return -F.logsigmoid(0.1 * (totals[0] - totals[1]) - margin)


@layer((6, 6))
def contrastive_loss(similarity):
    labels = torch.arange(len(similarity), device=similarity.device)
    both = F.cross_entropy(similarity, labels) + F.cross_entropy(similarity.t(), labels)
    return both / 2 + (torch.diagonal(similarity) - 1).pow(2).sum()


@layer((6, 8), (6, 8), (6, 8))
def metric_losses(anchor, positive, negative):
    near = F.cosine_similarity(F.normalize(anchor), positive).mean()
    return (
        F.triplet_margin_loss(anchor, positive, negative)
        + F.smooth_l1_loss(anchor, positive)
        - near
    )


@layer((2, 8, 3, 4), (2,))
def upscaling(x, slope):
    return F.instance_norm(F.prelu(F.pixel_shuffle(x, 2), slope))


@layer((5, 4), (5, 4))
def box_overlaps(a, b):
    corner, far = torch.max(a[:, None, :2], b[:, :2]), torch.min(a[:, None, 2:], b[:, 2:])
    common = (far - corner).clamp(min=0).prod(-1)
    return common / (a[:, None].abs().prod(-1) + b.abs().prod(-1) + 1)


@layer((5,))
def timestep_embedding(t, dim=8):
    rates = torch.exp(-math.log(10000) * torch.linspace(0, 1, dim // 2, device=t.device))
    angles = torch.einsum("i,j->ij", t, rates.to(t.dtype))
    return torch.cat([angles.cos(), angles.sin()], dim=-1) + torch.outer(t, t.new_ones(dim))


@layer((2, 3, 6))
def segment_sums(x):
    n = x.size(-1)
    ones = torch.ones(n, n, device=x.device, dtype=torch.bool)
    repeated = x[..., None].expand(*x.size(), n).masked_fill(~torch.tril(ones, diagonal=-1), 0)
    return torch.cumsum(repeated, dim=-2).masked_fill(~torch.tril(ones), -torch.inf).exp()


def inputs_for(shapes, device):
    def make(shape):
        if isinstance(shape, list):
            return torch.randint(*shape, device=device)
        return torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)

    return [make(shape) for shape in shapes]


def both_passes(function, inputs):
    result = function(*inputs)
    upstream = torch.arange(result.numel()).cos().view(result.shape).to(result)
    return result, torch.autograd.grad(
        result, [x for x in inputs if x.requires_grad], upstream, allow_unused=True
    )


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_fuses_in_both_passes(device, name):
    function, shapes = LAYERS[name]
    inputs = inputs_for(shapes, device)
    got, wanted = (
        both_passes(wick.fuse(function, strict=True), inputs),
        both_passes(function, inputs),
    )
    assert_close(got, wanted)
    assert got[0].stride() == wanted[0].stride()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.dropout = nn.GroupNorm(2, 4), nn.Dropout(0.3)

    @wick.fuse(strict=True)
    def forward(self, x):
        return x + self.dropout(self.norm(x)).sin()


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_draws_the_same_under_checkpointing(device, reentrant):
    x = torch.randn(8, 4, 30, device=device, requires_grad=True)

    def gradient(run):
        torch.manual_seed(3)
        x.grad = None
        run(x).square().sum().backward()
        return x.grad

    block = Block().to(device)
    assert torch.equal(
        gradient(lambda x: checkpoint(block, x, use_reentrant=reentrant)), gradient(block)
    )


def test_dropouts_gradient_has_its_mask_on_a_part_of_a_list(device, falls_back):
    xs = [torch.ones(300, device=device, requires_grad=True) for _ in range(3)]
    ys = wick.fuse(lambda x: F.dropout(F.dropout(x, 0.2), 0.3))(xs)
    with falls_back("differentiated"):
        (gradient,) = torch.autograd.grad(ys[2].sum(), xs[2], create_graph=True)
    assert_close(gradient, ys[2])
    ys[1].sum().backward()
    assert_close(xs[1].grad, ys[1])
