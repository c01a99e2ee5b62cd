/* The floors of a link between two hosts: a bare AF_XDP socket, and a bare TCP one.
 * A launcher gives PMI_RANK. BENCH_LINK is the interface, and BENCH_FIRST_HOST rank 0's name. */
#define _GNU_SOURCE
#include "bare.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The type of frame is IEEE's for experiments, so that all other traffic passes. */
enum { ENTRIES = 256, FRAME = 2048, TYPE = 0x88b5 };

struct ring {
    _Atomic uint32_t *producer, *consumer;
    void *entries;
};

static struct ring arrived, outgoing, spare, finished;
static _Alignas(PAGE) char frames[ENTRIES + 2][FRAME]; /* whole pages, with one to send from */
static int bypass = -1;

void fail(const char *what) {
    fprintf(stderr, "link floor: %s (%s)\n", what, strerror(errno));
    exit(1);
}

static int must(long result, const char *what) {
    if (result < 0)
        fail(what);
    return (int)result;
}

double largest(double value) {
    double theirs;
    transfer(true, &value, sizeof value);
    transfer(false, &theirs, sizeof theirs);
    return theirs > value ? theirs : value;
}

static void connect_hosts(const char *first) {
    struct addrinfo *found, wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(first, "27183", &wanted, &found))
        fail("BENCH_FIRST_HOST is unknown");
    int on = 1;
    stream = socket(AF_INET, SOCK_STREAM, 0);
    if (rank == 0) {
        setsockopt(stream, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        must(bind(stream, found->ai_addr, found->ai_addrlen) | listen(stream, 1), "cannot listen");
        stream = must(accept(stream, NULL, NULL), "cannot accept");
    }
    for (int tries = 0; rank == 1 && connect(stream, found->ai_addr, found->ai_addrlen); tries++)
        must(tries < 300 ? usleep(10000) : -1, "cannot connect");
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    freeaddrinfo(found);
}

#define BPF(command, ...)                                                                          \
    ({                                                                                             \
        static union bpf_attr it;                                                                  \
        __VA_ARGS__;                                                                               \
        must(syscall(SYS_bpf, command, &it, sizeof it), #command);                                 \
    })

static void steer_to_bypass(unsigned link) {
    uint32_t queue = 0;
    int map = BPF(BPF_MAP_CREATE, it.map_type = BPF_MAP_TYPE_XSKMAP,
                  it.key_size = it.value_size = 4, it.max_entries = 1);
    BPF(BPF_MAP_UPDATE_ELEM, it.map_fd = (uint32_t)map, it.key = (uintptr_t)&queue,
        it.value = (uintptr_t)&bypass);
    const struct bpf_insn code[] = {
        {BPF_ALU64 | BPF_MOV, 0, 0, 0, XDP_PASS},
        {BPF_LDX | BPF_MEM | BPF_W, 2, 1, offsetof(struct xdp_md, data), 0},
        {BPF_LDX | BPF_MEM | BPF_W, 3, 1, offsetof(struct xdp_md, data_end), 0},
        {BPF_ALU64 | BPF_ADD, 2, 0, 0, ETH_HLEN},
        {BPF_JMP | BPF_JGT | BPF_X, 2, 3, 7, 0},
        {BPF_LDX | BPF_MEM | BPF_H, 2, 2, -2, 0},
        {BPF_JMP | BPF_JNE, 2, 0, 5, htons(TYPE)},
        {BPF_LDX | BPF_MEM | BPF_W, 2, 1, offsetof(struct xdp_md, rx_queue_index), 0},
        {BPF_LD | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, map},
        {0},
        {BPF_ALU64 | BPF_MOV, 3, 0, 0, XDP_PASS},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    int program = BPF(BPF_PROG_LOAD, it.prog_type = BPF_PROG_TYPE_XDP, it.insns = (uintptr_t)code,
                      it.insn_cnt = sizeof code / sizeof *code, it.license = (uintptr_t) "MIT");
    BPF(BPF_LINK_CREATE, it.link_create.prog_fd = (uint32_t)program,
        it.link_create.target_ifindex = link, it.link_create.attach_type = BPF_XDP);
}

static struct ring make_ring(int option, const struct xdp_ring_offset *at, size_t entry, off_t page) {
    int entries = ENTRIES;
    must(setsockopt(bypass, SOL_XDP, option, &entries, sizeof entries), "cannot make a ring");
    char *start =
        mmap(NULL, at->desc + ENTRIES * entry, PROT_READ | PROT_WRITE, MAP_SHARED, bypass, page);
    must(start == MAP_FAILED ? -1 : 0, "cannot map a ring");
    return (struct ring){(void *)(start + at->producer), (void *)(start + at->consumer),
                         start + at->desc};
}

static void open_bypass(unsigned link) {
    struct xdp_umem_reg memory = {
        .addr = (uintptr_t)frames, .len = sizeof frames, .chunk_size = FRAME};
    struct xdp_mmap_offsets at;
    socklen_t len = sizeof at;
    bypass = must(socket(AF_XDP, SOCK_RAW, 0), "cannot open an AF_XDP socket");
    must(setsockopt(bypass, SOL_XDP, XDP_UMEM_REG, &memory, sizeof memory), "XDP_UMEM_REG");
    must(getsockopt(bypass, SOL_XDP, XDP_MMAP_OFFSETS, &at, &len), "XDP_MMAP_OFFSETS");
    arrived = make_ring(XDP_RX_RING, &at.rx, sizeof(struct xdp_desc), XDP_PGOFF_RX_RING);
    outgoing = make_ring(XDP_TX_RING, &at.tx, sizeof(struct xdp_desc), XDP_PGOFF_TX_RING);
    spare = make_ring(XDP_UMEM_FILL_RING, &at.fr, 8, XDP_UMEM_PGOFF_FILL_RING);
    finished = make_ring(XDP_UMEM_COMPLETION_RING, &at.cr, 8, XDP_UMEM_PGOFF_COMPLETION_RING);
    /* Frames come back in order, so these entries never change. */
    for (uint64_t i = 0; i < ENTRIES; i++)
        ((uint64_t *)spare.entries)[i] = i * FRAME;
    *spare.producer = ENTRIES;
    struct sockaddr_xdp queue = {
        .sxdp_family = AF_XDP, .sxdp_flags = XDP_COPY, .sxdp_ifindex = link};
    must(bind(bypass, (struct sockaddr *)&queue, sizeof queue), "cannot bind to queue 0");
    steer_to_bypass(link);

    struct ethhdr header = {.h_source = {2, 0, 0, 0, 0, (unsigned char)rank},
                            .h_dest = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
                            .h_proto = htons(TYPE)};
    memcpy(frames[ENTRIES], &header, sizeof header);
}

static void advance(_Atomic uint32_t *ours) {
    atomic_store_explicit(ours, atomic_load_explicit(ours, memory_order_relaxed) + 1,
                          memory_order_release);
}

static void bounce_frame(void *state, long iterations) {
    size_t size = *(size_t *)state;
    for (long turn = 0; turn < 2 * iterations; turn++) {
        if ((turn & 1) == rank) {
            memcpy(frames[ENTRIES] + ETH_HLEN, out, size);
            ((struct xdp_desc *)outgoing.entries)[*outgoing.producer % ENTRIES] =
                (struct xdp_desc){ENTRIES * FRAME, (uint32_t)(ETH_HLEN + size), 0};
            advance(outgoing.producer);
            must(send(bypass, NULL, 0, MSG_DONTWAIT), "cannot send a frame");
            atomic_store_explicit(finished.consumer, *finished.producer, memory_order_release);
        } else {
            uint32_t next = *arrived.consumer;
            while (*arrived.producer == next) {}
            uint64_t at = ((struct xdp_desc *)arrived.entries)[next % ENTRIES].addr;
            memcpy(in, (char *)frames + at + ETH_HLEN, size);
            advance(arrived.consumer);
            advance(spare.producer);
        }
    }
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    if (!value)
        fail("it needs PMI_RANK, BENCH_LINK and BENCH_FIRST_HOST");
    return value;
}

static double xdp_latency(const struct row *row) {
    if (bypass < 0)
        open_bypass(if_nametoindex(variable("BENCH_LINK")));
    if (row->size > ETH_DATA_LEN)
        fail("the size is over one frame");
    return checked_seconds(row->size, bounce_frame) / 2 * 1e6;
}

int main(int argc, char **argv) {
    static const struct kind KINDS[] = {
        {"xdp-latency", xdp_latency}, {"tcp-latency", tcp_latency}, {NULL, NULL}};
    ranks = 2;
    rank = atoi(variable("PMI_RANK"));
    connect_hosts(variable("BENCH_FIRST_HOST"));
    run_rows(KINDS, argc, argv);
    return 0;
}
