/* The floors of the rows on written buffers. Like a library, each takes data from a process's own
 * buffer once all of it is written, and leaves it in another's before any is read. */
#ifndef FLOOR_H
#define FLOOR_H

#include "bare.h"

enum { KIB = 1 << 10, LINE = 64, SEGMENT = 64 << 20 };

/* Memory that every process maps. It is zero when a way's timing begins. */
extern char *segment;

/* A piece of the segment: a flag, and data. Small data shares the flag's cache line. */
static inline atomic_long *flag_of(char *block) { return (atomic_long *)block; }
static inline char *data_of(char *block, size_t piece) { return block + (piece < LINE ? 8 : LINE); }
static inline size_t block_size(size_t piece) { return piece < LINE ? LINE : LINE + piece; }

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static inline void post(atomic_long *flag, long value) {
    atomic_store_explicit(flag, value, memory_order_release);
}

/* Waits until the flag has reached the value, and yields meanwhile if processes share cores. */
void await(atomic_long *flag, long value);

/* Copies from a peer's memory, where `out` is at the same address. */
void read_from(int peer, void *to, void *from, size_t size);

struct trial;

/* One plain way to do a job. A list of them ends with a null name. */
struct way {
    const char *name;
    void (*run)(struct trial *trial);
    size_t from, to; /* the sizes at which it is worth trying */
    size_t piece;    /* the bytes that are copied at a time */
    long window;     /* the pieces that may be under way */
    bool answers;    /* it writes into the block that it has just read */
};

/* A way at work on a row. */
struct trial {
    const struct way *way;
    size_t size;
    long round; /* of the data */
    long step;  /* the way's own count */
};

/* The microseconds of one of `repeat`'s iterations in the quickest way. Its state is a trial. */
double quickest(const struct way *ways, size_t size, void (*repeat)(void *, long),
                void (*verify)(const struct trial *));

/* floor_pair.c */
double written_latency(const struct row *);

/* floor_exchange.c */
double shm_halo(const struct row *), shm_alltoall(const struct row *),
    shm_sparse(const struct row *), tcp_halo(const struct row *), tcp_alltoall(const struct row *);

/* floor_sum.c */
double shm_allreduce(const struct row *);

#endif
