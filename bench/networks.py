"""Five of transformers' models, with random weights. Each gives a loss and logits."""

import functools
from typing import Any

import torch
import transformers
from workload import Network, Workload

NAMES = ("gpt2", "bert", "llama", "resnet18", "vit")


def _language_model(name: str, small: bool, dropout: float) -> Any:
    width, heads, depth = (64, 2, 2) if small else (768, 12, 12)
    vocabulary: dict[str, Any] = {"vocab_size": 331} if small else {}
    sizes: dict[str, Any] = {"num_hidden_layers": depth, "num_attention_heads": heads}
    if name == "gpt2":
        drops: Any = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
        tokens: Any = {"bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
        return transformers.GPT2LMHeadModel(
            transformers.GPT2Config(n_embd=width, **sizes, **vocabulary, **drops, **tokens)
        )
    if name == "bert":
        drops = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), dropout)
        sizes |= {"hidden_size": width, "intermediate_size": 4 * width}
        return transformers.BertForMaskedLM(transformers.BertConfig(**sizes, **vocabulary, **drops))
    width, inner, heads, shared = (64, 176, 4, 2) if small else (1024, 2816, 16, 4)
    sizes |= {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    sizes |= {"num_key_value_heads": shared, "use_cache": False}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **vocabulary))


def _image_model(name: str, small: bool) -> Any:
    sizes: dict[str, Any] = {"num_labels": 10 if small else 1000}
    if name == "resnet18":
        widths = [8, 16, 32, 64] if small else [64, 128, 256, 512]
        sizes |= {"embedding_size": widths[0], "hidden_sizes": widths, "depths": [2, 2, 2, 2]}
        return transformers.ResNetForImageClassification(
            transformers.ResNetConfig(layer_type="basic", **sizes)
        )
    if small:
        sizes |= {"hidden_size": 64, "intermediate_size": 256, "image_size": 64}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.ViTForImageClassification(transformers.ViTConfig(**sizes))


def batch_for(
    model: Any, name: str, size: int, length: int, device: str
) -> dict[str, torch.Tensor]:
    """`length` is that of a text, or the side of an image."""
    if name in ("resnet18", "vit"):
        return {
            "pixel_values": torch.randn(size, 3, length, length, device=device),
            "labels": torch.randint(model.config.num_labels, (size,), device=device),
        }
    tokens = torch.randint(model.config.vocab_size, (size, length), device=device)
    is_predicted = torch.rand(size, length, device=device) < (0.15 if name == "bert" else 1)
    return {"input_ids": tokens, "labels": tokens.masked_fill(~is_predicted, -100)}


# The batches that fill an H100, and the small models' for the tests.
BATCHES = {
    "gpt2": (8, 1024),
    "bert": (32, 512),
    "llama": (8, 1024),
    "resnet18": (256, 224),
    "vit": (128, 224),
}
SMALL_BATCHES = {
    "gpt2": (3, 40),
    "bert": (3, 40),
    "llama": (3, 40),
    "resnet18": (6, 64),
    "vit": (3, 64),
}


def network(name: str, device: str, small: bool = False, dropout: float = 0.1) -> Network:
    """GPT-2 small, BERT base, a Llama of 200 M parameters, ResNet-18 or ViT-B/16."""
    torch.manual_seed(0)
    with torch.device(device):
        is_for_images = name in ("resnet18", "vit")
        model = (
            _image_model(name, small) if is_for_images else _language_model(name, small, dropout)
        )
    size, length = (SMALL_BATCHES if small else BATCHES)[name]
    return Network(model.train(), batch_for(model, name, size, length, device))


def _on_default_device(name: str, small: bool) -> Network:
    return network(name, str(torch.get_default_device()), small)


GIGABYTES = {"gpt2": 7, "bert": 13, "llama": 7, "resnet18": 3, "vit": 11}
WORKLOADS = {x: Workload(functools.partial(_on_default_device, x), GIGABYTES[x]) for x in NAMES}
