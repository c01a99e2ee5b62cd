/* The hot path, for counting instructions and allocations. The ranks take turns by a counter in a
 * shared file, so that neither waits inside MPI and the counts do not depend on timing. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { WINDOW = 64, WARM_UP = 100, ROUNDS = 100 };

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static long allocations;
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }

static int rank;
static atomic_long *turn;
static long words[WINDOW];
static MPI_Request requests[WINDOW];

static void post(void) {
    for (int i = 0; i < WINDOW; i++)
        MPI_Irecv(&words[i], 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, &requests[i]);
}

static void isend(void) {
    for (int i = 0; i < WINDOW; i++)
        MPI_Isend(&words[i], 1, MPI_LONG, 1, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

static void complete(void) { MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE); }

static void send(void) {
    for (int i = 0; i < WINDOW; i++)
        MPI_Send(&words[i], 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
}

static void receive(void) {
    for (int i = 0; i < WINDOW; i++)
        MPI_Recv(&words[i], 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* One step of rank `who`, after all earlier steps of both. */
static void step(int who, void (*action)(void), int counted) {
    static long steps;
    long mine = steps++;
    if (rank != who)
        return;
    /* In the warm-up, a transport may need both sides to finish connecting. */
    for (int found; *turn != mine; sched_yield())
        if (!counted)
            MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    if (counted)
        CALLGRIND_TOGGLE_COLLECT;
    action();
    if (counted)
        CALLGRIND_TOGGLE_COLLECT;
    ++*turn;
}

static void non_blocking(int counted) {
    step(1, post, counted);
    step(0, isend, counted);
    step(1, complete, counted);
}

static void blocking(int counted) {
    step(0, send, counted);
    step(1, receive, counted);
}

static void count(const char *name, void (*round)(int)) {
    long before = 0;
    for (int i = 0; i < WARM_UP + ROUNDS; i++) {
        if (i == WARM_UP)
            before = allocations;
        round(i >= WARM_UP);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    long made = allocations - before;
    char label[64];
    snprintf(label, sizeof label, "%s-%s %d %ld", name, rank ? "receive" : "send", ROUNDS * WINDOW, made);
    CALLGRIND_DUMP_STATS_AT(label);
}

static void *call_once(void *found) {
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, found, MPI_STATUS_IGNORE);
    return NULL;
}

/* From then on every call takes the lock as a program with several threads does. */
static void call_from_a_second_thread(void) {
    pthread_t thread;
    int found;
    if (pthread_create(&thread, NULL, call_once, &found) != 0 || pthread_join(thread, NULL) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    int provided, file = argc == 3 ? open(argv[1], O_RDWR | O_CREAT, 0600) : -1;
    if (file < 0 || ftruncate(file, sizeof *turn) != 0 ||
        (turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED) {
        perror("the arguments are a new file and the name of the row");
        return 1;
    }
    int is_threaded = strstr(argv[2], "threaded") != NULL;
    MPI_Init_thread(&argc, &argv, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    if (is_threaded)
        call_from_a_second_thread();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    count("non-blocking", non_blocking);
    count("blocking", blocking);
    return MPI_Finalize();
}
