/* Collectives, back to back. The row's size is what one rank sends to one other. */
#include "rows.h"

struct buffers {
    int size;
    char *out, *in;
    int root;
    bool touched;
    long round; /* of the data in `out` */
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

static void sum_blocking(const struct buffers *b) {
    MPI_Allreduce(b->out, b->in, b->size / 8, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void sum_nonblocking(const struct buffers *b) {
    MPI_Request request;
    MPI_Iallreduce(b->out, b->in, b->size / 8, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void repeat_sum(struct buffers *b, long iterations, void (*sum)(const struct buffers *)) {
    for (long i = 0; i < iterations; i++) {
        if (b->touched)
            fill_terms(b->out, (size_t)b->size, ++b->round);
        sum(b);
        if (b->touched)
            consume(b->in, (size_t)b->size);
    }
}

static void repeat_allreduce(void *state, long iterations) {
    repeat_sum(state, iterations, sum_blocking);
}

static void repeat_iallreduce(void *state, long iterations) {
    repeat_sum(state, iterations, sum_nonblocking);
}

static void repeat_alltoall(void *state, long iterations) {
    struct buffers *b = state;
    for (long i = 0; i < iterations; i++) {
        if (b->touched)
            fill_blocks(b->out, (size_t)b->size, ++b->round);
        MPI_Alltoall(b->out, b->size, MPI_BYTE, b->in, b->size, MPI_BYTE, WORLD);
        if (b->touched)
            consume(b->in, (size_t)ranks * (size_t)b->size);
    }
}

static struct buffers buffers_for(const struct row *row, int blocks) {
    size_t size = (size_t)blocks * row->size;
    return (struct buffers){(int)row->size, allocate(size), allocate(size), 0, row->touched, 0};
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

static double time_sums(const struct row *row, void (*repeat)(void *, long)) {
    struct buffers b = buffers_for(row, 1);
    fill_terms(b.out, row->size, b.round);
    double seconds = seconds_per_iteration(repeat, &b);
    check_sums(b.in, row->size, b.round);
    free_buffers(&b);
    return seconds * 1e6;
}

double allreduce(const struct row *row) { return time_sums(row, repeat_allreduce); }

double iallreduce(const struct row *row) { return time_sums(row, repeat_iallreduce); }

double alltoall(const struct row *row) {
    struct buffers b = buffers_for(row, ranks);
    fill_blocks(b.out, row->size, b.round);
    double seconds = seconds_per_iteration(repeat_alltoall, &b);
    check_blocks(b.in, row->size, b.round);
    free_buffers(&b);
    return seconds * 1e6;
}
