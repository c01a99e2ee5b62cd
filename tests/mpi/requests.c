/* The life of a request, from one thread and from many. */
#include "check.h"
#include <pthread.h>

static void any_and_some_skip_null_and_inactive_requests(void) {
    int in[3] = {0}, index, flag, count, indices[5];
    MPI_Request requests[5] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[5];
    MPI_Recv_init(NULL, 0, MPI_INT, previous, 9, WORLD, &requests[1]);
    for (int i = 0; i < 3; i++)
        MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &requests[2 + i]);
    MPI_Testany(5, requests, &index, &flag, &status);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Testsome(5, requests, &count, indices, statuses);
    CHECK(count == 0);
    MPI_Barrier(WORLD);

    MPI_Send(&rank, 1, MPI_INT, next, 1, WORLD);
    MPI_Waitany(5, requests, &index, &status);
    CHECK(index == 3 && status.MPI_TAG == 1 && in[1] == previous && requests[3] == MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);

    MPI_Send(&rank, 1, MPI_INT, next, 2, WORLD);
    for (flag = 0; !flag;)
        MPI_Request_get_status(requests[4], &flag, &status);
    MPI_Testall(5, requests, &flag, statuses);
    CHECK(!flag && status.MPI_TAG == 2 && requests[4] != MPI_REQUEST_NULL);
    MPI_Waitsome(5, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 4 && statuses[0].MPI_TAG == 2);
    MPI_Barrier(WORLD);

    MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
    for (flag = 0; !flag;)
        MPI_Testall(5, requests, &flag, statuses);
    CHECK(statuses[2].MPI_SOURCE == previous && statuses[1].MPI_SOURCE == MPI_ANY_SOURCE);
    MPI_Waitany(5, requests, &index, &status);
    MPI_Waitsome(5, requests, &count, indices, statuses);
    CHECK(index == MPI_UNDEFINED && count == MPI_UNDEFINED && status.MPI_TAG == MPI_ANY_TAG);
    MPI_Request_free(&requests[1]);
}

static void a_restart_reads_the_buffer_afresh_and_outlives_its_handles(void) {
    int out[3], in[3] = {0, -1, 0};
    MPI_Comm comm;
    MPI_Datatype ends;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Recv_init(in, 1, ends, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[0]);
    MPI_Send_init(out, 1, ends, next, 4, comm, &requests[1]);
    MPI_Type_free(&ends);
    MPI_Comm_free(&comm);
    for (int round = 1; round < 4; round++) {
        out[0] = out[1] = out[2] = round;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        CHECK(in[0] == round && in[1] == -1 && in[2] == round && statuses[0].MPI_SOURCE == previous);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void a_freed_send_still_arrives(void) {
    int in = -1;
    MPI_Request request;
    MPI_Issend(&rank, 1, MPI_INT, next, 5, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(&in, 1, MPI_INT, previous, 5, WORLD, IGNORE);
    CHECK(request == MPI_REQUEST_NULL && in == previous);
}

static void unmatched_operations_cancel_and_leave_nothing(void) {
    int in = -1, found;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Irecv(&in, 1, MPI_INT, previous, 6, WORLD, &requests[0]);
    MPI_Issend(&rank, 1, MPI_INT, next, 7, WORLD, &requests[1]);
    MPI_Isend(&rank, 1, MPI_INT, next, 7, WORLD, &requests[2]);
    for (int i = 0; i < 3; i++)
        MPI_Cancel(&requests[i]);
    MPI_Waitall(3, requests, statuses);
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, IGNORE);
    CHECK(was_cancelled(&statuses[0]) && was_cancelled(&statuses[1]) && was_cancelled(&statuses[2]));
    CHECK(!found && in == -1);
}

struct calls {
    int queries, frees, cancels;
};

static int query(void *state, MPI_Status *status) {
    struct calls *calls = state;
    calls->queries++;
    status->MPI_TAG = 8;
    MPI_Status_set_elements_x(status, MPI_BYTE, (MPI_Count)5 << 32);
    return MPI_Status_set_cancelled(status, calls->cancels);
}

static int count_free(void *state) {
    ((struct calls *)state)->frees++;
    return MPI_SUCCESS;
}

static int count_cancel(void *state, int complete) {
    ((struct calls *)state)->cancels += !complete;
    return MPI_SUCCESS;
}

static void *complete(void *request) {
    MPI_Grequest_complete(*(MPI_Request *)request);
    return NULL;
}

static void a_generalized_request_is_queried_and_freed_once(void) {
    struct calls calls = {0};
    MPI_Count bytes;
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t worker;
    MPI_Grequest_start(query, count_free, count_cancel, &calls, &request);
    MPI_Cancel(&request);
    copy = request;
    pthread_create(&worker, NULL, complete, &copy);
    MPI_Wait(&request, &status);
    pthread_join(worker, NULL);
    MPI_Get_count_c(&status, MPI_BYTE, &bytes);
    CHECK(calls.queries == 1 && calls.frees == 1 && status.MPI_TAG == 8 && was_cancelled(&status));
    CHECK(bytes == (MPI_Count)5 << 32 && count_of(&status, MPI_BYTE) == MPI_UNDEFINED);

    MPI_Grequest_start(query, count_free, count_cancel, &calls, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK(calls.frees == 1);
    MPI_Grequest_complete(copy);
    CHECK(calls.queries == 1 && calls.frees == 2);
}

static void *exchange_on_copies(void *parent) {
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    for (int round = 0; round < 20; round++) {
        int count = round % 4 ? 2 : 20000, *data = pattern(count, round + rank);
        MPI_Comm comm;
        MPI_Comm_dup(*(MPI_Comm *)parent, &comm);
        MPI_Sendrecv_replace(data, count, MPI_INT, next, 0, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, IGNORE);
        CHECK(is_pattern(data, count, round + previous));
        MPI_Comm_free(&comm);
        free(data);
    }
    return NULL;
}

static void threads_make_and_use_communicators_at_once(void) {
    MPI_Comm parents[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        MPI_Comm_dup(WORLD, &parents[i]);
        pthread_create(&threads[i], NULL, exchange_on_copies, &parents[i]);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&parents[i]);
    }
}

int main(void) {
    begin();
    RUN(any_and_some_skip_null_and_inactive_requests);
    RUN(a_restart_reads_the_buffer_afresh_and_outlives_its_handles);
    RUN(a_freed_send_still_arrives);
    RUN(unmatched_operations_cancel_and_leave_nothing);
    RUN(a_generalized_request_is_queried_and_freed_once);
    RUN(threads_make_and_use_communicators_at_once);
    return MPI_Finalize();
}
