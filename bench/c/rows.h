/* The rows of the MPI benchmark. */
#ifndef ROWS_H
#define ROWS_H

#include "measure.h"

#include <mpi.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

/* Rows use the tags below these. */
enum { TAG_SIGNAL = 32000, TAG_TIMING };

/* The program's rows: those of kinds.c, or an application's. */
extern const struct kind KINDS[];

/* Prints what an application computed, for the driver to compare between libraries. */
void print_answer(double answer);

/* Zeroed, page-aligned memory, which `free` takes back. */
char *allocate(size_t size);

/* An empty message from one rank of a pair to the other. Both call it. */
void signal_from(int sender);

/* Spins outside MPI. */
void compute(double seconds);

/* pair.c: microseconds, millions a second, and gigabytes a second twice. */
double latency(const struct row *), rate(const struct row *), bandwidth(const struct row *),
    strided(const struct row *);

/* pair.c: the megabits a second that rank 0 receives from all the others at once. */
double incast(const struct row *);

/* depth.c: microseconds a message. The row's size is the depth. */
double posted(const struct row *), any_source(const struct row *), any_tag(const struct row *),
    unexpected(const struct row *);

/* collective.c: microseconds. */
double barrier(const struct row *), broadcast(const struct row *), allreduce(const struct row *),
    iallreduce(const struct row *), alltoall(const struct row *);

/* exchange.c: microseconds a round, twice. Then microseconds a send, where the row's size is the
 * number of sends. */
double halo(const struct row *), sparse(const struct row *), outstanding(const struct row *);

/* window.c: microseconds three times, milliseconds, and per cent of a core. */
double put_latency(const struct row *), get_latency(const struct row *),
    fetch_latency(const struct row *), fetch_while_computing(const struct row *),
    loss_window(const struct row *);

/* file.c: gigabytes a second. */
double interleaved_write(const struct row *), contiguous_write(const struct row *);

/* resources.c: each has its own unit. */
double flood_growth(const struct row *), last_first(const struct row *),
    blocked_cpu(const struct row *), steady_growth(const struct row *),
    first_contact(const struct row *), memory_per_rank(const struct row *);

/* progress.c: milliseconds. */
double burst_median(const struct row *), burst_p99(const struct row *),
    transfer_wait(const struct row *), iallreduce_wait(const struct row *);

/* loss.c: per cent of a core. */
double loss_idle(const struct row *), loss_posted(const struct row *);

#endif
