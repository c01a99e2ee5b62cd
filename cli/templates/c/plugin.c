// A Weft transport over Unix sockets, to grow into your own. weft_plugin.h states every rule.
//
// An endpoint is two connections, one each way, so it does not matter who connects first.
// A frame is one packet: its header, then its payload. Both lanes share the connection.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <weft_plugin.h>

enum { MAX_FRAGMENT = 16384, BATCH = 16, SOCKET_KIND = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC };
// The epoll key of the listener. A connection has its peer's rank for a key.
#define LISTENER UINT32_MAX

// An abstract socket's name. A listener's is the part before `from`, which the kernel picks.
// A connecting socket appends two ranks to its own listener's, and so says who is calling.
typedef struct {
    sa_family_t family;
    char listener[6];
    uint32_t from, to;
} Name;

// What a module publishes.
typedef struct {
    Name name;
    pid_t pid;
} Address;

typedef struct {
    int out, in;
    int next_in;    // From a peer that has connected anew, until the host disconnects the old.
    bool started;   // There is an endpoint.
    bool announced; // The host has had its `connected`.
    bool failed;    // The host has had its `failed`.
    int error;      // Why it cannot go on, or 0.
} Endpoint;

typedef struct {
    WeftHeader header;
    uint8_t payload[MAX_FRAGMENT];
} Packet;

typedef struct {
    const WeftHostV1_0 *host;
    Address address;
    int listener, epoll;
    Endpoint *endpoints; // By rank.
    bool has_news;       // Some endpoint has something to tell the host.
    uint64_t frames_sent;
    Packet outgoing, incoming;
} Module;

static const Endpoint NO_ENDPOINT = {.out = -1, .in = -1, .next_in = -1};

enum { PARAM_SOCKET_BUFFER, PARAM_COUNT };
static const WeftParam PARAMS[PARAM_COUNT] = {
    [PARAM_SOCKET_BUFFER] = {"socket_buffer", WEFT_PARAM_SIZE, "128 KiB", 64 << 10, 1 << 30,
                             "The kernel's buffer for the frames to one peer."},
};

static int watch(Module *module, int operation, int fd, uint32_t events, uint32_t key) {
    struct epoll_event event = {.events = events, .data.u32 = key};
    return epoll_ctl(module->epoll, operation, fd, &event);
}

// Gives what `peer` published, or else says why it cannot be reached.
static const char *look_up(Module *module, uint32_t peer, Address *address) {
    WeftPeer published;
    if (!module->host->peer(module->host->context, peer, &published) || !published.address_count)
        return "it has not opened this transport";
    if (!published.same_host)
        return "it is on another host";
    if (published.addresses[0].len != sizeof *address)
        return "its address is malformed";
    memcpy(address, published.addresses[0].data, sizeof *address);
    return NULL;
}

// Whether the kernel says that the other end of `fd` is the process that published `address`.
static bool is_process(int fd, const Address *address) {
    struct ucred other;
    socklen_t len = sizeof other;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &len) && other.pid == address->pid;
}

static void note_error(Module *module, Endpoint *endpoint, int error) {
    if (!endpoint->error)
        endpoint->error = error;
    module->has_news = true;
}

static void close_sockets(Endpoint *endpoint) {
    if (endpoint->out >= 0)
        close(endpoint->out);
    if (endpoint->in >= 0)
        close(endpoint->in);
    endpoint->out = endpoint->in = -1;
}

static void adopt(Module *module, uint32_t peer, int fd) {
    Endpoint *endpoint = &module->endpoints[peer];
    if (endpoint->in >= 0 || endpoint->failed) {
        if (endpoint->next_in >= 0)
            close(endpoint->next_in);
        endpoint->next_in = fd;
        return;
    }
    endpoint->in = fd;
    endpoint->started = module->has_news = true;
    if (watch(module, EPOLL_CTL_ADD, fd, EPOLLIN, peer))
        note_error(module, endpoint, errno);
}

static void accept_peers(Module *module) {
    Name name = {.from = LISTENER};
    Address address;
    socklen_t len = sizeof name;
    int fd;
    while ((fd = accept4(module->listener, (struct sockaddr *)&name, &len, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0) {
        bool is_rank = len == sizeof name && name.from < module->host->job.size;
        if (is_rank && !look_up(module, name.from, &address) && is_process(fd, &address))
            adopt(module, name.from, fd);
        else
            close(fd);
        len = sizeof name;
    }
}

static void announce(Module *module, uint32_t peer, const WeftUpcallsV1_0 *up) {
    Endpoint *endpoint = &module->endpoints[peer];
    if (!endpoint->announced && (endpoint->in >= 0 || !endpoint->error)) {
        endpoint->announced = true;
        up->connected(up->context, peer);
    }
}

// Delivers one frame, and returns whether there was one.
static bool receive(Module *module, uint32_t peer, const WeftUpcallsV1_0 *up) {
    Endpoint *endpoint = &module->endpoints[peer];
    Packet *packet = &module->incoming;
    if (endpoint->in < 0)
        return false;
    ssize_t len = recv(endpoint->in, packet, sizeof *packet, 0);
    if (len < (ssize_t)sizeof packet->header) {
        if (len >= 0 || errno != EAGAIN)
            note_error(module, endpoint, len < 0 ? errno : ECONNRESET);
        return false;
    }
    announce(module, peer, up);
    WeftFragment frame = {&packet->header, {packet->payload, len - sizeof packet->header}};
    up->deliver(up->context, peer, &frame, 1);
    return true;
}

static void tell_news(Module *module, const WeftUpcallsV1_0 *up) {
    module->has_news = false;
    for (uint32_t peer = 0; peer < module->host->job.size; peer++) {
        Endpoint *endpoint = &module->endpoints[peer];
        if (!endpoint->started || endpoint->failed)
            continue;
        announce(module, peer, up);
        if (!endpoint->error)
            continue;
        // `failed` comes after every frame that can still be read.
        accept_peers(module);
        shutdown(endpoint->in, SHUT_RD);
        while (receive(module, peer, up)) {}
        close_sockets(endpoint);
        endpoint->failed = true;
        uint32_t failure = endpoint->announced ? WEFT_FAILURE_BROKEN : WEFT_FAILURE_UNREACHABLE;
        up->failed(up->context, peer, failure, strerror(endpoint->error));
    }
}

static void module_describe(void *self, WeftModuleInfo *info) {
    Module *module = self;
    *info = (WeftModuleInfo){
        .name = "unix",
        .address = {(const uint8_t *)&module->address, sizeof module->address},
        .capabilities = {.features = WEFT_FEATURE_RELIABLE,
                         .priority = 1,
                         .latency_ns = 3000,
                         .bandwidth_mbps = 3000,
                         .max_fragment = MAX_FRAGMENT,
                         .eager_limit = MAX_FRAGMENT},
        .wait_fd = module->epoll,
    };
}

static bool module_reach(void *self, uint32_t peer, WeftReason *why) {
    Address address;
    const char *obstacle = look_up(self, peer, &address);
    if (obstacle)
        snprintf(why->text, sizeof why->text, "%s", obstacle);
    return !obstacle;
}

static void module_connect(void *self, uint32_t peer) {
    Module *module = self;
    Endpoint *endpoint = &module->endpoints[peer];
    if (endpoint->out >= 0 || endpoint->error)
        return;
    endpoint->started = module->has_news = true;
    Address address;
    Name name = module->address.name;
    name.from = module->host->job.rank;
    name.to = peer;
    int buffer = (int)module->host->values[PARAM_SOCKET_BUFFER].number;
    int fd = endpoint->out = socket(AF_UNIX, SOCKET_KIND, 0);
    if (look_up(module, peer, &address))
        note_error(module, endpoint, EHOSTUNREACH);
    else if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer) ||
             bind(fd, (struct sockaddr *)&name, sizeof name) ||
             connect(fd, (struct sockaddr *)&address.name, offsetof(Name, from)) ||
             watch(module, EPOLL_CTL_ADD, fd, 0, peer))
        note_error(module, endpoint, errno);
    else if (!is_process(fd, &address))
        note_error(module, endpoint, EPERM);
}

static void module_disconnect(void *self, uint32_t peer, const WeftUpcalls *upcalls) {
    (void)upcalls; // Nothing is ever pending here. Whatever is must be completed as aborted.
    Module *module = self;
    Endpoint *endpoint = &module->endpoints[peer];
    int next_in = endpoint->next_in;
    close_sockets(endpoint);
    *endpoint = NO_ENDPOINT;
    if (next_in >= 0)
        adopt(module, peer, next_in);
}

static uint8_t *module_reserve(void *self, uint32_t peer, uint32_t flags, size_t len) {
    (void)flags, (void)len;
    Module *module = self;
    Endpoint *endpoint = &module->endpoints[peer];
    if (endpoint->out < 0 || endpoint->error)
        return NULL;
    // `commit` may not answer busy, so ask now. A writable socket takes a whole packet.
    struct pollfd room = {.fd = endpoint->out, .events = POLLOUT};
    if (poll(&room, 1, 0) == 1)
        return module->outgoing.payload;
    watch(module, EPOLL_CTL_MOD, endpoint->out, EPOLLOUT, peer); // Room must end a sleep.
    return NULL;
}

static uint32_t module_commit(void *self, uint32_t peer, uint32_t flags, const WeftHeader *header,
                              size_t len, uint64_t token) {
    (void)flags, (void)token;
    Module *module = self;
    Endpoint *endpoint = &module->endpoints[peer];
    module->outgoing.header = *header;
    if (send(endpoint->out, &module->outgoing, sizeof *header + len, MSG_NOSIGNAL) < 0)
        note_error(module, endpoint, errno);
    module->frames_sent++;
    return WEFT_STATUS_DONE;
}

static bool module_progress(void *self, const WeftUpcalls *upcalls, uint32_t flags) {
    (void)flags; // One epoll_wait covers the slow sources too.
    Module *module = self;
    struct epoll_event events[BATCH];
    int count = epoll_wait(module->epoll, events, BATCH, 0);
    for (int index = 0; index < count; index++) {
        uint32_t peer = events[index].data.u32, ready = events[index].events;
        if (peer == LISTENER) {
            accept_peers(module);
            continue;
        }
        Endpoint *endpoint = &module->endpoints[peer];
        if (ready & EPOLLOUT)
            watch(module, EPOLL_CTL_MOD, endpoint->out, 0, peer);
        if (ready & (EPOLLHUP | EPOLLERR))
            note_error(module, endpoint, ECONNRESET);
        for (int frames = 0; ready & EPOLLIN && frames < BATCH; frames++)
            if (!receive(module, peer, &upcalls->v1_0))
                break;
    }
    if (!module->has_news)
        return count > 0;
    tell_news(module, &upcalls->v1_0);
    return true;
}

static uint64_t module_arm(void *self) {
    return ((Module *)self)->has_news ? 0 : WEFT_NO_DEADLINE;
}

static void module_counters(void *self, const WeftCounterSink *sink) {
    sink->emit(sink->context, "frames_sent", ((Module *)self)->frames_sent);
}

static void module_close(void *self) {
    Module *module = self;
    for (uint32_t peer = 0; peer < module->host->job.size; peer++) {
        close_sockets(&module->endpoints[peer]);
        if (module->endpoints[peer].next_in >= 0)
            close(module->endpoints[peer].next_in);
    }
    close(module->listener);
    close(module->epoll);
    free(module->endpoints);
    free(module);
}

static size_t component_open(const WeftHost *host, void **modules, WeftReason *why) {
    Module *module = calloc(1, sizeof *module);
    Endpoint *endpoints = calloc(host->v1_0.job.size, sizeof *endpoints);
    if (!module || !endpoints) {
        free(module);
        free(endpoints);
        snprintf(why->text, sizeof why->text, "out of memory");
        return 0;
    }
    for (uint32_t peer = 0; peer < host->v1_0.job.size; peer++)
        endpoints[peer] = NO_ENDPOINT;
    module->host = &host->v1_0;
    module->endpoints = endpoints;
    module->address = (Address){.name.family = AF_UNIX, .pid = getpid()};
    module->epoll = epoll_create1(EPOLL_CLOEXEC);
    int fd = module->listener = socket(AF_UNIX, SOCKET_KIND, 0);
    struct sockaddr *name = (struct sockaddr *)&module->address.name;
    socklen_t len = offsetof(Name, from);
    if (module->epoll < 0 || fd < 0 || bind(fd, name, sizeof(sa_family_t)) || listen(fd, SOMAXCONN) ||
        getsockname(fd, name, &len) || watch(module, EPOLL_CTL_ADD, fd, EPOLLIN, LISTENER)) {
        snprintf(why->text, sizeof why->text, "cannot listen: %s", strerror(errno));
        module_close(module);
        return 0;
    }
    modules[0] = module;
    return 1;
}

const WeftDescriptor *weft_plugin_descriptor(void) {
    static const WeftDescriptor descriptor = {
        .preamble = {WEFT_MAGIC, WEFT_ABI_MAJOR, WEFT_ABI_MINOR, sizeof descriptor, NULL},
        .v1_0 = {.name = "@NAME@",
                 .version = "0.1.0",
                 .params = PARAMS,
                 .param_count = PARAM_COUNT,
                 .open = component_open,
                 .ops = {.describe = module_describe,
                         .reach = module_reach,
                         .connect = module_connect,
                         .disconnect = module_disconnect,
                         .reserve = module_reserve,
                         .commit = module_commit,
                         .progress = module_progress,
                         .arm = module_arm,
                         .counters = module_counters,
                         .close = module_close}},
    };
    return &descriptor;
}
