#include "support/base/decimal.h"

#include <locale.h>
#include <stdlib.h>

double decimal_parse(const char *text, const char **out_end) {
    // C libraries hand out a static object for this locale, so it is cheap and cannot run out.
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end;
    const double value = strtod_l(text, &end, plain);
    freelocale(plain);
    if (out_end) *out_end = end;
    return value;
}
