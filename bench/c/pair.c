/* Latency, rate and bandwidth between two ranks, and from many to one. */
#include "rows.h"

enum { WINDOW = 64, MIB = 1 << 20, STRIDE = 4 };

struct pair {
    const struct row *row;
    char *out, *in;
    int window;  /* messages in flight at once */
    size_t step; /* from one's buffer to the next; 0 if they share one */
    MPI_Datatype type;
};

static void ping_pong(void *state, long iterations) {
    const struct pair *pair = state;
    size_t size = pair->row->size;
    bool touched = pair->row->touched;
    for (long turn = 0; turn < 2 * iterations; turn++) {
        if ((turn & 1) == rank) {
            if (touched)
                fill(pair->out, size, (uint64_t)rank);
            MPI_Send(pair->out, (int)size, MPI_BYTE, 1 - rank, 0, WORLD);
        } else {
            MPI_Recv(pair->in, (int)size, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
            if (touched)
                consume(pair->in, size);
        }
    }
}

double latency(const struct row *row) {
    struct pair pair = {.row = row, .out = allocate(row->size), .in = allocate(row->size)};
    fill(pair.out, row->size, (uint64_t)rank);
    double seconds = seconds_per_iteration(ping_pong, &pair);
    check(pair.in, row->size, (uint64_t)(1 - rank));
    free(pair.out);
    free(pair.in);
    return seconds / 2 * 1e6;
}

static void send_window(const struct pair *pair) {
    MPI_Request requests[WINDOW];
    for (int i = 0; i < pair->window; i++) {
        char *buffer = pair->out + (size_t)i * pair->step;
        if (pair->row->touched)
            fill(buffer, pair->row->size, (uint64_t)i);
        MPI_Isend(buffer, (int)pair->row->size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(pair->window, requests, MPI_STATUSES_IGNORE);
}

static void receive_window(const struct pair *pair) {
    MPI_Request requests[WINDOW];
    for (int i = 0; i < pair->window; i++)
        MPI_Irecv(pair->in + (size_t)i * pair->step, (int)pair->row->size, MPI_BYTE, 0, 0, WORLD,
                  &requests[i]);
    MPI_Waitall(pair->window, requests, MPI_STATUSES_IGNORE);
    if (pair->row->touched)
        consume(pair->in, (size_t)pair->window * pair->step);
}

static void stream_windows(void *state, long iterations) {
    for (long i = 0; i < iterations; i++) {
        (rank == 0 ? send_window : receive_window)(state);
        signal_from(1);
    }
}

static double messages_per_second(const struct row *row, int window, int buffers) {
    char *memory = allocate((size_t)buffers * row->size);
    struct pair pair = {.row = row, .out = memory, .in = memory, .window = window};
    pair.step = buffers > 1 ? row->size : 0;
    for (int i = 0; rank == 0 && i < buffers; i++)
        fill(memory + (size_t)i * pair.step, row->size, (uint64_t)i);
    double seconds = seconds_per_iteration(stream_windows, &pair);
    for (int i = 0; i < buffers; i++)
        check(memory + (size_t)i * pair.step, row->size, (uint64_t)i);
    free(memory);
    return window / seconds;
}

double rate(const struct row *row) { return messages_per_second(row, WINDOW, WINDOW) / 1e6; }

/* Untouched, a window reuses one buffer, as is usual in MPI benchmarks. Touched, each message
 * has its own, and a window holds about 4 MiB. */
double bandwidth(const struct row *row) {
    size_t fit = (row->touched ? 4 * MIB : 64 * MIB) / row->size;
    int window = fit > WINDOW ? WINDOW : fit < 2 ? 2 : (int)fit;
    return messages_per_second(row, window, row->touched ? window : 1) * (double)row->size / 1e9;
}

static void stream_strided(void *state, long iterations) {
    const struct pair *pair = state;
    size_t span = pair->row->size * STRIDE;
    for (long i = 0; i < iterations; i++) {
        if (rank == 0) {
            if (pair->row->touched)
                fill(pair->out, span, 0);
            MPI_Send(pair->out, 1, pair->type, 1, 0, WORLD);
        } else {
            MPI_Recv(pair->in, 1, pair->type, 0, 0, WORLD, MPI_STATUS_IGNORE);
            if (pair->row->touched)
                consume(pair->in, span);
        }
    }
    signal_from(1);
}

/* Every fourth double on both sides. The row's size is the payload's. */
double strided(const struct row *row) {
    size_t span = row->size * STRIDE;
    struct pair pair = {.row = row, .out = allocate(span), .in = allocate(span)};
    MPI_Type_vector((int)(row->size / 8), 1, STRIDE, MPI_DOUBLE, &pair.type);
    MPI_Type_commit(&pair.type);
    fill(pair.out, span, 0);
    double seconds = seconds_per_iteration(stream_strided, &pair);
    const uint64_t *sent = (uint64_t *)pair.out, *arrived = (uint64_t *)pair.in;
    for (size_t i = 0; rank == 1 && i < span / 8; i++)
        if (arrived[i] != (i % STRIDE == 0 ? sent[i] : 0))
            fail("wrong strided data arrived");
    MPI_Type_free(&pair.type);
    free(pair.out);
    free(pair.in);
    return (double)row->size / seconds / 1e9;
}

static void send_to_first(void *state, long iterations) {
    const struct pair *pair = state;
    size_t size = pair->row->size;
    MPI_Request requests[WINDOW];
    for (long i = 0; i < iterations; i++) {
        if (rank != 0) {
            MPI_Send(pair->out, (int)size, MPI_BYTE, 0, 0, WORLD);
            continue;
        }
        for (int from = 1; from < ranks; from++)
            MPI_Irecv(pair->in + (size_t)from * size, (int)size, MPI_BYTE, from, 0, WORLD,
                      &requests[from - 1]);
        MPI_Waitall(ranks - 1, requests, MPI_STATUSES_IGNORE);
    }
}

double incast(const struct row *row) {
    if (ranks > WINDOW)
        fail("there are too many senders");
    char *memory = allocate((size_t)ranks * row->size);
    struct pair pair = {.row = row, .out = memory, .in = memory};
    fill(memory, row->size, (uint64_t)rank);
    double seconds = seconds_per_iteration(send_to_first, &pair);
    for (int from = 1; rank == 0 && from < ranks; from++)
        check(memory + (size_t)from * row->size, row->size, (uint64_t)from);
    free(memory);
    return (ranks - 1) * (double)row->size * 8 / seconds / 1e6;
}
