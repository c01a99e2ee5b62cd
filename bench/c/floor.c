/* The floor: processes with no library between them, bound to two cores. There are two, or four if
 * BENCH_RANKS says so. */
#define _GNU_SOURCE
#include "floor.h"

#include <errno.h>
#include <math.h>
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

enum { CORES = 2 };

static struct {
    struct ball ball;
    _Alignas(128) atomic_long arrivals;
    double values[MOST_RANKS];
    pid_t pids[MOST_RANKS];
} *shared;

char *segment;

/* The others end with rank 0. */
void fail(const char *what) {
    fprintf(stderr, "floor: %s (%s)\n", what, strerror(errno));
    if (rank != 0)
        kill(shared->pids[0], SIGTERM);
    exit(1);
}

void await(atomic_long *flag, long value) {
    while (atomic_load_explicit(flag, memory_order_acquire) < value)
        if (ranks > CORES)
            sched_yield();
}

static void meet(void) {
    static long meetings;
    shared->arrivals++;
    await(&shared->arrivals, ranks * ++meetings);
}

double largest(double value) {
    shared->values[rank] = value;
    meet();
    for (int peer = 0; peer < ranks; peer++)
        value = shared->values[peer] > value ? shared->values[peer] : value;
    meet();
    return value;
}

void read_from(int peer, void *to, void *from, size_t size) {
    struct iovec here = {to, size}, there = {from, size};
    if (process_vm_readv(shared->pids[peer], &here, 1, &there, 1, 0) != (ssize_t)size)
        fail("cannot copy between processes");
}

/* It prints each way's time too, for whoever runs the program by hand. */
double quickest(const struct way *ways, size_t size, void (*repeat)(void *, long),
                void (*verify)(const struct trial *)) {
    if (size > LARGEST)
        fail("the size is over 4 MiB");
    double best = INFINITY;
    for (const struct way *way = ways; way->name; way++) {
        if (size < way->from || size > way->to)
            continue;
        if (rank == 0 && madvise(segment, SEGMENT, MADV_REMOVE))
            fail("cannot clear the segment");
        struct trial trial = {.way = way, .size = size};
        double time = seconds_per_iteration(repeat, &trial) * 1e6;
        verify(&trial);
        if (rank == 0)
            printf("  %s: %.4g us an iteration\n", way->name, time);
        best = time < best ? time : best;
    }
    return best;
}

static double shm_latency(const struct row *row) {
    if (row->touched)
        return written_latency(row);
    return seconds_per_iteration(bounce_line, NULL) / 2 * 1e6;
}

/* The sender writes the first half into the receiver, which reads the second. */
static void copy_halves(void *state, long iterations) {
    size_t half = *(size_t *)state / 2, offset = (size_t)rank * half;
    pid_t other = shared->pids[1 - rank];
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
    if (sched_getaffinity(0, sizeof cores, &cores) || CPU_COUNT(&cores) < CORES)
        fail("two cores are needed");
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && seen++ != rank * CORES / ranks)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

static void *share(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("cannot map shared memory");
    return memory;
}

static void start_processes(void) {
    shared->pids[0] = getpid();
    for (int next = 1; rank == 0 && next < ranks; next++) {
        pid_t child = fork();
        if (child < 0)
            fail("cannot start a process");
        if (child == 0)
            rank = next;
        else
            shared->pids[next] = child;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, shared->pids[0]); /* and so its children */
    bind_to_core();
    meet();
}

int main(int argc, char **argv) {
    static const struct kind KINDS[] = {
        {"shm-latency", shm_latency},     {"shm-bandwidth", shm_bandwidth},
        {"tcp-latency", tcp_latency},     {"tcp-bandwidth", tcp_bandwidth},
        {"tcp-halo", tcp_halo},           {"tcp-alltoall", tcp_alltoall},
        {"shm-halo", shm_halo},           {"shm-alltoall", shm_alltoall},
        {"shm-allreduce", shm_allreduce}, {"shm-iallreduce", shm_allreduce},
        {"shm-sparse", shm_sparse},       {NULL, NULL},
    };
    const struct kind *kinds = KINDS;
    ranks = getenv("BENCH_RANKS") ? atoi(getenv("BENCH_RANKS")) : 2;
    if (ranks != 2 && ranks != MOST_RANKS)
        fail("BENCH_RANKS must be 2 or 4");
    /* Those from the halo on suit any number. */
    while (ranks != 2 && kinds->run != shm_halo)
        kinds++;

    int ends[2], status, failures = 0;
    connect_sockets(ends);
    shared = share(sizeof *shared);
    segment = share(SEGMENT);
    ball = ranks == 2 || getenv("BENCH_CORES") ? &shared->ball : NULL;
    start_processes();
    stream = ends[rank & 1];

    run_rows(kinds, argc, argv);
    while (wait(&status) > 0)
        failures += status != 0;
    return failures != 0;
}
