"""The backward pass of torch.compile(backend="wick") sees what the forward pass saw."""

import functools

import pytest
import torch
from compiling import leaf
from torch._functorch import config
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("fresh_compiler")
compiled = functools.partial(torch.compile, backend="wick", fullgraph=True)
checkpointed = functools.partial(checkpoint, use_reentrant=False)


def matrix(device, seed):
    return torch.randn(6, 6, generator=torch.Generator().manual_seed(seed)).double().to(device)


# ---- Tensors that are read, and then updated ----

READS = {
    "clone": lambda x, buffer: x * buffer.clone(),
    "arithmetic": lambda x, buffer: (x + buffer * 2).sin(),
    "tril": lambda x, buffer: x * buffer.tril(),
    "a view": lambda x, buffer: x * buffer.t()[1:2].exp().expand(6, 6),
    "pieces": lambda x, buffer: x * torch.cat(buffer.chunk(2)[::-1]),
    "a mask": lambda x, buffer: x.masked_fill(buffer > 0, 0),
    "as_strided": lambda x, buffer: x * buffer.as_strided([6], [5], 1).cos(),
    "a product": lambda x, buffer: (x @ (buffer + 1)).tanh(),
}
UPDATES = [
    lambda buffer: buffer.add_(1),
    lambda buffer: buffer[1:, 1].neg_(),
    lambda buffer: torch._foreach_mul_([buffer], -2),
    lambda buffer: buffer.copy_(buffer.flip(0)),
]


def two_steps(forward, device, between=lambda buffer: None):
    """Both forward passes come before either backward pass."""
    x, buffer = matrix(device, 0).requires_grad_(), matrix(device, 1)
    losses = []
    for _ in range(2):
        losses.append(forward(x, buffer).square().sum())
        between(buffer)
    return [torch.autograd.grad(loss, x) for loss in losses], buffer


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("budget", [1, 0])
def test_a_buffer_that_the_function_updates(device, name, budget):
    update = UPDATES[(list(READS).index(name) + budget) % len(UPDATES)]

    def forward(x, buffer):
        y = READS[name](x, buffer)
        update(buffer)
        return y

    with config.patch(activation_memory_budget=budget):
        torch.testing.assert_close(two_steps(compiled(forward), device), two_steps(forward, device))


@pytest.mark.parametrize("name", READS)
def test_a_buffer_that_is_updated_between_the_passes(device, name):
    run = compiled(READS[name], dynamic=name in ("a view", "pieces"))
    for update in (lambda buffer: buffer.add_(1), lambda buffer: buffer.data.neg_()):
        torch.testing.assert_close(
            two_steps(run, device, update), two_steps(READS[name], device, update)
        )


def test_a_buffer_that_a_checkpoint_reads_before_its_update(device):
    def forward(x, buffer, call=checkpointed):
        y = call(lambda x: (x * buffer.tril()).sin(), x)
        buffer.mul_(-2)
        return y

    plain = functools.partial(forward, call=lambda block, x: block(x))
    torch.testing.assert_close(two_steps(compiled(forward), device), two_steps(plain, device))


def test_a_buffer_that_the_backward_pass_updates(device):
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(context, x, buffer):
            context.buffer = buffer
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            context.buffer.add_(1)
            return gradient, None

    def forward(x, buffer):
        return Counted.apply(x * buffer.tril(), buffer)

    def step(run):
        x, buffer = matrix(device, 0).requires_grad_(), matrix(device, 1)
        return torch.autograd.grad(run(x, buffer).sum(), x), buffer

    torch.testing.assert_close(step(compiled(forward)), step(forward))


def test_a_parameter_and_a_result_that_are_updated_between_the_passes(device):
    def forward(x, bias, state):
        state = state * 2
        return (x + bias).sin() * (state + 1), state

    def step(run):
        x, bias = matrix(device, 0).requires_grad_(), torch.nn.Parameter(matrix(device, 1)[0])
        y, state = run(x, bias, matrix(device, 2))
        bias.detach().zero_()
        state.zero_()
        return torch.autograd.grad(y.sum(), (x, bias))

    torch.testing.assert_close(step(compiled(forward)), step(forward))


def test_an_activation_that_is_read_and_then_updated(device):
    def forward(h):
        y = (h * 2).sin()
        h.add_(y)
        return y * h.clone()

    def step(run):
        x = matrix(device, 0).requires_grad_()
        return torch.autograd.grad(run(x * 1).sum(), x)

    torch.testing.assert_close(step(compiled(forward)), step(forward))


def test_what_eager_saves_is_not_copied():
    x, mask = matrix("cpu", 0).requires_grad_(), matrix("cpu", 1)
    y = compiled(lambda x, mask: (x * mask + mask * 2).sin())(x, mask)
    assert {x.data_ptr() for x in y.grad_fn.saved_tensors} <= {x.data_ptr(), mask.data_ptr()}


# ---- Random numbers ----


@torch.library.custom_op("wick_test::noise", mutates_args=())
def noise(like: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(like)


noise.register_fake(torch.empty_like)

DRAWS = [
    lambda x: functional.dropout(x, 0.5),
    lambda x: functional.dropout1d(x, 0.5),
    lambda x: x * torch.rand_like(x),
    lambda x: x * torch.randn(x.shape, device=x.device),
    lambda x: x * torch.randint_like(x, 9),
    lambda x: x * torch.empty_like(x).exponential_(),
    lambda x: x * torch.empty_like(x).normal_(),
    lambda x: x * torch.bernoulli(x.detach().sigmoid()),
    lambda x: x * torch.poisson(x.detach().abs()),
    lambda x: x * torch.randperm(6, device=x.device),
    lambda x: x * torch.multinomial(x.detach().abs(), 6),
    lambda x: x * noise(x.detach()),
]


@pytest.mark.parametrize(
    ("budget", "checkpoints"), [(0, False), (0.5, False), (1, True), (0, True)]
)
def test_random_numbers_are_drawn_once(device, budget, checkpoints):
    def forward(x, w):
        noisy = [checkpointed(draw, x) if checkpoints else draw(x) for draw in DRAWS]
        return sum((each @ w).tanh().sum() for each in noisy), torch.stack(noisy).detach()

    x, w = matrix(device, 0).requires_grad_(), (matrix(device, 1) / 30).requires_grad_()
    with config.patch(activation_memory_budget=budget):
        loss, noisy = compiled(forward)(x, w)
    state = torch.get_rng_state()
    found = torch.autograd.grad(loss, (x, w))
    assert torch.equal(torch.get_rng_state(), state)
    again = ((x * (noisy / x.detach())) @ w).tanh().sum()
    torch.testing.assert_close(found, torch.autograd.grad(again, (x, w)))


@pytest.mark.parametrize("budget", [0, 0.5])
def test_operators_that_draw_beside_their_results(device, budget):
    def forward(x, v):
        leaky = functional.rrelu(x, training=True)
        keys = x.detach()[None, None]
        attended = functional.scaled_dot_product_attention(keys, keys, v, dropout_p=0.5)
        return leaky, attended

    x = matrix(device, 0).float().repeat(3, 3)[:16, :16].contiguous().requires_grad_()
    v = torch.eye(16, device=device)[None, None].requires_grad_()
    with config.patch(activation_memory_budget=budget):
        leaky, attended = compiled(forward)(x, v)
    (leaky.sum() + attended[..., 0].sum()).backward()
    torch.testing.assert_close(x.grad * x, leaky)
    torch.testing.assert_close(v.grad[..., 0], attended.sum(-2), atol=1e-4, rtol=1e-4)


def test_a_checkpoint_saves_no_result_of_a_users_operator():
    x = torch.randn(100, 100, requires_grad=True)
    y = compiled(lambda x: checkpointed(lambda x: x * noise(x.detach()), x))(x)
    assert [x.data_ptr() for x in y.grad_fn.saved_tensors if x.ndim == 2] == [x.data_ptr()]


# ---- Halves ----


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_maximum_of_halves_is_found_again(device, dtype):
    def forward(x):
        stored = x * 1.37
        return stored.detach(), (stored * 0.73 + 0.11).amax(1)

    x = torch.randn(200, 30, device=device).to(dtype).requires_grad_()
    (gradient,) = torch.autograd.grad(compiled(forward)(x)[1].sum(), x)
    sums = gradient.float().sum(1)
    torch.testing.assert_close(sums, torch.full_like(sums, 1.37 * 0.73), atol=0.02, rtol=0)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_leaves_never_share_a_gradient(device, dynamic):
    def function(token, positions, flat):
        tokens = torch.cat([token[None], positions[1:].detach()])
        return (tokens + positions + flat.view(3, 5)).sin()

    inputs = [leaf(*shape, device=device) for shape in ((5,), (3, 5), (15,))]
    wanted = torch.autograd.grad(function(*inputs).sum(), inputs)
    run = compiled(function, dynamic=dynamic)
    for _ in range(2):
        run(*inputs).sum().backward()
    torch.testing.assert_close([x.grad for x in inputs], [2 * x for x in wanted])


@pytest.mark.slow
def test_a_hook_may_give_saved_tensors_back_contiguous(device):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True, device=device)
    x, found = leaf(2, 5, 16, device=device, dtype=torch.float32), []
    for function in (compiled(layer), layer):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
            loss = function(x).sin().sum()
        found.append(torch.autograd.grad(loss, [x, *layer.parameters()]))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
