/* The share of its core that a computing rank loses to the library's threads. A machine's own
 * interrupts can take more, and vary, so only what those threads cause is counted. */
#include "rows.h"

#include <time.h>

/* A step of the clock longer than GAP_SECONDS means that something else ran. */
static const double SPIN_SECONDS = 1, GAP_SECONDS = 1e-6;

/* CPU seconds. This thread's clock runs on while the process's is read, so it is read on both
 * sides, and the other threads' time is known between two bounds. */
struct usage {
    double own_before, own_after;
    double others_least, others_most;
};

static double cpu_seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static struct usage read_usage(void) {
    double before = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    double process = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
    double after = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    return (struct usage){before, after, process - after, process - before};
}

/* Spins on the clock until a gap or `end`. Gives the seconds spun before the gap. */
static double spin_until_gap(double end) {
    double start = now(), last = start, time;
    while ((time = now()) < end && time - last < GAP_SECONDS)
        last = time;
    return last - start;
}

/* Per cent, on the rank that loses more: the other threads' CPU time, and this thread's own in the
 * gaps in which they ran, which is the interrupt that woke them and the context switches. */
static double loss(void) {
    largest(0);
    double start = now(), end = start + SPIN_SECONDS, switching = 0;
    struct usage first = read_usage(), last = first;
    while (now() < end) {
        double spun = spin_until_gap(end);
        struct usage usage = read_usage();
        if (usage.others_least > last.others_most)
            switching += usage.own_before - last.own_after - spun;
        last = usage;
    }
    double lost = last.others_least - first.others_most + switching;
    return largest(lost > 0 ? lost / (now() - start) * 100 : 0);
}

double loss_idle(const struct row *row) {
    (void)row;
    return loss();
}

double loss_posted(const struct row *row) {
    (void)row;
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, 1 - rank, 0, WORLD, &request);
    double percent = loss();
    MPI_Send(NULL, 0, MPI_BYTE, 1 - rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return percent;
}
