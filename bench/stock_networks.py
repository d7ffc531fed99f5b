"""Libraries' models that wick was not tuned on. They check that the others' figures carry over.

Once wick has been changed for the sake of one, only its earlier figures count as untuned. So far
that is poolformer.
"""

from typing import Any

import torch
import transformers
from workload import Classifier, LossOf, Network, Workload


def _images(body: torch.nn.Module, *shape: int) -> Network:
    batch = {"inputs": torch.randn(shape), "labels": torch.randint(400, shape[:1])}
    return Network(Classifier(body), batch)


def _layers(small: bool) -> dict[str, Any]:
    width, depth = (64, 1) if small else (768, 6)
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": width // 64,
        "num_hidden_layers": depth,
    }


def _text(model: torch.nn.Module, small: bool) -> Network:
    tokens = torch.randint(1, 32000, (2, 32) if small else (16, 512))
    return Network(LossOf(model), {"input_ids": tokens, "labels": tokens})


def mobilenet(small: bool) -> Network:
    import torchvision

    shape = (2, 3, 64, 64) if small else (128, 3, 224, 224)
    return _images(torchvision.models.mobilenet_v2(), *shape)


def poolformer(small: bool) -> Network:
    import timm

    shape = (2, 3, 64, 64) if small else (128, 3, 224, 224)
    return _images(timm.create_model("poolformer_s12"), *shape)


def gmlp(small: bool) -> Network:
    import timm

    model: Any = timm.create_model("gmlp_s16_224")
    model.blocks = model.blocks[: 1 if small else 12]
    return _images(model, 2 if small else 128, 3, 224, 224)


def video(small: bool) -> Network:
    import torchvision

    shape = (2, 3, 4, 32, 32) if small else (16, 3, 16, 112, 112)
    return _images(torchvision.models.video.r3d_18(), *shape)


def deberta(small: bool) -> Network:
    relative: Any = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    config = transformers.DebertaV2Config(vocab_size=32000, **relative, **_layers(small))
    return _text(transformers.DebertaV2ForMaskedLM(config), small)


def neox(small: bool) -> Network:
    config = transformers.GPTNeoXConfig(use_cache=False, **_layers(small))
    return _text(transformers.GPTNeoXForCausalLM(config), small)


def whisper(small: bool) -> Network:
    depth, count = (1, 1) if small else (4, 16)
    config = transformers.WhisperConfig(encoder_layers=depth, decoder_layers=depth, use_cache=False)
    features, labels = torch.randn(count, 80, 3000), torch.randint(50000, (count, 64))
    model = transformers.WhisperForConditionalGeneration(config)
    return Network(LossOf(model), {"input_features": features, "labels": labels})


class Contrastive(LossOf):
    def forward(self, **batch: torch.Tensor) -> Any:
        return self.body(**batch, return_loss=True).loss


def clip(small: bool) -> Network:
    config = transformers.CLIPConfig(text_config=_layers(small), vision_config=_layers(small))
    count = 2 if small else 128
    batch = {
        "input_ids": torch.randint(49408, (count, 77)),
        "pixel_values": torch.randn(count, 3, 224, 224),
    }
    return Network(Contrastive(transformers.CLIPModel(config)), batch)


WORKLOADS = {
    "mobilenet": Workload(mobilenet, 6),
    "deberta": Workload(deberta, 7),
    "poolformer": Workload(poolformer, 6),
    "whisper": Workload(whisper, 3),
    "clip": Workload(clip, 5),
    "gmlp": Workload(gmlp, 5),
    "neox": Workload(neox, 5),
    "video": Workload(video, 4),
}
