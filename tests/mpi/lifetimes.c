/* Objects that are freed while a call uses them, on two ranks. Run under Valgrind. */
#include "check.h"

#include <pthread.h>
#include <semaphore.h>

enum { BLOCKING, FREED };

/* What the calls use. The datatype is two ints with a gap between them. */
static MPI_Comm ring;
static MPI_Datatype gapped;
static MPI_Group both;
static MPI_Op sum;

static int frees_in_operation;

static void free_all(void) {
    MPI_Comm_free(&ring);
    MPI_Type_free(&gapped);
    MPI_Group_free(&both);
    MPI_Op_free(&sum);
}

static void add(void *left, void *right, int *count, MPI_Datatype *datatype) {
    int bytes, *from = left, *to = right;
    if (frees_in_operation && sum != MPI_OP_NULL)
        free_all();
    MPI_Type_size(*datatype, &bytes);
    CHECK(*count == 1 && bytes == 2 * sizeof(int));
    to[0] += from[0];
    to[2] += from[2];
}

static void make_all(void) {
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    MPI_Type_vector(2, 1, 2, MPI_INT, &gapped);
    MPI_Type_commit(&gapped);
    MPI_Comm_group(ring, &both);
    MPI_Op_create(add, 1, &sum);
}

static void broadcast(void) {
    int data[3] = {rank, rank, rank};
    MPI_Bcast(data, 1, gapped, 1, ring);
    CHECK(data[0] == 1 && data[1] == rank && data[2] == 1);
}

static void gather(void) {
    int own[3] = {rank, 0, rank + 2}, all[6] = {0};
    MPI_Gather(own, 1, gapped, all, 1, gapped, 0, ring);
    CHECK(rank != 0 || (all[2] == 2 && all[3] == 1 && all[5] == 3));
}

static void exchange_with_a_type_for_each(void) {
    int out[6] = {rank, 0, rank, rank, 0, rank}, in[6] = {0};
    int counts[] = {1, 1}, offsets[] = {0, 3 * sizeof(int)};
    MPI_Datatype types[] = {gapped, gapped};
    MPI_Alltoallw(out, counts, offsets, types, in, counts, offsets, types, ring);
    CHECK(in[2] == 0 && in[3] == 1 && in[5] == 1);
}

static void exchange_with_neighbours(void) {
    int own[3] = {rank, 0, rank}, all[6] = {0};
    MPI_Neighbor_allgather(own, 1, gapped, all, 1, gapped, ring);
    CHECK(all[0] == next && all[5] == next);
}

static void reduce(void) {
    int own[3] = {rank + 1, 0, 10}, total[3] = {0};
    MPI_Allreduce(own, total, 1, gapped, sum, ring);
    CHECK(total[0] == 3 && total[2] == 20);
}

static void send_and_receive(void) {
    int length = 100000, *out = pattern(3 * length, rank), *in = pattern(3 * length, 7);
    MPI_Sendrecv(out, length, gapped, next, 0, in, length, gapped, next, 0, ring, IGNORE);
    CHECK(is_pattern(in, 1, next));
    free(out);
    free(in);
}

static void check_and_free(MPI_Comm made) {
    int members;
    MPI_Allreduce((int[]){1}, &members, 1, MPI_INT, MPI_SUM, made);
    CHECK(members == 2);
    MPI_Comm_free(&made);
}

static void duplicate(void) {
    MPI_Comm made;
    MPI_Comm_dup(ring, &made);
    check_and_free(made);
}

static void split_by_host(void) {
    MPI_Comm made;
    MPI_Comm_split_type(ring, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    check_and_free(made);
}

static void create_from_the_group(void) {
    MPI_Comm made;
    MPI_Comm_create(ring, both, &made);
    check_and_free(made);
}

static void keep_the_dimension(void) {
    MPI_Comm made;
    MPI_Cart_sub(ring, (int[]){1}, &made);
    check_and_free(made);
}

static void create_a_graph(void) {
    MPI_Comm made;
    MPI_Dist_graph_create(ring, 1, &rank, (int[]){1}, &next, (int[]){1}, MPI_INFO_NULL, 0, &made);
    check_and_free(made);
}

static sem_t is_blocked;

static void note_progress(void *left, void *right, int *count, MPI_Datatype *datatype) {
    sem_post(&is_blocked);
}

static void *free_once_blocked(void *unused) {
    sem_wait(&is_blocked);
    free_all();
    MPI_Send(NULL, 0, MPI_INT, 1, FREED, WORLD);
    return NULL;
}

/* A reduction can advance on rank 0 only inside `call`, so its operation shows that `call` has begun. */
static void free_during(void (*call)(void)) {
    int result;
    MPI_Op noting;
    MPI_Request requests[2];
    pthread_t thread;
    make_all();
    MPI_Op_create(note_progress, 1, &noting);
    if (rank == 0) {
        pthread_create(&thread, NULL, free_once_blocked, NULL);
        MPI_Ireduce(&rank, &result, 1, MPI_INT, noting, 0, WORLD, &requests[0]);
        MPI_Isend(NULL, 0, MPI_INT, 1, BLOCKING, WORLD, &requests[1]);
        call();
        pthread_join(thread, NULL);
        MPI_Wait(&requests[1], IGNORE);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, BLOCKING, WORLD, IGNORE);
        MPI_Ireduce(&rank, NULL, 1, MPI_INT, noting, 0, WORLD, &requests[0]);
        MPI_Recv(NULL, 0, MPI_INT, 0, FREED, WORLD, IGNORE);
        call();
        free_all();
    }
    MPI_Wait(&requests[0], IGNORE);
    MPI_Op_free(&noting);
}

static void another_thread_may_free_what_a_blocked_call_uses(void) {
    void (*calls[])(void) = {
        broadcast, gather, exchange_with_a_type_for_each, exchange_with_neighbours, reduce, send_and_receive,
        duplicate, split_by_host, create_from_the_group, keep_the_dimension, create_a_graph,
    };
    sem_init(&is_blocked, 0, 0);
    for (int i = 0; i < LENGTH(calls); i++)
        free_during(calls[i]);
}

static void an_operation_may_free_what_its_reduction_uses(void) {
    frees_in_operation = 1;
    make_all();
    reduce();
    if (sum != MPI_OP_NULL)
        free_all();
    frees_in_operation = 0;
}

static int move_and_free_key(MPI_Comm comm, int key, void *state, void *value, void *copy, int *flag) {
    MPI_Comm_delete_attr(comm, key);
    MPI_Comm_free_keyval(&key);
    *(void **)copy = value;
    *flag = 1;
    return MPI_SUCCESS;
}

static int free_the_original(MPI_Datatype datatype, int key, void *state, void *value, void *copy, int *flag) {
    *flag = 0;
    return MPI_Type_free(&datatype);
}

static void a_copy_callback_may_free_its_key_or_the_original(void) {
    int keys[2], flag, *value;
    MPI_Comm comm;
    MPI_Datatype original, copy;
    MPI_Comm_create_keyval(move_and_free_key, MPI_COMM_NULL_DELETE_FN, &keys[0], NULL);
    MPI_Comm_set_attr(WORLD, keys[0], &rank);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_get_attr(comm, keys[0], &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Comm_free(&comm);

    MPI_Type_dup(MPI_INT, &original);
    for (int i = 0; i < 2; i++) {
        MPI_Type_create_keyval(free_the_original, MPI_TYPE_NULL_DELETE_FN, &keys[i], NULL);
        MPI_Type_set_attr(original, keys[i], NULL);
        MPI_Type_free_keyval(&keys[i]);
    }
    MPI_Type_dup(original, &copy);
    MPI_Type_free(&copy);
}

static void free_the_communicator(MPI_Comm *comm, int *code, ...) {
    MPI_Comm_free(comm);
}

static void a_handler_may_free_its_last_user(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(free_the_communicator, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    REFUSED(MPI_ERR_RANK, MPI_Send(NULL, 0, MPI_INT, size, 0, comm));
}

static int free_the_request(void *request, MPI_Status *status) {
    return MPI_Request_free(request);
}

static int note_release(void *request) {
    return MPI_SUCCESS;
}

static void a_query_callback_may_free_its_request(void) {
    int flag;
    MPI_Request request;
    MPI_Grequest_start(free_the_request, note_release, NULL, &request, &request);
    MPI_Grequest_complete(request);
    MPI_Request_get_status(request, &flag, IGNORE);
    CHECK(flag && request == MPI_REQUEST_NULL);
}

int main(void) {
    begin();
    RUN(another_thread_may_free_what_a_blocked_call_uses);
    RUN(an_operation_may_free_what_its_reduction_uses);
    RUN(a_copy_callback_may_free_its_key_or_the_original);
    RUN(a_handler_may_free_its_last_user);
    RUN(a_query_callback_may_free_its_request);
    return MPI_Finalize();
}
