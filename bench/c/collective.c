/* Collectives, back to back. The row's size is what one rank sends to one other. */
#include "rows.h"

struct buffers {
    int size;
    char *out, *in;
    int root;
};

static void repeat_barrier(void *state, long iterations) {
    (void)state;
    for (long i = 0; i < iterations; i++)
        MPI_Barrier(WORLD);
}

double barrier(const struct row *row) {
    (void)row;
    return seconds_per_iteration(repeat_barrier, NULL) * 1e6;
}

/* The root moves on each time, or one rank could run ahead of the rest. */
static void repeat_broadcast(void *state, long iterations) {
    struct buffers *b = state;
    for (long i = 0; i < iterations; i++) {
        b->root = b->root + 1 == ranks ? 0 : b->root + 1;
        MPI_Bcast(rank == b->root ? b->out : b->in, b->size, MPI_BYTE, b->root, WORLD);
    }
}

static void repeat_allreduce(void *state, long iterations) {
    const struct buffers *b = state;
    for (long i = 0; i < iterations; i++)
        MPI_Allreduce(b->out, b->in, b->size / 8, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void repeat_alltoall(void *state, long iterations) {
    const struct buffers *b = state;
    for (long i = 0; i < iterations; i++)
        MPI_Alltoall(b->out, b->size, MPI_BYTE, b->in, b->size, MPI_BYTE, WORLD);
}

static struct buffers buffers_for(const struct row *row, int blocks) {
    size_t size = (size_t)blocks * row->size;
    return (struct buffers){(int)row->size, allocate(size), allocate(size), 0};
}

static void free_buffers(const struct buffers *b) {
    free(b->out);
    free(b->in);
}

double broadcast(const struct row *row) {
    struct buffers b = buffers_for(row, 1);
    fill(b.out, row->size, (uint64_t)rank);
    repeat_broadcast(&b, ranks); /* Each root may connect other pairs. */
    double seconds = seconds_per_iteration(repeat_broadcast, &b);
    if (rank != b.root)
        check(b.in, row->size, (uint64_t)b.root);
    free_buffers(&b);
    return seconds * 1e6;
}

double allreduce(const struct row *row) {
    struct buffers b = buffers_for(row, 1);
    double *terms = (double *)b.out, *sums = (double *)b.in;
    for (int i = 0; i < b.size / 8; i++)
        terms[i] = i + rank + 1;
    double seconds = seconds_per_iteration(repeat_allreduce, &b);
    for (int i = 0; i < b.size / 8; i++)
        if (sums[i] != (double)i * ranks + ranks * (ranks + 1) / 2)
            fail("a sum is wrong");
    free_buffers(&b);
    return seconds * 1e6;
}

double alltoall(const struct row *row) {
    struct buffers b = buffers_for(row, ranks);
    for (int peer = 0; peer < ranks; peer++)
        fill(b.out + (size_t)peer * row->size, row->size, (uint64_t)(rank * ranks + peer));
    double seconds = seconds_per_iteration(repeat_alltoall, &b);
    for (int peer = 0; peer < ranks; peer++)
        check(b.in + (size_t)peer * row->size, row->size, (uint64_t)(peer * ranks + rank));
    free_buffers(&b);
    return seconds * 1e6;
}
