/* How far apart the job's two cores are. Ranks 0 and 1 measure it. */
#define _GNU_SOURCE
#include "measure.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { TRIPS = 200, TRIES = 4, NAP_MICROSECONDS = 200 };

struct ball *ball;

void bounce_line(void *unused, long iterations) {
    (void)unused;
    for (long i = 0; i < iterations; i++) {
        while (atomic_load_explicit(&ball->holder, memory_order_acquire) != rank) {}
        atomic_store_explicit(&ball->holder, 1 - rank, memory_order_release);
    }
}

/* The best of several leaves out an interrupt, and the wait for the other rank. */
static double best_nanoseconds(void) {
    double best = 1;
    for (int i = 0; i < TRIES; i++) {
        double start = now();
        bounce_line(NULL, TRIPS);
        double seconds = now() - start;
        best = seconds < best ? seconds : best;
    }
    return best / (2 * TRIPS) * 1e9;
}

static void move_to(int core) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    if (sched_setaffinity(0, sizeof only, &only))
        fail("cannot move to a core");
}

/* Where ranks share the cores, the two take one each and then go back to where they were. */
static double best_on_own_cores(void) {
    const char *named = getenv("BENCH_CORES");
    int cores[2], home = sched_getcpu();
    cpu_set_t allowed;
    if (!named || sscanf(named, "%d %d", &cores[0], &cores[1]) != 2)
        fail("BENCH_CORES must name two cores, such as \"0 1\"");
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        fail("cannot tell which cores are allowed");
    move_to(cores[rank]);
    double best = best_nanoseconds();
    move_to(home);
    if (sched_setaffinity(0, sizeof allowed, &allowed))
        fail("cannot leave a core");
    return best;
}

double distance(void) {
    static long measured;
    double best = 0;
    measured++;
    largest(0); /* a barrier */
    if (rank < 2)
        best = ranks == 2 ? best_nanoseconds() : best_on_own_cores();
    if (rank == 0)
        ball->measured = measured;
    while (rank >= 2 && ball->measured < measured)
        usleep(NAP_MICROSECONDS);
    return best;
}
