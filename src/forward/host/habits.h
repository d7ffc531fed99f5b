// How a program goes from a graph to a plan, as the worker learns it from the program's own calls.
//
// A front end asks the same questions of every graph. Only those are asked ahead, so nothing here
// depends on one version of a front end, or of cuDNN. A wrong habit wastes work, and no more.
#pragma once

#include "forward/host/backend.h"

enum { MOST_HABITS = 64, MOST_HEURISTICS = 4, MOST_TARGETS = 1024 };

// A query that the program makes of some type of descriptor.
typedef struct habit {
    int source_type, target_type;
    int is_chosen;  // As that of the source's lineage.
    int is_counted; // It makes room for as many as an earlier query said there were.
    query asked;
} habit;

// Convolutions and fused graphs often go through different front ends, so each has its own style.
typedef struct style {
    habit habits[MOST_HABITS]; // In the order in which they were first seen.
    int habit_count;
    digest graph;                     // The latest for which the program asked the heuristics,
    text heuristics[MOST_HEURISTICS]; // and the recipes of those.
    int heuristics_count;
    text plan;                          // The recipe of the latest plan.
    int plan_count, earlier_plan_count; // That succeeded, for that graph and for the one before.
    struct {
        digest graph, config, origin, plan;
        int64_t index;
    } chosen; // The configuration that was last put in a plan.
} style;

// The parts of a convolution that the program has made some operations of.
typedef struct convolution {
    digest parts[CONVOLUTION_PARTS];
    unsigned made, guessed; // A bit for each kind of operation.
} convolution;

typedef struct habits {
    style styles[2];    // By is_fused.
    digest_map recipes; // Each finalized descriptor's type and recipe, by its digest.
    // A configuration's mark stands for all that the program reads of it before choosing.
    digest_map marks, passed_over;
    convolution *convolutions; // The oldest first.
    size_t convolution_count;
    struct {
        void *real;
        digest digest;
    } handle; // The one that was last set in a descriptor.
} habits;

// ---- Each of these follows a call that succeeded, on a lasting descriptor ----

void habits_note_part(habits *all, descriptor *whole, descriptor *part);
// This one follows a failure too. `own` still has its digest from before.
void habits_note_final(habits *all, descriptor *own, digest key, int status);
// Gives whether the habit is new. `target_type` is that of the fresh descriptors to fill, if any.
bool habits_note_query(habits *all, descriptor *source, query asked, int target_type,
                       int64_t count);

// Whether it has the attributes of the latest graph that the heuristics were asked about. One that
// does not may be only a part of an operation.
bool is_like_latest_graph(const habits *all, const style *own, digest graph);
// Whether the program builds a plan for every engine, as it does to time them.
bool tries_every_engine(const style *own);
void note_mark(habits *all, digest config, digest mark);
bool is_passed_over(const habits *all, digest mark);
// NULL unless that is the digest of a graph that has just one of them.
convolution *convolution_in(const habits *all, digest graph, int *out_kind);
// False if it is not known. The recipe is valid until the program's next call.
bool find_recipe(const habits *all, digest finalized, int *out_type, decoder *out_recipe);
void habits_release(habits *all);
