"""Times the Python package beside PyTorch and the floor, in one run."""

import argparse
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peers import COLUMNS, GRAPHS, ROWS, Work, microseconds_in_turn

import wick

TINY = [256] * 1000


class Bench:
    def __init__(self, build: Path, device: str, compiles: bool) -> None:
        self.build, self.device, self.compiles = build, device, compiles
        self._floors: dict[str, Any] = {}

    def from_c(self, name: str) -> Any:
        """A row of wick-targets, which measures the floor and knows the lists."""
        if name not in self._floors:
            command = [
                str(self.build / "wick-targets"),
                "--json",
                "--device",
                self.device,
                *name.split(),
            ]
            rows = map(json.loads, subprocess.check_output(command, text=True).splitlines())
            self._floors |= {row["name"]: row for row in rows}
        return self._floors[name]

    def lengths(self, name: str) -> list[int]:
        return TINY if name == "tiny" else list(self.from_c(f"adamw {name} float32")["lengths"])

    def parameters(self, name: str, dtype: str = "float32") -> list[torch.Tensor]:
        return parameters(self.lengths(name), getattr(torch, dtype), self.device)

    def report(self, name: str, contenders: dict[str, Work], floor: float = 0) -> dict[str, float]:
        """The first contender is wick, and the others are given as multiples of its time."""
        before = wick.stats()["launches"]
        contenders["wick"]()
        launches = wick.stats()["launches"] - before
        times = microseconds_in_turn(contenders, self.device)
        ours = times["wick"]
        others = [
            f"{key} {us:,.1f} ({us / ours:.2f}x)" for key, us in times.items() if key != "wick"
        ]
        against_floor = [f"floor {floor:,.0f} (wick is {ours / floor:.2f}x)"] if floor else []
        print(
            f"{name:36} wick {ours:,.1f} in {launches};",
            "; ".join(against_floor + others),
            flush=True,
        )
        return times

    # ---- Measurements ----

    def adamw(self) -> None:
        for name in ("gpt2", "odd", "resnet50", "small", "tiny"):
            for dtype in ("float32", "bfloat16") if name in ("gpt2", "odd") else ("float32",):
                floor = (
                    0 if name == "tiny" else self.from_c(f"adamw {name} {dtype}")["reference_us"]
                )
                params = self.parameters(name, dtype)
                contenders: dict[str, Work] = {
                    "wick": wick.optim.AdamW(params).step,
                    "fused": torch.optim.AdamW(params, fused=True).step,
                    "foreach": torch.optim.AdamW(params, foreach=True).step,
                }
                if self.compiles and (name, dtype) == ("gpt2", "float32"):
                    contenders["compiled"] = torch.compile(torch.optim.AdamW(params).step)
                self.report(f"AdamW {name} {dtype}", contenders, floor)

    def variations(self) -> None:
        """As training really has it, and with wick's own options."""
        for name in ("gpt2", "small"):
            params = self.parameters(name)

            def in_groups(kind: Any, params: list[Any] = params, **options: Any) -> Work:
                groups = [{"params": params[::2]}, {"params": params[1::2], "weight_decay": 0.0}]
                step: Work = kind(groups, **options).step
                return step

            contenders = {
                "wick": in_groups(wick.optim.AdamW),
                "fused": in_groups(torch.optim.AdamW, fused=True),
            }
            self.report(f"AdamW {name}, two groups", contenders)
            if self.device != "cpu":
                peer = torch.optim.AdamW(params, fused=True, capturable=True)
                contenders = {
                    "wick": wick.optim.AdamW(params, capturable=True).step,
                    "fused": peer.step,
                }
                self.report(f"AdamW {name}, capturable", contenders)
        params = self.parameters("gpt2", "bfloat16")
        rounded = wick.optim.AdamW(params, stochastic_rounding=True)
        self.report(
            "AdamW gpt2, stochastic rounding",
            {"wick": rounded.step, "fused": torch.optim.AdamW(params, fused=True).step},
        )

    def new_gradients(self) -> None:
        """Each step finds its gradients at new addresses, as it may after `zero_grad`."""
        params = self.parameters("small")
        grads = [p.grad for p in params]
        wait: Work = torch.cuda.synchronize if self.device != "cpu" else lambda: None
        optimizers = wick.optim.AdamW(params), torch.optim.AdamW(params, fused=True)
        times: tuple[list[float], ...] = [], []
        for _ in range(41):
            for optimizer, own in zip(optimizers, times, strict=True):
                grads = grads[1:] + grads[:1]
                for p, grad in zip(params, grads, strict=True):
                    p.grad = grad
                wait()
                start = time.perf_counter()
                optimizer.step()
                wait()
                own.append(1e6 * (time.perf_counter() - start))
        ours, theirs = map(statistics.median, times)
        name = "AdamW small, new gradients"
        print(f"{name:36} wick {ours:,.1f}; fused {theirs:,.1f} ({theirs / ours:.2f}x)", flush=True)

    def others(self) -> None:
        params = self.parameters("gpt2")
        for name in ("NAdam", "RMSprop"):
            ours, theirs = (
                getattr(wick.optim, name)(params),
                getattr(torch.optim, name)(params, foreach=True),
            )
            self.report(f"{name} gpt2", {"wick": ours.step, "foreach": theirs.step})

    def clipping(self) -> None:
        params = self.parameters("gpt2")
        peer = torch.optim.AdamW(params, fused=True)
        contenders: dict[str, Work] = {
            "wick": wick.optim.AdamW(params, max_grad_norm=1.0).step,
            "clip and fused": lambda: (torch.nn.utils.clip_grad_norm_(params, 1.0), peer.step()),
        }
        self.report("AdamW gpt2, max_grad_norm", contenders)

    def graphs(self) -> None:
        dtype = torch.float32 if self.device == "cpu" else torch.bfloat16
        for rows in (ROWS, 8):
            x, r = (torch.randn(rows, COLUMNS, dtype=dtype, device=self.device) for _ in range(2))
            w, ratios = torch.randn(COLUMNS, dtype=dtype, device=self.device), []
            for name, graph in GRAPHS.items():
                forms: dict[str, Any] = {"wick": wick.fuse(graph, strict=True), "eager": graph}
                if self.compiles:
                    forms["Inductor"] = torch.compile(graph, dynamic=False)
                times = self.report(
                    f"{name}, N = {rows}",
                    {key: functools.partial(form, x, r, w) for key, form in forms.items()},
                )
                ratios.append(times["Inductor" if self.compiles else "eager"] / times["wick"])
            print(f"  geometric mean {statistics.geometric_mean(ratios):.2f}x")

    def cold(self) -> None:
        lengths, found = json.dumps(self.lengths("gpt2")), {}
        for kind in ("wick", "compiled") if self.compiles else ("wick",):
            with tempfile.TemporaryDirectory() as folder:
                caches = (
                    "WICK_CACHE_DIR",
                    "TORCHINDUCTOR_CACHE_DIR",
                    "TRITON_CACHE_DIR",
                    "CUDA_CACHE_PATH",
                )
                command = [sys.executable, __file__, "--device", self.device, "--first-step", kind]
                printed = subprocess.check_output(
                    command,
                    input=lengths,
                    text=True,
                    env=os.environ | dict.fromkeys(caches, folder),
                )
            found[kind], share = json.loads(printed)
            against = f"{found[kind]:.3f} s ({found[kind] / found['wick']:.0f}x)"
            print(f"First step of AdamW on gpt2, {kind}: {against}; peak extra memory {share:.3%}")


def parameters(lengths: list[int], dtype: torch.dtype, device: str) -> list[torch.Tensor]:
    made: list[torch.Tensor] = [
        torch.nn.Parameter(torch.randn(n, dtype=dtype, device=device)) for n in lengths
    ]
    for parameter in made:
        parameter.grad = torch.randn_like(parameter)
    return made


def memory_in_use(device: str) -> int:
    """The most so far. On a GPU, PyTorch's peak and whatever else the driver has given out."""
    if device == "cpu":
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    free, whole = torch.cuda.mem_get_info()
    return whole - free - torch.cuda.memory_reserved() + torch.cuda.max_memory_allocated()


def first_step(kind: str, device: str) -> None:
    """In a new process with empty caches. PyTorch's own start-up is paid beforehand."""
    params = parameters(json.load(sys.stdin), torch.float32, device)
    torch.optim.AdamW(parameters([8], torch.float32, device)).step()
    before, start = memory_in_use(device), time.perf_counter()
    step: Callable[[], object] = (
        wick.optim.AdamW(params).step
        if kind == "wick"
        else torch.compile(torch.optim.AdamW(params).step)
    )
    step()
    params[0].sum().item()
    seconds = time.perf_counter() - start
    for _ in range(5):
        step()
    each = sum(p.nbytes for p in params)
    print(json.dumps([seconds, (memory_in_use(device) - before - 2 * each) / (4 * each)]))


def main() -> None:
    parts = ("adamw", "variations", "new_gradients", "others", "clipping", "graphs", "cold")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--first-step", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.first_step:
        os.environ.pop("WICK_CPU_TIER", None)
        return first_step(options.first_step, options.device)
    os.environ["WICK_CPU_TIER"] = "compile"  # Or a warm-up could end before the compiler does.
    name = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {name}. Times are in microseconds.")
    bench = Bench(options.build, options.device, options.compile)
    for part in parts:
        if not options.parts or part in options.parts:
            getattr(bench, part)()
    assert wick.stats()["fallbacks"] == 0


if __name__ == "__main__":
    main()
