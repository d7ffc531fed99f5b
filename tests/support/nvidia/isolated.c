#include "isolated.h"

#include "support/base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int run_isolated(const struct CMUnitTest *tests, size_t count) {
    const char *const variables[] = {"WICK_LIBCUDA", "WICK_LIBNVRTC", "VIRTUAL_ENV",
                                     "CONDA_PREFIX", "CUDA_HOME",     "CUDA_PATH"};
    for (size_t index = 0; index < COUNT_OF(variables); index++) unsetenv(variables[index]);
    int failures = 0;
    for (size_t index = 0; index < count; index++) {
        fflush(NULL);
        const pid_t child = fork();
        if (child == 0) {
            const struct CMUnitTest one[] = {tests[index]};
            exit(cmocka_run_group_tests_name(one->name, one, NULL, NULL));
        }
        int status = -1;
        failures += child < 0 || waitpid(child, &status, 0) != child || status != 0;
    }
    return failures > 0;
}
