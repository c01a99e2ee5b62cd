/* What the ranks send, and the checks on what arrives. It all comes in whole words. */
#ifndef DATA_H
#define DATA_H

#include <stddef.h>
#include <stdint.h>

void fill(void *buffer, size_t size, uint64_t seed);
void check(const void *buffer, size_t size, uint64_t seed);

/* Reads a buffer in a way that the compiler must keep. */
void consume(const void *buffer, size_t size);

/* The ranks form a ring. */
enum { LEFT, RIGHT, SIDES };
int neighbour(int side);

/* A block of `size` bytes for each side. */
void fill_halos(char *out, size_t size, long round);
void check_halos(const char *in, size_t size, long round);

/* A block of `size` bytes for each rank. */
void fill_blocks(char *out, size_t size, long round);
void check_blocks(const char *in, size_t size, long round);

/* Doubles, whose sums over the ranks are exact in any order. */
void fill_terms(void *out, size_t size, long round);
void check_sums(const void *in, size_t size, long round);

#endif
