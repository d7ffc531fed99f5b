#include "support/base/clock.h"
#include "support/base/decimal.h"
#include "support/base/numbers.h"
#include "tools/cli/options.h"
#include "tools/worker/services.h"

#include <ctype.h>
#include <stdio.h>

static const char usage[] =
    "Usage: wick serve [--listen HOST:PORT] [OPTIONS]\n"
    "\n"
    "Lends this machine's GPUs and CPU to clients that know its secret, each in a process of its\n"
    "own. The secret is WICK_TOKEN, or a file that the first run makes. It logs a line as each\n"
    "session ends, and stops on SIGTERM.\n";

enum { USUAL_CLIENTS = 64, MOST_CLIENTS = 4096 };

#define USUAL_RESUME_WITHIN (120 * SECOND)
#define USUAL_IDLE_AFTER (10 * SECOND)
#define ALL_MEMORY ((int64_t)1e18)

// As 512M, 1.5GiB or 80GB. A bare letter is a power of 1,024. Gives 0 for anything else.
static uint64_t parse_bytes(const char *words) {
    static const char units[] = "KMGT";
    const char *rest;
    double bytes = decimal_parse(words, &rest);
    rest += *rest == ' ';
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    rest += unit != NULL;
    const bool is_decimal = strcasecmp(rest, "B") == 0;
    if (*rest && !is_decimal && !(unit && strcasecmp(rest, "iB") == 0)) return 0;
    for (const char *each = units; unit && each <= unit; each++) bytes *= is_decimal ? 1000 : 1024;
    return bytes >= 1 && bytes < ALL_MEMORY ? (uint64_t)bytes : 0;
}

// Gives -1 for anything but a size or 0.
static int64_t parse_parked(const char *words) {
    if (!words) return ALL_MEMORY;
    if (strcmp(words, "0") == 0) return 0;
    const uint64_t bytes = parse_bytes(words);
    return bytes ? (int64_t)bytes : -1;
}

static size_t parse_clients(const char *words) {
    char *end;
    const long count = strtol(words, &end, 10);
    return !*end && count > 0 && count <= MOST_CLIENTS ? count : 0;
}

// With only --timeout, that is still how long a client that is gone may hold its memory. Gives -1
// for anything but seconds.
static int64_t parse_resume_within(const char *seconds, const char *timeout) {
    if (!seconds) return timeout ? parse_timeout(timeout) : USUAL_RESUME_WITHIN;
    if (strcmp(seconds, "0") == 0) return 0;
    const int64_t nanoseconds = parse_timeout(seconds);
    return nanoseconds ? nanoseconds : -1;
}

// `bound` is NULL if it could not listen.
static void introduce(const secret *shared, const endpoint *bound, const worker_options *chosen) {
    if (shared->is_new)
        report("made a secret in %s, which only you can read. A client on another machine needs "
               "that file as its ~/.config/wick/secret, or its last line in WICK_TOKEN",
               shared->source);
    if (!bound) return;
    if (!chosen->encrypts && !bound->is_loopback)
        report("warning: with --no-tls, anyone on the path can read a connection, or take it over");
    printf("listening on %s\n", bound->text);
    fflush(stdout);
}

static wick_status serve(const char *address, const char *secret_path,
                         const worker_options *chosen) {
    secret shared;
    listener *self;
    endpoint bound;
    TRY(secret_load(secret_path, true, &shared));
    wick_status status = listener_create(address, &shared, chosen, &self, &bound);
    secret_forget(&shared);
    unsetenv("WICK_TOKEN"); // Compilers have no need of it.
    introduce(&shared, status == WICK_OK ? &bound : NULL, chosen);
    if (status == WICK_OK) status = listener_run(self);
    listener_destroy(self);
    return status;
}

int command_serve(int argc, char **argv) {
    const char *address = NULL, *clients = NULL, *memory = NULL, *timeout = NULL,
               *resume_within = NULL, *secret_path = NULL, *total = NULL, *parked = NULL,
               *idle_after = NULL;
    choice tls = CHOICE_UNSAID, guests = CHOICE_UNSAID;
    const option options[] = {
        {"listen", 0, "HOST:PORT", "Port 0 picks one (default: 127.0.0.1:" DEFAULT_PORT ")",
         .word = &address},
        {"max-clients", 0, "N", "How many at once (default: 64)", .word = &clients},
        {"max-memory", 0, "SIZE", "For each client's tensors, such as 20G (default: no limit)",
         .word = &memory},
        {"total-memory", 0, "SIZE", "For all clients together, on each GPU (default: no limit)",
         .word = &total},
        {"idle-after", 0, "SECONDS",
         "Without work for this long, a guest's memory may make way (default: 10)",
         .word = &idle_after},
        {"max-parked", 0, "SIZE",
         "Host memory for guests that made way, or 0 (default: what is free)", .word = &parked},
        {"resume-within", 0, "SECONDS",
         "Wait this long for a client that lost its link (default: 120, or --timeout)",
         .word = &resume_within},
        {"timeout", 0, "SECONDS", "Drop a client that sends no message for this long (default: 60)",
         .word = &timeout},
        {"token-file", 0, "PATH", "The secret (default: ~/.config/wick/secret)",
         .word = &secret_path},
        {"tls", 0, NULL, "Encrypt (the default). Its opposite uses TLS only to prove the secret",
         .choice = &tls},
        {"exec", 0, NULL, "Serve wick exec (the default), whose clients run any code on the GPU",
         .choice = &guests},
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count) return report_usage("serve", "unexpected '%s'", line.operands[0]);
    const worker_options chosen = {.most_clients = clients ? parse_clients(clients) : USUAL_CLIENTS,
                                   .memory_limit = memory ? parse_bytes(memory) : UINT64_MAX,
                                   .timeout = timeout ? parse_timeout(timeout) : 60 * SECOND,
                                   .resume_within = parse_resume_within(resume_within, timeout),
                                   .encrypts = tls != CHOICE_NO,
                                   .services = worker_services(guests != CHOICE_NO),
                                   .log = report,
                                   .total_memory = total ? parse_bytes(total) : 0,
                                   .parked_memory = parse_parked(parked),
                                   .idle_after =
                                       idle_after ? parse_timeout(idle_after) : USUAL_IDLE_AFTER};
    if (!chosen.most_clients)
        return report_usage("serve", "--max-clients takes 1 to %d, not '%s'", MOST_CLIENTS,
                            clients);
    const char *bad_size = !chosen.memory_limit       ? memory
                           : chosen.parked_memory < 0 ? parked
                           : !chosen.total_memory     ? total
                                                      : NULL;
    if (bad_size) return report_usage("serve", "'%s' is not a size, such as 512M or 20G", bad_size);
    if (!chosen.idle_after)
        return report_usage("serve", "--idle-after takes seconds from 0.1 up, not '%s'",
                            idle_after);
    if (!chosen.timeout)
        return report_usage("serve", "--timeout takes seconds from 0.1 up, not '%s'", timeout);
    if (chosen.resume_within < 0)
        return report_usage("serve", "--resume-within takes 0, or seconds from 0.1 up, not '%s'",
                            resume_within);
    return report_status(serve(address ? address : "127.0.0.1", secret_path, &chosen));
}
