#include "bare.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

_Alignas(PAGE) char out[MOST_RANKS * LARGEST], in[MOST_RANKS * LARGEST];
int stream;
static enum waiting { RETRYING, POLLING, BLOCKING } waiting;

void transfer(bool sending, void *bytes, size_t size) {
    struct pollfd ready = {stream, sending ? POLLOUT : POLLIN, 0};
    int flags = waiting == BLOCKING ? 0 : MSG_DONTWAIT;
    for (size_t done = 0; done < size;) {
        while (waiting == POLLING && (!sending || done > 0) && poll(&ready, 1, 0) == 0) {}
        ssize_t moved = sending ? send(stream, (char *)bytes + done, size - done, flags)
                                : recv(stream, (char *)bytes + done, size - done, flags);
        if (moved > 0)
            done += (size_t)moved;
        else if (moved == 0 || errno != EAGAIN)
            fail("the socket broke");
    }
}

static void bounce_socket(void *state, long iterations) {
    for (long turn = 0; turn < 2 * iterations; turn++)
        transfer((turn & 1) == rank, (turn & 1) == rank ? out : in, *(size_t *)state);
}

static void stream_socket(void *state, long iterations) {
    for (long i = 0; i < iterations; i++)
        transfer(rank == 0, rank == 0 ? out : in, *(size_t *)state);
}

double checked_seconds(size_t size, void (*repeat)(void *, long)) {
    if (size > LARGEST)
        fail("the size is over 4 MiB");
    fill(out, size, size);
    memset(in, 0, size);
    double seconds = seconds_per_iteration(repeat, &size);
    if (rank == 1)
        check(in, size, size);
    return seconds;
}

/* Which way of waiting is quickest depends on the kernel and on the size. */
static double socket_seconds(size_t size, void (*repeat)(void *, long)) {
    double best = 0;
    for (waiting = RETRYING; waiting <= BLOCKING; waiting++) {
        double seconds = checked_seconds(size, repeat);
        best = waiting == RETRYING || seconds < best ? seconds : best;
    }
    return best;
}

double tcp_latency(const struct row *row) {
    return socket_seconds(row->size, bounce_socket) / 2 * 1e6;
}

double tcp_bandwidth(const struct row *row) {
    return (double)row->size / socket_seconds(row->size, stream_socket) / 1e9;
}
