// Statements, and which values are the results.
#include "compiler/formats/formula.h"

#include "support/base/numbers.h"

#define ASSIGNABLE "only names can be assigned to, or their items at tensors of indices"

typedef struct targets {
    const char **names;
    size_t count;
    bool unpacks;
} targets;

typedef struct statements {
    size_t count;
    targets last_assigned;
    term first;   // The first statement's value, if it is a bare expression.
    place unused; // Of the first expression that is neither kept nor has an effect.
    bool returned;
} statements;

static void assign(formula *f, const char *name, wick_value value) {
    if (f->variables.count >= GRAPH_MAX_NODES)
        EMITTER_REFUSE(&f->out, WICK_LIMIT, "a formula has at most %d names", GRAPH_MAX_NODES);
    names_set(f->in.memory, &f->variables, name, value);
}

// `a =`, `a, b =` or `(a, b) =`. Anything else leaves the cursor alone, and gives no names.
static targets read_targets(formula *f) {
    formula ahead = *f;
    targets found = {0};
    const char *closing = scan_symbol(&ahead.in, "(")   ? ")"
                          : scan_symbol(&ahead.in, "[") ? "]"
                                                        : "";
    ahead.open_brackets = *closing != '\0';
    formula_skip(&ahead);
    for (const char *name; found.count <= GRAPH_MAX_LIST && (name = formula_name(&ahead));) {
        *ARENA_PUSH(f->in.memory, found.names, found.count) = name;
        if (!formula_accept(&ahead, ",")) break;
        found.unpacks = true;
    }
    found.unpacks |= *closing == ']';
    ahead.open_brackets = 0;
    if (found.count == 0 || (*closing && !formula_accept(&ahead, closing))) return (targets){0};
    if (scan_symbol(&ahead.in, "==") || !formula_accept(&ahead, "=")) return (targets){0};
    for (size_t i = 0; i < found.count; i++)
        if (is_one_of(found.names[i], "True False None"))
            EMITTER_REFUSE(&f->out, WICK_MALFORMED, "cannot assign to %s", found.names[i]);
    f->in = ahead.in;
    return found;
}

// What follows `names =`, which may be more names, as in `a = b = x`.
static wick_value assignment(formula *f, const targets *to) {
    const place where = f->out.where;
    scanner_enter(&f->in);
    const targets next = read_targets(f);
    const wick_value value = next.count ? assignment(f, &next) : formula_expressions(f).value;
    scanner_leave(&f->in);
    emitter_move(&f->out, where);
    for (size_t i = 0; i < to->count; i++)
        assign(f, to->names[i], to->unpacks ? emit_unpack(&f->out, value, i, to->count) : value);
    return value;
}

// `name += expression` and its kin. Anything else leaves the cursor alone, and gives no names.
static targets update(formula *f) {
    formula ahead = *f;
    const char *name = formula_name(&ahead);
    const char *op = name ? formula_update_operator(&ahead) : NULL;
    if (!op) return (targets){0};
    const place where = f->out.where;
    f->in = ahead.in;
    const wick_value target = formula_variable(f, name), other = formula_expressions(f).value;
    emitter_move(&f->out, where);
    assign(f, name, EMIT_OP(&f->out, op, target, other));
    return (targets){.names = arena_copy(f->in.memory, &name, 1, sizeof name), .count = 1};
}

// Whether the statement is `name[...] = `, `name[...] += ` or the like.
static bool assigns_to_items(const formula *f) {
    formula ahead = *f;
    if (!formula_name(&ahead) || *ahead.in.at != '[') return false;
    int depth = 0;
    do {
        if (*ahead.in.at == '\0' || *ahead.in.at == '\n') return false;
        depth += (*ahead.in.at == '[') - (*ahead.in.at == ']');
        ahead.in.at++;
    } while (depth > 0);
    formula_skip(&ahead);
    return (*ahead.in.at == '=' && ahead.in.at[1] != '=') || formula_update_operator(&ahead);
}

// As in Python, `x[i] += y` reads, adds and then sets. So an index that is repeated adds once.
static targets assignment_to_items(formula *f) {
    const place where = f->out.where;
    const char *name = formula_name(f);
    const wick_value target = formula_variable(f, name), indices = formula_assigned_indices(f);
    if (indices == WICK_NO_VALUE) scanner_refuse(&f->in, where, WICK_UNSUPPORTED, ASSIGNABLE);
    const char *op = formula_update_operator(f);
    if (!op) formula_accept(f, "=");
    wick_value items = formula_expressions(f).value;
    emitter_move(&f->out, where);
    if (op) {
        const wick_value old = EMIT_OP(&f->out, "index", target, indices);
        items = EMIT_OP(&f->out, op, old, items);
    }
    assign(f, name, EMIT_OP(&f->out, "index_put_", target, indices, items));
    return (targets){.names = arena_copy(f->in.memory, &name, 1, sizeof name), .count = 1};
}

static bool has_effect(const wick_graph *graph, size_t first_node) {
    for (const graph_node *node = graph->nodes + first_node;
         node < graph->nodes + graph->node_count; node++)
        if (node->kind == GRAPH_OP &&
            (node->in_place || node->op == OP_skip_if || node->op == OP_check))
            return true;
    return false;
}

static void bare_expression(formula *f, statements *seen) {
    const place where = f->out.where;
    const size_t first_node = f->out.graph->node_count;
    const term value = formula_expressions(f);
    if (*f->in.at == '=' || formula_update_operator(f))
        scanner_refuse(&f->in, where, WICK_UNSUPPORTED, ASSIGNABLE);
    if (seen->count == 0) seen->first = value;
    if (seen->unused.line == 0 && !has_effect(f->out.graph, first_node)) seen->unused = where;
}

static void add_results(formula *f, term results) {
    const graph_node node = *node_of(&f->out, results.value);
    if (node.kind != GRAPH_LIST) {
        emit_result(&f->out, results.name, results.value);
        return;
    }
    for (int i = 0; i < node.operand_count; i++)
        emit_result(&f->out, results.item_names ? results.item_names[i] : NULL, node.operands[i]);
}

static bool at_end_of_statement(const formula *f) {
    return *f->in.at == '\0' || *f->in.at == '\n' || *f->in.at == ';';
}

static void statement(formula *f, statements *seen) {
    emitter_move(&f->out, scanner_place(&f->in));
    if (seen->returned) EMITTER_REFUSE(&f->out, WICK_MALFORMED, "nothing may follow the return");
    if (seen->count == GRAPH_MAX_NODES)
        EMITTER_REFUSE(&f->out, WICK_LIMIT, "a formula has at most %d statements", GRAPH_MAX_NODES);
    if (scan_word(&f->in, "return")) {
        seen->returned = true;
        formula_skip(f);
        if (!at_end_of_statement(f)) add_results(f, formula_expressions(f));
    } else {
        targets assigned = read_targets(f);
        if (assigned.count)
            assignment(f, &assigned);
        else if (assigns_to_items(f))
            assigned = assignment_to_items(f);
        else
            assigned = update(f);
        if (assigned.count)
            seen->last_assigned = assigned;
        else
            bare_expression(f, seen);
    }
    seen->count++;
    if (!at_end_of_statement(f)) scanner_expected(&f->in, "an operator or the end of the line");
}

static void choose_results(formula *f, const statements *seen) {
    if (seen->count == 0) scanner_expected(&f->in, "a formula");
    if (seen->count == 1 && seen->first.value != WICK_NO_VALUE) {
        add_results(f, seen->first);
    } else if (seen->unused.line) {
        scanner_refuse(&f->in, seen->unused, WICK_MALFORMED,
                       "this value is never used: assign it to a name, or return it");
    } else if (!seen->returned) {
        for (size_t i = 0; i < seen->last_assigned.count; i++) {
            const char *name = seen->last_assigned.names[i];
            add_results(f, (term){.value = names_find(&f->variables, name), .name = name});
        }
    }
}

// Importing a module that formulas have anyway, under the name that they have for it.
static bool scan_import(scanner *in) {
    static const char *const imports[] = {
        "import torch.nn.functional as F",
        "import torch.nn as nn",
        "import numpy as np",
        "from torch.nn import functional as F",
        "from torch import nn",
        "import torch",
        "import numpy",
        "import math",
        "import wick",
    };
    for (size_t i = 0; i < COUNT_OF(imports); i++) {
        scanner ahead = *in;
        if (!scan_word(&ahead, imports[i])) continue;
        scan_blanks(&ahead);
        if (!strchr(";\n", *ahead.at)) continue;
        scan_symbol(&ahead, ";");
        *in = ahead;
        return true;
    }
    return false;
}

// Also skips what is copied along with code: Markdown's fences, Python's prompt, and imports.
static void skip_to_statement(scanner *in) {
    for (;;) {
        scan_blank_lines(in);
        if (scan_symbol(in, "```"))
            in->at = strchrnul(in->at, '\n');
        else if (!scan_symbol(in, ">>>") && !scan_import(in))
            return;
    }
}

void formula_build(scanner in, wick_graph *graph) {
    formula f = {.in = in, .out = {.graph = graph, .in = &f.in}};
    statements seen = {.first.value = WICK_NO_VALUE};
    skip_to_statement(&f.in);
    // There are no blocks, so indentation matters only where it shows a line meant to go on.
    for (int column = 0; *f.in.at; skip_to_statement(&f.in)) {
        const place where = scanner_place(&f.in);
        if (column && where.column > column && strchr("+-*/%&|^<>.", *f.in.at))
            scanner_refuse(&f.in, where, WICK_MALFORMED,
                           "the indentation changes; to continue a line, put it in brackets");
        // Text that starts right after an opening quote, as in Python's """y = x, has none.
        column = where.line == 1 && where.column == 1 ? 0 : where.column;
        do statement(&f, &seen);
        while (formula_accept(&f, ";") && !at_end_of_statement(&f));
    }
    choose_results(&f, &seen);
}
