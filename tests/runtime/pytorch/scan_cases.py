"""The cases for ops/scans.def. See FAMILIES in cases.py."""

from agree import sample

SCANS = [
    "cumsum(x, -1)",
    "cumsum(x, 1)",
    "cumsum(x.transpose(0, 2), 0) * 2",
    "cumsum(x, 0, dtype=torch.float64)",
    "cumsum(x[0, 0, 0], 0)",
    "x.clone().cumsum_(1)",
    "cumprod(x, 1)",
    "cumprod(x[..., :9], 2)",
    "logcumsumexp(x, 2)",
    "logcumsumexp(x, 0)",
    "cummax(x, 2)[0]",
    "cummax(x, 2)[1]",
    "cummin(x, 1)[0]",
    "cummin(x, 1)[1]",
]


def scan_inputs(dtype):
    return {"x": sample((5, 6, 70), dtype)}


FAMILIES = {"scans": (SCANS, scan_inputs)}
