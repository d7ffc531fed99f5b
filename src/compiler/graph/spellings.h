// The table of what PyTorch calls wick's operators (spellings.def).
#pragma once

typedef enum spelling_kind {
    SPELLING_ATEN, // Both read and written.
    SPELLING_READ,
    SPELLING_WRITE,
    SPELLING_TYPE,
    SPELLING_IN_PLACE,
    SPELLING_ALIAS,
    SPELLING_KEYWORD,
    SPELLING_ATTRIBUTE,
    SPELLING_NUMPY,
} spelling_kind;

typedef struct spelling_row {
    spelling_kind kind;
    const char *ours;   // One name, or several with spaces between.
    const char *theirs; // A name, or a call.
    const char *detail; // The third column of the rows that have one, or NULL.
} spelling_row;

extern const spelling_row spellings[]; // It ends with a row of NULLs.

// The row of this kind for one of PyTorch's or NumPy's names, or NULL.
const spelling_row *spelling_find(spelling_kind kind, const char *name);
// What wick calls it. That is the name itself, if there is no such row.
const char *spelling_ours(spelling_kind kind, const char *name);
