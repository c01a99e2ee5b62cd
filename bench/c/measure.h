/* Rows and timing: what the MPI benchmark and the floor have in common. */
#ifndef MEASURE_H
#define MEASURE_H

#include "data.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One argument of the program: KIND:SIZE, and perhaps :touched or :allocated. */
struct row {
    size_t size;
    bool touched;   /* every word is written before a send and read after a receive */
    bool allocated; /* a window's memory is the library's */
};

/* A kind of row. Every rank calls it, and rank 0's result is the row's figure. */
struct kind {
    const char *name;
    double (*run)(const struct row *row);
};

extern int rank, ranks;

/* Memory that the ranks share, or null. With it, each result also says how far apart the cores
 * were: a virtual machine's move between a shared cache and separate ones. */
extern struct ball {
    _Alignas(128) atomic_long holder;
    _Alignas(128) atomic_long measured; /* counts the finished measurements */
} *ball;

/* The nanoseconds that a cache line takes from core to core. Every rank calls it, and rank 0 is told. */
double distance(void);

/* Passes the ball there and back, `iterations` times. */
void bounce_line(void *unused, long iterations);

/* Each program brings these two. `largest` gives every rank the largest of their values. */
double largest(double value);
_Noreturn void fail(const char *what);

/* Runs the rows that follow SECONDS in the arguments. `kinds` ends with a null name. */
void run_rows(const struct kind *kinds, int argc, char **argv);

/* The median time of one of `repeat`'s iterations on the slowest rank, in seconds. */
double seconds_per_iteration(void (*repeat)(void *state, long iterations), void *state);

double now(void);

/* The smallest of the values that `percent` of them do not exceed. It sorts them. */
double percentile(double *values, int count, int percent);

#endif
