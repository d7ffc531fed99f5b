#include "net/wire/channel.h"
#include "net/wire/sentinel.h"
#include "support/base/numbers.h"
#include "tools/cli/cli.h"

#include <errno.h>
#include <stdio.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"info", command_info, "Show the devices and libraries found, and why one is missing"},
    {"run", command_run, "Run a formula or graph over npy files and safetensors checkpoints"},
    {"extract", command_extract, "Take the graphs out of PyTorch JIT logs"},
    {"bench", command_bench, "Time graphs fused against unfused, and compare their results"},
    {"fatbin", command_fatbin, "List, measure and dump the kernels of any CUDA binary"},
    {"serve", command_serve, "Lend this machine's GPUs and CPU over the network"},
    {"exec", command_exec, "Run unmodified PyTorch, or any CUDA program, on a worker's GPUs"},
};

static void print_help(FILE *stream) {
    fputs("Usage: wick COMMAND [ARGUMENTS]\n\n"
          "Fuses tensor formulas into single kernels, on a GPU or CPU.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i].name, commands[i].summary);
    fputs("\n'wick COMMAND --help' describes one command. 'wick --version' prints the version.\n",
          stream);
}

static int dispatch(int argc, char **argv) {
    if (argc == 0) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const char *word = argv[0];
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(word, commands[i].name) == 0) return commands[i].run(argc, argv);

    if (strcmp(word, SENTINEL_COMMAND) == 0) sentinel_run();
    if (strcmp(word, "help") == 0 && argc > 1)
        return dispatch(2, (char *[]){argv[1], "--help", NULL});
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        print_help(stdout);
    else if (strcmp(word, "--version") == 0)
        printf("wick %s\n", wick_version());
    else
        return report_usage(NULL, "unknown %s '%s'", word[0] == '-' ? "option" : "command", word);
    return EXIT_SUCCESS;
}

static void report_link(bool is_lost, const char *words) {
    (void)is_lost;
    report("%s", words);
}

int main(int argc, char **argv) {
    channel_set_reporter(report_link);
    const int status = dispatch(argc > 0 ? argc - 1 : 0, argv + 1);
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    report("cannot write to standard output: %s", strerror(errno ? errno : EIO));
    return status == EXIT_SUCCESS ? EXIT_FAILURE : status;
}
