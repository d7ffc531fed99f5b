"""Muon's Newton-Schulz iteration, on a stack of matrices of one shape.

A step is X <- (a + b G + c G^2) X, where G is the Gram matrix X X^T. It multiplies G by the same
polynomial from both sides. So two steps can be taken on G alone, which is the smaller matrix,
and their product applied to X once. Rounding errors in G grow by a^2 at each step. After a third,
float16 may be further off than bfloat16's single steps are, and bfloat16 has too few bits for two.
"""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ._options import Group

Shape = tuple[int, int, int]  # Of a stack: its matrices, their rows and their columns.

# Below any norm of float32 numbers, and its inverse square root is still a float32.
LEAST_NORM = 1e-70
_LEAST_ASPECT = 1.5  # Where a pair of steps takes as much arithmetic as two single ones do.

# Within these, a Gram matrix stays below 3.5^8, which is a third of float16's largest value.
_MOST_FLOAT16_STEPS, _MOST_FLOAT16_GAIN, _MOST_SINGULAR_VALUE = 5, 3.5, 1.5


def root_of(norm: Tensor, least_divisor: float) -> Tensor:
    """The square root of the factor that normalises a matrix. The factor may not fit a float32."""
    return norm.clamp(min=least_divisor).rsqrt().float()


def divisor_of(root: Tensor) -> Tensor:
    return 1 / root.double().square()


def fraction_of(root: Tensor, eps: float, power: int = 1) -> Tensor:
    """A power of the divisor's share of eps, where that share is below 1."""
    return (root * math.sqrt(eps)).clamp(min=1.0).pow(-2 * power)


@dataclass(frozen=True)
class Iteration:
    coefficients: tuple[float, ...]
    steps: int
    eps: float
    dtype: torch.dtype

    @property
    def least_divisor(self) -> float:
        """Each matrix is divided by its norm, or by this if that is smaller.

        Muon's own is eps, but float16 would lose a matrix that is far below it. So there each is
        stored with a norm of 1, and the fraction of eps that it stands for is applied apart.
        """
        return LEAST_NORM if self.dtype == torch.float16 else self.eps

    def _runs(self, shape: Shape) -> list[int]:
        """How many steps are taken on each Gram matrix."""
        short, long = sorted(shape[1:])
        if self.dtype == torch.bfloat16 or long < _LEAST_ASPECT * short:
            return [1] * self.steps
        return [2] * (self.steps // 2) + [1] * (self.steps % 2)

    def _work_shapes(self, shape: Shape) -> list[Shape]:
        side = min(shape[1:])
        squares = 4 if max(self._runs(shape), default=1) > 1 else 2
        return [shape, *[(shape[0], side, side)] * squares]

    def work_bytes(self, shape: Shape) -> int:
        return sum(aligned_bytes(each, self.dtype) for each in self._work_shapes(shape))

    def run(self, stack: Tensor, roots: Tensor, work: Tensor) -> None:
        """Orthogonalises in place. `roots` say what each was divided by, and `work` is bytes."""
        count, rows, columns = stack.shape
        shape = count, rows, columns
        spare, gram, *squares = carve(work, [(x, self.dtype) for x in self._work_shapes(shape)])
        x, spare = (stack.mT, spare.mT) if rows > columns else (stack, spare)
        squared_fractions = None
        if self.least_divisor < self.eps:
            squared_fractions = fraction_of(roots, self.eps, power=2).to(self.dtype).view(-1, 1, 1)

        runs = self._runs(shape)
        a, b, c = self.coefficients
        for length in runs:
            torch.bmm(x, x.mT, out=gram)
            if squared_fractions is not None:
                gram *= squared_fractions
            if length == 1:
                torch.baddbmm(gram, gram, gram, beta=b, alpha=c, out=squares[0])
                torch.baddbmm(x, squares[0], x, beta=a, out=spare)
            else:
                torch.bmm(self._product_of_two_steps(gram, *squares), x, out=spare)
            x, spare = spare, x
        if len(runs) % 2:
            spare.copy_(x)

    def _product_of_two_steps(self, gram: Tensor, *squares: Tensor) -> Tensor:
        first, second, spare = squares
        self._polynomial(gram, out=first)
        torch.bmm(torch.bmm(first, gram, out=spare), first, out=gram)
        self._polynomial(gram, out=second)
        return torch.bmm(second, first, out=spare)

    def _polynomial(self, gram: Tensor, out: Tensor) -> None:
        a, b, c = self.coefficients
        torch.baddbmm(gram, gram, gram, beta=b, alpha=c, out=out).diagonal(0, 1, 2).add_(a)


def iteration_of(options: Group, device: torch.device) -> Iteration:
    steps, coefficients = options["ns_steps"], tuple(map(float, options["ns_coefficients"]))
    if steps >= 100:
        raise ValueError(f"Number of steps must be less than 100, and ns_steps is {steps}")
    if len(coefficients) != 3:
        raise ValueError(f"Coefficients must be a tuple of exactly 3 values, not {coefficients}")
    steps = len(range(steps))  # It refuses a float, and counts a negative number as 0.
    eps = max(float(options["eps"]), LEAST_NORM)
    return Iteration(coefficients, steps, eps, _dtype_for(device, coefficients, steps))


def _dtype_for(device: torch.device, coefficients: tuple[float, ...], steps: int) -> torch.dtype:
    """The most exact one whose products are no slower than those of PyTorch's bfloat16."""
    if device.type == "cpu":
        return torch.bfloat16 if _cpu_multiplies_bfloat16() else torch.float32
    sums_in_float16 = torch.backends.cuda.matmul.allow_fp16_accumulation
    suits_float16 = not sums_in_float16 and _stays_in_float16(coefficients, steps)
    return torch.float16 if suits_float16 else torch.bfloat16


@functools.cache
def _cpu_multiplies_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


@functools.lru_cache
def _stays_in_float16(coefficients: tuple[float, ...], steps: int) -> bool:
    """Follows singular values from 0 to a little over 1, which rounding may give."""
    a, b, c = coefficients
    values = [at / 100 for at in range(103)]
    for _ in range(steps):
        gains = [a + b * x**2 + c * x**4 for x in values]
        values = [x * gain for x, gain in zip(values, gains, strict=True)]
        if (
            max(map(abs, gains)) > _MOST_FLOAT16_GAIN
            or max(map(abs, values)) > _MOST_SINGULAR_VALUE
        ):
            return False
    return steps <= _MOST_FLOAT16_STEPS


def aligned_bytes(shape: Shape, dtype: torch.dtype) -> int:
    """cuBLAS has its fastest kernels only for matrices that start at a multiple of 256 bytes."""
    return math.ceil(math.prod(shape) * dtype.itemsize / 256) * 256


def carve(memory: Tensor, wanted: list[tuple[Shape, torch.dtype]]) -> list[Tensor]:
    """Stacks that lie one after another in some bytes."""
    typed = {dtype: memory.view(dtype) for dtype in {dtype for _, dtype in wanted}}
    stacks, start = [], memory.storage_offset()
    for shape, dtype in wanted:
        strides = shape[1] * shape[2], shape[2], 1
        stacks.append(typed[dtype].as_strided(shape, strides, start // dtype.itemsize))
        start += aligned_bytes(shape, dtype)
    return stacks
