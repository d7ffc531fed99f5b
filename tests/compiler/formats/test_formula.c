#include "describe.h"

#include "compiler/formats/scanner.h"
#include "compiler/graph/graph.h"
#include "support/base/text.h"

#include <string.h>

// The one result of a bare expression.
#define assert_means(source, expression)                                                           \
    assert_string_equal(strchr(describe_text(source), '=') + 1, expression)

static void precedence_is_pythons(void **state) {
    (void)state;
    assert_means("a + b * c - d", "sub(add(a, mul(b, c)), d)");
    assert_means("a / b // c % d", "remainder(floor_divide(div(a, b), c), d)");
    assert_means("-a ** -b ** c", "neg(pow(a, neg(pow(b, c))))");
    assert_means("-2 ** 2", "neg(pow(2, 2))");
    assert_means("a ** 2 * b", "mul(pow(a, 2), b)");
    assert_means("a | b ^ c & d", "bitwise_or(a, bitwise_xor(b, bitwise_and(c, d)))");
    assert_means("a & b << c + 1", "bitwise_and(a, bitwise_left_shift(b, add(c, 1)))");
    assert_means("a >> 1 >= b | c", "ge(bitwise_right_shift(a, 1), bitwise_or(b, c))");
    assert_means("~(a == b) != +c", "ne(bitwise_not(eq(a, b)), positive(c))");
    assert_means("(a < b) & (b <= c)", "bitwise_and(lt(a, b), le(b, c))");
}

static void literals_keep_their_kind(void **state) {
    (void)state;
    assert_reads("return 1, 1., .5, 1e-3, 1_000, 0xff, 0b11, 2j, -2j, True, None, 'a'",
                 "-> out0=1 out1=1.0 out2=0.5 out3=0.001 out4=1000 out5=255 out6=3 out7=0+2j "
                 "out8=-0-2j out9=True out10=None out11='a'");
    assert_means("x * +True", "mul(x, 1)");
    assert_means("x * -0.0", "mul(x, -0.0)");
    assert_means("x + -9223372036854775808", "add(x, -9223372036854775808)");
    assert_means("clamp(x, -inf, float('inf'))", "clamp(x, -inf, inf)");
    assert_means("clamp(x, math.e, torch.pi)", "clamp(x, 2.71828, 3.14159)");
    assert_means("9_223372036854775808", "add(mul(9, 1000000000000000000), 223372036854775808)");
    assert_refused("x + 0x8000000000000000", WICK_LIMIT, "column 5: this integer overflows");
    assert_refused("2x", WICK_MALFORMED, "a number runs into 'x'");
    assert_refused("float('one')", WICK_MALFORMED, "'one' is not a number");
}

static void free_names_are_inputs_in_order(void **state) {
    (void)state;
    assert_reads("w = lerp(b, a, t)", "b a t -> w=lerp(b, a, t)");
    assert_reads("x += y", "x y -> x=add_(x, y)");
    assert_reads("x = y * x", "y x -> x=mul(y, x)");
    assert_reads("y = mean(var) * mean + e * F - half",
                 "var mean e F half -> y=sub(add(mul(mean(var), mean), mul(e, F)), half)");
    assert_reads("pi = 3; math = x; y = math.sin() * pi", "x -> y=mul(sin(x), 3)");
}

static void results_are_returned_or_last_assigned(void **state) {
    (void)state;
    assert_reads("a = -x; b = a + 1", "x -> b=add(neg(x), 1)");
    assert_reads("a = -x\nreturn x + 1, a, a", "x -> out0=add(x, 1) a=neg(x) out2=neg(x)");
    assert_reads("return (out1, -x)", "out1 x -> out1=out1 out2=neg(x)");
    assert_reads("a, b = x, y; (a, b) = b, a", "x y -> a=y b=x");
    assert_reads("a, b = x.chunk(2)", "x -> a=getitem(chunk(x, 2), 0) b=getitem(chunk(x, 2), 1)");
    assert_reads("a = b = -x; return b", "x -> b=neg(x)");
    assert_reads("skip_if(flag); p.mul_(0.5)", "flag p ->");
    assert_reads("y = -x; p.zero_()", "x p -> y=neg(x)");
    assert_refused("a, b = x, y, z", WICK_MALFORMED, "cannot unpack 3 values into 2 names");
    assert_refused("y = x; p.mul(2)", WICK_MALFORMED, "column 8: this value is never used");
    assert_refused("return x\ny = x", WICK_MALFORMED, "line 2, column 1: nothing may follow");
}

static void every_update_is_in_place(void **state) {
    (void)state;
    assert_reads("x -= 1; x *= 2; x /= 3; x //= 4; x %= 5; x **= 6",
                 "x -> x=pow_(remainder_(floor_divide_(div_(mul_(sub_(x, 1), 2), 3), 4), 5), 6)");
    assert_reads("x &= 1; x |= 2; x ^= 3",
                 "x -> x=bitwise_xor_(bitwise_or_(bitwise_and_(x, 1), 2), 3)");
    assert_reads("x <<= 1; x >>= 2", "x -> x=bitwise_right_shift_(bitwise_left_shift_(x, 1), 2)");
    assert_means("F.relu(x, inplace=True)", "relu_(x)");
    assert_means("F.relu(x, inplace=False)", "relu(x)");
}

static void calls_take_pytorchs_spellings(void **state) {
    (void)state;
    assert_means("torch.nn.functional.gelu(x, approximate='tanh')", "gelu(x, 'tanh')");
    assert_means("torch.special.erf(wick.total(math.sqrt(x)))", "erf(total(sqrt(x)))");
    assert_means("x.sum(axis=(0, -1), keepdims=True,)", "sum(x, [0, -1], True)");
    assert_means("x.where(c, y)", "where(c, x, y)");
    assert_means("x.where(c, other=y)", "where(c, x, y)");
    assert_means("x.where(other=y, condition=c)", "where(c, x, y)");
    assert_means("x.half().byte().to(torch.long).to(bfloat16)", "to(to(to(to(x, 5), 0), 4), 15)");
    assert_means("x.to(y.dtype, device=y.device, memory_format=torch.channels_last)",
                 "to(x, dtype(y), memory_format=2)");
    assert_means("x.view(x.shape[0], x.ndim)", "view(x, [getitem(size(x), 0), dim(x)])");
    assert_means("x.T.mT.real", "real(transpose(numpy_T(x), -2, -1))");
    assert_means("x.max(1).indices", "getitem(max(x, 1), 1)");
    assert_means("torch.linalg.norm(x, 1, dim=-1)", "vector_norm(x, 1, -1)");
    assert_refused("torch.linalg.norm(x, 2)", WICK_UNSUPPORTED, "no matrix norms");
}

static void subscripts_become_lists(void **state) {
    (void)state;
    assert_means("x[-1]", "getitem(x, -1)");
    assert_means("x[..., :64]", "subscript(x, ['...', [None, 64, None]])");
    assert_means("x[:, None, 0]", "subscript(x, [[None, None, None], None, 0])");
    assert_means("x[n // 2::2]", "subscript(x, [[floor_divide(n, 2), None, 2]])");
    assert_refused("x[[0, 1, 2]]", WICK_UNSUPPORTED, "an index is an integer, a slice");
    assert_refused("x[]", WICK_MALFORMED, "expected an index");
    assert_refused("x[0] = y", WICK_UNSUPPORTED, "only names can be assigned to");
}

static void layout_does_not_matter(void **state) {
    (void)state;
    const char *const wanted = "x y -> b=mul(add(x, y), 2)";
    assert_reads("a = x + y; b = a * 2;", wanted);
    assert_reads("\n    # One\n    a = (x +  # two\n y)\n\n    b = a \\\n  * 2\n  ", wanted);
    assert_reads("a = x + y\n    c = a\n    b = c * 2", wanted);
    assert_reads("\xef\xbb\xbf"
                 "a = x + \\ \r\n y \t\r\nb = a * 2  \r\n",
                 wanted);
    assert_refused("  a = x\n    + y", WICK_MALFORMED, "line 2, column 5: the indentation changes");
    assert_refused("a = x\n    + y", WICK_MALFORMED, "line 2, column 5: this value is never used");
}

static void pasted_text_reads_as_it_looks(void **state) {
    (void)state;
    assert_reads("y\u00a0=\u2009a × b − c ÷ 2\u202f", "a b c -> y=sub(mul(a, b), div(c, 2))");
    assert_means("x * 1e–3 + x · −1", "add(mul(x, 0.001), mul(x, -1))");
    assert_means("(a ≤ b) & (a ≠ −∞)", "bitwise_and(le(a, b), ne(a, -inf))");
    assert_means("gelu(x, “tanh”) + gelu(x, ‘none’)", "add(gelu(x, 'tanh'), gelu(x))");
    assert_means("x[…, 0].ﬂoat()", "to(subscript(x, ['...', 0]), 6)");
    assert_means("maximum（a，b）", "maximum(a, b)");
    assert_reads("\ufeffa = s\u200bin(x)\u2060\n\ufeffb = a \\\u00a0\n * 2",
                 "x -> b=mul(sin(x), 2)");
    assert_reads("w = α * a + (1 − α) * β2 # “é”",
                 "α a β2 -> w=add(mul(α, a), mul(sub(1, α), β2))");

    const char *const wanted = "x -> b=mul(exp(x), 2)";
    assert_reads(" a = exp(x)\n\u00a0\u00a0\u00a0\u00a0c = a\n\tb = c * 2", wanted);
    assert_reads("```python\nimport numpy as np  # NumPy\nb = np.exp(x) * 2\n```\n", wanted);
    assert_reads(">>> import torch; a = torch.exp(x)\n>>> b = a * 2", wanted);
    assert_refused("import numpy as torch\ny = torch.var(x)", WICK_UNSUPPORTED, "'import'");
}

static void numpys_functions_keep_their_meaning(void **state) {
    (void)state;
    assert_means("numpy.power(np.mod(x, 2), np.pi)", "pow(remainder(x, 2), 3.14159)");
    assert_means("np.max(x, 1, keepdims=True)", "amax(x, 1, True)");
    assert_means("np.sign(x)", "minimum(sign(x), maximum(x, 1))");
    assert_means("np.std(x)", "std(x, correction=0)");
    assert_means("np.var(x, axis=0, ddof=1)", "var(x, 0, correction=1)");
    assert_means("np.clip(x, a_min=0, a_max=1).astype(np.float16)", "to(clamp(x, 0, 1), 5)");
    assert_means("np.linalg.norm(x[np.newaxis])", "vector_norm(subscript(x, [None]))");
    assert_means("nn.functional.relu(math.fabs(x))", "relu(abs(x))");
    assert_refused("np.split(x, 2)", WICK_UNSUPPORTED, "np.split is not a function that wick");
    assert_refused("np.add(x, y, z)", WICK_UNSUPPORTED, "keywords after its first 2");
    assert_refused("math.remainder(x, 2)", WICK_UNSUPPORTED, "rounds the quotient");
}

static void errors_give_place_and_cause(void **state) {
    (void)state;
    assert_refused(" # nothing\n", WICK_MALFORMED, "expected a formula");
    assert_refused("a = x\nb = a +\n", WICK_MALFORMED, "line 2, column 8: expected a value");
    assert_refused("y = 1 + frob(x + 1)", WICK_UNSUPPORTED,
                   "line 1, column 9: unknown operator 'frob'");
    assert_refused("y = x.sum(dims=1)", WICK_INVALID, "column 7: sum(input");
    assert_refused("y = lerp(x, z)", WICK_INVALID, "is missing 'weight'");
    assert_refused("y = sum(dim=1, x)", WICK_MALFORMED, "column 16: a positional argument follows");
    assert_refused("y = (x + 1", WICK_MALFORMED, "expected ',' or ')', but the text ends");
    assert_refused("y = x z", WICK_MALFORMED, "column 7: expected an operator");
    assert_refused("y = x² + 1", WICK_MALFORMED, "found '²' (U+00B2)");
    assert_refused("y = x \xd7 1", WICK_MALFORMED, "0xd7, which is not UTF-8");
    assert_refused("y = gelu(x, 'tanh)", WICK_MALFORMED, "column 13: this string is never closed");
    assert_refused("y = x.sum", WICK_MALFORMED, "write .sum()");
    assert_refused("y = x.to(torch.float8_e5m2fnuz)", WICK_UNSUPPORTED,
                   "torch.float8_e5m2fnuz is not");
    assert_refused("y = a < b < c", WICK_UNSUPPORTED, "column 11: comparisons cannot be chained");
    assert_refused("y = a and b", WICK_UNSUPPORTED, "column 7: 'and' cannot be used here: use &");
    assert_refused("y = a if c else b", WICK_UNSUPPORTED, "use where(");
    assert_refused("y = a @ b", WICK_UNSUPPORTED, "no matrix product");
    assert_refused("None = x", WICK_MALFORMED, "cannot assign to None");
    wick_graph *graph;
    assert_fails(wick_graph_parse("y = x\n\0+ 1", 10, &graph), WICK_MALFORMED,
                 "line 2, column 1: a NUL");
    assert_fails(wick_graph_parse(NULL, 0, &graph), WICK_INVALID, "NULL");
}

static void nodes_know_their_line(void **state) {
    (void)state;
    const char *source = "a = x\n\nb = sin(\n  cos(a))";
    wick_graph *graph;
    assert_ok(wick_graph_parse(source, strlen(source), &graph));
    const graph_node *sine = &graph->nodes[graph->results[0].value];
    assert_int_equal(sine->line, 3);
    assert_int_equal(graph->nodes[sine->operands[0]].line, 4);
    wick_graph_destroy(graph);
}

static wick_status parse_repeated(const char *before, size_t count, const char *after) {
    text source = {0};
    for (size_t i = 0; i < count; i++) text_append(&source, before, strlen(before));
    text_append(&source, "x", 1);
    for (size_t i = 0; i < count; i++) text_append(&source, after, strlen(after));
    const wick_status status = try_parse(source.data);
    text_release(&source);
    return status;
}

static void limits_are_enforced(void **state) {
    (void)state;
    assert_ok(parse_repeated("(", SOURCE_MAX_NESTING - 1, ")"));
    assert_fails(parse_repeated("(", SOURCE_MAX_NESTING, ")"), WICK_LIMIT, "more than 200 deep");
    static const char *const openings[] = {"[", "-", "x**", "sin(", "x[", "x.add(", "a="};
    for (size_t i = 0; i < sizeof openings / sizeof *openings; i++)
        assert_fails(parse_repeated(openings[i], 100000, ""), WICK_LIMIT, "more than 200 deep");
    assert_ok(parse_repeated("x*", 10000, ""));
    assert_fails(parse_repeated("x*", 100000, ""), WICK_LIMIT, "at most 65536 values");
    assert_fails(parse_repeated("x,", 100000, ""), WICK_LIMIT, "at most 1024 items");
    assert_fails(parse_repeated("y=x;", 100000, ""), WICK_LIMIT, "at most 65536 statements");
    assert_fails(parse_repeated("x", 1000, ""), WICK_LIMIT, "at most 256 characters");
    assert_fails(parse_repeated("    ", SOURCE_MAX_BYTES / 4, ""), WICK_LIMIT, "at most 16 MB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(precedence_is_pythons),
        cmocka_unit_test(literals_keep_their_kind),
        cmocka_unit_test(free_names_are_inputs_in_order),
        cmocka_unit_test(results_are_returned_or_last_assigned),
        cmocka_unit_test(every_update_is_in_place),
        cmocka_unit_test(calls_take_pytorchs_spellings),
        cmocka_unit_test(subscripts_become_lists),
        cmocka_unit_test(layout_does_not_matter),
        cmocka_unit_test(pasted_text_reads_as_it_looks),
        cmocka_unit_test(numpys_functions_keep_their_meaning),
        cmocka_unit_test(errors_give_place_and_cause),
        cmocka_unit_test(nodes_know_their_line),
        cmocka_unit_test(limits_are_enforced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
