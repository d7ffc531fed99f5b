// Formulas: a small subset of Python (docs/formulas.md). It is read in one pass, which emits each
// operator as soon as its operands are known.
#pragma once

#include "compiler/formats/emitter.h"

// Reads the whole text into `graph`. Faults are raised on the scanner's arena.
void formula_build(scanner in, wick_graph *graph);

// ---- Shared by formula*.c ----

typedef struct formula {
    scanner in;
    emitter out;
    name_table variables;
    int open_brackets; // Inside any, a line's end is only a space.
} formula;

// A value, with the names that results are called by.
typedef struct term {
    wick_value value;
    const char *name;        // If it was written as a bare variable.
    const char **item_names; // Likewise for each item, if it was written as a tuple.
} term;

// The cursor always rests on a token. These move it past the spaces after one.
void formula_skip(formula *f);
bool formula_accept(formula *f, const char *symbol);
const char *formula_name(formula *f); // NULL if there is none. Refuses Python's keywords.

// One expression, or several with commas between them, which make a tuple.
term formula_expressions(formula *f);
// Reads `+=` or its kin, and gives the operator, such as "add_". NULL if there is none.
const char *formula_update_operator(formula *f);
// Reads the `[...]` of an assignment, as index_put's list. WICK_NO_VALUE unless each item may be a
// tensor or is all of some axes.
wick_value formula_assigned_indices(formula *f);
wick_value formula_variable(formula *f, const char *name);
