// The table of what PyTorch calls wick's operators (spellings.def).
#pragma once

typedef enum spelling_kind {
    SPELLING_ATEN, // Both read and written.
    SPELLING_READ,
    SPELLING_WRITE,
    SPELLING_TYPE,
    SPELLING_IN_PLACE,
} spelling_kind;

typedef struct spelling_row {
    spelling_kind kind;
    const char *ours;   // One name, or several with spaces between.
    const char *theirs; // A name, or a call.
    const char *detail; // The third column of the rows that have one, or NULL.
} spelling_row;

extern const spelling_row spellings[]; // It ends with a row of NULLs.
