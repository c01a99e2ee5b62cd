/* Rank 0's accesses to rank 1's part of a window, each with its flush, in one epoch. */
#include "rows.h"

#include <string.h>

enum { ACCESSES = 101 };

/* The target computes for longer than all the accesses take if it answers them meanwhile. The
 * pause lets its library go back to sleep, and a target that never answers is not waited out. */
static const double COMPUTE_SECONDS = 0.5, PAUSE_SECONDS = 0.002;

struct window {
    MPI_Win handle;
    int size;
    char *part, *buffer;
    uint64_t added;
    void (*access)(struct window *);
};

static void put(struct window *window) {
    MPI_Put(window->buffer, window->size, MPI_BYTE, 1, 0, window->size, MPI_BYTE, window->handle);
    MPI_Win_flush(1, window->handle);
}

static void get(struct window *window) {
    MPI_Get(window->buffer, window->size, MPI_BYTE, 1, 0, window->size, MPI_BYTE, window->handle);
    MPI_Win_flush(1, window->handle);
}

static void fetch_and_op(struct window *window) {
    uint64_t one = 1, before;
    MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, 1, 0, MPI_SUM, window->handle);
    MPI_Win_flush(1, window->handle);
    if (before != window->added++)
        fail("a fetched count is wrong");
}

static struct window open_window(const struct row *row, void (*access)(struct window *)) {
    struct window window = {.size = (int)row->size, .buffer = allocate(row->size), .access = access};
    if (row->allocated)
        MPI_Win_allocate(window.size, 1, MPI_INFO_NULL, WORLD, &window.part, &window.handle);
    else
        MPI_Win_create(window.part = allocate(row->size), window.size, 1, MPI_INFO_NULL, WORLD,
                       &window.handle);
    memset(window.part, 0, row->size);
    if (access != fetch_and_op)
        fill(access == put ? window.buffer : window.part, row->size, 1);
    MPI_Win_lock_all(0, window.handle);
    MPI_Barrier(WORLD);
    return window;
}

static void close_window(const struct row *row, struct window *window) {
    MPI_Win_unlock_all(window->handle);
    MPI_Barrier(WORLD);
    if (window->access == (rank == 0 ? get : put))
        check(rank == 0 ? window->buffer : window->part, row->size, 1);
    MPI_Win_free(&window->handle);
    free(window->buffer);
    if (!row->allocated)
        free(window->part);
}

/* The target waits in a receive. */
static void repeat(void *state, long iterations) {
    struct window *window = state;
    for (long i = 0; rank == 0 && i < iterations; i++)
        window->access(window);
    signal_from(0);
}

static double microseconds(const struct row *row, void (*access)(struct window *)) {
    struct window window = open_window(row, access);
    double seconds = seconds_per_iteration(repeat, &window);
    close_window(row, &window);
    return seconds * 1e6;
}

double put_latency(const struct row *row) { return microseconds(row, put); }

double get_latency(const struct row *row) { return microseconds(row, get); }

double fetch_latency(const struct row *row) { return microseconds(row, fetch_and_op); }

double fetch_while_computing(const struct row *row) {
    struct window window = open_window(row, fetch_and_op);
    double seconds[ACCESSES], end = now() + COMPUTE_SECONDS;
    int count = 0;
    if (rank == 1)
        compute(COMPUTE_SECONDS);
    while (rank == 0 && count < ACCESSES && (count == 0 || now() < end)) {
        compute(PAUSE_SECONDS);
        double start = now();
        fetch_and_op(&window);
        seconds[count++] = now() - start;
    }
    close_window(row, &window);
    return rank == 0 ? percentile(seconds, count, 50) * 1e3 : 0;
}

double loss_window(const struct row *row) {
    struct window window = open_window(row, fetch_and_op);
    repeat(&window, 1);
    double percent = loss_idle(row);
    close_window(row, &window);
    return percent;
}
