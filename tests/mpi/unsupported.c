/* Calls functions that Weft lacks, and checks no code. */
#include "check.h"

int main(void) {
    char port[MPI_MAX_PORT_NAME];
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Close_port("");
    return MPI_Finalize();
}
