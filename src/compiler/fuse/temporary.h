// A temporary is a value that one stage stores and later stages load, since fusion stopped there.
#pragma once

#include "compiler/fuse/primitive.h"

// X(identifier, name in logs, why the value is not computed where it is read)
#define TEMPORARY_REASONS(X)                                                                       \
    X(GATHERED, "gathered", "it is read at indices that are data")                                 \
    X(ROUTINE, "routine", "a hand-written routine, such as a pass of a sort, writes it")           \
    X(ROUTINE_OPERAND, "routine-operand", "a hand-written routine reads it")                       \
    X(REPEATED_FOLD, "repeated-fold", "it is a loop, which its readers would run more than once")  \
    X(PARTIAL_SUMS, "partial-sums", "it holds column sums for each block of another group's rows") \
    X(EPILOGUE, "epilogue", "it ends the pointwise work that follows a product")                   \
    X(PROLOGUE, "prologue", "each block of a product would do its long work again")                \
    X(SCAN_MISFITS, "scan-misfits", "a scan needs its reader's loops to run along it in order")    \
    X(OTHER_ROWS, "other-rows", "it is a reduction whose rows are not those of its reader")        \
    X(SPLIT_ROWS, "split-rows", "its rows are shared out in parts, and more work follows them")    \
    X(MANY_LOOPS, "many-loops", "a kernel can pass over each row only so many times")              \
    X(VIEW_MISFITS, "view-misfits", "no splitting of its reader's loops lines them up with it")    \
    X(CAT_MISFITS, "cat-misfits", "its reader's loops cannot be cut where its operands meet")      \
    X(BLOCKS_MISFIT, "blocks-misfit", "the loops around it cannot be cut into whole blocks")       \
    X(UPDATE_HAZARD, "update-hazard", "it updates a tensor whose old values are read elsewhere")   \
    X(UPDATE_BROADCAST, "update-broadcast", "many elements read it, and its source is updated")    \
    X(UPDATE_WAITS, "update-waits", "it updates a tensor, which must wait for the last stage")     \
    X(MANY_STAGES, "many-stages", "too many later stages would compute it again")                  \
    X(MANY_GROUPS, "many-groups", "too many groups would compute it again")                        \
    X(MANY_PIECES, "many-pieces", "it is a cat that cuts its reader's loops into too many pieces") \
    X(STENCIL, "stencil", "the later steps of a stencil would compute it at too many indices")     \
    X(MANY_VIEWS, "many-views", "the chain of views that leads to it takes too long to follow")    \
    X(KERNEL_FULL, "kernel-full", "its reader's kernel has all the arithmetic that it may")

typedef enum temporary_reason {
    NOT_STORED,
#define X(identifier, ...) STORED_##identifier,
    TEMPORARY_REASONS(X)
#undef X
} temporary_reason;

typedef struct temporary {
    int expr_id;
    temporary_reason reason;
    compute_type type;
    dtype storage; // It is narrower than the type where that loses nothing.
    int64_t length;
    int64_t offset, bytes;           // Within the memory that a plan's temporaries share.
    int64_t first_stage, last_stage; // The stage that stores it, and the last that loads it.
} temporary;
