/* Waits for examples/client.c, and adds up what its ranks send. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME] = "";
    int rank, nothing = 0, sum;
    MPI_Comm clients;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("adder", MPI_INFO_NULL, port);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &clients);
    MPI_Allreduce(&nothing, &sum, 1, MPI_INT, MPI_SUM, clients);
    MPI_Comm_disconnect(&clients);
    if (rank == 0) {
        printf("the clients' ranks add up to %d\n", sum);
        MPI_Unpublish_name("adder", MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
    return MPI_Finalize();
}
