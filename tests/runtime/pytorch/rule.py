"""When a tensor is right.

Its dtype, shape and strides are eager's. Its values pass torch.testing.assert_close against eager,
or their largest error against the float64 result is no more than twice eager's own.
"""

import math

import torch

# The defaults of assert_close, as (rtol, atol). It has no way to say which elements passed.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex64: (1.3e-6, 1e-5),
    torch.complex128: (1e-7, 1e-7),
}


def close(got, wanted):
    if got.dtype not in TOLERANCES:
        return got == wanted
    rtol, atol = TOLERANCES[got.dtype]
    return torch.isclose(got, wanted, rtol=rtol, atol=atol, equal_nan=True)


def error(values, exact):
    """Infinite where only one of the two is finite."""
    same = (values == exact) | (values.isnan() & exact.isnan())
    return (
        (values.to(exact.dtype) - exact).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)
    )


def as_exact_as_eager(got, eager, exact, each_element):
    exact = exact.to(torch.promote_types(got.dtype, torch.float64))
    own = error(eager, exact)
    # Where eager overflows, its error would excuse anything. There, be near one or the other.
    lost = own.isinf()
    if_lost = close(got, eager) | close(got, exact.to(got.dtype))
    own = own.masked_fill(lost, 0)
    return torch.where(lost, if_lost, error(got, exact) <= 2 * (own if each_element else own.max()))


def value_fault(got, eager, find_exact, each_element=False):
    """Says what is wrong with the values, or gives None.

    `each_element` holds each to the rule by itself, so that huge ones do not excuse the others.
    """
    right = close(got, eager)
    if right.all():
        return None
    if got.dtype in TOLERANCES:
        exact_enough = as_exact_as_eager(got, eager, find_exact(), each_element)
        if (exact_enough | right if each_element else exact_enough).all():
            return None
        if not (exact_enough | right).all():
            right |= exact_enough
    wrong = (~right).nonzero()
    first = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {got.numel()} wrong, first at {first}: "
        f"got {got[first].item()}, eager has {eager[first].item()}"
    )


def strides_that_matter(tensor):
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel() > 0]


def layout_fault(got, eager):
    if (got.dtype, got.shape) != (eager.dtype, eager.shape):
        return f"got {got.dtype} {list(got.shape)}, eager has {eager.dtype} {list(eager.shape)}"
    # Where eager gives a part of a tensor that is no result, wick stores only that part.
    is_whole = got.untyped_storage().nbytes() == got.numel() * got.itemsize
    wanted = torch.empty_like(eager, device="meta") if is_whole else eager
    if strides_that_matter(got) != strides_that_matter(wanted):
        return f"got strides {got.stride()}, eager has {eager.stride()}"
    return None


def fault(got, eager, find_exact, each_element=False):
    """Says what is wrong, or gives None. `find_exact` is called only if it is needed."""
    return layout_fault(got, eager) or value_fault(
        got.to(eager.device), eager, find_exact, each_element
    )
