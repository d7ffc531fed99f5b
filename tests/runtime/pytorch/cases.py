"""A case or more for each row of ops.def. Each is both a wick formula and Python."""

import block_cases
import indexing_cases
import scan_cases
import window_cases


def each(names, arguments):
    return [f"{name}({arguments})" for name in names.split()]


def lines(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


# x, y and z have the dtype under test, d too but is safe to divide by, and c is bool.

# What complex numbers must support.
ARITHMETIC = [
    *each("neg positive abs sgn square reciprocal conj real imag isnan isinf isfinite", "x"),
    *each("add sub rsub mul eq ne", "x, y"),
    *each("div true_divide", "x, d"),
    *lines("""
        add(x, y, alpha=2); sub(x, y, alpha=3); rsub(x, y, alpha=2); x + 3; 2 - x; x * 0.1; x / 3
        addcmul(x, y, z, value=2); addcdiv(x, y, d, value=0.5); lerp(x, y, 0.25); where(c, x, y)
        masked_fill(x, c, 1); clone(x); detach(x); x.clone().copy_(y); x.clone().fill_(1)
        x.clone().zero_(); zeros_like(x); ones_like(x); full_like(x, 1)
    """),
]

POINTWISE = [
    *each(
        """sign sqrt rsqrt deg2rad rad2deg isposinf isneginf signbit logical_not bitwise_not floor
        ceil trunc round frac exp exp2 expm1 log log2 log10 log1p logit erf erfc lgamma sin cos tan
        asin acos atan sinh cosh tanh asinh acosh atanh sinc relu relu6 leaky_relu hardtanh
        hardsigmoid hardswish hardshrink softshrink tanhshrink softsign sigmoid logsigmoid silu
        softplus mish elu selu celu gelu gelu_erf gelu_tanh nan_to_num""",
        "x",
    ),
    *each(
        """pow copysign hypot lt le gt ge maximum minimum max min fmax fmin clamp_min clamp_max
        heaviside logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
        bitwise_left_shift bitwise_right_shift logaddexp xlogy xlog1py atan2 complex""",
        "x, y",
    ),
    *each("trunc_divide floor_divide fmod remainder", "x, d"),
    *lines("""
        div(x, d, rounding_mode='floor'); div(x, d, rounding_mode='trunc'); x // 3; x % -1.5
        x ** 2; x ** 3; x ** 0.5; x ** -0.5; x ** -1; x ** 0; x ** 1.75; 2 ** x; x >= 1; x << 2
        lerp(x, y, z); lerp(x, y, 0.75); where(c, x, 2); where(c, 0.5, x); clamp(x, y, z)
        clamp(x, 1); clamp(x, None, 6); clamp(x, 0.5, 2); clamp(x, 3, 1); logit(x, 0.125)
        nan_to_num(x, 1.0, 2.0, -3.0); round(x, decimals=1); round(x, decimals=-1)
        leaky_relu(x, 0.25); threshold(x, 1, 5); hardtanh(x, 0, 3); hardshrink(x, 1.5)
        softplus(x, 2, 5); elu(x, 0.5); celu(x, 2.0); gelu(x, approximate='tanh')
    """),
]

# x is the upstream gradient.
POINTWISE_GRADIENTS = [
    *each(
        """hardsigmoid_backward hardswish_backward sigmoid_backward tanh_backward silu_backward
        mish_backward gelu_backward gelu_erf_backward gelu_tanh_backward""",
        "x, y",
    ),
    *lines("""
        threshold_backward(x, y, 1); leaky_relu_backward(x, y, 0.25, False)
        hardtanh_backward(x, y, -1, 2); softplus_backward(x, y, 2, 5)
        elu_backward(x, 0.5, 2, 3, False, y); elu_backward(x, 0.5, 2, 3, True, y)
        gelu_backward(x, y, approximate='tanh'); native_dropout_backward(x, c, 1.25)
    """),
]

ALIASES = [
    *each(
        """negative absolute fix arcsin arccos arctan arcsinh arccosh arctanh log_sigmoid
        conj_physical alias __not__ expit gammaln""",
        "x",
    ),
    *each(
        """subtract multiply divide clip not_equal less less_equal greater greater_equal arctan2
        __and__ __or__ __xor__ __lshift__ __rshift__""",
        "x, y",
    ),
]

# x is (5, 6, 70). w and b go with its last axis; m and v, which is positive, with its second.
SUMS = lines("x.sum(); x.sum(-1); x.sum(0); x.sum((0, 2), keepdim=True); x.mean(1); x.mean()")
SUMS += lines("x.sum_to_size(6, 1); x.sum_to_size(70); x.sum_to_size(5, 6, 70)")

REDUCTIONS = lines("""
    x.sum(-1, dtype=torch.float64); x[..., :3].prod(-1); x.amax(-1); x.amin((0, 1)); x.max()
    x.min(); x.max(1).values; x.min(-1, keepdim=True).indices; x.argmax(-1); x.argmin()
    (x == 1).any(-1); x.all(0); x.var(-1); x.var((0, 2), correction=0); x.std()
    x.std(1, False, True); var_mean(x, -1)[0]; var_mean(x, -1)[1]; x.norm(); x.norm(1, -1)
    vector_norm(x, inf, -1); vector_norm(x, 3, 0); linalg_vector_norm(x, 0, -1); logsumexp(x, -1)
    linalg_vecdot(x, w); vecdot(x, w); vecdot(x[:2, :1], x[2]); vecdot(x[0], m[:, None], dim=0)
""")

NORMS = lines("""
    softmax(x, -1); softmax(x, 0); softmax(x, 1, dtype=torch.float64); log_softmax(x, -1)
    _softmax(x, -1, False); _log_softmax(x, 1, False); layer_norm(x, [70], w, b)
    layer_norm(x, [6, 70], eps=0.1); native_layer_norm(x, [70], w, None, 1e-5)[0]
    native_layer_norm(x, [70], w, b, 1e-5)[1]; native_layer_norm(x, [70], w, b, 1e-5)[2]
    rms_norm(x, [70], w, 1e-6); rms_norm(x, [70]); batch_norm(x, m, v)
    batch_norm(x, m, v, v, m, eps=0.01); native_batch_norm(x, v, m, m, v, False, 0.1, 1e-5)[0]
""")

BATCH_NORM = "_native_batch_norm_legit_functional(x, v, m, m, v, True, 0.1, 1e-5)"
NORMS += [f"{BATCH_NORM}[{i}]" for i in range(5)]

# As above. g is the upstream gradient, and c and s are a layer norm's statistics.
ALL_THREE = "[True, True, True]"
NORM_GRADIENTS = [
    "_softmax_backward_data(g, x, -1, x.dtype)",
    "_log_softmax_backward_data(g, -x.abs(), 1, x.dtype)",
    *(
        f"{call}[{i}]"
        for call in (
            f"native_layer_norm_backward(g, x, [70], c, s, w, b, {ALL_THREE})",
            f"native_batch_norm_backward(g, x, v, m, v, m, v, True, 1e-5, {ALL_THREE})",
            f"native_batch_norm_backward(g, x, m, m, v, None, None, False, 0.1, {ALL_THREE})",
        )
        for i in range(3)
    ),
    "native_layer_norm_backward(g, x, [70], c, s, None, None, [True, False, False])[0]",
]

# x is (37, 6, 70), with w along its last axis. i is (37, 3, 5) and t is (37,). Both are below 6.
GATHERS = lines("""
    gather(x, 1, i); x.gather(-1, i); x.mT.gather(0, i); (x * w).gather(2, i + 9); w.gather(0, t)
    (x - x.amax(-1, keepdim=True)).gather(1, i); cat([x, -x], 1).gather(1, 2 * i)
    x.gather(1, i[:0])
    (-w[:6]).gather(0, t); x[0, 0, 0].gather(0, 0 * t[0]); x.gather(1, x.argmax(1, keepdim=True))
""")
LOSSES = [
    case.format(scores="log_softmax(x[:, 0], -1), t", options=f"{weight}, {reduction}, 2")
    for weight in ("None", "w.abs()")
    for reduction, upstream in enumerate(("x[:, 1, 1]", "w[0]", "w[0]"))
    for case in (
        "nll_loss_forward({scores}, {options})[0]",
        "nll_loss_forward({scores}, {options})[1]",
        f"nll_loss_backward({upstream}, {{scores}}, {{options}}, w[1])",
    )
]
LOSSES += ["nll_loss_forward(w, t[0], None, 0, -100)[0]"]

# x is (4, 1, 6, 10), and y (4, 3, 6, 10).
VIEWS = lines("""
    x.reshape(8, -1); x.view(-1); x.reshape_as(x[:, 0]); x.view_as(x[:, 0]); x.flatten(1)
    _unsafe_view(x, [24, 10]); x.expand(2, 4, 3, -1, -1); x.expand_as(y); x.squeeze()
    broadcast_to(x, [4, 2, 6, 10]); x.squeeze(1); x.unsqueeze(-1); x.permute(3, 0, 2, 1)
    x.transpose(0, -1); x.swapaxes(0, 2); x[0, 0].t(); x[0, 0].T; x.mT; x.T; numpy_T(y)
    x[0, 0, 0].T; slice(x, 3, 1, 9, 3)
    x.unbind(1)[-1]; [check_length(x.chunk(2, -1), 2), x][1]
    x.narrow(2, 1, 4); x.select(0, -1); x.chunk(3, -1)[2]; x.split(4, 2)[1]
    x.split_with_sizes([3, 7], -1)[1]; getitem(x, 2); subscript(x, [1, None, [0, 1, None]])
    x[..., 5:]; x[:, None, :, ::2, -3]; x[3:1]; x[..., : x.shape[-1] // 2]
    y.unfold(-1, 3, 2); y.unfold(2, 4, 1).unfold(3, 10, 7); x[0, 0, 0, 0].unfold(0, 1, 1)
    y.diagonal(); y.diagonal(2, -1, 0); y.diagonal(-3, 2, 3); y.diagonal(11, 2, 3)
    x.view(x.size(0), x.numel() // x.dim()); x[0, 0].view(x.shape[2:])
""")

COPIES = lines("""
    x.mT.reshape(-1); x.mT.contiguous(); x.mT.clone(); y.to(memory_format=torch.channels_last)
    y.contiguous(memory_format=torch.channels_last); x.to(dtype(y), copy=True); x.type_as(y > 0)
    concatenate([x, -x]); unrounded_as(widen(x), y)
    cat([x, y, -x], 1); concat((-x[..., 5:], x[..., :5]), dim=-1); cat([x, x.double(), x[:0]])
    view_as_complex(y.view(-1, 5, 2)) * 2; view_as_real(complex(x.float(), y.float())[1:])
    cat([x, -y], 1).unfold(1, 3, 1) + 1; (-y).mT.reshape(12, 10, 6).diagonal(1, 0, 1) * 2
    stack([x, 2 * x], -1); stack([x, x])
    constant_pad_nd(y, [1, 2]); constant_pad_nd(y, [-1, 2, 0, -3, 1, 0], 1); constant_pad_nd(y, [])
    slice_scatter(y, x, 1, 1, 2); slice_scatter(y, -y[..., 3:], -1, 3); slice_scatter(x, -x)
    select_scatter(y, x[:, 0], 1, -1)
""")

CREATION = lines("""
    full([2, 3], 1.5); full([3], 7); full([], True); zeros(2, 3); ones([4], dtype=torch.int16)
    scalar_tensor(2); scalar_tensor(0.1, dtype=torch.bfloat16); arange(70); arange(2, -9, -3)
    arange(0.5, 3, 0.3); arange(5, dtype=torch.float16); arange(0)
""")

# x is (100, 1000). Each goes with the mean and the standard deviation that it should have.
UNIFORM, NORMAL = (0.5, 12**-0.5), (0, 1)
RANDOM = {
    "rand(100, 1000, seed=s)": UNIFORM,
    "rand_like(x, seed=s)": UNIFORM,
    "randn(100, 1000, seed=s)": NORMAL,
    "randn_like(x, seed=s)": NORMAL,
}

# x is a list.
TOTALS = [
    *each("total total_mean total_max total_min total_var total_std total_norm", "x"),
    *lines("total_var(x, correction=0); total_norm(x, 1); total_norm(x, inf)"),
]

ROUNDED_AT_RANDOM = "y = x * 1.001; return stochastic_round(y, seed=s), widen(y)"
DROPOUT = "y, mask = native_dropout(x, p, True, seed=s); return y, mask"
CHECKED_STEP = "check(g < 5); p -= 0.5 * g"
BIT_CAST = "return view_dtype(x, torch.int32)"
SKIPPABLE_STEP = "skip_if(found_inf); p -= 0.5 * g"

ON_ELEMENTS = ARITHMETIC + POINTWISE + ALIASES
ON_AXES = SUMS + REDUCTIONS + NORMS
ALL = [*ON_ELEMENTS, *ON_AXES, *VIEWS, *COPIES, *CREATION, *RANDOM, *TOTALS]
ALL += [*POINTWISE_GRADIENTS, *NORM_GRADIENTS, *GATHERS, *LOSSES]
ALL += [ROUNDED_AT_RANDOM, DROPOUT, CHECKED_STEP, SKIPPABLE_STEP, BIT_CAST]

# Those of the operators that have files of their own. By name: the expressions, and a function from
# a dtype to their inputs.
FAMILIES = indexing_cases.FAMILIES | scan_cases.FAMILIES | window_cases.FAMILIES
ALL += [case for expressions, _ in FAMILIES.values() for case in expressions]
ALL += [indexing_cases.SORTED_BEFOREHAND, *block_cases.BLOCKS]
