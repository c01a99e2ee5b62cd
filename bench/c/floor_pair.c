/* The floor of a ping-pong on written buffers. A way moves the message of one step. */
#include "floor.h"

#include <string.h>

static bool sends(const struct trial *trial) { return (trial->step & 1) != rank; }

static void copy_twice(struct trial *trial) {
    size_t piece = trial->way->piece;
    char *block = segment + (trial->way->answers ? 0 : (trial->step & 1) * (SEGMENT / 2));
    for (size_t at = 0; at < trial->size; at += piece, block += block_size(piece)) {
        size_t length = smaller(piece, trial->size - at);
        if (sends(trial)) {
            memcpy(data_of(block, piece), out + at, length);
            post(flag_of(block), trial->step);
        } else {
            await(flag_of(block), trial->step);
            memcpy(in + at, data_of(block, piece), length);
        }
    }
}

/* The answer tells the sender that its buffer is free. */
static void copy_once(struct trial *trial) {
    if (sends(trial)) {
        post(flag_of(segment), trial->step);
    } else {
        await(flag_of(segment), trial->step);
        read_from(1 - rank, in, out, trial->size);
    }
}

static const struct way WAYS[] = {
    {"lines", copy_twice, 0, 2 * KIB, LINE - 8, 0, false},
    {"lines, answering", copy_twice, 0, 2 * KIB, LINE - 8, 0, true},
    {"1K pieces", copy_twice, LINE, 16 * KIB, KIB, 0, false},
    {"1K pieces, answering", copy_twice, LINE, 64 * KIB, KIB, 0, true},
    {"4K pieces", copy_twice, 2 * KIB, LARGEST, 4 * KIB, 0, false},
    {"4K pieces, answering", copy_twice, 2 * KIB, LARGEST, 4 * KIB, 0, true},
    {"16K pieces", copy_twice, 32 * KIB, LARGEST, 16 * KIB, 0, false},
    {"16K pieces, answering", copy_twice, 32 * KIB, LARGEST, 16 * KIB, 0, true},
    {"process_vm_readv", copy_once, 16 * KIB, LARGEST, 0, 0, false},
    {0},
};

static void repeat_ping_pong(void *state, long iterations) {
    struct trial *trial = state;
    for (long turn = 0; turn < 2 * iterations; turn++) {
        trial->step++;
        if (sends(trial))
            fill(out, trial->size, (uint64_t)trial->step);
        trial->way->run(trial);
        if (!sends(trial))
            consume(in, trial->size);
    }
}

static void verify(const struct trial *trial) {
    check(in, trial->size, (uint64_t)(trial->step - rank));
}

double written_latency(const struct row *row) {
    return quickest(WAYS, row->size, repeat_ping_pong, verify) / 2;
}
