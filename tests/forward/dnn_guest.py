"""Programs for cuDNN's backend API that start quickly, since they need no PyTorch.

The arguments are cuDNN's header, a function's name, and its numbers. Each prints all that it is
told, so that two runs can be compared.
"""

import ctypes
import math
import random
import re
import sys
from ctypes import byref, c_int64, c_void_p
from pathlib import Path

ROWS = re.findall(r"CUDNN_(\w+)(?: CUDNN_DEPRECATED_ENUM)? += (\d+)", Path(sys.argv[1]).read_text())
CODES = {name: int(value) for name, value in ROWS}
ELEMENTS = {"INT64": c_int64, "FLOAT": ctypes.c_float, "DOUBLE": ctypes.c_double}
ELEMENTS |= dict.fromkeys(["BACKEND_DESCRIPTOR", "HANDLE", "VOID_PTR"], c_void_p)
ELEMENTS["BOOLEAN"] = ctypes.c_bool
PART = "BACKEND_DESCRIPTOR"
OPERATIONS = [
    ("FORWARD", "FORWARD", "X W Y"),
    ("BACKWARD_DATA", "BWD_DATA", "DX W DY"),
    ("BACKWARD_FILTER", "BWD_FILTER", "X DW DY"),
]
dnn, runtime = ctypes.CDLL("libcudnn.so.9"), ctypes.CDLL("libcudart.so.13")


def array(kind, values):
    return (ELEMENTS.get(kind, ctypes.c_int) * len(values))(*values)


def create(name):
    own = c_void_p()
    assert dnn.cudnnBackendCreateDescriptor(CODES[f"BACKEND_{name}_DESCRIPTOR"], byref(own)) == 0
    return own


def attribute(name, kind, count):
    return CODES[f"ATTR_{name}"], CODES[f"TYPE_{kind}"], c_int64(count)


def make(name, settings):
    """Gives the descriptor, or None if it could not be finalized."""
    own = create(name)
    statuses = [
        dnn.cudnnBackendSetAttribute(own, *attribute(key, kind, len(values)), array(kind, values))
        for key, kind, values in settings
    ]
    status = dnn.cudnnBackendFinalize(own)
    print(name, statuses, status)
    return None if status else own


def get(source, name, kind, room):
    count, values = c_int64(), array(kind, room)
    status = dnn.cudnnBackendGetAttribute(
        source, *attribute(name, kind, len(room)), byref(count), values if room else None
    )
    print(name, status, count.value, *([] if kind == PART else values))
    return room[: count.value] if kind == PART and room else list(values) or count.value


def tensor_settings(sizes, uid, dtype=0, alignment=16, strides=None):
    strides = strides or [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return [
        ("TENSOR_DATA_TYPE", "DATA_TYPE", [dtype]),
        ("TENSOR_DIMENSIONS", "INT64", sizes),
        ("TENSOR_STRIDES", "INT64", strides),
        ("TENSOR_UNIQUE_ID", "INT64", [uid]),
        ("TENSOR_BYTE_ALIGNMENT", "INT64", [alignment]),
    ]


def convolution_settings(before, after, steps, dilations):
    return [
        ("CONVOLUTION_COMP_TYPE", "DATA_TYPE", [0]),
        ("CONVOLUTION_CONV_MODE", "CONVOLUTION_MODE", [1]),
        ("CONVOLUTION_SPATIAL_DIMS", "INT64", [len(steps)]),
        ("CONVOLUTION_PRE_PADDINGS", "INT64", before),
        ("CONVOLUTION_POST_PADDINGS", "INT64", after),
        ("CONVOLUTION_FILTER_STRIDES", "INT64", steps),
        ("CONVOLUTION_DILATIONS", "INT64", dilations),
    ]


def operation(kind, parts, alter=list):
    name, prefix, roles = OPERATIONS[kind]
    prefix = f"OPERATION_CONVOLUTION_{prefix}_"
    roles = [*roles.split(), "CONV_DESC"]
    settings = [(prefix + role, PART, [part]) for role, part in zip(roles, parts, strict=True)]
    settings += [(prefix + "ALPHA", "FLOAT", [1]), (prefix + "BETA", "FLOAT", [0])]
    return make(f"OPERATION_CONVOLUTION_{name}", alter(settings))


def fused_operations(tensors, alter):
    """Two of those that attention is made of. Their tensors seldom agree."""
    modes = [("POINTWISE_MODE", "POINTWISE_MODE", [0]), ("POINTWISE_MATH_PREC", "DATA_TYPE", [0])]
    for name, settings, roles in [
        ("POINTWISE", modes, "PW_DESCRIPTOR XDESC BDESC YDESC"),
        ("MATMUL", [("MATMUL_COMP_TYPE", "DATA_TYPE", [0])], "DESC ADESC BDESC CDESC"),
    ]:
        pairs = zip(roles.split(), [make(name, settings), *tensors], strict=True)
        make(f"OPERATION_{name}", alter([(f"OPERATION_{name}_{a}", PART, [b]) for a, b in pairs]))


def random_convolutions(seed, count):
    """Most are sound, and the rest differ from a sound one by little."""
    draw = random.Random(seed)

    def alter(settings):
        settings = draw.sample(settings, len(settings))
        if draw.random() < 0.8:
            return settings
        name, kind, values = settings.pop()
        changed = list(values)
        if kind != PART:
            at = draw.randrange(len(values))
            near = [values[at] + 1, values[at] - 1, 2 * values[at], *range(-1, 12)]
            # The real library crashes on a negative enumerator.
            far = [2**15, 2**31 - 1, 2**31]
            changed[at] = draw.choice(near + far) if kind == "INT64" else abs(draw.choice(near))
        ways = [[changed]] * 6 + [[], [values, changed], [values[1:]], [values + values[:1]]]
        return settings + [(name, kind, each) for each in draw.choice(ways)]

    def any_layout(sizes):
        order, strides, step = draw.sample(range(len(sizes)), len(sizes)), list(sizes), 1
        for axis in order:
            is_free = sizes[axis] == 1 and draw.random() < 0.3
            strides[axis] = draw.randint(1, 3000) if is_free else step
            step *= sizes[axis]
        return strides

    def numbers(rank, *choices):
        return [draw.choice(choices) for _ in range(rank)]

    for _ in range(count):
        rank, groups, batch = draw.choice([2, 2, 3]), draw.choice([1, 1, 2, 6]), draw.randint(1, 3)
        before, after = numbers(rank, 0, 1, 3, 40), numbers(rank, 0, 1, 3)
        steps, dilations = numbers(rank, 1, 1, 2, 9), numbers(rank, 1, 1, 2, 5)
        image, window = numbers(rank, 1, 7, 30, 224), numbers(rank, 1, 1, 3, 7)
        axes = zip(image, window, before, after, steps, dilations, strict=True)
        result = [(x + a + b - (w - 1) * d - 1) // step + 1 for x, w, a, b, step, d in axes]
        inputs, outputs = draw.randint(1, 4), groups * draw.randint(1, 4)
        shapes = (
            [batch, groups * inputs, *image],
            [outputs, inputs, *window],
            [batch, outputs, *result],
        )
        dtype, parts = draw.choice([0, 1, 2, 9]), []
        for uid, sizes in enumerate(shapes):
            alignment = draw.choice([4, 8, 16, 32, 256])
            settings = tensor_settings(sizes, uid, dtype, alignment, any_layout(sizes))
            for flag in ("TENSOR_IS_VIRTUAL", "TENSOR_IS_BY_VALUE"):
                settings += [(flag, "BOOLEAN", [draw.random() < 0.1])] * draw.randint(0, 1)
            parts.append(make("TENSOR", alter(settings)))
        parts.append(
            make("CONVOLUTION", alter(convolution_settings(before, after, steps, dilations)))
        )
        if all(parts):
            operation(draw.randrange(len(OPERATIONS)), parts, alter)
            fused_operations(draw.choices(parts[:3], k=3), alter)


def allocate(size):
    memory = c_void_p()
    assert runtime.cudaMalloc(byref(memory), c_int64(size)) == 0
    return memory


def run_plan(handle, plan):
    (size,) = get(plan, "EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", [0])
    settings = [
        ("VARIANT_PACK_UNIQUE_IDS", "INT64", [0, 1, 2]),
        ("VARIANT_PACK_DATA_POINTERS", "VOID_PTR", [allocate(16)] * 3),
        ("VARIANT_PACK_WORKSPACE", "VOID_PTR", [allocate(size)]),
    ]
    status = dnn.cudnnBackendExecute(handle, plan, make("VARIANT_PACK", settings))
    print("executed", status)
    return status


def convolve(handle, kind, channels, banned_note):
    shapes = [2, channels, 8, 8], [4, channels, 1, 1], [2, 4, 8, 8]
    parts = [make("TENSOR", tensor_settings(sizes, uid)) for uid, sizes in enumerate(shapes)]
    parts.append(make("CONVOLUTION", convolution_settings([0, 0], [0, 0], [1, 1], [1, 1])))
    settings = [("OPERATIONGRAPH_OPS", PART, [operation(kind, parts)])]
    graph = make("OPERATIONGRAPH", [*settings, ("OPERATIONGRAPH_HANDLE", "HANDLE", [handle])])
    settings = [
        ("ENGINEHEUR_OPERATION_GRAPH", PART, [graph]),
        ("ENGINEHEUR_MODE", "HEUR_MODE", [0]),
    ]
    heuristics = make("ENGINEHEUR", settings)
    room = [create("ENGINECFG") for _ in range(get(heuristics, "ENGINEHEUR_RESULTS", PART, []))]
    allowed = []
    for config in get(heuristics, "ENGINEHEUR_RESULTS", PART, room):
        (engine,) = get(config, "ENGINECFG_ENGINE", PART, [create("ENGINE")])
        if banned_note not in get(engine, "ENGINE_NUMERICAL_NOTE", "NUMERICAL_NOTE", [99] * 8):
            allowed.append(config)
    for config in allowed:
        settings = [("EXECUTION_PLAN_ENGINE_CONFIG", PART, [config])]
        plan = make("EXECUTION_PLAN", [*settings, ("EXECUTION_PLAN_HANDLE", "HANDLE", [handle])])
        if plan and run_plan(handle, plan) == 0:
            return
        words = ctypes.create_string_buffer(100)
        dnn.cudnnGetLastErrorString(words, c_int64(len(words)))
        print(words.value)


def train(first, last, is_deterministic=False, held_megabytes=0):
    """A layer for each count of channels, and then their gradients."""
    handle = c_void_p()
    assert dnn.cudnnCreate(byref(handle)) == 0
    allocate(held_megabytes << 20)
    layers = range(first, last + 1)
    calls = [(0, x) for x in layers] + [(kind, x) for x in reversed(layers) for kind in (1, 2)]
    banned = CODES["NUMERICAL_NOTE_NONDETERMINISTIC"] if is_deterministic else None
    for kind, channels in calls:
        convolve(handle, kind, channels, banned)
    print("synchronised", runtime.cudaDeviceSynchronize())


if __name__ == "__main__":
    globals()[sys.argv[2]](*map(int, sys.argv[3:]))
