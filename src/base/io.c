#include "base/io.h"

#include <errno.h>
#include <unistd.h>

bool write_all(int file, const void *from, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t moved = write(file, (const char *)from + done, size - done);
        if (moved > 0)
            done += moved;
        else if (moved == 0 || errno != EINTR)
            return false;
    }
    return true;
}
