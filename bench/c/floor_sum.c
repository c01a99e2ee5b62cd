/* The floor of an allreduce: sums of doubles, straight out of the shared segment. */
#include "floor.h"

#include <string.h>

/* Libraries choose their instructions at run time too. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void add(void *to, const void *left, const void *right, size_t size) {
    for (size_t i = 0; i < size / 8; i++)
        ((double *)to)[i] = ((const double *)left)[i] + ((const double *)right)[i];
}

static char *block_at(const struct way *way, long index) {
    return segment + (size_t)index * (block_size(way->piece) + LINE);
}

/* Each rank has two blocks to use in turn, or two ranks swap theirs. */
static char *block_of(const struct trial *trial, int owner) {
    long odd = trial->step & 1;
    return block_at(trial->way, trial->way->answers && ranks == 2 ? owner ^ odd : 2 * owner + odd);
}

/* Every rank shows a piece of its terms, and adds up everyone's in the same order. */
static void each_sums_all(struct trial *trial) {
    size_t piece = trial->way->piece;
    for (size_t at = 0; at < trial->size; at += piece) {
        size_t length = smaller(piece, trial->size - at);
        trial->step++;
        memcpy(data_of(block_of(trial, rank), piece), out + at, length);
        post(flag_of(block_of(trial, rank)), trial->step);
        const char *so_far = NULL;
        for (int owner = 0; owner < ranks; owner++) {
            const char *terms = out + at;
            if (owner != rank) {
                await(flag_of(block_of(trial, owner)), trial->step);
                terms = data_of(block_of(trial, owner), piece);
            }
            if (so_far)
                add(in + at, so_far, terms, length);
            so_far = so_far ? in + at : terms;
        }
    }
}

/* Each rank starts a block on its way round the ring. The others add their terms to it in turn,
 * and then all copy the sums out. A block's flag counts the visits. */
static void sum_in_ring(struct trial *trial) {
    size_t size = trial->size, piece = trial->way->piece;
    size_t part = smaller(piece, (size / 8 + ranks - 1) / ranks * 8);
    for (size_t first = 0; first < size; first += ranks * part) {
        for (int visit = 0; visit < 2 * ranks - 1; visit++) {
            int starter = (rank + 2 * ranks - visit) % ranks;
            size_t at = smaller(first + starter * part, size), length = smaller(part, size - at);
            char *block = block_at(trial->way, starter), *sums = data_of(block, piece);
            await(flag_of(block), trial->step);
            if (visit == 0)
                memcpy(sums, out + at, length);
            else if (visit < ranks)
                add(sums, sums, out + at, length);
            if (visit >= ranks - 1)
                memcpy(in + at, sums, length);
            post(flag_of(block), ++trial->step);
        }
    }
}

static const struct way WAYS[] = {
    {"lines", each_sums_all, 0, 64, LINE - 8, 0, false},
    {"lines, answering", each_sums_all, 0, 64, LINE - 8, 0, true},
    {"32K pieces", each_sums_all, LINE, LARGEST, 32 * KIB, 0, false},
    {"32K pieces, answering", each_sums_all, LINE, LARGEST, 32 * KIB, 0, true},
    {"a ring of 16K pieces", sum_in_ring, 4 * KIB, LARGEST, 16 * KIB, 0, true},
    {"a ring of 64K pieces", sum_in_ring, 64 * KIB, LARGEST, 64 * KIB, 0, true},
    {"a ring of 256K pieces", sum_in_ring, 256 * KIB, LARGEST, 256 * KIB, 0, true},
    {0},
};

static void repeat_allreduce(void *state, long iterations) {
    struct trial *trial = state;
    for (long i = 0; i < iterations; i++) {
        fill_terms(out, trial->size, ++trial->round);
        trial->way->run(trial);
        consume(in, trial->size);
    }
}

static void verify(const struct trial *trial) { check_sums(in, trial->size, trial->round); }

double shm_allreduce(const struct row *row) {
    return quickest(WAYS, row->size, repeat_allreduce, verify);
}
