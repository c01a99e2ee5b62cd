// The C template with one fault, chosen by -DFAULT=NAME, for the conformance kit to find.
#define weft_plugin_descriptor sound_descriptor
#include "../../cli/templates/c/plugin.c"
#undef weft_plugin_descriptor

enum { DROP, REORDER, CORRUPT, COMPLETE_TWICE, CRASH, HANG, SLEEP_ON, NEVER_SLEEP, HIDE_FAILURE, GET_NOTHING };

// The fault strikes at this frame.
enum { VICTIM = 40 };

static const WeftUpcallsV1_0 *host_upcalls;
static unsigned committed, delivered;
static uint64_t owed;

// As on a busy machine, the peer sees its connection break well before the process has ended.
static void crash_slowly(Module *module, uint32_t peer) {
    close_sockets(&module->endpoints[peer]);
    usleep(300000);
    abort();
}

static uint32_t broken_commit(void *self, uint32_t peer, uint32_t flags, const WeftHeader *header,
                              size_t len, uint64_t token) {
    if (++committed == VICTIM) {
        if (FAULT == DROP)
            return WEFT_STATUS_DONE;
        if (FAULT == CORRUPT)
            ((Module *)self)->outgoing.payload[len / 2] ^= 1;
        if (FAULT == CRASH && peer != 0)
            crash_slowly(self, peer);
        while (FAULT == HANG)
            pause();
        if (FAULT == COMPLETE_TWICE) {
            owed = token;
            module_commit(self, peer, flags, header, len, token);
            return WEFT_STATUS_PENDING;
        }
    }
    return module_commit(self, peer, flags, header, len, token);
}

// Holds one frame back until the next four have passed it.
static void deliver_reordered(void *context, uint32_t peer, const WeftFragment *frame, size_t count) {
    static Packet held;
    static WeftFragment late = {&held.header, {held.payload, 0}};
    if (++delivered == VICTIM) {
        held.header = *frame->header;
        memcpy(held.payload, frame->payload.data, late.payload.len = frame->payload.len);
        return;
    }
    host_upcalls->deliver(context, peer, frame, count);
    if (delivered == VICTIM + 4)
        host_upcalls->deliver(context, peer, &late, 1);
}

static void hide_failure(void *context, uint32_t peer, uint32_t failure, const char *cause) {}

static bool broken_progress(void *self, const WeftUpcalls *upcalls, uint32_t flags) {
    WeftUpcalls changed = *upcalls;
    host_upcalls = &upcalls->v1_0;
    if (FAULT == REORDER)
        changed.v1_0.deliver = deliver_reordered;
    if (FAULT == HIDE_FAILURE)
        changed.v1_0.failed = hide_failure;
    for (int times = 0; owed && times < 2; times++)
        host_upcalls->completed(host_upcalls->context, owed, WEFT_STATUS_DONE);
    owed = 0;
    return module_progress(self, &changed, flags);
}

static void broken_describe(void *self, WeftModuleInfo *info) {
    module_describe(self, info);
    if (FAULT == SLEEP_ON)
        info->wait_fd = -1;
    if (FAULT == GET_NOTHING) {
        info->capabilities.features |= WEFT_FEATURE_GET;
        info->capabilities.max_transfer = 4096;
    }
}

static uint64_t broken_arm(void *self) {
    return FAULT == NEVER_SLEEP ? 0 : module_arm(self);
}

static bool register_anything(void *self, uint32_t peer, uint32_t access, uint8_t *data, size_t len,
                              WeftRegion *region) {
    return true;
}

static void deregister_nothing(void *self, uint64_t handle) {}

static uint32_t get_nothing(void *self, uint32_t peer, const WeftTransfer *transfer) {
    return WEFT_STATUS_DONE;
}

const WeftDescriptor *weft_plugin_descriptor(void) {
    static WeftDescriptor descriptor;
    descriptor = *sound_descriptor();
    descriptor.v1_0.ops.describe = broken_describe;
    descriptor.v1_0.ops.commit = broken_commit;
    descriptor.v1_0.ops.progress = broken_progress;
    descriptor.v1_0.ops.arm = broken_arm;
    descriptor.v1_0.zero_copy = (WeftZeroCopyOps){register_anything, deregister_nothing, get_nothing};
    return &descriptor;
}
