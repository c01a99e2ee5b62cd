CFLAGS ?= -O2 -Wall -Wextra
PLUGIN = libweft_plugin_@NAME@.so

$(PLUGIN): plugin.c include/weft_plugin.h
	$(CC) $(CFLAGS) -Iinclude -shared -fPIC -fvisibility=hidden -o $@ plugin.c $(LDFLAGS)

.PHONY: check
check: $(PLUGIN)
	weft plugin check $(PLUGIN)
