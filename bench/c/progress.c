/* What moves while the program computes: it starts operations, then spins outside MPI. */
#include "rows.h"

enum { BURST = 64, MEDIAN_BURSTS = 51, TAIL_BURSTS = 200, OVERLAP_ROUNDS = 3 };

/* How long a rank computes. A library that moves nothing meanwhile makes its peer wait as long. */
static const double BURST_SECONDS = 0.01, OVERLAP_SECONDS = 0.25;

/* Lets a receiver leave MPI before the message comes, or it could take it all within MPI_Irecv. A
 * signal would not do: it can queue behind the operation's own data. */
static const double HEAD_START_SECONDS = 0.001;

void compute(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

/* Seconds from the return of the last MPI_Isend until the receiver has every message. The ranks
 * are on one host, so they read one clock. */
static double burst_tail(char *messages, size_t size, uint64_t seed) {
    MPI_Request requests[BURST];
    if (rank == 0)
        fill(messages, BURST * size, seed);
    for (int i = 0; rank == 1 && i < BURST; i++)
        MPI_Irecv(messages + (size_t)i * size, (int)size, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    signal_from(1);
    for (int i = 0; rank == 0 && i < BURST; i++)
        MPI_Isend(messages + (size_t)i * size, (int)size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
    double posted_at = now();
    if (rank == 0)
        compute(BURST_SECONDS);
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    double done_at = now();
    check(messages, BURST * size, seed);

    double sent = largest(rank == 0 ? posted_at : 0), received = largest(rank == 1 ? done_at : 0);
    /* The last message can arrive before its MPI_Isend returns. */
    return received > sent ? received - sent : 0;
}

static double burst_percentile(const struct row *row, int bursts, int percent) {
    char *messages = allocate(BURST * row->size);
    double tails[bursts];
    for (int i = 0; i < bursts; i++)
        tails[i] = burst_tail(messages, row->size, (uint64_t)i);
    free(messages);
    return percentile(tails, bursts, percent) * 1e3;
}

double burst_median(const struct row *row) { return burst_percentile(row, MEDIAN_BURSTS, 50); }

double burst_p99(const struct row *row) { return burst_percentile(row, TAIL_BURSTS, 99); }

struct operands {
    int size;
    char *out, *in;
};

/* Seconds that MPI_Wait takes on the slower rank, after both have started an operation and
 * computed. */
static double wait_after_computing(void (*start)(const struct operands *, MPI_Request *),
                                   const struct operands *operands) {
    MPI_Request request;
    largest(0);
    if (rank == 0)
        compute(HEAD_START_SECONDS);
    start(operands, &request);
    compute(OVERLAP_SECONDS);
    double before = now();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return largest(now() - before);
}

static void start_transfer(const struct operands *operands, MPI_Request *request) {
    if (rank == 0)
        MPI_Isend(operands->out, operands->size, MPI_BYTE, 1, 0, WORLD, request);
    else
        MPI_Irecv(operands->in, operands->size, MPI_BYTE, 0, 0, WORLD, request);
}

double transfer_wait(const struct row *row) {
    char *message = allocate(row->size);
    struct operands operands = {(int)row->size, message, message};
    double waits[OVERLAP_ROUNDS];
    for (int round = 0; round < OVERLAP_ROUNDS; round++) {
        if (rank == 0)
            fill(message, row->size, (uint64_t)round);
        waits[round] = wait_after_computing(start_transfer, &operands);
        check(message, row->size, (uint64_t)round);
    }
    free(message);
    return percentile(waits, OVERLAP_ROUNDS, 50) * 1e3;
}

static void start_allreduce(const struct operands *operands, MPI_Request *request) {
    MPI_Iallreduce(operands->out, operands->in, operands->size / 8, MPI_DOUBLE, MPI_SUM, WORLD,
                   request);
}

double iallreduce_wait(const struct row *row) {
    struct operands operands = {(int)row->size, allocate(row->size), allocate(row->size)};
    double *terms = (double *)operands.out, *sums = (double *)operands.in;
    double waits[OVERLAP_ROUNDS];
    for (int round = 0; round < OVERLAP_ROUNDS; round++) {
        for (int i = 0; i < operands.size / 8; i++)
            terms[i] = i + round + rank;
        waits[round] = wait_after_computing(start_allreduce, &operands);
        for (int i = 0; i < operands.size / 8; i++)
            if (sums[i] != 2.0 * (i + round) + 1)
                fail("a sum is wrong");
    }
    free(terms);
    free(sums);
    return percentile(waits, OVERLAP_ROUNDS, 50) * 1e3;
}
