"""The PyTorch programs that `wick exec` is held to. As a script, it times some of them.

For each line of its input, which is a name and a count, it prints the median seconds of a step.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import transformers

Step = Callable[[], list[torch.Tensor]]


def _training(model: Any, batch: dict[str, torch.Tensor], uploads: bool = True) -> Step:
    optimizer = torch.optim.AdamW(model.train().parameters())
    there = {key: x.cuda() for key, x in batch.items()}

    def step() -> list[torch.Tensor]:
        if uploads:
            there.update({key: x.pin_memory().cuda(non_blocking=True) for key, x in batch.items()})
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**there).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        return [loss, *model.parameters()]

    return step


def _gpt2(small: bool) -> Any:
    sizes: Any = {"n_embd": 128, "n_head": 2, "n_layer": 2} if small else {}
    with torch.device("cuda"):
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))


def resnet50_training(small: bool, uploads: bool = True) -> Step:
    sizes: Any = {"depths": [1] * 4, "hidden_sizes": [32, 64, 128, 256]} if small else {}
    sizes["num_labels"], count = 1000, 2 if small else 64
    with torch.device("cuda"):
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    images, labels = torch.randn(count, 3, 224, 224), torch.randint(1000, (count,))
    return _training(model, {"pixel_values": images, "labels": labels}, uploads)


def gpt2_training(small: bool) -> Step:
    tokens = torch.randint(50257, (2, 64) if small else (8, 1024))
    return _training(_gpt2(small), {"input_ids": tokens, "labels": tokens})


def gpt2_generate(small: bool) -> Step:
    model, prompt = _gpt2(small).eval(), torch.randint(50257, (1, 8)).cuda()
    options = {"min_new_tokens": 10, "max_new_tokens": 10, "pad_token_id": 0}

    def step() -> list[torch.Tensor]:
        made = model.generate(prompt, **options, return_dict_in_generate=True, output_logits=True)
        return [made.sequences.cpu(), *made.logits]

    return step


PROGRAMS: dict[str, Callable[[bool], Step]] = {
    "resnet50_training": resnet50_training,
    "resnet50_resident": partial(resnet50_training, uploads=False),
    "gpt2_training": gpt2_training,
    "gpt2_generate": gpt2_generate,
}


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


if __name__ == "__main__":
    step_of = cache(lambda name: PROGRAMS[name]("--small" in sys.argv))
    for name, count in map(str.split, sys.stdin):
        print(statistics.median(seconds_of(step_of(name)) for _ in range(int(count))), flush=True)
