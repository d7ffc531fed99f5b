#include "describe.h"

#include "compiler/formats/parse.h"
#include "compiler/graph/graph.h"

#include <stdio.h>
#include <string.h>

// A graph that returns %y, after `nodes`. Those are on line 2.
static const char *graph_of(const char *nodes) {
    static char source[1024];
    snprintf(source, sizeof source,
             "graph(%%x : Tensor, %%a : Tensor, %%i : int, %%j : int, %%b : bool, %%c : bool, "
             "%%n : NoneType, %%d : Device):\n  %s\n  return (%%y)\n",
             nodes);
    return source;
}

static const char *graph_taking(const char *type) {
    static char source[1024];
    snprintf(source, sizeof source, "graph(%%x : %s):\n  return (%%x)\n", type);
    return source;
}

#define assert_gives(nodes, results)                                                               \
    assert_string_equal(strstr(describe_text(graph_of(nodes)), "-> ") + 3, results)
#define assert_constant(type, value, wanted)                                                       \
    assert_gives("%y : " type " = prim::Constant[value=" value "]()", "y=" wanted)
#define assert_maps(call, wanted) assert_gives("%y : Tensor = " call, "y=" wanted)

static void assert_prints(const char *ir, const char *wanted, wick_status status) {
    const source_text source = {.data = ir, .length = strlen(ir)};
    text clean = {0};
    wick_graph *graph;
    assert_int_equal(parse_graph(&source, LANGUAGE_IR, &clean, &graph), status);
    assert_string_equal(clean.data, wanted);
    wick_graph_destroy(graph);
    text_release(&clean);
}

static declared_type declared_as(const char *type) {
    const char *source = graph_taking(type);
    wick_graph *graph;
    assert_ok(wick_graph_parse(source, strlen(source), &graph));
    const declared_type declared = graph->inputs[0].declared;
    wick_graph_destroy(graph);
    return declared;
}

static void inputs_keep_their_types(void **state) {
    (void)state;
    declared_type type = declared_as("Half(2, 3, strides=[1, 2], requires_grad=0, device=cuda:0)");
    assert_true(type.kind == DECLARED_TENSOR && type.dtype == DTYPE_F16 && type.rank == 2);
    assert_true(type.sizes[1] == 3 && type.has_strides && type.strides[1] == 2);
    type = declared_as("Float(*, SS(-2), 4, strides=[*, 4, 1], device=cpu)");
    assert_true(type.rank == 3 && type.sizes[0] == -1 && type.sizes[1] == -1 && !type.has_strides);
    assert_int_equal(declared_as("Double(requires_grad=0, device=cpu)").rank, 0);
    type = declared_as("Tensor");
    assert_true(type.kind == DECLARED_TENSOR && type.dtype == DTYPE_UNKNOWN && type.rank == -1);
    type = declared_as("int");
    assert_true(type.kind == DECLARED_SCALAR && type.scalar_kind == WICK_INT);
    assert_int_equal(declared_as("Float(2)?").kind, DECLARED_ANY);
}

static void bad_types_are_named(void **state) {
    (void)state;
    assert_refused(graph_taking("[]"), WICK_MALFORMED, "a list type's element type is missing");
    assert_refused(graph_taking("List[]"), WICK_MALFORMED, "a list type's element type is missing");
    assert_refused(graph_taking("(int, )"), WICK_MALFORMED,
                   "a tuple type's element type is missing");
    assert_refused(graph_taking("Tuple"), WICK_MALFORMED, "a tuple type's element type is missing");
    assert_refused(graph_taking("Tensro"), WICK_MALFORMED, "column 12: unknown type 'Tensro'");
    assert_refused(graph_taking("Float8_e5m2fnuz(3)"), WICK_UNSUPPORTED,
                   "%x has the dtype Float8_e5m2fnuz");
    assert_refused(graph_taking("Float(2, 3, strides=[1])"), WICK_MALFORMED,
                   "1 strides for 2 sizes");
    assert_refused(graph_taking("Float(-2)"), WICK_MALFORMED, "expected a size");
    assert_refused(graph_taking("Float(4294967296, 4294967296)"), WICK_LIMIT, "overflows");
    assert_refused(graph_taking("Float(3, strides=[4611686018427387904])"), WICK_LIMIT,
                   "overflows");
    assert_refused(graph_taking("Float(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), WICK_LIMIT, "16 dim");
    char deep[300] = {0};
    memset(deep, '(', sizeof deep - 1);
    assert_refused(graph_taking(deep), WICK_LIMIT, "more than 200 deep");
}

static void constants_follow_their_type(void **state) {
    (void)state;
    assert_constant("bool", "1", "True");
    assert_constant("int", "-9223372036854775808", "-9223372036854775808");
    assert_constant("float", "3.", "3.0");
    assert_constant("float", "3", "3.0");
    assert_constant("float", "-inf", "-inf");
    assert_constant("float", "-nan", "nan");
    assert_constant("float", "9.9999999999999998e-13", "1e-12");
    assert_constant("complex", "1.-2.j", "1-2j");
    assert_constant("str", "\"a], # b\"", "'a], # b'");
    assert_gives("%y : NoneType = prim::Constant()", "y=None");
    assert_gives("%s : int[] = prim::Constant[value=[2, -1]]() %y : Tensor = aten::view(%x, %s)",
                 "y=view(x, [2, -1])");
    assert_gives("%s : int[] = prim::Constant[value=annotate(List[int], [])]()\n"
                 "%y : Tensor = aten::view(%x, %s)",
                 "y=view(x, [])");
    assert_refused(graph_of("%y : int = prim::Constant[value=1.5]()"), WICK_MALFORMED,
                   "line 2, column 3: '1.5' is not a constant of type int");
}

static void overloads_are_reordered(void **state) {
    (void)state;
    assert_maps("aten::add(%x, %a, %i)", "add(x, a, i)");
    assert_maps("aten::relu_(%x)", "relu_(x)");
    assert_maps("aten::__and__(%x, %a)", "bitwise_and(x, a)");
    assert_maps("aten::to(%x, %i, %b, %c, %j)", "to(x, i, c, j)");
    assert_maps("aten::to(%x, %d, %i, %b, %c)", "to(x, i, c)");
    assert_maps("aten::to(%x, %d, %i, %b, %c, %j)", "to(x, i, c, j)");
    assert_maps("aten::to(%x, %i, %n, %d, %n, %b, %c, %j)", "to(x, i, c, j)");
    assert_maps("aten::_to_copy(%x, %i, %n, %d, %n, %b, %j)", "to(x, i, True, j)");
    assert_maps("aten::sum(%x, %i)", "sum(x, dtype=i)");
    assert_maps("aten::max(%x, %a)", "maximum(x, a)");
    assert_maps("aten::var(%x, %i, %b, %c)", "var(x, i, b, c)");
    assert_maps("aten::var(%x, %i, %j, %c)", "var(x, i, keepdim=c, correction=j)");
    assert_maps("aten::expand(%x, %i, %b)", "expand(x, i, b)");
    assert_maps("aten::arange(%j, %i, %n, %d, %n)", "arange(j, dtype=i)");
    assert_maps("aten::batch_norm(%x, %a, %n, %i, %j, %b, %c, %d, %b)",
                "batch_norm(x, i, j, a, n, b, c, d)");
    assert_maps("prim::NumToTensor(%i)", "scalar_tensor(i, 4)");
    assert_gives("%y : Half(2) = aten::_autocast_to_reduced_precision(%x, %b, %c, %i, %j)",
                 "y=to(x, 5)");
    assert_maps("aten::view(%x, %i)", "view_dtype(x, i)");
    assert_refused(graph_of("%y : Tensor = aten::dropout(%x, %i, %b)"), WICK_UNSUPPORTED, "train");
}

static void several_outputs_come_apart(void **state) {
    (void)state;
    assert_gives("%z : Tensor, %y : Tensor = prim::ConstantChunk[chunks=2, dim=-1](%x)",
                 "y=getitem(chunk(x, 2, -1), 1)");
    assert_gives("%l : Tensor[] = aten::split(%x, %i, %j)\n%y : Tensor = prim::ListUnpack(%l)",
                 "y=getitem(split(x, i, j), 0)");
    assert_gives("%y : (Tensor, Tensor) = prim::TupleConstruct(%a, %x)", "out0=a out1=x");
    assert_reads("graph(%x.1 : Tensor):\n  return (%x.1, %x.1)", "x.1 -> x.1=x.1 out1=x.1");
}

static void printing_drops_scopes_and_lifts_tensors(void **state) {
    (void)state;
    const char *const clean = "graph(%x.1 : Float(*, 2, requires_grad=0, device=cuda:0),\n"
                              "      %w : Float(2, strides=[1], device=cpu),\n"
                              "      %v : Long(2)):\n"
                              "  %y : Tensor = aten::mm(%x.1, %w)\n"
                              "  %z : (int[], Tensor?) = my::op[a=[1, 2], b=\"#\"](%y, %v)\n"
                              "  return (%y, %z)\n";
    assert_prints("\xef\xbb\xbfgraph(%x.1 : Float(SS(-2), 2, strides=[*, 1], requires_grad=0, "
                  "device=cuda:0)):  \r\n"
                  "  %w : Float(2, strides=[1], device=cpu) = prim::Constant[value=<Tensor>]()\r\n"
                  "  %v : Long(2) = prim::Constant[value= 1  2 [ CPULongType{2} ]]() # a.py:1:0\r\n"
                  "  %y : Tensor = aten::mm(%x.1, %w), scope: __module.a/__module.b # a.py:2:0\r\n"
                  "  %z : (List[int], Tensor?) = my::op[a=[1, 2], b=\"#\"](%y, %v), scope: a\r\n"
                  "  return (%y, %z)\r\n",
                  clean, WICK_UNSUPPORTED);
    assert_prints(clean, clean, WICK_UNSUPPORTED);
}

static void one_element_constants_keep_their_data(void **state) {
    (void)state;
    assert_constant("Double(requires_grad=0, device=cpu)", "{-2.5}", "scalar_tensor(-2.5, 7)");
    assert_constant("Long(1, 1, strides=[1, 1], device=cuda:0)", "{3}", "full([1, 1], 3, 4)");
    assert_reads("graph(%x : Tensor):\n  %c : Tensor = prim::Constant[value={2}]()\n  return (%c)",
                 "x c -> c=c");
}

static void errors_give_place_and_cause(void **state) {
    (void)state;
    assert_refused(graph_of("%y : Tensor = aten::mm(%x, %a)"), WICK_UNSUPPORTED,
                   "line 2, column 3: unknown operator 'aten::mm'");
    assert_refused(graph_of("%y : Tensor = other::neg(%x)"), WICK_UNSUPPORTED, "'other::neg'");
    assert_refused(graph_of("%y : Tensor = aten::neg(%y)"), WICK_MALFORMED, "%y is not defined");
    assert_refused(graph_of("%x : Tensor = aten::neg(%a)"), WICK_MALFORMED, "%x is defined twice");
    assert_refused(graph_of("%y : Tensor = aten::neg(%x, %a)"), WICK_INVALID, "too many arguments");
    assert_refused(graph_of("%y : Tensor = prim::If(%b)"), WICK_UNSUPPORTED, "no control flow");
    assert_refused(graph_of("%y : Tensor = prim::ListUnpack()"), WICK_MALFORMED,
                   "takes 1 operands");
    assert_refused(graph_of("%y : Tensor = prim::ConstantChunk[dim=0](%x)"), WICK_MALFORMED,
                   "needs an integer 'chunks'");
    assert_refused("graph(%x : Tensor):\n", WICK_MALFORMED, "expected a node or 'return'");
    assert_refused("graph():\n  return ()\ngraph():", WICK_MALFORMED, "line 3, column 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inputs_keep_their_types),
        cmocka_unit_test(bad_types_are_named),
        cmocka_unit_test(constants_follow_their_type),
        cmocka_unit_test(overloads_are_reordered),
        cmocka_unit_test(several_outputs_come_apart),
        cmocka_unit_test(printing_drops_scopes_and_lifts_tensors),
        cmocka_unit_test(one_element_constants_keep_their_data),
        cmocka_unit_test(errors_give_place_and_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
