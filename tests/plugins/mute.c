// The C template, as a transport that outranks tcp and cannot fail, but whose fabric passes nothing.
#define weft_plugin_descriptor plain_descriptor
#include "../../cli/templates/c/plugin.c"
#undef weft_plugin_descriptor

static void mute_describe(void *self, WeftModuleInfo *info) {
    module_describe(self, info);
    info->capabilities.features = WEFT_FEATURE_CANNOT_FAIL;
    info->capabilities.priority = 90;
}

static void mute_connect(void *self, uint32_t peer) {}

const WeftDescriptor *weft_plugin_descriptor(void) {
    static WeftDescriptor descriptor;
    descriptor = *plain_descriptor();
    descriptor.v1_0.ops.describe = mute_describe;
    descriptor.v1_0.ops.connect = mute_connect;
    return &descriptor;
}
