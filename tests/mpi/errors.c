/* Bad input, and who hears of it. With an argument, the last rank ends the job in that way. */
#include "check.h"

static int says(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    return strstr(text, words) != NULL;
}

static void each_bad_argument_has_its_class_and_sends_nothing(void) {
    int value = 0, found;
    MPI_Count one = 1;
    MPI_Datatype pair, freed_pair;
    MPI_Comm comm, freed_comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    freed_comm = comm;
    MPI_Comm_free(&comm);
    MPI_Type_contiguous(1, MPI_INT, &pair);
    REFUSED(MPI_ERR_TYPE, MPI_Send(&value, 1, pair, next, 0, WORLD));
    MPI_Type_commit(&pair);
    freed_pair = pair;
    MPI_Type_free(&pair);
    REFUSED(MPI_ERR_TYPE, MPI_Send(&value, 1, freed_pair, next, 0, WORLD));
    REFUSED(MPI_ERR_TYPE, MPI_Send(&value, 1, MPI_DATATYPE_NULL, next, 0, WORLD));
    REFUSED(MPI_ERR_COMM, MPI_Send(&value, 1, MPI_INT, next, 0, freed_comm));
    REFUSED(MPI_ERR_COUNT, MPI_Send(&value, -1, MPI_INT, next, 0, WORLD));
    REFUSED(MPI_ERR_COUNT, MPI_Send_c(&value, (MPI_Count)1 << 62, MPI_INT, next, 0, WORLD));
    REFUSED(MPI_ERR_COUNT, MPI_Type_indexed_c((MPI_Count)1 << 62, &one, &one, MPI_INT, &pair));
    REFUSED(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, next, 0, WORLD));
    REFUSED(MPI_ERR_BUFFER, MPI_Bsend(&value, 1, MPI_INT, next, 0, WORLD));
    REFUSED(MPI_ERR_BUFFER, MPI_Reduce_local(&value, &value, 1, MPI_INT, MPI_SUM));
    REFUSED(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, size, 0, WORLD));
    REFUSED(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    REFUSED(MPI_ERR_RANK, MPI_Recv_init(&value, 1, MPI_INT, size, 0, WORLD, &request));
    REFUSED(MPI_ERR_RANK, MPI_Sendrecv_replace(&value, 1, MPI_INT, next, 0, size, 0, WORLD, IGNORE));
    REFUSED(MPI_ERR_TAG, MPI_Send(&value, 1, MPI_INT, next, MPI_ANY_TAG, WORLD));
    REFUSED(MPI_ERR_TAG, MPI_Recv(&value, 1, MPI_INT, next, -7, WORLD, IGNORE));
    REFUSED(MPI_ERR_ARG, MPI_Isend(&value, 1, MPI_INT, next, 0, WORLD, NULL));
    comm = WORLD;
    REFUSED(MPI_ERR_COMM, MPI_Comm_free(&comm));
    REFUSED(MPI_ERR_KEYVAL, MPI_Comm_set_attr(WORLD, MPI_TAG_UB, &value));
    REFUSED(MPI_ERR_OTHER, MPI_Init(NULL, NULL));
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, IGNORE);
    CHECK(!found);
}

static void an_empty_buffer_needs_no_datatype(void) {
    const MPI_Datatype none = MPI_DATATYPE_NULL;
    CHECK(MPI_Sendrecv(NULL, 0, none, next, 0, NULL, 0, none, previous, 0, WORLD, IGNORE) == MPI_SUCCESS);
    CHECK(MPI_Sendrecv_replace(NULL, 0, none, next, 0, previous, 0, WORLD, IGNORE) == MPI_SUCCESS);
    CHECK(MPI_Allgather(NULL, 0, none, NULL, 0, none, WORLD) == MPI_SUCCESS);
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    CHECK(MPI_Sendrecv(NULL, 0, uncommitted, next, 0, NULL, 0, uncommitted, previous, 0, WORLD, IGNORE) == MPI_SUCCESS);
    MPI_Type_free(&uncommitted);
}

static void a_stale_request_is_refused_and_changes_nothing(void) {
    MPI_Request requests[2], copy;
    MPI_Status statuses[2];
    MPI_Isend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &copy);
    requests[1] = copy;
    MPI_Wait(&copy, IGNORE);
    MPI_Isend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    REFUSED(MPI_ERR_REQUEST, MPI_Wait(&requests[1], IGNORE));
    REFUSED(MPI_ERR_REQUEST, MPI_Cancel(&requests[1]));
    REFUSED(MPI_ERR_REQUEST, MPI_Waitall(2, requests, statuses));
    REFUSED(MPI_ERR_REQUEST, MPI_Start(&requests[0]));
    CHECK(requests[0] != MPI_REQUEST_NULL && MPI_Wait(&requests[0], IGNORE) == MPI_SUCCESS);

    MPI_Recv_init(NULL, 0, MPI_INT, previous, 1, WORLD, &copy);
    MPI_Start(&copy);
    REFUSED(MPI_ERR_REQUEST, MPI_Start(&copy));
    MPI_Send(NULL, 0, MPI_INT, next, 1, WORLD);
    CHECK(MPI_Wait(&copy, IGNORE) == MPI_SUCCESS && MPI_Request_free(&copy) == MPI_SUCCESS);
}

static void a_freed_handle_stays_invalid_when_its_slot_is_used_again(void) {
    MPI_Info first, info;
    int count;
    MPI_Info_create(&info);
    first = info;
    for (int i = 0; i < 5000; i++) {
        MPI_Info_free(&info);
        MPI_Info_create(&info);
        REFUSED(MPI_ERR_INFO, MPI_Info_get_nkeys(first, &count));
    }
    MPI_Info_free(&info);
}

static MPI_Comm heard_on;
static int heard;

static void listen_for_errors(MPI_Comm *comm, int *code, ...) {
    heard_on = *comm;
    heard = *code;
}

static void truncation_reaches_the_handler_of_the_request_s_communicator(void) {
    int out[2] = {1, 2}, in[2] = {0, 0};
    MPI_Comm parent, comm;
    MPI_Errhandler handler;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_create_errhandler(listen_for_errors, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_free(&parent);
    MPI_Isend(out, 2, MPI_INT, next, 0, comm, &requests[0]);
    MPI_Irecv(in, 1, MPI_INT, previous, 0, comm, &requests[1]);
    requests[2] = MPI_REQUEST_NULL;
    memset(statuses, 0x55, sizeof statuses);
    CHECK(MPI_Waitall(3, requests, statuses) == MPI_ERR_IN_STATUS && heard == MPI_ERR_IN_STATUS && heard_on == comm);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[2].MPI_ERROR == MPI_SUCCESS);
    CHECK(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE && in[0] == 1 && in[1] == 0);
    MPI_Comm_free(&comm);
}

static void a_program_s_codes_keep_their_class_and_text(void) {
    int class, code, *last, flag;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "mesh is folded");
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &flag);
    CHECK(class > MPI_ERR_LASTCODE && *last >= class && class_of(code) == class && says(code, "mesh is folded"));
    REFUSED(MPI_ERR_ARG, MPI_Remove_error_class(class));
    REFUSED(MPI_ERR_ARG, MPI_Remove_error_code(code));
    MPI_Remove_error_string(code);
    CHECK(MPI_Remove_error_code(code) == MPI_SUCCESS && MPI_Remove_error_class(class) == MPI_SUCCESS);
}

static int deletions;

static int refuse_to_copy(MPI_Datatype datatype, int key, void *state, void *value, void *copy, int *flag) {
    return MPI_ERR_OTHER;
}

static int free_own_key(MPI_Datatype datatype, int key, void *value, void *state) {
    deletions++;
    return MPI_Type_free_keyval(&key);
}

static void a_failed_copy_deletes_the_others_and_a_key_in_use_survives_frees(void) {
    int kept, refused;
    MPI_Datatype original, copy;
    MPI_Type_dup(MPI_INT, &original);
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, free_own_key, &kept, NULL);
    MPI_Type_create_keyval(refuse_to_copy, MPI_TYPE_NULL_DELETE_FN, &refused, NULL);
    MPI_Type_set_attr(original, kept, NULL);
    MPI_Type_set_attr(original, refused, NULL);
    REFUSED(MPI_ERR_OTHER, MPI_Type_dup(original, &copy));
    CHECK(deletions == 1 && MPI_Type_free(&original) == MPI_SUCCESS && deletions == 2);
    REFUSED(MPI_ERR_KEYVAL, MPI_Type_free_keyval(&kept));
    MPI_Type_free_keyval(&refused);
}

static void end_the_job(const char *how) {
    if (rank == size - 1 && strcmp(how, "abort") == 0)
        MPI_Abort(WORLD, 42);
    if (rank == size - 1)
        MPI_Send(NULL, 0, MPI_INT, 99, 0, WORLD);
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "early") == 0)
        MPI_Comm_rank(WORLD, &rank);
    begin();
    if (argc > 1)
        end_the_job(argv[1]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    RUN(each_bad_argument_has_its_class_and_sends_nothing);
    RUN(an_empty_buffer_needs_no_datatype);
    RUN(a_stale_request_is_refused_and_changes_nothing);
    RUN(a_freed_handle_stays_invalid_when_its_slot_is_used_again);
    RUN(truncation_reaches_the_handler_of_the_request_s_communicator);
    RUN(a_program_s_codes_keep_their_class_and_text);
    RUN(a_failed_copy_deletes_the_others_and_a_key_in_use_survives_frees);
    return MPI_Finalize();
}
