/* The MPI benchmark. It says which libraries are mapped, then runs the rows in its arguments. */
#include "rows.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };

void fail(const char *what) {
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(WORLD, 1);
    exit(1);
}

/* Not a collective, so that the timing of collectives does not rest on them. */
double largest(double value) {
    if (rank != 0) {
        MPI_Send(&value, 1, MPI_DOUBLE, 0, TAG_TIMING, WORLD);
        MPI_Recv(&value, 1, MPI_DOUBLE, 0, TAG_TIMING, WORLD, MPI_STATUS_IGNORE);
        return value;
    }
    for (int peer = 1; peer < ranks; peer++) {
        double theirs;
        MPI_Recv(&theirs, 1, MPI_DOUBLE, peer, TAG_TIMING, WORLD, MPI_STATUS_IGNORE);
        value = theirs > value ? theirs : value;
    }
    for (int peer = 1; peer < ranks; peer++)
        MPI_Send(&value, 1, MPI_DOUBLE, peer, TAG_TIMING, WORLD);
    return value;
}

void signal_from(int sender) {
    if (rank == sender)
        MPI_Send(NULL, 0, MPI_BYTE, 1 - sender, TAG_SIGNAL, WORLD);
    else
        MPI_Recv(NULL, 0, MPI_BYTE, sender, TAG_SIGNAL, WORLD, MPI_STATUS_IGNORE);
}

void print_answer(double answer) {
    if (rank == 0)
        printf("answer %.17g\n", answer);
}

char *allocate(size_t size) {
    void *memory = NULL;
    if (posix_memalign(&memory, PAGE, size) != 0)
        fail("out of memory");
    return memset(memory, 0, size);
}

static void print_mapped_libraries(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        fail("cannot read /proc/self/maps");
    char line[2 * PAGE];
    while (fgets(line, sizeof line, maps))
        if (strstr(line, " r-xp ") && strchr(line, '/'))
            printf("mapped %s", strchr(line, '/'));
    fclose(maps);
    fflush(stdout);
}

static void map_ball(const char *path) {
    int file = open(path, O_RDWR);
    ball = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ranks < 2 || ball == MAP_FAILED)
        fail("BENCH_BALL must name a page of zeros, in a job of two ranks or more");
    close(file);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (rank == 0) {
        printf("ranks %d\n", ranks);
        print_mapped_libraries();
    }
    if (getenv("BENCH_BALL"))
        map_ball(getenv("BENCH_BALL"));
    run_rows(KINDS, argc, argv);
    MPI_Finalize();
    return 0;
}
