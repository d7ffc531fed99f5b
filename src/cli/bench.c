#include "cli/cli.h"
int command_bench(int argc, char **argv) { (void)argc, (void)argv; return 1; }
