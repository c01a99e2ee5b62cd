/* What binaries that were built for Open MPI rely on. It is compiled against Open MPI's own header. */
#include "check.h"

static void a_predefined_handle_comes_back_as_the_address_that_the_program_has(void) {
    MPI_Datatype pair, parts[1];
    MPI_Errhandler handler;
    MPI_Request requests[2];
    MPI_Comm none;
    MPI_Aint addresses[1];
    int got, integers[1];
    MPI_Type_contiguous(2, MPI_DOUBLE, &pair);
    MPI_Type_get_contents(pair, 1, 0, 1, integers, addresses, parts);
    MPI_Type_free(&pair);
    CHECK(parts[0] == MPI_DOUBLE && pair == MPI_DATATYPE_NULL);
    MPI_Comm_get_errhandler(WORLD, &handler);
    MPI_Comm_split(WORLD, MPI_UNDEFINED, 0, &none);
    CHECK(handler == MPI_ERRORS_ARE_FATAL && none == MPI_COMM_NULL);
    MPI_Irecv(&got, 1, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(got == previous && requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
}

static void add(void *left, void *right, int *count, MPI_Datatype *datatype) {
    CHECK(*count == 1 && *datatype == MPI_INT);
    *(int *)right += *(int *)left;
}

static int copy(MPI_Comm comm, int key, void *state, void *value, void *result, int *flag) {
    CHECK(comm == WORLD);
    return MPI_COMM_DUP_FN(comm, key, state, value, result, flag);
}

static void so_does_one_that_a_callback_gets(void) {
    MPI_Op op;
    MPI_Comm twin;
    int sum = 1, key, found, *value;
    MPI_Op_create(add, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, WORLD);
    MPI_Op_free(&op);
    MPI_Comm_create_keyval(copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, &size);
    MPI_Comm_dup(WORLD, &twin);
    MPI_Comm_get_attr(twin, key, &value, &found);
    CHECK(sum == size && found && value == &size && MPI_Comm_f2c(MPI_Comm_c2f(twin)) == twin);
    MPI_Comm_free(&twin);
}

static void an_argument_that_is_ignored_may_be_anything(void) {
    MPI_Datatype unset = (MPI_Datatype)0x1234;
    int all[16];
    MPI_Gather(&rank, 1, MPI_INT, all, 1, rank ? unset : MPI_INT, 0, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 0, unset, all, 0, MPI_INT, WORLD);
    CHECK(rank || all[size - 1] == size - 1);
}

static void a_code_is_its_class_and_still_names_the_cause(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Send(&rank, 1, MPI_INT, 98, 0, WORLD) == MPI_ERR_RANK);
    CHECK(MPI_Send(&rank, 1, MPI_INT, 99, 0, WORLD) == MPI_ERR_RANK);
    MPI_Error_string(MPI_ERR_RANK, text, &length);
    CHECK(strstr(text, "99"));
    CHECK(MPI_Send(&rank, 1, (MPI_Datatype)0, next, 0, WORLD) == MPI_ERR_TYPE);
    CHECK(MPI_Send(&rank, 1, (MPI_Datatype)MPI_SUM, next, 0, WORLD) == MPI_ERR_TYPE);
    CHECK(MPI_Barrier((MPI_Comm)0) == MPI_ERR_COMM);
    CHECK(MPI_Comm_set_errhandler(WORLD, MPI_ERRHANDLER_NULL) == MPI_ERR_ARG);
#ifdef MPI_ERR_REVOKED
    CHECK(class_of(MPI_ERR_REVOKED) == MPI_ERR_REVOKED);
#endif
}

int main(void) {
    begin();
    RUN(a_predefined_handle_comes_back_as_the_address_that_the_program_has);
    RUN(so_does_one_that_a_callback_gets);
    RUN(an_argument_that_is_ignored_may_be_anything);
    RUN(a_code_is_its_class_and_still_names_the_cause);
    return MPI_Finalize();
}
