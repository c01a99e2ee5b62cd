#include "measure.h"

static volatile uint64_t consumed;

static uint64_t first_word(uint64_t seed) { return (seed + 1) * 0x9e3779b97f4a7c15; }

void fill(void *buffer, size_t size, uint64_t seed) {
    uint64_t *words = buffer, first = first_word(seed);
    for (size_t i = 0; i < size / 8; i++)
        words[i] = first + i;
}

void check(const void *buffer, size_t size, uint64_t seed) {
    const uint64_t *words = buffer, first = first_word(seed);
    for (size_t i = 0; i < size / 8; i++)
        if (words[i] != first + i)
            fail("wrong data arrived");
}

void consume(const void *buffer, size_t size) {
    const uint64_t *words = buffer;
    uint64_t sum = 0;
    for (size_t i = 0; i < size / 8; i++)
        sum += words[i];
    consumed = sum;
}

int neighbour(int side) {
    if (side == LEFT)
        return rank == 0 ? ranks - 1 : rank - 1;
    return rank + 1 == ranks ? 0 : rank + 1;
}

static uint64_t seed_of(long round, int sender, int block) {
    return (uint64_t)((round * ranks + sender) * ranks + block);
}

void fill_halos(char *out, size_t size, long round) {
    for (int side = 0; side < SIDES; side++)
        fill(out + side * size, size, seed_of(round, rank, side));
}

void check_halos(const char *in, size_t size, long round) {
    for (int side = 0; side < SIDES; side++)
        check(in + side * size, size, seed_of(round, neighbour(side), 1 - side));
}

void fill_blocks(char *out, size_t size, long round) {
    for (int peer = 0; peer < ranks; peer++)
        fill(out + peer * size, size, seed_of(round, rank, peer));
}

void check_blocks(const char *in, size_t size, long round) {
    for (int peer = 0; peer < ranks; peer++)
        check(in + peer * size, size, seed_of(round, peer, rank));
}

void fill_terms(void *out, size_t size, long round) {
    double *terms = out, first = (double)(round + rank + 1);
    for (int i = 0, count = (int)(size / 8); i < count; i++)
        terms[i] = first + i;
}

void check_sums(const void *in, size_t size, long round) {
    const double *sums = in;
    for (size_t i = 0; i < size / 8; i++)
        if (sums[i] != ((double)round + (double)i) * ranks + ranks * (ranks + 1) / 2)
            fail("a sum is wrong");
}
