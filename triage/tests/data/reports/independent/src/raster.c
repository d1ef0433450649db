/* A reader for a chunked text image format, with planted bugs. */
#include "support.h"

struct image { int width, height, depth, gamma[8], flags; };
struct profile { int intent, white; };

static struct image image = {4, 4, 8, {0}, 0};
static volatile long sink;

API int row_stride(const struct image *im)
{
    return im->width * im->depth;
}

API void layout_rows(void) { sink = row_stride(&image); }
API void layout_thumbnail(void) { sink = row_stride(&image) / 4; }

API void place_frame(int x, int y)
{
    int right = x + image.width;
    sink = right;
    if (x < 0)
        return;
    int area = y * image.height;
    sink = area;
}

API unsigned channel_mask(int bits)
{
    return (1u << bits) - 1;
}

API int gamma_at(const struct image *im, int slot)
{
    return im->gamma[slot];
}

API int tiles_across(int tile_width)
{
    return (image.width + tile_width - 1) / tile_width;
}

API int dots_per_inch(double per_metre)
{
    return (int)(per_metre * 0.0254);
}

API uint32_t chunk_tag(const uint8_t *at)
{
    return *(const uint32_t *)at;
}

API void read_tag(int offset)
{
    uint8_t *block = calloc(64, 1);
    sink = chunk_tag(block + (offset & 31));
    free(block);
}

API struct profile *profile_parse(const char *arg)
{
    struct profile *p = mem_get(sizeof *p);
    if (*arg == 'i')
        p->intent = 1;
    p->white = 65;
    return p;
}

API void profile_apply(const struct profile *p)
{
    if (p->intent > 2)
        puts("absolute colorimetric");
}

API void read_profile(const char *arg) { struct profile *p = profile_parse(arg); profile_apply(p); mem_put(p); }
API void read_embedded(const char *arg) { read_profile(arg); sink++; }

API void read_background(const char *arg)
{
    int r, g, b;
    if (sscanf(arg, "%d %d %d", &r, &g, &b) < 1)
        return;
    if (b > 127)
        puts("light background");
}

API void scroll_row(int by)
{
    char *row = calloc(64, 1);
    memcpy(row, row + by, 64 - by);
    sink = row[1];
    free(row);
}

API void read_comment(const char *arg)
{
    char text[256];
    int length = atoi(arg) - 4;
    if (length < 200)
        memcpy(text, arg, length);
    sink = text[0];
}

API void read_keyword(const char *arg)
{
    char *word = str_clone(arg);
    while (*word == '_')
        word++;
    sink = *word;
    mem_put(word);
}

API void filter_row(uint8_t *row, int n, int kind)
{
    if (kind == 1) {
        for (int i = 0; i < n; i++)
            row[i] += row[i - 1];
        return;
    }
    sink = n;
    if (kind == 2)
        for (int i = 0; i <= n; i++)
            row[i] = (uint8_t)(sink + i);
}

API void read_row(char *arg)
{
    int kind = strtol(arg, &arg, 10), n = atoi(arg);
    uint8_t *row = calloc(n, 1);
    filter_row(row, n, kind);
    free(row);
}

static int compare_entries(const void *a, const void *b)
{
    const int *left = *(int *const *)a, *right = *(int *const *)b;
    return *left - *right;
}

API void sort_palette(int n)
{
    int values[32], *entries[32] = {0};
    for (int i = 0; i < (n & 31) - 1; i++) { /* leaves the last entry empty */
        values[i] = i * 7 % 11;
        entries[i] = &values[i];
    }
    qsort(entries, n & 31, sizeof *entries, compare_entries);
}

API int follow_directory(const int *links, int at)
{
    if (at < 0 || at > 3)
        return 0;
    sink = follow_directory(links, links[at]);
    return sink + 1;
}

API void read_directory(const char *arg)
{
    int links[4] = {-1, -1, -1, -1};
    sscanf(arg, "%d %d %d %d", links, links + 1, links + 2, links + 3);
    sink = follow_directory(links, 0);
}

API void seek_strip(const char *base, long offset)
{
    sink = base[offset];
}

static void on_chunk(const char *name, char *arg)
{
#define IS(word) (!strcmp(name, word))
    if (IS("head")) sscanf(arg, "%d %d %d", &image.width, &image.height, &image.depth);
    else if (IS("rows")) layout_rows();
    else if (IS("thumb")) layout_thumbnail();
    else if (IS("frame")) { int x = strtol(arg, &arg, 10); place_frame(x, atoi(arg)); }
    else if (IS("mask")) sink = channel_mask(atoi(arg));
    else if (IS("gamma")) sink = gamma_at(&image, atoi(arg));
    else if (IS("tile")) sink = tiles_across(atoi(arg));
    else if (IS("phys")) sink = dots_per_inch(atof(arg));
    else if (IS("tag")) read_tag(atoi(arg));
    else if (IS("icc")) read_profile(arg);
    else if (IS("embed")) read_embedded(arg);
    else if (IS("back")) read_background(arg);
    else if (IS("scroll")) scroll_row(atoi(arg));
    else if (IS("text")) read_comment(arg);
    else if (IS("key")) read_keyword(arg);
    else if (IS("row")) read_row(arg);
    else if (IS("palette")) sort_palette(atoi(arg));
    else if (IS("dir")) read_directory(arg);
    else if (IS("strip")) seek_strip(arg, atol(arg));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    each_line(data, size, on_chunk);
    return 0;
}
