/* The floor: two processes with no library between them, each bound to a core. */
#define _GNU_SOURCE
#include "bare.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    _Alignas(128) atomic_long ball;
    _Alignas(128) atomic_long arrivals;
    double values[2];
} *shared;

static pid_t other;

void fail(const char *what) {
    fprintf(stderr, "floor: %s (%s)\n", what, strerror(errno));
    if (rank == 1)
        kill(other, SIGTERM);
    exit(1);
}

static void meet(void) {
    static long meetings;
    meetings++;
    shared->arrivals++;
    while (shared->arrivals < 2 * meetings) {}
}

double largest(double value) {
    shared->values[rank] = value;
    meet();
    double theirs = shared->values[1 - rank];
    meet();
    return theirs > value ? theirs : value;
}

static double shm_latency(const struct row *row) {
    (void)row;
    return seconds_per_iteration(bounce_line, NULL) / 2 * 1e6;
}

/* The sender writes the first half into the receiver, which reads the second. */
static void copy_halves(void *state, long iterations) {
    size_t half = *(size_t *)state / 2, offset = (size_t)rank * half;
    struct iovec from = {out + offset, half}, to = {in + offset, half};
    for (long i = 0; i < iterations; i++)
        if ((rank == 0 ? process_vm_writev(other, &from, 1, &to, 1, 0)
                       : process_vm_readv(other, &to, 1, &from, 1, 0)) != (ssize_t)half)
            fail("cannot copy between processes");
}

static double shm_bandwidth(const struct row *row) {
    return (double)row->size / checked_seconds(row->size, copy_halves) / 1e9;
}

static void connect_sockets(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, name, length) || listen(listener, 1) ||
        getsockname(listener, name, &length) || connect(ends[0], name, length) ||
        (ends[1] = accept(listener, NULL, NULL)) < 0)
        fail("cannot connect on loopback");
    close(listener);
    for (int i = 0; i < 2; i++)
        setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

static void bind_to_core(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) || CPU_COUNT(&cores) < 2)
        fail("two cores are needed");
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && seen++ != rank)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

int main(int argc, char **argv) {
    static const struct kind KINDS[] = {{"shm-latency", shm_latency},
                                        {"shm-bandwidth", shm_bandwidth},
                                        {"tcp-latency", tcp_latency},
                                        {"tcp-bandwidth", tcp_bandwidth},
                                        {NULL, NULL}};
    int ends[2], status = 0;
    connect_sockets(ends);
    shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t parent = getpid(), child = fork();
    if (shared == MAP_FAILED || child < 0)
        fail("cannot start the second process");
    ranks = 2;
    ball = &shared->ball;
    rank = child == 0;
    other = rank == 0 ? child : parent;
    stream = ends[rank];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, other);
    bind_to_core();

    run_rows(KINDS, argc, argv);
    if (rank == 0)
        waitpid(child, &status, 0);
    return status != 0;
}
