/* What MPICH does beyond the standard, and its binaries rely on. On two ranks, in MPICH's ABI only. */
#include "check.h"

#define UNSET 777

static void waitall_sets_the_error_field_and_testall_does_not(void) {
    int heard, flag;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    for (int waits = 0; waits < 2; waits++) {
        MPI_Irecv(&heard, 1, MPI_INT, previous, 0, WORLD, &requests[0]);
        MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, &requests[1]);
        MPI_Ibarrier(WORLD, &requests[2]);
        for (int i = 0; i < 3; i++)
            statuses[i].MPI_ERROR = UNSET;
        if (waits)
            MPI_Waitall(3, requests, statuses);
        for (flag = waits; !flag;)
            MPI_Testall(3, requests, &flag, statuses);
        for (int i = 0; i < 3; i++)
            CHECK(statuses[i].MPI_ERROR == (waits ? MPI_SUCCESS : UNSET));
    }
}

static int refuse_to_copy(int handle, int key, void *state, void *value, void *copy, int *flag) {
    return MPI_ERR_OTHER;
}

#define LEAVES(null, handle, call) CHECK((handle = UNSET, call) != MPI_SUCCESS && handle == null)

static void a_constructor_that_fails_leaves_the_null_handle(void) {
    int key;
    MPI_Comm original, comm;
    MPI_Datatype pair, datatype;
    MPI_Group group;
    MPI_Info hints;
    MPI_Request request;
    MPI_Session session, refused;
    LEAVES(MPI_COMM_NULL, comm, MPI_Cart_create(MPI_COMM_SELF, 1, (int[]){2}, (int[]){0}, 0, &comm));
    MPI_Comm_dup(MPI_COMM_SELF, &original);
    MPI_Comm_create_keyval(refuse_to_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(original, key, NULL);
    LEAVES(MPI_COMM_NULL, comm, MPI_Comm_dup(original, &comm));
    LEAVES(MPI_REQUEST_NULL, request, MPI_Comm_idup(original, &comm, &request));
    MPI_Comm_free(&original);

    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_create_keyval(refuse_to_copy, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    MPI_Type_set_attr(pair, key, NULL);
    LEAVES(MPI_DATATYPE_NULL, datatype, MPI_Type_dup(pair, &datatype));
    MPI_Type_free(&pair);

    MPI_Info_create(&hints);
    MPI_Session_init(hints, MPI_ERRORS_RETURN, &session);
    LEAVES(MPI_GROUP_NULL, group, MPI_Group_from_session_pset(session, "mpi://NOWHERE", &group));
    MPI_Info_set(hints, "thread_level", "none");
    LEAVES(MPI_SESSION_NULL, refused, MPI_Session_init(hints, MPI_ERRORS_RETURN, &refused));
    MPI_Info_free(&hints);
    LEAVES(MPI_INFO_NULL, hints, MPI_Session_get_pset_info(session, "mpi://NOWHERE", &hints));
    MPI_Session_finalize(&session);
}

static void a_destructor_that_fails_leaves_its_handle(void) {
    MPI_Comm comm = WORLD;
    MPI_Datatype datatype = MPI_INT;
    CHECK(MPI_Comm_free(&comm) != MPI_SUCCESS && comm == WORLD);
    CHECK(MPI_Type_free(&datatype) != MPI_SUCCESS && datatype == MPI_INT);
}

#define ALIASED(call) REFUSED(MPI_ERR_BUFFER, call)
#define ACCEPTED(call) CHECK(call == MPI_SUCCESS)

static const int ones[] = {1, 1}, places[] = {0, 1}, offsets[] = {0, sizeof(int)};
static const MPI_Datatype ints[] = {MPI_INT, MPI_INT};

/* Where there is a root, each rank names itself, so that all are refused. */
static void a_collective_refuses_one_buffer_as_both(void) {
    int data[2] = {0}, *own = &data[rank];
    MPI_Request request;
    ALIASED(MPI_Reduce(data, data, 1, MPI_INT, MPI_SUM, rank, WORLD));
    ALIASED(MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    ALIASED(MPI_Iallreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD, &request));
    ALIASED(MPI_Allreduce_init(data, data, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request));
    ALIASED(MPI_Scan(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    ALIASED(MPI_Exscan(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    ALIASED(MPI_Reduce_scatter(data, data, (int[]){1, 0}, MPI_INT, MPI_SUM, WORLD));
    ALIASED(MPI_Reduce_scatter_block(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    ALIASED(MPI_Gather(own, 1, MPI_INT, data, 1, MPI_INT, rank, WORLD));
    ALIASED(MPI_Gatherv(own, 1, MPI_INT, data, ones, places, MPI_INT, rank, WORLD));
    ALIASED(MPI_Scatter(data, 1, MPI_INT, own, 1, MPI_INT, rank, WORLD));
    ALIASED(MPI_Scatterv(data, ones, places, MPI_INT, own, 1, MPI_INT, rank, WORLD));
    ALIASED(MPI_Allgather(own, 1, MPI_INT, data, 1, MPI_INT, WORLD));
    ALIASED(MPI_Allgatherv(own, 1, MPI_INT, data, ones, places, MPI_INT, WORLD));
    ALIASED(MPI_Alltoall(data, 1, MPI_INT, data, 1, MPI_INT, WORLD));
    ALIASED(MPI_Alltoallv(data, ones, places, MPI_INT, data, ones, places, MPI_INT, WORLD));
    ALIASED(MPI_Alltoallw(data, ones, offsets, ints, data, ones, offsets, ints, WORLD));
}

static void a_collective_accepts_one_address_for_buffers_that_are_apart_or_unused(void) {
    int data[4] = {rank + 1, rank + 1}, result = 0, also_ones[] = {1, 1};
    MPI_Datatype third;
    ACCEPTED(MPI_Allreduce(data, data, 0, MPI_INT, MPI_SUM, WORLD));
    ACCEPTED(MPI_Allgather(data, 0, MPI_INT, data, 0, MPI_INT, WORLD));
    ACCEPTED(MPI_Alltoall(data, 0, MPI_INT, data, 0, MPI_INT, WORLD));
    ACCEPTED(MPI_Reduce(data, rank == 0 ? &result : data, 1, MPI_INT, MPI_SUM, 0, WORLD));
    CHECK(rank != 0 || result == 3);
    ACCEPTED(MPI_Gather(&data[1], 1, MPI_INT, rank == 0 ? &data[2] : data, 1, MPI_INT, 0, WORLD));
    ACCEPTED(MPI_Alltoallv(data, ones, places, MPI_INT, data, also_ones, (int[]){2, 3}, MPI_INT, WORLD));
    CHECK(data[2] == 1 && data[3] == 2);
    ACCEPTED(MPI_Allgatherv(data, 1, MPI_INT, data, ones, (int[]){3, 2}, MPI_INT, WORLD));
    CHECK(data[2] == 2 && data[3] == 1);
    MPI_Type_create_indexed_block(1, 1, (int[]){2}, MPI_INT, &third);
    MPI_Type_commit(&third);
    ACCEPTED(MPI_Alltoall(data, 1, MPI_INT, data, 1, third, WORLD));
    CHECK(data[2] == 1 && data[3] == 2);
    MPI_Type_free(&third);
}

int main(void) {
    begin();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    RUN(waitall_sets_the_error_field_and_testall_does_not);
    RUN(a_constructor_that_fails_leaves_the_null_handle);
    RUN(a_destructor_that_fails_leaves_its_handle);
    RUN(a_collective_refuses_one_buffer_as_both);
    RUN(a_collective_accepts_one_address_for_buffers_that_are_apart_or_unused);
    return MPI_Finalize();
}
