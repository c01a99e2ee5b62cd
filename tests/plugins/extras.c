// The C template, with what a vendor's library may add: careless arithmetic in every call, and
// memory of its own. -DMEMORY gives that memory's mmap flags.
#define weft_plugin_descriptor plain_descriptor
#include "../../cli/templates/c/plugin.c"
#undef weft_plugin_descriptor

#include <float.h>
#include <sys/mman.h>

static uint64_t bytes_allocated;

// On x86-64 the two types go to different units, each with its own traps.
__attribute__((constructor)) static void overflow(void) {
    volatile double score = DBL_MAX;
    volatile long double wide_score = LDBL_MAX;
    score *= 2;
    wide_score *= 2;
}

static size_t extra_open(const WeftHost *host, void **modules, WeftReason *why) {
    overflow();
    return component_open(host, modules, why);
}

static void extra_describe(void *self, WeftModuleInfo *info) {
    overflow();
    module_describe(self, info);
    info->capabilities.features |= WEFT_FEATURE_ALLOCATE;
}

static void extra_connect(void *self, uint32_t peer) {
    overflow();
    module_connect(self, peer);
}

static uint32_t extra_commit(void *self, uint32_t peer, uint32_t flags, const WeftHeader *header,
                             size_t len, uint64_t token) {
    overflow();
    return module_commit(self, peer, flags, header, len, token);
}

static bool extra_progress(void *self, const WeftUpcalls *upcalls, uint32_t flags) {
    overflow();
    return module_progress(self, upcalls, flags);
}

static void extra_counters(void *self, const WeftCounterSink *sink) {
    overflow();
    sink->emit(sink->context, "bytes_allocated", bytes_allocated);
}

static void extra_close(void *self) {
    overflow();
    module_close(self);
}

static uint8_t *extra_allocate(void *self, size_t len) {
    overflow();
    void *data = mmap(NULL, len, PROT_READ | PROT_WRITE, MEMORY | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    bytes_allocated += len;
    return data;
}

static void extra_release(void *self, uint8_t *data, size_t len) {
    overflow();
    munmap(data, len);
    bytes_allocated -= len;
}

const WeftDescriptor *weft_plugin_descriptor(void) {
    static WeftDescriptor descriptor;
    descriptor = *plain_descriptor();
    descriptor.v1_0.open = extra_open;
    descriptor.v1_0.ops.describe = extra_describe;
    descriptor.v1_0.ops.connect = extra_connect;
    descriptor.v1_0.ops.commit = extra_commit;
    descriptor.v1_0.ops.progress = extra_progress;
    descriptor.v1_0.ops.counters = extra_counters;
    descriptor.v1_0.ops.close = extra_close;
    descriptor.v1_0.zero_copy.allocate = extra_allocate;
    descriptor.v1_0.zero_copy.release = extra_release;
    return &descriptor;
}
