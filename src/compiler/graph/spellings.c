#include "compiler/graph/spellings.h"

#include <stddef.h>

const spelling_row spellings[] = {
#define ATEN(operators, call) {SPELLING_ATEN, operators, call, NULL},
#define READ(operators, call) {SPELLING_READ, operators, call, NULL},
#define READ_AS(op, flag, call) {SPELLING_READ, op, call, flag},
#define WRITE(operators, call) {SPELLING_WRITE, operators, call, NULL},
#define WRITE_IF(operators, when, call) {SPELLING_WRITE, operators, call, when},
#define TYPE(letter, parameters) {SPELLING_TYPE, parameters, letter, NULL},
#define IN_PLACE(calls) {SPELLING_IN_PLACE, "", calls, NULL},
#include "compiler/graph/spellings.def"
    {0},
};
