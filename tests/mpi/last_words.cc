// Ranks print, and then the last one ends the job. The arguments name what it does first, and how it ends.
#include "check.h"

#include <csignal>
#include <iostream>
#include <string>
#include <thread>
#include <unistd.h>

// Returns once another thread holds the lock of `stream`.
static void wait_until_busy(FILE *stream) {
    while (ftrylockfile(stream) == 0) {
        funlockfile(stream);
        usleep(1000);
    }
}

// One end of a pipe whose other end nobody uses.
static FILE *dead_end(const char *mode) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    return fdopen(ends[*mode == 'w'], mode);
}

static void block_threads_in_stdio() {
    FILE *in = dead_end("r"), *out = dead_end("w");
    std::thread([=] { fgetc(in); }).detach();
    std::thread([=] {
        flockfile(out);
        while (fputc('x', out) != EOF) {}
    }).detach();
    wait_until_busy(in);
    wait_until_busy(out);
}

// Leaves a stream with more to write than its pipe will ever take.
static void clog_a_stream() {
    static char buffer[4 << 20];
    FILE *out = dead_end("w");
    setvbuf(out, buffer, _IOFBF, sizeof buffer);
    fputs(std::string(sizeof buffer / 2, 'x').c_str(), out);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const std::string first = argv[1], end = argv[2];
    if (first == "buffer")
        std::ios::sync_with_stdio(false);
    printf("before MPI_Init\n");
    begin();
    printf("rank %d, a whole line\n", rank);
    std::cout << "rank " << rank << ", a stream\n";
    printf("rank %d, no newline", rank);
    MPI_Barrier(WORLD);
    if (rank == size - 1) {
        fputs("a file", fopen("file", "w"));
        if (first == "block")
            block_threads_in_stdio();
        if (first == "clog")
            clog_a_stream();
        std::clog << "a log\n";
        printf("\nthe reason\n");
        if (end == "thread") {
            std::thread([] { MPI_Abort(WORLD, 3); }).detach();
            // An abort keeps the lock of each stream that it has flushed.
            wait_until_busy(stdin);
            _exit(MPI_Finalize());
        }
        if (end == "abort")
            MPI_Abort(WORLD, 3);
        if (end == "error")
            MPI_Send(NULL, 0, MPI_INT, size, 0, WORLD);
        raise(SIGKILL);
    }
    if (first == "lag") {
        usleep(50000);
        printf("\na late reason\n");
    }
    if (end == "thread")
        return MPI_Finalize();
    pause();
}
