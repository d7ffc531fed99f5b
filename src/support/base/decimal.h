// Reading numbers the same way whatever locale the host program has set.
#pragma once

// As strtod in the "C" locale.
double decimal_parse(const char *text, const char **out_end);
