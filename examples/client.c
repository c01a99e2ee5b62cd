/* Finds examples/server.c by its published name, and sends it every rank's number. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME] = "";
    int rank, nothing;
    MPI_Comm server;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* The server may not have started yet. */
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int tries = 0; rank == 0 && tries < 600; tries++, usleep(100000))
        if (MPI_Lookup_name("adder", MPI_INFO_NULL, port) == MPI_SUCCESS)
            break;
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
    MPI_Allreduce(&rank, &nothing, 1, MPI_INT, MPI_SUM, server);
    MPI_Comm_disconnect(&server);
    return MPI_Finalize();
}
