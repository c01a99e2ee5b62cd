/* Exchanges as applications make them. Every buffer is written before it is sent and read after it
 * arrives, with other data in each round. */
#include "rows.h"

struct ring {
    size_t size;
    char *out, *in; /* each has a block for the left neighbour and one for the right */
    long round;
};

static void repeat_halo(void *state, long iterations) {
    struct ring *ring = state;
    size_t size = ring->size;
    MPI_Request requests[2 * SIDES];
    for (long i = 0; i < iterations; i++) {
        fill_halos(ring->out, size, ++ring->round);
        for (int side = 0; side < SIDES; side++)
            MPI_Irecv(ring->in + side * size, (int)size, MPI_BYTE, neighbour(side), 1 - side, WORLD,
                      &requests[side]);
        for (int side = 0; side < SIDES; side++)
            MPI_Isend(ring->out + side * size, (int)size, MPI_BYTE, neighbour(side), side, WORLD,
                      &requests[SIDES + side]);
        MPI_Waitall(2 * SIDES, requests, MPI_STATUSES_IGNORE);
        consume(ring->in, SIDES * size);
    }
}

/* Receives a message from anyone, if one has come, into the block for its sender's side. */
static void receive_any(const struct ring *ring, int tag, bool arrived[SIDES]) {
    int found;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, WORLD, &found, &status);
    if (!found)
        return;
    /* Of two ranks, each is on both sides of the other, whose first message left by the left. */
    int side = status.MPI_SOURCE == neighbour(RIGHT) && !arrived[RIGHT] ? RIGHT : LEFT;
    arrived[side] = true;
    MPI_Recv(ring->in + side * ring->size, (int)ring->size, MPI_BYTE, status.MPI_SOURCE, tag, WORLD,
             MPI_STATUS_IGNORE);
}

/* The NBX algorithm, for ranks that do not know who sends to them. A rank may be a round ahead of
 * its neighbour, so the tags alternate. */
static void repeat_sparse(void *state, long iterations) {
    struct ring *ring = state;
    size_t size = ring->size;
    for (long i = 0; i < iterations; i++) {
        MPI_Request sends[SIDES], barrier;
        bool arrived[SIDES] = {false, false};
        int tag = ++ring->round & 1;
        fill_halos(ring->out, size, ring->round);
        for (int side = 0; side < SIDES; side++)
            MPI_Issend(ring->out + side * size, (int)size, MPI_BYTE, neighbour(side), tag, WORLD,
                       &sends[side]);
        for (int sent = 0; !sent; MPI_Testall(SIDES, sends, &sent, MPI_STATUSES_IGNORE))
            receive_any(ring, tag, arrived);
        MPI_Ibarrier(WORLD, &barrier);
        for (int done = 0; !done; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE))
            receive_any(ring, tag, arrived);
        if (!arrived[LEFT] || !arrived[RIGHT])
            fail("the barrier ended before a message had arrived");
        consume(ring->in, SIDES * size);
    }
}

static double around_ring(size_t size, void (*repeat)(void *, long)) {
    struct ring ring = {size, allocate(SIDES * size), allocate(SIDES * size), 0};
    double seconds = seconds_per_iteration(repeat, &ring);
    check_halos(ring.in, size, ring.round);
    free(ring.out);
    free(ring.in);
    return seconds * 1e6;
}

double halo(const struct row *row) { return around_ring(row->size, repeat_halo); }

double sparse(const struct row *row) { return around_ring(row->size, repeat_sparse); }

struct backlog {
    size_t count;
    uint64_t *words; /* a message each */
    MPI_Request *requests;
    long round;
};

/* The receiver takes none until all are started, or it would keep the backlog short. */
static void repeat_outstanding(void *state, long iterations) {
    struct backlog *b = state;
    for (long round = 0; round < iterations; round++) {
        b->round++;
        if (rank == 0) {
            fill(b->words, b->count * 8, (uint64_t)b->round);
            for (size_t i = 0; i < b->count; i++)
                MPI_Isend(&b->words[i], 8, MPI_BYTE, 1, 0, WORLD, &b->requests[i]);
            signal_from(0);
            MPI_Waitall((int)b->count, b->requests, MPI_STATUSES_IGNORE);
        } else {
            signal_from(0);
            for (size_t i = 0; i < b->count; i++)
                MPI_Recv(&b->words[i], 8, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            consume(b->words, b->count * 8);
        }
        signal_from(1);
    }
}

double outstanding(const struct row *row) {
    struct backlog b = {.count = row->size};
    b.words = (uint64_t *)allocate(b.count * 8);
    b.requests = (MPI_Request *)allocate(b.count * sizeof(MPI_Request));
    double seconds = seconds_per_iteration(repeat_outstanding, &b);
    check(b.words, b.count * 8, (uint64_t)b.round);
    free(b.words);
    free(b.requests);
    return seconds / (double)b.count * 1e6;
}
