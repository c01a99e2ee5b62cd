/* Calls functions that Weft lacks. */
#include "check.h"

int MPIX_Comm_agree(MPI_Comm comm, int *flag);
int MPIX_Comm_revoke(MPI_Comm comm);

int main(void) {
    int flag = 1;
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++)
        REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Comm_revoke(WORLD));
    REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Comm_agree(WORLD, &flag));
    return MPI_Finalize();
}
