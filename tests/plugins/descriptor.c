/* A plugin that loads and then opens no module. Each -D breaks it in one way.
 * It spells the layout of ABI 1.0 out, so that it can differ from the header. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifndef MAGIC
#define MAGIC 0x47554c5054464557
#endif
#ifndef MAJOR
#define MAJOR 1
#endif
#ifndef MINOR
#define MINOR 0
#endif
#ifndef SIZE
#define SIZE offsetof(struct descriptor, appended)
#endif
#ifndef ENTRY
#define ENTRY weft_plugin_descriptor
#endif
#ifndef RESULT
#define RESULT &descriptor
#endif
#ifndef PROGRESS
#define PROGRESS never_called
#endif
#ifndef PARAM
#define PARAM "window"
#endif
#ifndef DEFAULT
#define DEFAULT "4 KiB"
#endif

struct param {
    const char *name;
    uint32_t kind;
    const char *default_value;
    int64_t min, max;
    const char *help;
};

struct host {
    size_t size;
    void *context;
    uint32_t job[9];
    const int64_t *first_value;
};

struct descriptor {
    uint64_t magic;
    uint16_t major, minor;
    uint32_t size;
    void *layout;
    const char *name, *version;
    const struct param *params;
    size_t param_count;
    size_t (*open)(const struct host *, void **, char *);
    void (*ops[12])(void);
    void *zero_copy[6], *tagged[4];
    void *appended[4];
};

static void never_called(void) {}

static size_t open_none(const struct host *host, void **modules, char *why) {
    sprintf(why, "no card for a window of %ld", (long)*host->first_value);
    return 0;
}

__attribute__((constructor)) static void announce(void) { fputs("test plugin loaded\n", stderr); }

static const struct param param = {PARAM, 2, DEFAULT, 0, 1 << 20, "The window."};

const struct descriptor descriptor = {
    MAGIC, MAJOR, MINOR, SIZE, NULL, "acme", "7.1", &param, 1, open_none,
    {never_called, never_called, never_called, never_called, never_called, never_called, NULL,
     NULL, PROGRESS, never_called, NULL, never_called},
};

const struct descriptor *ENTRY(void) { return RESULT; }
