#include "compiler/graph/spellings.h"

#include "support/base/words.h"

#include <stddef.h>

const spelling_row spellings[] = {
#define ATEN(operators, call) {SPELLING_ATEN, operators, call, NULL},
#define READ(operators, call) {SPELLING_READ, operators, call, NULL},
#define READ_AS(op, flag, call) {SPELLING_READ, op, call, flag},
#define WRITE(operators, call) {SPELLING_WRITE, operators, call, NULL},
#define WRITE_IF(operators, when, call) {SPELLING_WRITE, operators, call, when},
#define TYPE(letter, parameters) {SPELLING_TYPE, parameters, letter, NULL},
#define IN_PLACE(calls) {SPELLING_IN_PLACE, "", calls, NULL},
#define ALIAS(name, op) {SPELLING_ALIAS, #op, #name, NULL},
#define KEYWORD(name, parameter) {SPELLING_KEYWORD, #parameter, #name, NULL},
#define ATTRIBUTE(name, op, integers) {SPELLING_ATTRIBUTE, #op, #name, integers},
#define NUMPY(name, op) {SPELLING_NUMPY, #op, #name, NULL},
#include "compiler/graph/spellings.def"
    {0},
};

const spelling_row *spelling_find(spelling_kind kind, const char *name) {
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == kind && is_one_of(name, row->theirs)) return row;
    return NULL;
}

const char *spelling_ours(spelling_kind kind, const char *name) {
    const spelling_row *row = spelling_find(kind, name);
    return row ? row->ours : name;
}
