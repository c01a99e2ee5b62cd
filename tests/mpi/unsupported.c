/* Calls functions that Weft lacks, and checks no code. */
#include "check.h"

int main(void) {
    int provided;
    char port[MPI_MAX_PORT_NAME];
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++)
        MPI_Open_port(MPI_INFO_NULL, port);
    return MPI_Finalize();
}
