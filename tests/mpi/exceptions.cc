// C++ programs turn errors into exceptions by a handler that throws.
#include "check.h"

static void throw_code(MPI_Comm *, int *code, ...) {
    throw *code;
}

static void a_handler_may_throw() {
    int caught = MPI_SUCCESS;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(throw_code, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    try {
        MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD);
    } catch (int code) {
        caught = class_of(code);
    }
    CHECK(caught == MPI_ERR_RANK);
    try {
        MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER);
    } catch (int code) {
        caught = class_of(code);
    }
    CHECK(caught == MPI_ERR_OTHER);
}

int main() {
    begin();
    RUN(a_handler_may_throw);
    return MPI_Finalize();
}
