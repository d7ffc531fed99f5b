#!/usr/bin/env python3
"""Fits the polynomials of src/runtime/cpu/vector/maths.h, and prints polynomials.h.

    tools/fit_polynomials.py > src/runtime/cpu/vector/polynomials.h

Needs mpmath. After a change, run the vector_accuracy test with WICK_FULL_SWEEP=1.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mpmath import mp  # type: ignore[import-untyped]

Real: TypeAlias = Any  # mpmath has no type annotations.

mp.prec = 200
PRECISION = {"f32": 24, "f64": 53}
GRID_POINTS = 240
LAWSON_ROUNDS = 25
TANH_SPLIT = 0.625
ERF_SPLIT = 1.0


@dataclass(frozen=True)
class Fit:
    """A polynomial p that makes the largest of |weight(x) (p(x) - target(x))| small."""

    name: str
    type: str
    meaning: str
    interval: tuple[float, float]
    degree: int
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    leading: tuple[float, ...] = ()  # The lowest coefficients, where they must be exact.


def of_root(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """An even function of x, as a function of x^2."""
    return lambda square: function(mp.sqrt(square))


def exp_fit(type_name: str, degree: int) -> Fit:
    return Fit(
        name="exp",
        type=type_name,
        meaning="e^x",
        interval=(-0.3467, 0.3467),
        degree=degree,
        target=mp.exp,
        weight=lambda x: mp.exp(-x),
        leading=(1, 1),
    )


FITS = (
    exp_fit("f32", 6),
    Fit(
        name="exp2",
        type="f32",
        meaning="2^x",
        interval=(-0.5, 0.5),
        degree=6,
        target=lambda x: 2**x,
        weight=lambda x: 2**-x,
        leading=(1,),
    ),
    Fit(
        name="expm1",
        type="f32",
        meaning="(e^x - 1 - x) / x^2",
        interval=(-0.3467, 0.3467),
        degree=5,
        target=lambda x: (mp.expm1(x) - x) / x**2,
        weight=lambda x: x**2 / mp.expm1(x),
    ),
    Fit(
        name="tanh",
        type="f32",
        meaning="(tanh t - t) / t^3, where x = t^2",
        interval=(0, TANH_SPLIT**2),
        degree=4,
        target=of_root(lambda t: (mp.tanh(t) - t) / t**3),
        weight=of_root(lambda t: t**3 / mp.tanh(t)),
    ),
    Fit(
        name="erf",
        type="f32",
        meaning="(erf t - t) / t, where x = t^2",
        interval=(0, ERF_SPLIT**2),
        degree=6,
        target=of_root(lambda t: mp.erf(t) / t - 1),
        weight=of_root(lambda t: t / mp.erf(t)),
    ),
    Fit(
        name="log2_erfc",
        type="f32",
        meaning="log2 erfc(x + ERF_SPLIT)",
        interval=(0, 4 - ERF_SPLIT),
        degree=6,
        target=lambda x: mp.log(mp.erfc(x + ERF_SPLIT), 2),
        weight=lambda x: mp.erfc(x + ERF_SPLIT) * mp.ln2,
    ),
    Fit(
        name="log",
        type="f32",
        meaning="(ln(1 + x) - x) / x^2",
        interval=(-0.293, 0.4143),
        degree=8,
        target=lambda x: (mp.log1p(x) - x) / x**2,
        weight=lambda x: x**2 / mp.log1p(x),
    ),
    Fit(
        name="sin",
        type="f32",
        meaning="(sin t - t) / t^3, where x = t^2",
        interval=(0, 0.63),
        degree=2,
        target=of_root(lambda t: (mp.sin(t) - t) / t**3),
        weight=of_root(lambda t: t**3 / mp.sin(t)),
    ),
    Fit(
        name="cos",
        type="f32",
        meaning="cos t, where x = t^2",
        interval=(0, 0.63),
        degree=4,
        target=of_root(mp.cos),
        weight=of_root(mp.sec),
        leading=(1,),
    ),
    Fit(
        name="atan",
        type="f32",
        meaning="(atan t - t) / t^3, where x = t^2",
        interval=(0, 1),
        degree=8,
        target=of_root(lambda t: (mp.atan(t) - t) / t**3),
        weight=of_root(lambda t: t**3 / mp.atan(t)),
    ),
    exp_fit("f64", 11),
    Fit(
        name="atanh",
        type="f64",
        meaning="2 (atanh t - t) / t^3, where x = t^2",
        interval=(0, 0.02944),
        degree=6,
        target=of_root(lambda t: 2 * (mp.atanh(t) - t) / t**3),
        weight=of_root(lambda t: t**3 / (2 * mp.atanh(t))),
    ),
)

# Each is the sum of this many floats.
CONSTANTS = (
    ("LN_2", "f32", mp.ln2, 2),
    ("LOG2_E", "f32", 1 / mp.ln2, 2),
    ("LOG10_E", "f32", 1 / mp.ln10, 2),
    ("LOG10_2", "f32", mp.ln2 / mp.ln10, 2),
    ("HALF_PI", "f32", mp.pi / 2, 3),
    ("ROOT_HALF", "f32", mp.sqrt(0.5), 1),
    ("TANH_SPLIT", "f32", TANH_SPLIT, 1),
    ("ERF_SPLIT", "f32", ERF_SPLIT, 1),
    ("LN_2", "f64", mp.ln2, 2),
    ("ROOT_HALF", "f64", mp.sqrt(0.5), 1),
)


def nearest(value: Real, type_name: str) -> float:
    with mp.workprec(PRECISION[type_name]):
        return float(+mp.mpf(value))


def minimax(rows: Sequence[Sequence[Real]], wanted: Sequence[Real]) -> Real:
    """Lawson's method: least squares, again and again, with more weight where the error is."""
    emphasis = [mp.one] * len(rows)
    columns = list(zip(*rows, strict=True))
    for _ in range(LAWSON_ROUNDS):
        weighted = [[e * x for e, x in zip(emphasis, column, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(left, right) for right in columns] for left in weighted])
        solution = list(mp.lu_solve(normal, [mp.fdot(left, wanted) for left in weighted]))
        errors = [abs(mp.fdot(row, solution) - y) for row, y in zip(rows, wanted, strict=True)]
        emphasis = [e * error for e, error in zip(emphasis, errors, strict=True)]
        total = sum(emphasis)
        emphasis = [e / total for e in emphasis]
    return solution


def solve(fit: Fit) -> tuple[list[float], Real]:
    """Rounds one coefficient at a time, lowest first, and lets the rest make up for it."""
    low, high = fit.interval
    angles = (mp.pi * (index + 0.5) / GRID_POINTS for index in range(GRID_POINTS))
    grid = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    points = [(x, fit.target(x), abs(fit.weight(x))) for x in grid]
    settled = [float(coefficient) for coefficient in fit.leading]
    while True:
        residuals = [w * (y - sum(c * x**k for k, c in enumerate(settled))) for x, y, w in points]
        if len(settled) > fit.degree:
            return settled, max(map(abs, residuals))
        powers = range(len(settled), fit.degree + 1)
        rows = [[w * x**power for power in powers] for x, _, w in points]
        settled.append(nearest(minimax(rows, residuals)[0], fit.type))


def literal(value: float, type_name: str) -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{int(exponent)}{'F' if type_name == 'f32' else ''}"


def constant_lines(type_name: str) -> Iterator[str]:
    for name, constant_type, value, count in CONSTANTS:
        if constant_type != type_name:
            continue
        rest = mp.mpf(value)
        for suffix in ("_HIGH", "_LOW", "_LOWEST")[:count] if count > 1 else ("",):
            piece = nearest(rest, type_name)
            rest -= piece
            text = literal(piece, type_name)
            yield f"#define {name}{suffix}_{type_name} {f'({text})' if piece < 0 else text}"


def function_lines(fit: Fit) -> Iterator[str]:
    coefficients, error = solve(fit)
    highest, *others = (literal(c, fit.type) for c in reversed(coefficients))
    low, high = fit.interval
    yield ""
    yield f"// {fit.meaning}, on [{low:g}, {high:g}]. Error 2^{float(mp.log(error, 2)):.1f}."
    yield f"INLINE v{fit.type} {fit.name}_polynomial_{fit.type}(v{fit.type} x) {{"
    yield f"    v{fit.type} y = splat_{fit.type}({highest});"
    for coefficient in others:
        yield f"    y = fma_{fit.type}(y, x, splat_{fit.type}({coefficient}));"
    yield "    return y;"
    yield "}"


def type_lines(type_name: str) -> Iterator[str]:
    yield from constant_lines(type_name)
    for fit in FITS:
        if fit.type == type_name:
            yield from function_lines(fit)


def main() -> None:
    print(
        "// Written by tools/fit_polynomials.py. Each error is what the fit adds to the relative",
        "// error of the function that uses it.",
        "#pragma once",
        "",
        '#include "runtime/cpu/vector/instructions.h"',
        "",
        *type_lines("f32"),
        "",
        "#if HAS_64_BIT_LANES",
        *type_lines("f64"),
        "#endif",
        sep="\n",
    )


if __name__ == "__main__":
    main()
