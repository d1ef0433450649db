/* Allocation and byte helpers shared by the C programs. */
#include <assert.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((noinline))

static API void die(const char *fmt, ...)
{
    va_list ap;
    va_start(ap, fmt);
    fputs("fatal: ", stderr);
    vfprintf(stderr, fmt, ap);
    fputc('\n', stderr);
    va_end(ap);
    abort();
}

static API void *mem_get(size_t n)
{
    void *p = malloc(n ? n : 1);
    if (!p)
        die("cannot allocate %zu bytes", n);
    return p;
}

static API void mem_put(void *p)
{
    free(p);
}

static API char *str_clone(const char *s)
{
    size_t n = strlen(s) + 1;
    return memcpy(mem_get(n), s, n);
}

static inline unsigned load_be16(const uint8_t *p)
{
    unsigned high = p[0];
    return high << 8 | p[1];
}

static API void put_bytes(void *to, const void *from, size_t n)
{
    memcpy(to, from, n);
}

static API void each_line(const uint8_t *data, size_t size, void (*on_line)(const char *, char *))
{
    char *text = mem_get(size + 1), *rest = NULL;
    memcpy(text, data, size);
    text[size] = 0;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *arg = line + strcspn(line, " ");
        if (*arg)
            *arg++ = 0;
        on_line(line, arg);
    }
    mem_put(text);
}
