"""Stochastic rounding is unbiased, and its draws are independent. Every seed here is fixed."""

import pytest
import torch
from agree import dtype_params
from libwick import Function

HALVES = dtype_params([torch.float16, torch.bfloat16])
DRAWS = 1 << 17


def went_up(device, dtype, share, seed, count=DRAWS, positions=1):
    """By rounding, position and element: whether a number that far above 1 was rounded up."""
    formula = "".join(f"{name} = stochastic_round(x + d, seed=s)\n" for name in "abcef")
    ones = [torch.ones(count, dtype=dtype, device=device)] * positions
    distance = share * torch.finfo(dtype).eps
    results = Function(formula + "return a, b, c, e, f", device)(ones, distance, seed)
    return torch.stack([torch.stack(list(each)) for each in results]).cpu() > 1


def assert_frequency(events, odds):
    """Within five standard deviations, along the last axis."""
    deviation = (odds * (1 - odds) / events.shape[-1]) ** 0.5
    assert ((events.double().mean(-1) - odds).abs() < 5 * deviation).all()


@pytest.mark.parametrize("dtype", HALVES)
def test_the_odds_are_the_distance_from_the_half_below(device, dtype):
    for share in (2**-12, 0.0625, 0.5, 0.75, 1 - 2**-12):
        assert_frequency(went_up(device, dtype, share, seed=1), share)
    assert not went_up(device, dtype, 0.0, seed=1).any()


@pytest.mark.parametrize("dtype", HALVES)
def test_the_mean_is_kept_at_every_magnitude(device, dtype):
    """Denormals, both signs, and the step up to a power of two."""
    limits = torch.finfo(dtype)
    least = limits.tiny * limits.eps
    sizes = [least, 5 * least, limits.tiny - least, limits.tiny, 2 - limits.eps, limits.max / 2]
    x = torch.tensor(sizes + [-size for size in sizes], dtype=dtype, device=device)
    outwards = torch.nextafter(x, x * 2)
    draw = Function("return stochastic_round(x + (y - x) * 0.375, seed=s)", device)
    (rounded,) = draw(x[:, None].repeat(1, 20_000), outwards[:, None], 2)
    assert ((rounded == x[:, None]) | (rounded == outwards[:, None])).all()
    assert_frequency((rounded == outwards[:, None]).cpu(), 0.375)


@pytest.mark.slow
def test_draws_are_independent(device):
    """Between roundings, positions, seeds, and elements that are neighbours or a row apart."""
    first, second = (went_up(device, torch.bfloat16, 0.25, seed, positions=2) for seed in (7, 8))
    others = [first[0, 0].roll(lag) for lag in (1, 2, 3, 8, 256, 768, 4096, 65536)]
    draws = torch.cat([first.flatten(0, 1), second.flatten(0, 1), torch.stack(others)])
    a, b = torch.triu_indices(len(draws), len(draws), 1)
    assert_frequency(draws[a] & draws[b], 0.25**2)
    assert_frequency(first.all(0), 0.25**5)


@pytest.mark.slow
def test_each_element_is_unbiased_over_the_steps(device):
    steps = [went_up(device, torch.bfloat16, 0.25, seed, 8, positions=2) for seed in range(400)]
    assert_frequency(torch.stack(steps, -1), 0.25)
