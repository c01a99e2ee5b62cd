/* Memory and CPU under floods, at rest and at scale. Each row runs once, in a job of its own. */
#include "rows.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { FLOOD_MESSAGE = 2048, WINDOW = 64, BLOCKED_SECONDS = 10 };

/* A line of /proc/self/smaps_rollup, such as "Rss: %lf", in MiB. */
static double memory_mib(const char *format) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    double kib = -1;
    while (file && kib < 0 && fgets(line, sizeof line, file))
        sscanf(line, format, &kib);
    if (kib < 0)
        fail("cannot read /proc/self/smaps_rollup");
    fclose(file);
    return kib / 1024;
}

static double resident_mib(void) { return memory_mib("Rss: %lf"); }

/* Polls for the sender's signal, until it comes or the flood has stopped taking memory. */
static double poll_until_settled(void) {
    double before, after = resident_mib();
    int arrived = 0;
    do {
        before = after;
        for (double end = now() + 0.5; !arrived && now() < end;)
            MPI_Iprobe(0, TAG_SIGNAL, WORLD, &arrived, MPI_STATUS_IGNORE);
        after = resident_mib();
    } while (!arrived && after > before);
    return after;
}

/* MiB that a receiver grows by, when it ignores the row's size in blocking sends. */
double flood_growth(const struct row *row) {
    uint64_t message[FLOOD_MESSAGE / 8];
    largest(0);
    double start = resident_mib();
    double growth = rank == 1 ? poll_until_settled() - start : 0;
    for (size_t i = 0; i < row->size / FLOOD_MESSAGE; i++) {
        if (rank == 0) {
            fill(message, FLOOD_MESSAGE, i);
            MPI_Send(message, FLOOD_MESSAGE, MPI_BYTE, 1, 0, WORLD);
        } else {
            MPI_Recv(message, FLOOD_MESSAGE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            check(message, FLOOD_MESSAGE, i);
        }
    }
    signal_from(0);
    return largest(growth);
}

/* Seconds for the row's size in non-blocking sends, the last of which is received first. */
double last_first(const struct row *row) {
    size_t count = row->size / FLOOD_MESSAGE;
    char *messages = allocate(row->size);
    MPI_Request *requests = (MPI_Request *)allocate(count * sizeof(MPI_Request));
    if (rank == 0)
        fill(messages, row->size, 0);
    largest(0);
    double start = now();
    for (size_t i = 0; i < count; i++) {
        size_t index = rank == 0 ? i : (i + count - 1) % count;
        char *message = messages + index * FLOOD_MESSAGE;
        int tag = index == count - 1;
        if (rank == 0)
            MPI_Isend(message, FLOOD_MESSAGE, MPI_BYTE, 1, tag, WORLD, &requests[i]);
        else
            MPI_Recv(message, FLOOD_MESSAGE, MPI_BYTE, 0, tag, WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0)
        MPI_Waitall((int)count, requests, MPI_STATUSES_IGNORE);
    double seconds = largest(now() - start);
    check(messages, row->size, 0);
    free(messages);
    free(requests);
    return seconds;
}

static double cpu_seconds(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

/* Per cent of a core that a rank uses while it waits for a message. */
double blocked_cpu(const struct row *row) {
    (void)row;
    largest(0);
    double start = now(), used = cpu_seconds();
    if (rank == 0)
        sleep(BLOCKED_SECONDS);
    signal_from(0);
    return largest(rank == 1 ? (cpu_seconds() - used) / (now() - start) * 100 : 0);
}

static void stream_words(size_t count) {
    uint64_t words[WINDOW];
    MPI_Request requests[WINDOW];
    for (size_t window = 0; window < count / WINDOW; window++) {
        if (rank == 0)
            fill(words, sizeof words, window);
        for (int i = 0; i < WINDOW; i++) {
            if (rank == 0)
                MPI_Isend(&words[i], 8, MPI_BYTE, 1, i, WORLD, &requests[i]);
            else
                MPI_Irecv(&words[i], 8, MPI_BYTE, 0, i, WORLD, &requests[i]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        check(words, sizeof words, window);
        signal_from(1);
    }
}

/* MiB that a rank grows by over the row's size in messages, once a hundredth has warmed it up. */
double steady_growth(const struct row *row) {
    stream_words(row->size / 100);
    double start = resident_mib();
    stream_words(row->size);
    return largest(resident_mib() - start);
}

/* Seconds for every rank to send its first message to every other. */
double first_contact(const struct row *row) {
    size_t size = row->size, count = (size_t)ranks;
    char *out = allocate(count * size), *in = allocate(count * size);
    MPI_Request *requests = (MPI_Request *)allocate(2 * count * sizeof(MPI_Request));
    for (size_t peer = 0; peer < count; peer++)
        fill(out + peer * size, size, (size_t)rank * count + peer);
    largest(0);
    double start = now();
    for (size_t i = 0; i < count; i++) {
        size_t peer = ((size_t)rank + i) % count;
        MPI_Irecv(in + peer * size, (int)size, MPI_BYTE, (int)peer, 0, WORLD, &requests[2 * i]);
        MPI_Isend(out + peer * size, (int)size, MPI_BYTE, (int)peer, 0, WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    double seconds = largest(now() - start);
    for (size_t peer = 0; peer < count; peer++)
        check(in + peer * size, size, peer * count + (size_t)rank);
    free(out);
    free(in);
    free(requests);
    return seconds;
}

/* MiB of the largest rank once all have talked, with shared pages divided among their users. */
double memory_per_rank(const struct row *row) {
    first_contact(row);
    return largest(memory_mib("Pss: %lf"));
}
