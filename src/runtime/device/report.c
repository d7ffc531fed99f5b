// What WICK_LOG and the profiler show of a binding.
#include "compiler/fuse/fallback.h"
#include "runtime/device/binding.h"
#include "support/base/log.h"
#include "support/base/numbers.h"

#include <stdio.h>

static void report_positions(binding *bound, size_t first, size_t count) {
    const argument_table *table = &bound->table;
    signature *positions = ARENA_NEW(&bound->memory, signature, count);
    for (size_t i = 0; i < count; i++)
        positions[i] = callee_signature(bound->callee, table, first + i);
    // PyTorch knows a worker's device by what follows its address.
    const char *name = bound->callee->device->name, *slash = strrchr(name, '/');
    text block = {0};
    text_print(&block, "<GRAPH_EXPORT>\n");
    const wick_status status = fallback_write(&block, positions, count, slash ? slash + 1 : name);
    text_print(&block, "</GRAPH_EXPORT>\n");
    if (status != WICK_OK) status_add_context("a fallback could not be written");
    log_lines(LOG_FALLBACKS, status == WICK_OK ? block.data : wick_error_message());
    text_release(&block);
}

// Positions past what one graph can hold go in further ones.
void report_fallback(binding *bound) {
    if (!log_wants(LOG_FALLBACKS)) return;
    const size_t positions = bound->table.positions;
    const size_t most = fallback_most_positions(bound->table.graph);
    for (size_t first = 0; first < positions; first += most)
        report_positions(bound, first, min_i64((int64_t)most, (int64_t)(positions - first)));
}

// Appends the names of the graph's operators, each after a space, and gives how many there are.
static size_t add_operators(text *out, const wick_graph *graph) {
    size_t count = 0;
    for (const graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!node_is_named_operator(node)) continue;
        text_print(out, " %s%s", ops[node->op].name, node->in_place ? "_" : "");
        count++;
    }
    return count;
}

void label_callee(callee *called) {
    const size_t most = sizeof called->label - sizeof " ... (65536 operators)";
    text all = {0};
    const size_t count = add_operators(&all, called->graph);
    if (all.failed || all.length <= most)
        snprintf(called->label, sizeof called->label, "%s", all.length ? all.data + 1 : "copy");
    else
        snprintf(called->label, sizeof called->label, "%.*s ... (%zu operators)",
                 (int)((char *)memrchr(all.data, ' ', most) - all.data - 1), all.data + 1, count);
    text_release(&all);
}

void report_group(const binding *bound) {
    if (!log_wants(LOG_GROUPS)) return;
    double bytes = 0;
    for (size_t i = 0; i < bound->bucket_count; i++) bytes += bound->buckets[i].launch.bytes;
    text line = {0};
    text_print(&line, "%s, %zu launch%s, %.3f MB moved, %.3f MB of scratch",
               bound->callee->device->name, bound->bucket_count,
               bound->bucket_count == 1 ? "" : "es", bytes / 1e6,
               (double)(bound->workspace_bytes + bound->borrowed_bytes) / 1e6);
    if (bound->table.listed) text_print(&line, ", %zu positions", bound->table.positions);
    text_print(&line, ":");
    add_operators(&line, bound->table.graph);
    if (text_status(&line) == WICK_OK) log_lines(LOG_GROUPS, line.data);
    text_release(&line);
}
