#include "samples.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int enter_temporary_folder(void **state) {
    return make_temporary_folder(state) || chdir(*state);
}

void put_bytes(const char *path, const void *bytes, size_t size) {
    FILE *out = fopen(path, "wb");
    assert_non_null(out);
    assert_int_equal(fwrite(bytes, 1, size, out), size);
    assert_int_equal(fclose(out), 0);
}

void put_text(const char *path, const char *text) {
    put_bytes(path, text, strlen(text));
}

static void put_sample(const char *path, const char *magic, size_t magic_size, size_t length_size,
                       const char *header, size_t data_size) {
    const uint64_t length = strlen(header);
    FILE *out = fopen(path, "wb");
    assert_non_null(out);
    fwrite(magic, 1, magic_size, out);
    fwrite(&length, 1, length_size, out);
    fputs(header, out);
    for (size_t i = 0; i < data_size; i++) fputc((int)(i % 256), out);
    assert_int_equal(fclose(out), 0);
}

void put_npy(const char *path, int version, const char *header, size_t data_size) {
    const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', (char)version, 0};
    put_sample(path, magic, sizeof magic, version == 1 ? 2 : 4, header, data_size);
}

void put_safetensors(const char *path, const char *header, size_t data_size) {
    put_sample(path, "", 0, 8, header, data_size);
}

const char *text_of(const char *path) {
    static char text[4096];
    FILE *in = fopen(path, "rb");
    assert_non_null(in);
    text[fread(text, 1, sizeof text - 1, in)] = '\0';
    fclose(in);
    return text;
}

const char *names_in(const char *folder) {
    static char names[4096];
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, alphasort);
    assert_true(count >= 0);
    int at = 0;
    names[0] = '\0';
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            at += snprintf(names + at, sizeof names - at, "%s%s", at ? " " : "", name);
        free(entries[i]);
    }
    free(entries);
    return names;
}
