#include "measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SAMPLES = 3 };

/* An iteration of so many seconds is timed only once. */
static const double SLOW = 0.5;

int rank, ranks;
static double sample_seconds;

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double time_once(void (*repeat)(void *, long), void *state, long iterations) {
    largest(0); /* a barrier */
    double start = now();
    repeat(state, iterations);
    return largest(now() - start);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double percentile(double *values, int count, int percent) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[(count * percent + 99) / 100 - 1];
}

double seconds_per_iteration(void (*repeat)(void *, long), void *state) {
    /* The first iteration connects and faults pages in. The next ones find the pace. */
    time_once(repeat, state, 1);
    long iterations = 1;
    double elapsed;
    while ((elapsed = time_once(repeat, state, iterations)) < sample_seconds / 4)
        iterations *= 4;
    if (iterations == 1 && elapsed > SLOW)
        return elapsed;

    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        iterations = (long)((double)iterations * sample_seconds / elapsed) + 1;
        elapsed = time_once(repeat, state, iterations);
        samples[i] = elapsed / (double)iterations;
    }
    return percentile(samples, SAMPLES, 50);
}

void run_rows(const struct kind *kinds, int argc, char **argv) {
    if (argc < 2 || (sample_seconds = atof(argv[1])) <= 0)
        fail("the arguments are SECONDS [KIND:SIZE[:VARIANT]]...");
    for (int i = 2; i < argc; i++) {
        char name[32];
        struct row row = {.touched = strstr(argv[i], ":touched") != NULL,
                          .allocated = strstr(argv[i], ":allocated") != NULL};
        if (sscanf(argv[i], "%31[^:]:%zu", name, &row.size) != 2 || row.size % 8 != 0)
            fail("a row is KIND:SIZE, where SIZE is a multiple of 8");
        const struct kind *kind = kinds;
        while (kind->name && strcmp(kind->name, name) != 0)
            kind++;
        if (!kind->name)
            fail("there is no such kind of row");

        double before = ball ? distance() : 0;
        double figure = kind->run(&row);
        largest(0); /* no figure is printed before every rank has checked its data */
        double after = ball ? distance() : 0;
        if (rank == 0) {
            /* In one piece, since a launcher may mix it with other ranks' lines. */
            printf(ball ? "result %s %.6g distance %.0f %.0f\n" : "result %s %.6g\n", argv[i],
                   figure, before, after);
            fflush(stdout);
        }
    }
}
