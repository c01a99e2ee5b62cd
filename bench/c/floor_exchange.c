/* The floors of the rows in which ranks swap blocks: halo, all-to-all and sparse exchange. */
#include "floor.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

enum { LANE = SEGMENT / (MOST_RANKS * MOST_RANKS + 1) / PAGE * PAGE };

/* Block `mine` of `out` goes to the peer, whose block `theirs` comes to block `mine` of `in`. */
static struct leg {
    int peer, mine, theirs;
} legs[MOST_RANKS];
static int leg_count;

/* Each block of each rank has a lane of the segment. */
static char *lane(int owner, int block) { return segment + (owner * MOST_RANKS + block) * LANE; }

/* Where a piece goes. A rank writes one only after it has read the piece a window before it. So the
 * block that it read then is free, and so is its own block of two windows before. */
static char *block_for(const struct way *way, const struct leg *leg, long step, bool sending) {
    bool odd_window = step & way->window;
    bool own = way->answers ? sending != odd_window : sending;
    long slot = step & ((way->answers ? 1 : 2) * way->window - 1);
    char *first = own ? lane(rank, leg->mine) : lane(leg->peer, leg->theirs);
    return first + (size_t)slot * block_size(way->piece);
}

static void put_pieces(const struct trial *trial, long step, size_t at) {
    const struct way *way = trial->way;
    for (const struct leg *leg = legs; leg < legs + leg_count; leg++) {
        char *block = block_for(way, leg, step, true);
        memcpy(data_of(block, way->piece), out + leg->mine * trial->size + at,
               smaller(way->piece, trial->size - at));
        post(flag_of(block), step + 1);
    }
}

static void take_pieces(const struct trial *trial, long step, size_t at) {
    const struct way *way = trial->way;
    for (const struct leg *leg = legs; leg < legs + leg_count; leg++) {
        char *block = block_for(way, leg, step, false);
        await(flag_of(block), step + 1);
        memcpy(in + leg->mine * trial->size + at, data_of(block, way->piece),
               smaller(way->piece, trial->size - at));
    }
}

static void copy_twice(struct trial *trial) {
    size_t piece = trial->way->piece, put = 0;
    long next = trial->step;
    for (size_t taken = 0; taken < trial->size; taken += piece) {
        for (; put < trial->size && next < trial->step + trial->way->window; put += piece)
            put_pieces(trial, next++, put);
        take_pieces(trial, trial->step++, taken);
    }
}

/* Each rank has a flag for each purpose, after the lanes. */
enum purpose { WRITTEN, RECEIVED, IN_BARRIER };

static atomic_long *flag_for(enum purpose purpose, int owner) {
    return flag_of(lane(MOST_RANKS, 0) + (purpose * MOST_RANKS + owner) * 2 * LINE);
}

static void wait_until_received(long round) {
    post(flag_for(RECEIVED, rank), round);
    for (const struct leg *leg = legs; leg < legs + leg_count; leg++)
        await(flag_for(RECEIVED, leg->peer), round);
}

static void copy_once(struct trial *trial) {
    size_t size = trial->size;
    post(flag_for(WRITTEN, rank), trial->round);
    for (const struct leg *leg = legs; leg < legs + leg_count; leg++) {
        await(flag_for(WRITTEN, leg->peer), trial->round);
        read_from(leg->peer, in + leg->mine * size, out + leg->theirs * size, size);
    }
    wait_until_received(trial->round);
}

/* A window is a power of two. */
static const struct way SHM_WAYS[] = {
    {"lines", copy_twice, 0, 256, LINE - 8, 8, false},
    {"lines, answering", copy_twice, 0, 256, LINE - 8, 1, true},
    {"4K pieces, answering", copy_twice, 16 * KIB, LARGEST, 4 * KIB, 16, true},
    {"16K pieces", copy_twice, LINE, LARGEST, 16 * KIB, 2, false},
    {"16K pieces, answering", copy_twice, LINE, 64 * KIB, 16 * KIB, 1, true},
    {"64K pieces, answering", copy_twice, 32 * KIB, LARGEST, 64 * KIB, 1, true},
    {"256K pieces", copy_twice, 32 * KIB, LARGEST, 256 * KIB, 1, false},
    {"256K pieces, answering", copy_twice, 128 * KIB, LARGEST, 256 * KIB, 1, true},
    {"process_vm_readv", copy_once, 4 * KIB, LARGEST, 0, 0, false},
    {0},
};

static size_t moved(ssize_t result) {
    if (result == 0 || (result < 0 && errno != EAGAIN))
        fail("the socket broke");
    return result < 0 ? 0 : (size_t)result;
}

/* Between two ranks, what one sends first the other has as its last leg. */
static void through_socket(struct trial *trial) {
    size_t size = trial->size, total = (size_t)leg_count * size, piece = trial->way->piece;
    for (size_t sent = 0, got = 0; sent < total || got < total;) {
        if (sent < total)
            sent += moved(send(stream, out + legs[sent / size].mine * size + sent % size,
                               smaller(piece, size - sent % size), MSG_DONTWAIT));
        if (got < total) {
            char *block = in + legs[leg_count - 1 - got / size].mine * size;
            got += moved(recv(stream, block + got % size, size - got % size, MSG_DONTWAIT));
        }
    }
}

static const struct way TCP_WAYS[] = {
    {"whole blocks", through_socket, 0, LARGEST, LARGEST, 0, false},
    {"60K pieces", through_socket, 64 * KIB, LARGEST, 60 * KIB, 0, false},
    {"128K pieces", through_socket, 256 * KIB, LARGEST, 128 * KIB, 0, false},
    {0},
};

static void repeat_halo(void *state, long iterations) {
    struct trial *trial = state;
    for (long i = 0; i < iterations; i++) {
        fill_halos(out, trial->size, ++trial->round);
        trial->way->run(trial);
        consume(in, SIDES * trial->size);
    }
}

/* The calls ask for three steps in turn: the messages, word that they have arrived, a barrier. */
static void repeat_sparse(void *state, long iterations) {
    struct trial *trial = state;
    for (long i = 0; i < iterations; i++) {
        fill_halos(out, trial->size, ++trial->round);
        trial->way->run(trial);
        wait_until_received(trial->round);
        post(flag_for(IN_BARRIER, rank), trial->round);
        for (int peer = 0; peer < ranks; peer++)
            await(flag_for(IN_BARRIER, peer), trial->round);
        consume(in, SIDES * trial->size);
    }
}

static void verify_halos(const struct trial *trial) { check_halos(in, trial->size, trial->round); }

static double around_ring(const struct way *ways, size_t size, void (*repeat)(void *, long)) {
    for (leg_count = 0; leg_count < SIDES; leg_count++)
        legs[leg_count] = (struct leg){neighbour(leg_count), leg_count, 1 - leg_count};
    return quickest(ways, size, repeat, verify_halos);
}

double shm_halo(const struct row *row) { return around_ring(SHM_WAYS, row->size, repeat_halo); }

double tcp_halo(const struct row *row) { return around_ring(TCP_WAYS, row->size, repeat_halo); }

double shm_sparse(const struct row *row) { return around_ring(SHM_WAYS, row->size, repeat_sparse); }

static void repeat_alltoall(void *state, long iterations) {
    struct trial *trial = state;
    size_t size = trial->size;
    for (long i = 0; i < iterations; i++) {
        fill_blocks(out, size, ++trial->round);
        memcpy(in + rank * size, out + rank * size, size);
        trial->way->run(trial);
        consume(in, ranks * size);
    }
}

static void verify_blocks(const struct trial *trial) {
    check_blocks(in, trial->size, trial->round);
}

static double among_all(const struct way *ways, size_t size) {
    for (leg_count = 0; leg_count < ranks - 1; leg_count++) {
        int peer = rank ^ (leg_count + 1);
        legs[leg_count] = (struct leg){peer, peer, rank};
    }
    return quickest(ways, size, repeat_alltoall, verify_blocks);
}

double shm_alltoall(const struct row *row) { return among_all(SHM_WAYS, row->size); }

double tcp_alltoall(const struct row *row) { return among_all(TCP_WAYS, row->size); }
