/* Usage: squatter hook|queue PROGRAM [ARGUMENT...]
 * Runs a program while it holds link0's XDP hook, or its queue 0, as another application would. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int take_hook(unsigned link) {
    static const struct bpf_insn pass[] = {{BPF_ALU64 | BPF_MOV, 0, 0, 0, XDP_PASS},
                                           {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}};
    static union bpf_attr load, attach;
    load.prog_type = BPF_PROG_TYPE_XDP;
    load.insn_cnt = 2;
    load.insns = (uintptr_t)pass;
    load.license = (uintptr_t) "MIT";
    strcpy(load.prog_name, "squatter");
    attach.link_create.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    attach.link_create.target_ifindex = link;
    attach.link_create.attach_type = BPF_XDP;
    return fcntl(syscall(SYS_bpf, BPF_LINK_CREATE, &attach, sizeof attach), F_SETFD, 0);
}

static int take_queue(unsigned link) {
    static _Alignas(4096) char frame[4096];
    struct xdp_umem_reg memory = {.addr = (uintptr_t)frame, .len = 4096, .chunk_size = 4096};
    struct sockaddr_xdp queue = {.sxdp_family = AF_XDP, .sxdp_ifindex = link};
    int fd = socket(AF_XDP, SOCK_RAW, 0), entries = 1;
    return setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &memory, sizeof memory) ||
           setsockopt(fd, SOL_XDP, XDP_UMEM_FILL_RING, &entries, sizeof entries) ||
           setsockopt(fd, SOL_XDP, XDP_UMEM_COMPLETION_RING, &entries, sizeof entries) ||
           setsockopt(fd, SOL_XDP, XDP_RX_RING, &entries, sizeof entries) ||
           bind(fd, (struct sockaddr *)&queue, sizeof queue);
}

int main(int argc, char **argv) {
    unsigned link = if_nametoindex("link0");
    if (argc > 2 && !(strcmp(argv[1], "hook") == 0 ? take_hook : take_queue)(link))
        execvp(argv[2], argv + 2);
    perror("squatter");
    return 1;
}
