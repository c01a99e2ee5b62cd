/* A fixed number of messages between two ranks, so that a transport's counters can be divided
 * by it. Prints the microseconds that a message took. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank;

static void pass(int sender, char *buffer, int size) {
    if (rank == sender)
        MPI_Send(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer, size, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int size = argc == 4 ? atoi(argv[2]) : 0, count = argc == 4 ? atoi(argv[3]) : 0;
    char *buffer = size > 0 && count > 0 ? malloc((size_t)size) : NULL;
    if (!buffer) {
        fputs("usage: counted pingpong|stream BYTES MESSAGES\n", stderr);
        return MPI_Abort(MPI_COMM_WORLD, 2);
    }
    int alternate = strcmp(argv[1], "pingpong") == 0;
    memset(buffer, rank == 0 ? 'w' : 0, (size_t)size);

    pass(0, buffer, 0); /* connects */
    pass(1, buffer, 0);
    double start = MPI_Wtime();
    for (int i = 0; i < count; i++)
        pass(alternate ? i % 2 : 0, buffer, size);
    pass(1, buffer, 0);
    double seconds = MPI_Wtime() - start;

    for (int i = 0; i < size; i++)
        if (buffer[i] != 'w') {
            fputs("wrong data arrived\n", stderr);
            return MPI_Abort(MPI_COMM_WORLD, 1);
        }
    if (rank == 0)
        printf("microseconds=%f\n", seconds / count * 1e6);
    free(buffer);
    return MPI_Finalize();
}
