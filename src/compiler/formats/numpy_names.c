// NumPy's functions, as operators. Only those that mean the same as one of PyTorch's are known.
#include "compiler/formats/torch_names.h"

#include "compiler/graph/spellings.h"
#include "support/base/numbers.h"

// The functions that wick knows, by how many of their first parameters are also PyTorch's. The next
// is most often `out`. Those that wick calls something else are in spellings.def too.
static const char *const functions[] = {
    [1] =
        "abs absolute negative positive sign square sqrt exp exp2 expm1 log log2 log10 log1p sin "
        "cos tan arcsin arccos arctan asin acos atan sinh cosh tanh arcsinh arccosh arctanh asinh "
        "acosh atanh sinc floor ceil trunc fix deg2rad rad2deg isnan isinf isposinf isneginf "
        "isfinite signbit logical_not bitwise_not conj real imag nan_to_num fabs rint radians "
        "degrees invert conjugate copy ravel",
    [2] =
        "add subtract multiply divide true_divide floor_divide remainder fmod pow maximum minimum "
        "fmax fmin copysign hypot arctan2 atan2 logaddexp less less_equal greater greater_equal "
        "not_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor round "
        "zeros_like ones_like sum prod mean amax amin argmax argmin any all var std squeeze "
        "reshape broadcast_to concatenate concat stack power mod equal around left_shift "
        "right_shift max min expand_dims cumsum cumprod take",
    [3] = "clip where swapaxes full_like take_along_axis",
};

// Renames NumPy's keywords. Gives whether one of them is a variance's correction.
static bool rename_keywords(operand_list *operands) {
    bool has_correction = false;
    for (size_t i = 0; i < operands->count; i++) {
        const char **keyword = &operands->keywords[i];
        if (!*keyword) continue;
        if (is_one_of(*keyword, "a_min a_max")) *keyword += strlen("a_");
        if (is_one_of(*keyword, "ddof correction")) {
            *keyword = "correction";
            has_correction = true;
        }
    }
    return has_correction;
}

const char *numpy_function(emitter *out, const char *name, operand_list *operands) {
    size_t most = 1;
    while (most < COUNT_OF(functions) && !is_one_of(name, functions[most])) most++;
    if (most == COUNT_OF(functions))
        EMITTER_REFUSE(out, WICK_UNSUPPORTED,
                       "np.%s is not a function that wick knows; try PyTorch's name for it", name);
    if (operands->count > most && !operands->keywords[most])
        EMITTER_REFUSE(out, WICK_UNSUPPORTED, "np.%s takes keywords after its first %zu argument%s",
                       name, most, most == 1 ? "" : "s");
    // By default, NumPy divides a variance by n, and PyTorch by n - 1.
    if (!rename_keywords(operands) && is_one_of(name, "var std"))
        operands_add(out, operands, "correction", emit_int(out, 0));
    return spelling_ours(SPELLING_NUMPY, name);
}
