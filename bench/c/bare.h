/* What the floors have in common: two buffers, and the rows of a bare TCP socket. */
#ifndef BARE_H
#define BARE_H

#include "measure.h"

enum { PAGE = 4096, LARGEST = 4 << 20, MOST_RANKS = 4 };

/* A block for each rank, at the same address in a forked child. */
extern char out[MOST_RANKS * LARGEST], in[MOST_RANKS * LARGEST];

/* The program connects it. */
extern int stream;

void transfer(bool sending, void *bytes, size_t size);

/* The time of one of `repeat`'s iterations, which moves `size` bytes from `out` to rank 1's `in`. */
double checked_seconds(size_t size, void (*repeat)(void *size, long iterations));

/* Microseconds, and gigabytes a second. */
double tcp_latency(const struct row *), tcp_bandwidth(const struct row *);

#endif
