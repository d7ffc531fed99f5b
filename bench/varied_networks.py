"""Ten models of as many families, with random weights, at sizes that keep an H100 busy."""

import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from workload import Classifier, LossOf, Network, SelfAttention, Workload, perceptron


def _skewed(limit: int, *shape: int) -> Tensor:
    """Indices of which a few are very common, as words, clicks and a graph's hubs are."""
    return (limit ** torch.rand(shape)).long().clamp(1, limit) - 1


def _language_model(blocks: list[nn.Module], width: int, small: bool) -> Network:
    vocabulary, shape = (100, (2, 128)) if small else (16384, (8, 1024))
    body = nn.Sequential(
        nn.Embedding(vocabulary, width),
        *blocks,
        nn.RMSNorm(width),
        nn.Linear(width, vocabulary, bias=False),
        nn.Flatten(0, 1),
    )
    tokens = _skewed(vocabulary, *shape)
    return Network(Classifier(body), {"inputs": tokens, "labels": tokens.roll(-1, 1).flatten()})


# ---- A mixture of experts, each of a fixed capacity ----


class ExpertBlock(nn.Module):
    EXPERTS, CHOICES = 8, 2

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.RMSNorm(width), SelfAttention(width, is_causal=True))
        self.norm = nn.RMSNorm(width)
        self.router = nn.Linear(width, self.EXPERTS, bias=False)
        self.up = nn.Parameter(torch.randn(self.EXPERTS, width, 4 * width) * width**-0.5)
        self.down = nn.Parameter(torch.randn(self.EXPERTS, 2 * width, width) * width**-0.5)

    def forward(self, x: Tensor) -> Any:
        x = x + self.attend(x)
        tokens = self.norm(x).flatten(0, 1)
        count, width = tokens.shape
        capacity = count * self.CHOICES * 5 // (4 * self.EXPERTS)
        shares, experts = self.router(tokens).softmax(1).topk(self.CHOICES)
        shares = shares / shares.sum(1, keepdim=True)
        chosen = functional.one_hot(experts.flatten(), self.EXPERTS).t()
        rank = (chosen.cumsum(1) * chosen).sum(0) - 1
        fits = (rank < capacity).unsqueeze(1)
        places = experts.flatten() * capacity + rank % capacity
        sent = tokens.repeat_interleave(self.CHOICES, dim=0) * fits
        queues = sent.new_zeros(self.EXPERTS * capacity, width).index_add(0, places, sent)
        gate, value = torch.bmm(queues.view(self.EXPERTS, capacity, width), self.up).chunk(2, 2)
        answers = torch.bmm(functional.silu(gate) * value, self.down).flatten(0, 1)
        received = (answers[places] * fits).view(count, self.CHOICES, width)
        return x + (received * shares.unsqueeze(2)).sum(1).view_as(x)


def experts(small: bool) -> Network:
    width, depth = (64, 1) if small else (1024, 4)
    return _language_model([ExpertBlock(width) for _ in range(depth)], width, small)


# ---- A state-space model: Mamba-2's layer, in chunks ----


def _decays(rates: Tensor) -> Tensor:
    """For each pair of times, what is left at the later of a state from the earlier."""
    length = rates.shape[-1]
    totals = rates.cumsum(-1)
    is_past = torch.ones(length, length, dtype=torch.bool, device=rates.device).tril()
    return (totals.unsqueeze(-1) - totals.unsqueeze(-2)).masked_fill(~is_past, -math.inf).exp()


class StateSpaceBlock(nn.Module):
    STATE, HEAD_WIDTH, CHUNK = 64, 64, 64

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner, self.heads = 2 * width, 2 * width // self.HEAD_WIDTH
        self.mixed = self.inner + 2 * self.STATE
        self.inward = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, self.inner + self.mixed + self.heads, bias=False)
        )
        self.filter = nn.Conv1d(self.mixed, self.mixed, 4, padding=3, groups=self.mixed)
        self.log_rate = nn.Parameter(torch.rand(self.heads) - 2)
        self.skip = nn.Parameter(torch.ones(self.heads, 1))
        self.outward = nn.Sequential(
            nn.RMSNorm(self.inner), nn.Linear(self.inner, width, bias=False)
        )

    def forward(self, x: Tensor) -> Any:
        gate, mixed, steps = self.inward(x).split([self.inner, self.mixed, self.heads], dim=2)
        mixed = functional.silu(self.filter(mixed.mT)[..., : x.shape[1]].mT)
        chunks = mixed.unflatten(1, (-1, self.CHUNK))
        signal, write, read = chunks.split([self.inner, self.STATE, self.STATE], dim=3)
        signal = signal.unflatten(3, (self.heads, self.HEAD_WIDTH))
        steps = functional.softplus(steps).unflatten(1, (-1, self.CHUNK))
        rates = (steps * -self.log_rate.exp()).permute(0, 3, 1, 2)
        inputs = signal * steps.unsqueeze(4)
        scores = (read @ write.mT).unsqueeze(1) * _decays(rates)
        near = torch.einsum("bhcts,bcshp->bcthp", scores, inputs)
        totals = rates.cumsum(3)
        to_end = (totals[..., -1:] - totals).exp().permute(0, 2, 3, 1).unsqueeze(4)
        states = torch.einsum("bcsn,bcshp->bchpn", write, inputs * to_end)
        between = _decays(functional.pad(totals[..., -1], (1, 0)))[..., :-1, 1:]
        carried = torch.einsum("bhcd,bdhpn->bchpn", between, states)
        from_start = totals.exp().permute(0, 2, 3, 1).unsqueeze(4)
        far = torch.einsum("bctn,bchpn->bcthp", read, carried) * from_start
        output = (near + far + signal * self.skip).reshape(gate.shape)
        return x + self.outward(output * functional.silu(gate))


def state_space(small: bool) -> Network:
    width, depth = (64, 1) if small else (1024, 4)
    return _language_model([StateSpaceBlock(width) for _ in range(depth)], width, small)


# ---- A diffusion transformer, whose norms are scaled and shifted by the time and the class ----


class ModulatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = SelfAttention(width, is_causal=False)
        self.widen = perceptron(nn.GELU, width, 4 * width, width)
        self.modulate = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        settings = self.modulate(condition).unsqueeze(1).chunk(6, dim=2)
        for layer, (shift, scale, gate) in (self.attend, settings[:3]), (self.widen, settings[3:]):
            x = x + gate * layer(functional.layer_norm(x, x.shape[2:]) * (1 + scale) + shift)
        return x


class DiffusionTransformer(nn.Module):
    def __init__(self, width: int, depth: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(4, width, 2, stride=2)
        self.positions = nn.Parameter(0.02 * torch.randn((side // 2) ** 2, width))
        self.time = perceptron(nn.SiLU, 256, width, width)
        self.classes = nn.Embedding(1000, width)
        self.blocks = nn.ModuleList(ModulatedBlock(width) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 16))

    def forward(self, latents: Tensor, labels: Tensor) -> Tensor:
        count, _, side, _ = latents.shape
        times, noise = torch.rand(count, 1, device=latents.device), torch.randn_like(latents)
        angles = 1000 * times * torch.exp(-torch.arange(128, device=latents.device) / 14)
        condition = self.time(torch.cat((angles.cos(), angles.sin()), 1)) + self.classes(labels)
        noisy = torch.lerp(latents, noise, times.view(-1, 1, 1, 1))
        x = self.patches(noisy).flatten(2).mT + self.positions
        for block in self.blocks:
            x = block(x, condition)
        velocity = functional.pixel_shuffle(self.head(x).mT.unflatten(2, (side // 2, -1)), 2)
        return functional.mse_loss(velocity, noise - latents)


def diffusion(small: bool) -> Network:
    width, depth, side, count = (64, 1, 8, 2) if small else (768, 6, 32, 64)
    batch = {"latents": torch.randn(count, 4, side, side), "labels": torch.randint(1000, (count,))}
    return Network(DiffusionTransformer(width, depth, side), batch)


# ---- A detector: a ResNet, a feature pyramid and dense heads, with focal and box losses ----


class Detector(nn.Module):
    CLASSES = 80

    def __init__(self) -> None:
        super().__init__()
        from torchvision import models, ops

        body = models.ResNet(models.resnet.BasicBlock, [1] * 4, norm_layer=ops.FrozenBatchNorm2d)
        levels = {f"layer{level}": str(level) for level in (2, 3, 4)}
        self.body = models._utils.IntermediateLayerGetter(body, levels)
        self.pyramid = ops.FeaturePyramidNetwork([128, 256, 512], 256)
        self.tower = nn.Sequential(
            nn.Conv2d(256, 256, 3, padding=1), nn.GroupNorm(32, 256), nn.ReLU()
        )
        self.heads = nn.ModuleList(nn.Conv2d(256, n, 3, padding=1) for n in (self.CLASSES, 4))

    def forward(self, images: Tensor, matches: Tensor, boxes: Tensor, labels: Tensor) -> Any:
        """`matches` has each place's box, or -1. A box is the distances to its four sides."""
        levels = [self.tower(x) for x in self.pyramid(self.body(images)).values()]
        logits, found = (
            torch.cat([head(x).flatten(2).mT for x in levels], dim=1).float() for head in self.heads
        )
        is_object, which = matches >= 0, matches.clamp(min=0)
        truth = functional.one_hot(labels.gather(1, which), self.CLASSES) * is_object.unsqueeze(2)
        errors = functional.binary_cross_entropy_with_logits(
            logits, truth.float(), reduction="none"
        )
        focal = errors * (logits.sigmoid() - truth).square() * (0.75 - 0.5 * truth)
        found, wanted = found.exp(), boxes.gather(1, which.unsqueeze(2).expand(-1, -1, 4))
        overlap, hull = _area(torch.minimum(found, wanted)), _area(torch.maximum(found, wanted))
        union = _area(found) + _area(wanted) - overlap
        misfit = (2 - overlap / union - union / hull) * is_object
        return (focal.sum() + misfit.sum()) / is_object.sum().clamp(min=1)


def _area(sides: Tensor) -> Tensor:
    return (sides[..., 0] + sides[..., 2]) * (sides[..., 1] + sides[..., 3])


def detection(small: bool) -> Network:
    count, side, objects = (2, 64, 3) if small else (32, 512, 20)
    places = sum((side // stride) ** 2 for stride in (8, 16, 32))
    batch = {
        "images": torch.randn(count, 3, side, side),
        "matches": torch.randint(-20 * objects, objects, (count, places)).clamp(min=-1),
        "boxes": 1 + torch.rand(count, objects, 4),
        "labels": torch.randint(Detector.CLASSES, (count, objects)),
    }
    return Network(Detector(), batch)


# ---- Speech and segmentation, as transformers has them ----


def speech(small: bool) -> Network:
    """wav2vec 2.0, on raw audio."""
    sizes: dict[str, Any] = {"num_hidden_layers": 1 if small else 4, "num_labels": 35}
    sizes |= {"layerdrop": 0.0, "mask_time_prob": 0.0}  # These are drawn on the host.
    if small:
        sizes |= {"hidden_size": 96, "intermediate_size": 96, "conv_dim": [32] * 7}
    model = transformers.Wav2Vec2ForSequenceClassification(transformers.Wav2Vec2Config(**sizes))
    count, samples = (2, 4000) if small else (16, 80_000)
    batch = {"input_values": torch.randn(count, samples), "labels": torch.randint(35, (count,))}
    return Network(LossOf(model), batch)


def segmentation(small: bool) -> Network:
    """SegFormer, whose loss is over every pixel."""
    sizes: dict[str, Any] = {"depths": [1, 1, 1, 1], "num_labels": 19}
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(**sizes))
    count, side = (2, 64) if small else (16, 512)
    batch = {
        "pixel_values": torch.randn(count, 3, side, side),
        "labels": torch.randint(19, (count, side, side)),
    }
    return Network(LossOf(model), batch)


# ---- A recommender: bags of embeddings, and the products of every pair ----


class Recommender(nn.Module):
    TABLES, WIDTH = 12, 128

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, self.WIDTH) for _ in range(self.TABLES))
        self.bottom = perceptron(nn.ReLU, 13, 512, 256, self.WIDTH)
        pairs = torch.tril_indices(self.TABLES + 1, self.TABLES + 1, -1)
        self.rows, self.columns = (nn.Buffer(x.clone()) for x in pairs)
        self.top = perceptron(nn.ReLU, self.WIDTH + len(self.rows), 1024, 1024, 512, 1)

    def forward(self, numbers: Tensor, items: Tensor, clicks: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        bags = [table(items[i]) for i, table in enumerate(self.tables)]
        features = torch.stack([dense, *bags], dim=1)
        pairs = (features @ features.mT)[:, self.rows, self.columns]
        logits = self.top(torch.cat((dense, pairs), dim=1)).squeeze(1)
        return functional.binary_cross_entropy_with_logits(logits, clicks)


def recommender(small: bool) -> Network:
    rows, count = (50, 8) if small else (100_000, 32768)
    batch = {
        "numbers": torch.randn(count, 13),
        "items": _skewed(rows, Recommender.TABLES, count, 10),
        "clicks": torch.rand(count).round(),
    }
    return Network(Recommender(rows), batch)


# ---- Graph attention: a softmax over each node's edges ----


class GraphAttention(nn.Module):
    HEADS = 4

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)
        self.ends = nn.Parameter(0.1 * torch.randn(2, self.HEADS, width // self.HEADS))

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        values = self.project(nodes).unflatten(1, (self.HEADS, -1))
        sending, receiving = ((values * end).sum(2) for end in self.ends)
        scores = functional.leaky_relu(sending[sources] + receiving[targets], 0.2)
        spread = targets.unsqueeze(1).expand_as(scores)
        empty = torch.zeros_like(sending)
        greatest = empty.scatter_reduce(0, spread, scores.detach(), "amax", include_self=False)
        weights = (scores - greatest[targets]).exp()
        weights = weights / empty.scatter_add(0, spread, weights).index_select(0, targets)
        messages = values.index_select(0, sources) * weights.unsqueeze(2)
        totals = messages.new_zeros(values.shape).index_add_(0, targets, messages)
        return nodes + functional.elu(totals.flatten(1))


class NodeClassifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GraphAttention(width) for _ in range(3))
        self.head = nn.Linear(width, 40)

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor, labels: Tensor) -> Tensor:
        for layer in self.layers:
            nodes = layer(nodes, sources, targets)
        return functional.cross_entropy(self.head(nodes), labels)


def graph_attention(small: bool) -> Network:
    nodes, edges = (50, 300) if small else (170_000, 1_200_000)
    batch = {
        "nodes": torch.randn(nodes, 128),
        "sources": torch.randint(nodes, (edges,)),
        "targets": (nodes * torch.rand(edges) ** 3).long().clamp(max=nodes - 1),
        "labels": torch.randint(40, (nodes,)),
    }
    return Network(NodeClassifier(128), batch)


# ---- A radiance field: hashed grids of features, and colours composited along rays ----


class RadianceField(nn.Module):
    LEVELS, PRIMES = 8, (1, 2654435761, 805459861)

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(self.LEVELS, rows, 4))
        self.scales = nn.Buffer(16 * 1.6 ** torch.arange(self.LEVELS).view(-1, 1))
        self.corners = nn.Buffer((torch.arange(8).view(-1, 1) >> torch.arange(3)) & 1)
        self.primes = nn.Buffer(torch.tensor(self.PRIMES))
        self.shade = perceptron(nn.ReLU, 4 * self.LEVELS, 128, 128, 4)

    def forward(self, origins: Tensor, directions: Tensor, depths: Tensor, seen: Tensor) -> Tensor:
        points = origins.unsqueeze(1) + depths.unsqueeze(2) * directions.unsqueeze(1)
        scaled = (points.unsqueeze(2) * self.scales).unsqueeze(3)
        x, y, z = ((scaled.floor().long() + self.corners) * self.primes).unbind(4)
        rows = (x ^ y ^ z) % self.table.shape[1]
        offsets = scaled - scaled.floor()
        shares = torch.where(self.corners.bool(), offsets, 1 - offsets).prod(4, keepdim=True)
        levels = torch.arange(self.LEVELS, device=rows.device).unsqueeze(1)
        shaded = self.shade((self.table[levels, rows] * shares).sum(3).flatten(2)).float()
        gaps = depths.diff(append=depths[:, -1:] + 0.01)
        opacity = 1 - torch.exp(-functional.softplus(shaded[..., 0]) * gaps)
        light = functional.pad(1 - opacity[:, :-1] + 1e-10, (1, 0), value=1.0).cumprod(1)
        colours = ((light * opacity).unsqueeze(2) * shaded[..., 1:].sigmoid()).sum(1)
        return functional.huber_loss(colours, seen)


def radiance(small: bool) -> Network:
    rows, rays, samples = (64, 4, 8) if small else (2**19, 4096, 64)
    batch = {
        "origins": torch.rand(rays, 3),
        "directions": functional.normalize(torch.randn(rays, 3)),
        "depths": torch.rand(rays, samples).sort().values,
        "seen": torch.rand(rays, 3),
    }
    return Network(RadianceField(rows), batch)


# ---- An image translator: reflected edges, instance norms and transposed convolutions ----


def _normed(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, nn.InstanceNorm2d(convolution.out_channels), nn.ReLU()]


def _reflecting(given: int, channels: int, size: int) -> nn.Conv2d:
    return nn.Conv2d(given, channels, size, padding=size // 2, padding_mode="reflect")


class Translator(nn.Module):
    def __init__(self, narrow: int, depth: int) -> None:
        super().__init__()
        middle, wide = 2 * narrow, 4 * narrow
        self.encode = nn.Sequential(
            *_normed(_reflecting(3, narrow, 7)),
            *_normed(nn.Conv2d(narrow, middle, 3, stride=2, padding=1)),
            *_normed(nn.Conv2d(middle, wide, 3, stride=2, padding=1)),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *_normed(_reflecting(wide, wide, 3)), *_normed(_reflecting(wide, wide, 3))[:-1]
            )
            for _ in range(depth)
        )
        self.decode = nn.Sequential(
            *_normed(nn.ConvTranspose2d(wide, middle, 4, stride=2, padding=1)),
            *_normed(nn.ConvTranspose2d(middle, narrow, 4, stride=2, padding=1)),
            _reflecting(narrow, 3, 7),
            nn.Tanh(),
        )

    def forward(self, images: Tensor, wanted: Tensor) -> Any:
        x = self.encode(images)
        for block in self.blocks:
            x = x + block(x)
        made = self.decode(x)
        roughness = made.diff(dim=2).abs().mean() + made.diff(dim=3).abs().mean()
        return functional.l1_loss(made, wanted) + 0.1 * roughness


def translation(small: bool) -> Network:
    narrow, depth, count, side = (4, 1, 2, 16) if small else (64, 4, 16, 256)
    batch = {name: 2 * torch.rand(count, 3, side, side) - 1 for name in ("images", "wanted")}
    return Network(Translator(narrow, depth), batch)


WORKLOADS = {
    "segmentation": Workload(segmentation, 4),
    "speech": Workload(speech, 4),
    "state_space": Workload(state_space, 4),
    "detection": Workload(detection, 4),
    "experts": Workload(experts, 4),
    "diffusion": Workload(diffusion, 4),
    "translation": Workload(translation, 3),
    "graph_attention": Workload(graph_attention, 3),
    "recommender": Workload(recommender, 3),
    "radiance": Workload(radiance, 2),
}
