#include "forward/host/output.h"

#include "forward/messages.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

bool output_capture(void) {
    bool is_captured = true;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        const int file = memfd_create("output", MFD_CLOEXEC);
        is_captured &= file >= 0 && dup2(file, descriptor) == descriptor;
        if (file >= 0) close(file);
    }
    return is_captured;
}

void output_pass_on(channel *line) {
    static pthread_mutex_t printing = PTHREAD_MUTEX_INITIALIZER;
    static off_t printed[2];
    char piece[4096];
    pthread_mutex_lock(&printing);
    fflush(stdout);
    for (int i = 0; i < 2; i++) {
        for (ssize_t size; (size = pread(STDOUT_FILENO + i, piece, sizeof piece, printed[i])) > 0;
             printed[i] += size) {
            put_u8(channel_begin_push(line, FORWARD_OUTPUT), STDOUT_FILENO + i);
            channel_end(line, piece, size, NULL);
            fallocate(STDOUT_FILENO + i, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                      printed[i] + size);
        }
    }
    pthread_mutex_unlock(&printing);
}
