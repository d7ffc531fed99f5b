// The nvidia-smi of a guest's shell. It only reads, through the guest's NVML.
#include "forward/setting_names.h"
#include "forward/smi/forms.h"
#include "forward/workers.h"
#include "support/base/clock.h"

#include <getopt.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "This nvidia-smi shows the GPUs of the workers of 'wick exec'. It has these options:\n"
    "\n"
    "  -L, --list-gpus            One line for each GPU\n"
    "  --query-gpu=FIELD,...      The fields that --help-query-gpu lists\n"
    "  --query-compute-apps=...   Only its header: a guest sees no other process\n"
    "  --format=csv[,noheader][,nounits]\n"
    "  -i, --id=GPU,...           Only these, by index, UUID or bus\n"
    "  -l, --loop[=SECONDS]       Again and again; also -lms, --loop-ms=MILLISECONDS\n";

enum { BAD_ARGUMENT = 2, NONE_FOUND = 6, NO_DRIVER = 9 }; // NVIDIA's exit statuses.

typedef struct request {
    enum { TABLE, LIST, QUERY, PROCESSES } form;
    query columns;
    const char *process_columns, *ids;
    bool has_header;
    int64_t interval; // Nanoseconds, or 0 for once.
} request;

// ---- Options ----

static _Noreturn void reject(const char *complaint, const char *word) {
    fprintf(stderr, "nvidia-smi: %s '%s'. %s", complaint, word, usage);
    exit(BAD_ARGUMENT);
}

static void read_columns(char *names, query *out) {
    for (const char *name; (name = strsep(&names, ", "));) {
        if (!*name) continue;
        if (out->count == MOST_COLUMNS) reject("there are too many fields at", name);
        out->columns[out->count] = field_named(name);
        if (!out->columns[out->count++]) reject("there is no field", name);
    }
}

static void read_format(char *words, request *out) {
    for (const char *word; (word = strsep(&words, ", "));) {
        if (strcmp(word, "noheader") == 0)
            out->has_header = false;
        else if (strcmp(word, "nounits") == 0)
            out->columns.has_units = false;
        else if (*word && strcmp(word, "csv") != 0)
            reject("there is no format", word);
    }
}

// Its number may be left out, or be the next word.
static int64_t read_interval(char **argv, int64_t unit) {
    const char *digits = optarg;
    if (!digits && argv[optind] && *argv[optind] != '-') digits = argv[optind++];
    if (!digits) return 5 * SECOND;
    char *end;
    const long count = strtol(digits, &end, 10);
    if (*end || count < 1 || count > INT32_MAX) reject("there is no interval", digits);
    return count * unit;
}

static void read_options(int argc, char **argv, request *out) {
    enum { QUERY_GPU = 256, QUERY_PROCESSES, FORMAT, LOOP_MILLISECONDS, HELP_QUERY };
    static const struct option options[] = {
        {"list-gpus", no_argument, NULL, 'L'},
        {"query-gpu", required_argument, NULL, QUERY_GPU},
        {"query-compute-apps", required_argument, NULL, QUERY_PROCESSES},
        {"format", required_argument, NULL, FORMAT},
        {"id", required_argument, NULL, 'i'},
        {"loop", optional_argument, NULL, 'l'},
        {"loop-ms", optional_argument, NULL, LOOP_MILLISECONDS},
        {"lms", optional_argument, NULL, LOOP_MILLISECONDS},
        {"help", no_argument, NULL, 'h'},
        {"help-query-gpu", no_argument, NULL, HELP_QUERY},
        {0}};
    opterr = 0;
    for (int found; (found = getopt_long_only(argc, argv, "+Li:l::h", options, NULL)) != -1;) {
        switch (found) {
        case 'L': out->form = LIST; break;
        case QUERY_GPU:
            out->form = QUERY;
            read_columns(optarg, &out->columns);
            break;
        case QUERY_PROCESSES:
            out->form = PROCESSES;
            out->process_columns = optarg;
            break;
        case FORMAT: read_format(optarg, out); break;
        case 'i': out->ids = optarg; break;
        case 'l': out->interval = read_interval(argv, SECOND); break;
        case LOOP_MILLISECONDS: out->interval = read_interval(argv, MILLISECOND); break;
        case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
        case HELP_QUERY: fields_print_names(); exit(EXIT_SUCCESS);
        default: reject("it cannot do", argv[optind - 1]);
        }
    }
    if (optind < argc) reject("it cannot do", argv[optind]);
}

// ---- Printing ----

static bool is_listed(const char *ids, const char *id) {
    for (size_t length; *ids; ids += length + (ids[length] == ',')) {
        length = strcspn(ids, ",");
        if (length == strlen(id) && strncasecmp(ids, id, length) == 0) return true;
    }
    return false;
}

static bool is_wanted(const request *asked, const gpu *subject) {
    static const char *const names[] = {"index", "uuid", "pci.bus_id", NULL};
    for (const char *const *name = names; asked->ids && *name; name++)
        if (is_listed(asked->ids, field_read(field_named(*name), subject).text)) return true;
    return !asked->ids;
}

static int show_worker(const request *asked, const char *address, int first, int total) {
    unsigned count = 0;
    setenv(SETTING_WORKER, address, true);
    if (nvml_start(&count) != WICK_OK) {
        fprintf(stderr, "nvidia-smi: %s\n", wick_error_message());
        return NO_DRIVER;
    }
    int shown = 0;
    for (int i = 0; i < (int)count; i++) {
        const gpu subject = {nvml_handle_of(i), first + i, total ? total : (int)count};
        if (!is_wanted(asked, &subject)) continue;
        if (asked->form == TABLE && !shown) print_table_header(address);
        if (asked->form == TABLE) print_table_row(&subject);
        if (asked->form == LIST) print_listed(&subject);
        if (asked->form == QUERY) print_query_row(&asked->columns, &subject);
        shown++;
    }
    return shown ? EXIT_SUCCESS : NONE_FOUND;
}

// A process has one worker, so each gets a child.
static int show_workers(const request *asked, const worker_list *workers) {
    int outcome = NONE_FOUND;
    for (int i = 0, first = 0; i < workers->count; first += workers->each[i++].gpus) {
        if (fflush(stdout) != 0) return EXIT_FAILURE;
        const pid_t child = fork();
        if (child == 0) exit(show_worker(asked, workers->each[i].address, first, workers->gpus));
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status)) return EXIT_FAILURE;
        if (WEXITSTATUS(status) == EXIT_SUCCESS) outcome = EXIT_SUCCESS;
        if (WEXITSTATUS(status) == NO_DRIVER) return NO_DRIVER;
    }
    if (outcome == NONE_FOUND) puts("No devices were found");
    return outcome;
}

static void print_process_header(const char *columns) {
    for (; *columns; columns++) printf(*columns == ',' ? "%c " : "%c", *columns);
    puts("");
}

int main(int argc, char **argv) {
    static request asked = {.has_header = true, .columns.has_units = true};
    static worker_list workers;
    read_options(argc, argv, &asked);
    read_workers(getenv(SETTING_WORKERS), &workers);
    if (!workers.count) {
        const char *own = getenv(SETTING_WORKER);
        snprintf(workers.each[workers.count++].address, WORKER_ADDRESS_SIZE, "%s", own ? own : "");
    }
    if (asked.form == QUERY && asked.has_header) print_query_header(&asked.columns);
    if (asked.form == PROCESSES && asked.has_header) print_process_header(asked.process_columns);
    int status = show_workers(&asked, &workers);
    while (status == EXIT_SUCCESS && asked.interval) {
        nanosleep(&(struct timespec){asked.interval / SECOND, asked.interval % SECOND}, NULL);
        status = show_workers(&asked, &workers);
    }
    return status;
}
