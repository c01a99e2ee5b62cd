/* Calls functions that Weft lacks, and checks no code. The argument names the handler that it chooses first. */
#include "check.h"

int main(int argc, char **argv) {
    int provided;
    MPI_File file = MPI_FILE_NULL;
    CHECK(argc == 2);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    begin();
    if (strcmp(argv[1], "file") == 0)
        MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    if (strcmp(argv[1], "communicator") == 0)
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++) {
        MPI_File_open(WORLD, "results", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
        MPI_File_write(file, &rank, 1, MPI_INT, IGNORE);
        MPI_File_close(&file);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, MPI_WIN_NULL);
    return MPI_Finalize();
}
