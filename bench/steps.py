"""The PyTorch programs that `wick exec` is held to. As a script, it times some of them.

For each line of its input, which is a name and a count, it prints the median seconds of a step.
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
import transformers

Step = Callable[[], list[torch.Tensor]]
Batch = dict[str, torch.Tensor]


def _resident(batch: Batch) -> Iterator[Batch]:
    return itertools.repeat({key: x.cuda() for key, x in batch.items()})


def _uploaded(batch: Batch) -> Iterator[Batch]:
    while True:
        yield {key: x.pin_memory().cuda(non_blocking=True) for key, x in batch.items()}


def _prefetched(batch: Batch) -> Iterator[Batch]:
    """Each batch goes up on a stream of its own during the step before, as from a DataLoader."""
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    pinned = [{key: x.roll(i, 0).pin_memory() for key, x in batch.items()} for i in range(3)]
    ready = None
    for near in itertools.cycle(pinned):
        main.wait_stream(side)
        with torch.cuda.stream(side):
            coming = {key: x.cuda(non_blocking=True) for key, x in near.items()}
        for x in coming.values():
            x.record_stream(main)
        if ready:
            yield ready
        ready = coming


def _training(model: Any, batches: Iterator[Batch]) -> Step:
    optimizer = torch.optim.AdamW(model.train().parameters())

    def step() -> list[torch.Tensor]:
        there = next(batches)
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


def resnet50_training(small: bool, feed: Callable[[Batch], Iterator[Batch]] = _uploaded) -> Step:
    sizes: Any = {"depths": [1] * 4, "hidden_sizes": [32, 64, 128, 256]} if small else {}
    sizes["num_labels"], count = 1000, 2 if small else 64
    with torch.device("cuda"):
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    images, labels = torch.randn(count, 3, 224, 224), torch.randint(1000, (count,))
    return _training(model, feed({"pixel_values": images, "labels": labels}))


def gpt2_training(small: bool) -> Step:
    tokens = torch.randint(50257, (2, 64) if small else (8, 1024))
    return _training(_gpt2(small), _uploaded({"input_ids": tokens, "labels": tokens}))


def gpt2_generate(small: bool) -> Step:
    model, prompt = _gpt2(small).eval(), torch.randint(50257, (1, 8)).cuda()
    options = {"min_new_tokens": 10, "max_new_tokens": 10, "pad_token_id": 0}

    def step() -> list[torch.Tensor]:
        made = model.generate(prompt, **options, return_dict_in_generate=True, output_logits=True)
        return [made.sequences.cpu(), *made.logits]

    return step


PROGRAMS: dict[str, Callable[[bool], Step]] = {
    "resnet50_training": resnet50_training,
    "resnet50_resident": partial(resnet50_training, feed=_resident),
    "resnet50_prefetched": partial(resnet50_training, feed=_prefetched),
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
