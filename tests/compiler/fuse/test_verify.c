// Each verifier accepts what the compiler makes, and says what is wrong once that is broken.
#include "compiler/fuse/show/verify.h"
#include "example.h"
#include "testing.h"

#include <string.h>

static const char norm[] = "input x: float32[8, 100]\n"
                           "input eps: float\n"
                           "y = x / ((x * x).sum(-1, keepdim=True) + eps)";
static const char join[] = "input a: float32[8, 10]\n"
                           "input b: float32[8, 6]\n"
                           "y = cat([a, b], 1)";
static const char update[] = "input x: float32[8, 100]\n"
                             "x /= x.sum(-1, keepdim=True)";
static const char list_total[] = "input x: list of float32[100]\n"
                                 "y = x / total(x)";
static const char pixels[] = "input x: float32[64, 3]\n"
                             "y = x.T.contiguous()";
static const char picks[] = "input x: float32[5, 7]\n"
                            "input at: int64[7, 2]\n"
                            "y = gather(x.T, 1, at)";
static const char segments[] = "input rows: float32[200, 16]\n"
                               "input at: int64[200]\n"
                               "y = zeros(100, 16).index_add(0, at, rows)";
static const char few_rows[] = "input x: float32[100, 16]\n"
                               "input at: int64[2]\n"
                               "x.index_fill_(0, at, 1)";
static const char scan[] = "input x: float32[100, 50]\n"
                           "y = x.cumsum(1)";
// Stage 0 stores two temporaries, and stage 1 loads both.
static const char staged[] = "input x: float32[1000000]\n"
                             "y = (x - x.amax()) / x.sum()";

static wick_status graph_of(const example *e) {
    return verify_graph(&e->call);
}

static wick_status expressions_of(const example *e) {
    return verify_expressions(&e->call, e->source);
}

static wick_status first_program_of(const example *e) {
    return verify_program(e->made->tasks[0].code);
}

static wick_status tasks_of(const example *e) {
    return verify_tasks(&e->call, e->made);
}

// `damage` is a statement that changes `e`, the example.
#define assert_rejected(verify, description, damage, words)                                        \
    do {                                                                                           \
        example *e = example_create(description, FOR_CPU);                                         \
        assert_ok(verify(e));                                                                      \
        damage;                                                                                    \
        assert_fails(verify(e), WICK_DEVICE_FAULT, words);                                         \
        example_destroy(e);                                                                        \
    } while (0)

// These find the first part of a kind, and let the test write to it.

static graph_node *node(example *e, graph_node_kind kind) {
    graph_node *found = e->graph->nodes;
    while (found->kind != kind) found++;
    return found;
}

static expr *expression(example *e, expr_kind kind) {
    expr **found = e->source->pool.all;
    while ((*found)->kind != kind) found++;
    return *found;
}

static program *code(example *e) {
    return (program *)e->made->tasks[0].code;
}

static instruction *step(example *e, instruction_code kind) {
    instruction *found = code(e)->instructions;
    while (found->code != kind) found++;
    return found;
}

static address *pointer(example *e, instruction_code kind) {
    return (address *)&e->made->tasks[0].pointers[step(e, kind)->slot];
}

static int64_t *strides(example *e, instruction_code kind) {
    return (int64_t *)&e->made->tasks[0].strides[step(e, kind)->pattern * code(e)->rank];
}

static void broken_graphs_are_rejected(void **state) {
    (void)state;
    assert_rejected(graph_of, norm, *(wick_value *)node(e, GRAPH_OP)->operands = 1,
                    "%1: operand 0 is not defined before it");
    assert_rejected(graph_of, norm, node(e, GRAPH_OP)->operand_count--,
                    "mul takes 2 operands, but has 1");
    assert_rejected(graph_of, norm, node(e, GRAPH_OP)->op = OP_COUNT, "there is no operator");
    assert_rejected(graph_of, norm, node(e, GRAPH_SCALAR)->in_place = true, "only an operator");
    assert_rejected(graph_of, norm, node(e, GRAPH_INPUT)->input = 1, "not the value of input 1");
    assert_rejected(graph_of, norm, e->graph->results[0].value = -1,
                    "'y': its value is not in the graph");
    assert_rejected(graph_of, norm, e->arguments[0].same_as = 2, "not its first name");
    assert_rejected(graph_of, norm, e->arguments[0].per_position = true, "in a call with none");
    assert_rejected(graph_of, norm, e->layouts[0].shape[0] = -8, "the shape [-8, 100]");
}

static void broken_expressions_are_rejected(void **state) {
    (void)state;
    assert_rejected(expressions_of, norm,
                    expression(e, EXPR_PRIMITIVE)->operands[0] = expression(e, EXPR_REDUCE),
                    "operand 0 is not defined before it");
    assert_rejected(expressions_of, norm, expression(e, EXPR_PRIMITIVE)->op = PRIM_neg,
                    "neg takes 1 operands, but has 2");
    assert_rejected(expressions_of, norm, expression(e, EXPR_PRIMITIVE)->op = PRIM_bit_or,
                    "bit_or does not take f32");
    assert_rejected(expressions_of, norm, expression(e, EXPR_PRIMITIVE)->type = TYPE_F64,
                    "mul of f32 does not give f64");
    assert_rejected(expressions_of, norm, expression(e, EXPR_PRIMITIVE)->length--,
                    "its length is 799, not 800");
    assert_rejected(expressions_of, norm, expression(e, EXPR_MEMORY)->storage = DTYPE_F16,
                    "'x' is float32, and cannot be taken as float16");
    assert_rejected(expressions_of, norm, expression(e, EXPR_SCALAR)->index = 0,
                    "'x' is not a number");
    assert_rejected(expressions_of, join,
                    expression(e, EXPR_CAT)->operands[0] = expression(e, EXPR_CAT)->operands[1],
                    "its length is 128, not 96");
    assert_rejected(expressions_of, list_total, e->source->totals[0].reduction = WICK_MAX,
                    "not that of total0");
}

static void indices_outside_their_operands_are_rejected(void **state) {
    (void)state;
    assert_rejected(expressions_of, norm, expression(e, EXPR_VIEW)->offset = 1,
                    "e1: it reaches elements 1 to 800, outside 0 to 799");
    assert_rejected(expressions_of, norm, ((dims *)expression(e, EXPR_REDUCE)->reduced)->size[0]++,
                    "it reaches elements 0 to 800");
    assert_rejected(expressions_of, norm,
                    ((dims *)expression(e, EXPR_VIEW)->layout)->stride[0] = INT64_MAX,
                    "outside 0 to 799");
    assert_rejected(expressions_of, norm, e->source->outputs[0].offset = -1,
                    "output 0: it reaches elements -1 to 798");
}

// The clamp that keeps a gather's index within its source.
static expr *clamp(example *e, primitive op) {
    expr **found = e->source->pool.all + expression(e, EXPR_GATHER)->id;
    while ((*found)->kind != EXPR_PRIMITIVE || (*found)->op != op) found--;
    return *found;
}

static instruction *indexed_load(example *e) {
    instruction *found = code(e)->instructions;
    while (!is_indexed(found)) found++;
    return found;
}

static void gathers_that_could_leave_their_source_are_rejected(void **state) {
    (void)state;
    assert_rejected(expressions_of, picks, clamp(e, PRIM_max)->op = PRIM_add, "outside 0 to 34");
    assert_rejected(expressions_of, picks, clamp(e, PRIM_min)->op = PRIM_add, "outside 0 to 34");
    assert_rejected(expressions_of, picks, clamp(e, PRIM_min)->operands[1]->value.integer++,
                    "it reaches elements 0 to 41, outside 0 to 34");
    assert_rejected(first_program_of, picks, indexed_load(e)->is_uniform = true,
                    "it is uniform, but");
    assert_rejected(expressions_of, picks, expression(e, EXPR_GATHER)->offset--,
                    "elements -1 to 33");
}

static task *last_task(example *e) {
    return &e->made->tasks[e->made->task_count - 1];
}

static instruction *last_tasks_step(example *e, instruction_code kind) {
    instruction *found = (instruction *)last_task(e)->code->instructions;
    while (found->code != kind) found++;
    return found;
}

static task *first_routine(example *e) {
    task *found = e->made->tasks;
    while (found->code->schedule != SCHEDULE_ROUTINE) found++;
    return found;
}

static void broken_folds_are_rejected(void **state) {
    (void)state;
    assert_rejected(expressions_of, segments, expression(e, EXPR_COUNTER)->type = TYPE_I64,
                    "not of one integer type");
    assert_rejected(expressions_of, segments,
                    e->source->outputs[0].value = e->source->outputs[0].value->operands[1],
                    "outside its counter's loop");
    assert_rejected(tasks_of, segments, last_tasks_step(e, DO_LOOP)->slot--, "outside its loop");
    assert_rejected(tasks_of, segments, last_tasks_step(e, DO_LOOP)->level = LEVEL_ROW,
                    "not the level and phase of its loop");
    assert_rejected(tasks_of, segments,
                    last_tasks_step(e, DO_STORE)->operands[0] =
                        last_tasks_step(e, DO_FOLD)->operands[1],
                    "outside its loop");
}

static void broken_routines_scans_and_indexed_stores_are_rejected(void **state) {
    (void)state;
    assert_rejected(expressions_of, segments, expression(e, EXPR_ROUTINE)->operand_count--,
                    "it cannot have 5 operands");
    assert_rejected(tasks_of, segments, first_routine(e)->pointers[0].offset += 8,
                    "not a whole array");
    assert_rejected(tasks_of, segments,
                    first_routine(e)->pointers[0] = first_routine(e)->pointers[1],
                    "before that is stored");
    assert_rejected(first_program_of, scan, code(e)->splittable = true, "cannot be split");
    assert_rejected(first_program_of, scan, code(e)->scan_count = 0, "there is no slot 0");
    assert_rejected(expressions_of, few_rows, e->source->outputs[0].offset = 1,
                    "elements 1 to 1600, outside 0 to 1599");
    assert_rejected(tasks_of, few_rows,
                    last_tasks_step(e, DO_STORE)->operands[2] =
                        last_tasks_step(e, DO_STORE)->operands[0],
                    "its mask is not i32");
}

static void missing_outputs_are_rejected(void **state) {
    (void)state;
    assert_rejected(expressions_of, norm, e->source->output_count = 0,
                    "'y': its outputs have 0 of its 3200 bytes");
    assert_rejected(expressions_of, norm, e->source->written[2] = false, "is not written");
    assert_rejected(tasks_of, join, e->made->task_count--,
                    "'y': the tasks store 320 bytes of it, not 512");
    assert_rejected(tasks_of, update, e->made->written[0] = false, "3200 bytes of it, not 0");
    assert_rejected(tasks_of, staged, e->made->temporaries[0].length++,
                    "t0: the tasks store 4 bytes of it, not 8");
    assert_rejected(tasks_of, list_total, e->made->tasks++;
                    e->made->task_count--, "no task adds to total0");
}

static void broken_programs_are_rejected(void **state) {
    (void)state;
    assert_rejected(first_program_of, norm, step(e, DO_PRIMITIVE)->operands[0] = 99,
                    "operand 0 is not defined before it");
    assert_rejected(first_program_of, norm, step(e, DO_PRIMITIVE)->operand_count = 1,
                    "takes 2 operands, but has 1");
    assert_rejected(first_program_of, norm, step(e, DO_COMMON)->type = TYPE_F64, "is f32, not f64");
    assert_rejected(first_program_of, norm, step(e, DO_LOAD)->storage = DTYPE_I32,
                    "int32 is not computed in f32");
    assert_rejected(first_program_of, norm, code(e)->pointer_count--, "there is no slot 1");
    assert_rejected(first_program_of, norm, code(e)->reduction_count = 0, "there is no slot 0");
    assert_rejected(first_program_of, norm, step(e, DO_LOAD)->pattern = 9, "there is no pattern 9");
    assert_rejected(first_program_of, norm, code(e)->instruction_count = 0, "0 instructions");
    assert_rejected(first_program_of, norm, code(e)->schedule = SCHEDULE_POINTWISE,
                    "just if it keeps every axis");
    assert_rejected(first_program_of, norm, step(e, DO_STORE)->operands[0] = 0, "nothing uses");
    assert_rejected(first_program_of, pixels, step(e, DO_LOAD)->members = 2,
                    "cannot be interleaved with v0");
}

static void work_in_the_wrong_loop_is_rejected(void **state) {
    (void)state;
    assert_rejected(first_program_of, norm, step(e, DO_LOAD)->level = LEVEL_ROW,
                    "it moves along axis 1, but is outside that loop");
    assert_rejected(first_program_of, norm, step(e, DO_PRIMITIVE)->level = LEVEL_ROW,
                    "changes more often than it does");
    assert_rejected(first_program_of, norm, step(e, DO_STORE)->phase = 0, "not ready in phase 0");
    assert_rejected(first_program_of, norm, code(e)->loop_count = 1, "there is no phase 1");
    assert_rejected(first_program_of, norm, code(e)->splittable = true, "in one loop can be split");
    assert_rejected(first_program_of, update, code(e)->loop_count++, "before the last phase");
}

static void tasks_that_do_not_fit_their_programs_are_rejected(void **state) {
    (void)state;
    assert_rejected(tasks_of, norm, code(e)->loop_count = 0, "task 0: its program: it has 0 loops");
    assert_rejected(tasks_of, norm, e->made->tasks[0].inner_count++, "products of its sizes");
    assert_rejected(tasks_of, norm, strides(e, DO_LOAD)[1] = 0, "the stride 0 on axis 1");
    assert_rejected(tasks_of, norm, e->made->tasks[0].common[0] = 0, "is not that of s0");
    assert_rejected(tasks_of, norm, e->made->task_scalar_count = 0, "the host does not compute");
    assert_rejected(tasks_of, norm, e->made->scalars[1].operands[0] = 1,
                    "s1: operand 0 is not defined before it");
    assert_rejected(tasks_of, list_total, e->made->totals[0].type = TYPE_I64, "not that of total0");
    assert_rejected(tasks_of, pixels, pointer(e, DO_LOAD)->offset += 4, "with v0 in memory");
    assert_rejected(tasks_of, staged, e->made->tasks[0].stage = 5, "it follows a later stage");
}

static void accesses_outside_their_buffers_are_rejected(void **state) {
    (void)state;
    assert_rejected(tasks_of, norm, pointer(e, DO_LOAD)->offset = 4,
                    "task 0: v0: it reaches elements 1 to 800, outside 0 to 799");
    assert_rejected(tasks_of, norm, pointer(e, DO_LOAD)->offset = 2, "it is not aligned");
    assert_rejected(tasks_of, norm, pointer(e, DO_LOAD)->index = 1, "'eps' is not a tensor");
    assert_rejected(tasks_of, norm, pointer(e, DO_LOAD)->space = IN_NOTHING, "to no buffer");
    assert_rejected(tasks_of, norm, strides(e, DO_STORE)[0]++, "elements 0 to 806");
    assert_rejected(tasks_of, norm, strides(e, DO_STORE)[0] = 0, "axis 0 stores to one place");
    assert_rejected(tasks_of, staged, pointer(e, DO_STORE)->offset += 4, "1 to 1, outside 0 to 0");
    assert_rejected(tasks_of, staged, pointer(e, DO_STORE)->index = 0, "e0 is not a temporary");
    assert_rejected(tasks_of, staged, e->made->temporary_bytes--, "t1: it does not fit");
}

// The load is now of the first row at every row, while another thread may be updating that.
static void load_only_the_first_row(example *e) {
    static int64_t both_patterns[] = {100, 1, 0, 1};
    task *work = e->made->tasks;
    static uint64_t room[256];
    program *larger = memcpy(room, work->code, program_size(work->code));
    pattern *patterns = (pattern *)program_patterns(larger);
    patterns[larger->pattern_count++] = (pattern){.strides = {STRIDE_ZERO, STRIDE_ONE}};
    work->code = larger;
    work->strides = both_patterns;
    step(e, DO_LOAD)->pattern = 1;
}

static void loads_of_the_wrong_value_are_rejected(void **state) {
    (void)state;
    assert_rejected(tasks_of, staged, e->made->tasks[1].stage = 0, "before that is stored");
    assert_rejected(tasks_of, staged, e->made->temporaries[0].last_stage = 0,
                    "it loads t0 after that is given up");
    assert_rejected(tasks_of, staged, e->made->temporaries[1].offset = 128,
                    "t0: it shares memory with t1");
    assert_rejected(tasks_of, staged, e->made->temporaries[1].first_stage = 1,
                    "t1 is stored outside its first stage");
    assert_rejected(tasks_of, staged, e->made->temporaries[0].reason = NOT_STORED, "no reason");
    assert_rejected(tasks_of, list_total, e->made->tasks[1].stage = 1, "before that is complete");
    assert_rejected(tasks_of, update, step(e, DO_STORE)->updates = false, "it must be an update");
    assert_rejected(tasks_of, update, load_only_the_first_row(e), "may load 'x' after that is");
}

// The planner itself must call the verifiers, or the other tests would pass unchecked.
static void tests_verify_every_plan(void **state) {
    (void)state;
    example *e = example_create(norm, FOR_CPU);
    plan *made;
    node(e, GRAPH_SCALAR)->in_place = true;
    assert_fails(plan_create(&e->call, &made), WICK_DEVICE_FAULT,
                 "wick's compiler has a fault, in the graph: %");
    example_destroy(e);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(broken_graphs_are_rejected),
        cmocka_unit_test(broken_expressions_are_rejected),
        cmocka_unit_test(indices_outside_their_operands_are_rejected),
        cmocka_unit_test(gathers_that_could_leave_their_source_are_rejected),
        cmocka_unit_test(broken_folds_are_rejected),
        cmocka_unit_test(broken_routines_scans_and_indexed_stores_are_rejected),
        cmocka_unit_test(missing_outputs_are_rejected),
        cmocka_unit_test(broken_programs_are_rejected),
        cmocka_unit_test(work_in_the_wrong_loop_is_rejected),
        cmocka_unit_test(tasks_that_do_not_fit_their_programs_are_rejected),
        cmocka_unit_test(accesses_outside_their_buffers_are_rejected),
        cmocka_unit_test(loads_of_the_wrong_value_are_rejected),
        cmocka_unit_test(tests_verify_every_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
