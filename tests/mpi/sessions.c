/* Sessions, one after the other, with no MPI_Init. A profiler's MPI_Send counts the calls. */
#include "check.h"

static int sends;

int MPI_Send(const void *data, int count, MPI_Datatype datatype, int to, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(data, count, datatype, to, tag, comm);
}

static int members_of_set(MPI_Comm comm, const char *name) {
    int members = 0;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "mpi_pset_name", name);
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, hints, &comm);
    MPI_Info_free(&hints);
    if (comm != MPI_COMM_NULL) {
        MPI_Comm_size(comm, &members);
        MPI_Comm_free(&comm);
    }
    return members;
}

static void a_session_s_world_carries_messages(void) {
    int heard, initialized;
    MPI_Comm comm;
    MPI_Group group;
    MPI_Request request;
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    REFUSED(MPI_ERR_ARG, MPI_Group_from_session_pset(session, "mpi://ELSEWHERE", &group));
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "ring", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    take_place_in(comm);
    MPI_Irecv(&heard, 1, MPI_INT, previous, 0, comm, &request);
    MPI_Send(&rank, 1, MPI_INT, next, 0, comm);
    MPI_Wait(&request, IGNORE);
    MPI_Barrier(comm);
    MPI_Initialized(&initialized);
    CHECK(heard == previous && !initialized);
    CHECK(members_of_set(comm, "mpi://WORLD") == size && members_of_set(comm, "mpi://SELF") == 1);
    CHECK(members_of_set(comm, "mpi://ELSEWHERE") == 0);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS && session == MPI_SESSION_NULL);
}

static void a_session_s_thread_level_must_be_one_of_the_four(void) {
    const char *levels[] = {"MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"};
    MPI_Info hints;
    MPI_Session session;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "thread_level", "MPI_THREAD_MANY");
    REFUSED(MPI_ERR_OTHER, MPI_Session_init(hints, MPI_ERRORS_RETURN, &session));
    for (int i = 0; i < LENGTH(levels); i++) {
        MPI_Info_set(hints, "thread_level", levels[i]);
        CHECK(MPI_Session_init(hints, MPI_ERRORS_RETURN, &session) == MPI_SUCCESS);
        MPI_Session_finalize(&session);
    }
    MPI_Info_free(&hints);
}

int main(void) {
    a_session_s_thread_level_must_be_one_of_the_four();
    a_session_s_world_carries_messages();
    a_session_s_world_carries_messages();
    CHECK(sends == 2);
    return 0;
}
