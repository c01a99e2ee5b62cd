/* Passes a number round all ranks. With an argument, the last rank misbehaves as it says. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, received = -1;
    const char *fault = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) {
        if (!strcmp(fault, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(fault, "die")) raise(SIGKILL);
        if (!strcmp(fault, "leave")) return 0;
        if (!strcmp(fault, "hang")) MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (*fault) {
        /* Finalizing reports the dead rank. */
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    } else {
        int before = (rank + size - 1) % size;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &received, 1, MPI_INT, before, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (received != before) return 1;
    }
    int *application, is_set;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &application, &is_set);
    if (is_set && !*fault) printf("rank %d runs program %d\n", rank, *application);
    MPI_Finalize();

    Dl_info library;
    if (!dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &library)) return 1;
    printf("rank %d of %d used %s\n", rank, size, library.dli_fname);
    return 0;
}
