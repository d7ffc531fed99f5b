"""The key of a stored graph: all that AOTAutograd and the passes read as they compile it.

PyTorch's own key takes seconds to make, since it imports Inductor and reads all of its source. It
also leaves out things that decide a result: which inputs share memory, the sizes that symbols stand
for, and the code behind a custom operator. A graph with anything that is not known here has no key.
"""

import enum
import functools
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as autograd_config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_node_safe
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node

from .. import _core
from .nodes import SYMBOLIC, dynamo_example, tensors_in


class NotStored(Exception):
    """Why a graph is compiled anew in each process."""


_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)
_NAMED = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_OWN_NAMESPACES = ("aten", "prim", "prims", "wick", "_c10d_functional", "_c10d_functional_autograd")
# What each of these does is all in its arguments and its subgraphs.
_HIGHER_ORDER = """
    associative_scan autograd_function_apply cond hints_wrapper invoke_subgraph map_impl scan
    tag_activation_checkpoint while_loop while_loop_stack_output
"""
# Of a node's or a module's meta: what says where it came from, or follows from the rest.
_UNREAD_META = """
    backend_id creation_timestamp dynamo_compile_id dynamo_flat_name_to_original_fqn example_value
    from_node grapharg mutation_region_id nn_module_stack original_aten seq_nr source_fn_stack
    stack_trace torch_fn unbacked_bindings
"""
_SHAPE_FACTS = """
    backed_var_to_val var_to_range var_to_hint_override replacements divisible
"""
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
# Dynamo puts their functions in its graph, untraced. Their versions stand for their code.
_TRUSTED_PACKAGES = ("torch", "wick", "builtins", "math", "_operator", "einops")


# ---- The graph ----


def _function(function: Any) -> Any:
    module = getattr(function, "__module__", None) or ""
    package = module.partition(".")[0]
    code = getattr(function, "__code__", None)
    is_replaced = package == "torch" and code and not code.co_filename.startswith(_PYTORCH)
    if package not in _TRUSTED_PACKAGES or is_replaced:
        raise NotStored(f"it calls {function!r}, whose code is not in the graph")
    version = str(getattr(sys.modules[package], "__version__", ""))
    return module, function.__name__, function.__qualname__, version


def _is_opaque(op: Any) -> bool:
    """Whether tracing will run none of a custom operator's code but its rule for shapes."""
    made = torch._library.custom_ops._maybe_get_opdef(op) if isinstance(op, OpOverload) else None
    if made is None or made._torch_dispatch_fns or torch._C._is_any_autocast_enabled():
        return False
    return made._vmap_fn is None and (made._backward_fn is None or not torch.is_grad_enabled())


def _operator(op: Any) -> Any:
    if isinstance(op, HigherOrderOperator):
        if op.name() not in _HIGHER_ORDER.split():
            raise NotStored(f"it calls {op.name()}")
        return "higher_order", op.name()
    if str(op).partition(".")[0] in _OWN_NAMESPACES:
        return "operator", str(op)
    if not _is_opaque(op):
        raise NotStored(f"it calls {op}, whose code is traced but is not in the graph")
    effect = torch._higher_order_ops.effects._get_effect(op)
    return "operator", str(op._schema), list(map(str, op.tags)), str(effect)


def _described(value: Any) -> Any:
    """As lists of literals, whose repr is the same in every process."""
    if type(value) in _LITERALS:
        return value
    if isinstance(value, Node):
        return {"node": value.name}
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(_described, value)]
    if isinstance(value, dict):
        return ["dict", *map(_described, value.items())]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(repr(_described(x)) for x in value)]
    if isinstance(value, slice):
        return ["slice", *map(_described, (value.start, value.stop, value.step))]
    is_enumerator = isinstance(value, enum.Enum) or hasattr(type(value), "__members__")
    if isinstance(value, (*_NAMED, *SYMBOLIC)) or is_enumerator:
        return type(value).__name__, str(value)
    if isinstance(value, OpOverload | OpOverloadPacket | HigherOrderOperator):
        return _operator(value)
    raise NotStored(f"it holds a {type(value).__name__}")


def _layout(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return list(map(_layout, x))
    if not isinstance(x, Tensor):
        return _described(x)
    if x.layout != torch.strided or x.is_nested or x.is_quantized:
        raise NotStored("a tensor is not plain strided memory")
    return str((x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.requires_grad))


def _meta(meta: dict[str, Any]) -> Any:
    return _described({name: meta[name] for name in sorted(meta.keys() - _unread_meta())})


@functools.cache
def _unread_meta() -> frozenset[str]:
    return frozenset(_UNREAD_META.split())


def _takes_gradient(node: Node) -> bool:
    return any(x.requires_grad for x in tensors_in(dynamo_example(node)))


def _target(node: Node) -> Any:
    op = node.target
    if node.op == "call_module":
        raise NotStored("it calls a module, whose code is not in the graph")
    if isinstance(op, OpOverload) and op.namespace not in _OWN_NAMESPACES:
        # The graph may have turned gradients on for itself.
        with torch.set_grad_enabled(torch.is_grad_enabled() or _takes_gradient(node)):
            return _operator(op), _layout(dynamo_example(node))
    if isinstance(op, OpOverload | OpOverloadPacket | HigherOrderOperator):
        return _operator(op)
    is_wicks = str(getattr(op, "__module__", "")).startswith("wick.")
    if not is_wicks and op is not torch.autograd.function.FunctionCtx:
        try:
            check_node_safe(node)  # PyTorch knows which of its functions read global state.
        except BypassAOTAutogradCache:
            raise NotStored(f"it calls {op!r}, which may read global state") from None
    return op if isinstance(op, str) else _function(op)


def _graph(module: GraphModule) -> Iterator[Any]:
    attributes = [*module._modules, *module._parameters, *module._buffers]
    yield _meta(module.meta), attributes
    for node in module.graph.nodes:
        arguments = _described((node.args, node.kwargs))
        yield node.op, node.name, _target(node), arguments, _meta(node.meta)
        if node.op == "placeholder" and dynamo_example(node) is not None:
            yield _layout(dynamo_example(node))
        if node.op == "get_attr" and node.target not in attributes:
            raise NotStored("it holds a constant that is not an input")
    # No node names the subgraphs of saved-tensor hooks.
    for name, child in module.named_children():
        if not isinstance(child, GraphModule):
            raise NotStored("it holds a module, whose code is not in the graph")
        yield name, list(_graph(child))


# ---- Its inputs ----


def tensors_held_by(module: GraphModule) -> list[Tensor]:
    """Those whose addresses Dynamo guards, such as an optimizer's. They come before the inputs."""
    parameters = module.named_parameters(remove_duplicate=False)
    return [x for _, x in (*parameters, *module.named_buffers(remove_duplicate=False))]


def _inputs(inputs: Sequence[Any]) -> Iterator[Any]:
    first_sharer: dict[int, int] = {}
    for index, x in enumerate(inputs):
        if not isinstance(x, Tensor):
            yield _described(x)
            continue
        if type(x) not in (Tensor, torch.nn.Parameter):
            raise NotStored(f"an input is a {type(x).__name__}, whose code is not in the graph")
        yield type(x).__name__, _layout(x), x.is_leaf, x.is_inference(), x.is_conj(), x.is_neg()
        yield str(getattr(x, "grad_dtype", None)) if x.is_leaf else None
        owners = x.untyped_storage()._cdata, x._cdata, (x if x._base is None else x._base)._cdata
        yield [first_sharer.setdefault(owner, index) for owner in owners], x._base is None


def _symbols(shapes: Any) -> Iterator[Any]:
    """The passes choose by the sizes of the first call, and prove things from what is known."""
    for name in _SHAPE_FACTS.split():
        facts = getattr(shapes, name)
        yield sorted(map(str, facts.items() if isinstance(facts, dict) else facts))
    yield [str(x.expr) for x in shapes.guards]
    yield [str(x.expr) for each in shapes.deferred_runtime_asserts.values() for x in each]


# ---- The process ----


@functools.cache
def _code() -> Any:
    """wick's files are read, so that a version need not change for its programs to be dropped."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for path in (*sorted(package.rglob("*.py")), Path(_core.__file__)):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    pytorch = os.stat(os.path.join(_PYTORCH, "lib", "libtorch_python.so")).st_size
    return digest.hexdigest(), sys.version, torch.__version__, torch.version.git_version, pytorch


def _numbers_in(config: Any) -> Any:
    """Its other settings are folders, names and what to log."""
    settings = config.save_config_portable().items()
    return sorted((name, x) for name, x in settings if type(x) in (bool, int, float))


def _settings() -> Iterator[Any]:
    backends: Any = torch.backends
    cuda, cudnn = backends.cuda, backends.cudnn
    yield _described(sorted(autograd_config.get_config_copy().items()))
    yield _numbers_in(torch._dynamo.config), _numbers_in(torch._inductor.config)
    yield _numbers_in(torch.fx.experimental._config), torch.compiler.config.cache_key_tag
    yield sorted(x for x in os.environ.items() if x[0].startswith(("TORCH_", "PYTORCH_")))
    yield torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()
    yield torch._C._is_view_replay_enabled(), torch.is_autocast_cache_enabled()
    yield [(torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in ("cpu", "cuda")]
    yield (
        torch.get_deterministic_debug_mode(),
        torch._C._get_deterministic_fill_uninitialized_memory(),
    )
    yield cudnn.enabled, cudnn.benchmark, cudnn.deterministic, backends.mkldnn.enabled
    yield cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    yield cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()
    yield cuda.math_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()
    yield torch._C._get_sdp_priority_order(), backends.mha.get_fastpath_enabled()
    yield backends.opt_einsum.enabled, backends.opt_einsum.strategy, torch.get_num_threads()
    for mode in torch.overrides._get_current_function_mode_stack():
        if type(mode).__module__ != "torch.utils._device":
            raise NotStored(f"it is compiled under a {type(mode).__name__}")
        yield str(mode.device)


def _devices(module: GraphModule) -> Iterator[Any]:
    yield torch.backends.cpu.get_cpu_capability(), os.environ.get("WICK_CPU_ISA")
    values = map(dynamo_example, module.graph.nodes)
    for device in dict.fromkeys(x.device for x in values if isinstance(x, Tensor)):
        if device.type == "cuda":
            gpu = torch.cuda.get_device_properties(device)
            yield str(device), gpu.name, gpu.major, gpu.minor, gpu.multi_processor_count
            yield torch.cuda.current_device(), torch.backends.cudnn.version()
        elif device.type not in ("cpu", "meta"):
            raise NotStored(f"it runs on {device}")


def key_of(module: GraphModule, inputs: Sequence[Any], context: TracingContext) -> str:
    """Of Dynamo's graph, before any pass has changed it."""
    assert context.fake_mode is not None
    operands = [*tensors_held_by(module), *inputs]
    parts = _graph(module), _inputs(operands), _symbols(context.fake_mode.shape_env)
    facts = [_code(), *map(list, (*parts, _settings(), _devices(module)))]
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()
