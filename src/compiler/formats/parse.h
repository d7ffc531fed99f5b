// From the text of one graph to the graph.
#pragma once

#include "compiler/formats/scanner.h"
#include "support/base/text.h"

typedef enum source_language { LANGUAGE_EITHER, LANGUAGE_IR } source_language;

// `clean` may be NULL. It gets the printed IR once the syntax is read, even if building then fails.
wick_status parse_graph(const source_text *source, source_language language, text *clean,
                        wick_graph **out_graph);
