/* Sends, receives and probes, round a ring. */
#include "check.h"

#include <fenv.h>

enum { SMALL = 3, LARGE = 300000 };
static const int COUNTS[] = {0, SMALL, LARGE};

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void every_mode_delivers_in_every_form(void) {
    blocking_send *blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    request_send *immediate[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    request_send *persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    int room = 3 * (LARGE * sizeof(int) + MPI_BSEND_OVERHEAD), detached_room;
    void *attached = malloc(room), *detached;
    MPI_Buffer_attach(attached, room);
    for (int tag = 0; tag < 4 * LENGTH(COUNTS); tag++) {
        int mode = tag % 4, count = COUNTS[tag / 4], *out = pattern(count, rank), *in[3];
        MPI_Request requests[5];
        MPI_Status statuses[5];
        for (int form = 0; form < 3; form++)
            MPI_Irecv(in[form] = pattern(count, -1), count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[form]);
        MPI_Barrier(WORLD);
        blocking[mode](out, count, MPI_INT, next, tag, WORLD);
        immediate[mode](out, count, MPI_INT, next, tag, WORLD, &requests[3]);
        persistent[mode](out, count, MPI_INT, next, tag, WORLD, &requests[4]);
        MPI_Start(&requests[4]);
        MPI_Waitall(5, requests, statuses);
        MPI_Request_free(&requests[4]);
        for (int form = 0; form < 3; form++) {
            CHECK(requests[form] == MPI_REQUEST_NULL && is_pattern(in[form], count, previous));
            CHECK(statuses[form].MPI_SOURCE == previous && statuses[form].MPI_TAG == tag);
            CHECK(count_of(&statuses[form], MPI_INT) == count);
            free(in[form]);
        }
        free(out);
        MPI_Buffer_flush();
    }
    MPI_Buffer_detach(&detached, &detached_room);
    CHECK(detached == attached && detached_room == room);
    free(attached);
}

static void sendrecv_exchanges_in_every_form(void) {
    for (int i = 0; i < LENGTH(COUNTS); i++) {
        int count = COUNTS[i], *mine = pattern(count, rank), *theirs = pattern(count, -1);
        MPI_Request request;
        MPI_Status status;
        MPI_Sendrecv_c(mine, count, MPI_INT, next, 1, theirs, count, MPI_INT, previous, 1, WORLD, &status);
        CHECK(is_pattern(theirs, count, previous) && status.MPI_SOURCE == previous);
        MPI_Sendrecv_replace(theirs, count, MPI_INT, previous, 2, next, 2, WORLD, &status);
        CHECK(is_pattern(theirs, count, rank) && status.MPI_SOURCE == next);
        MPI_Isendrecv(mine, count, MPI_INT, previous, 3, theirs, count, MPI_INT, next, 3, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK(is_pattern(theirs, count, next) && status.MPI_TAG == 3 && count_of(&status, MPI_INT) == count);
        MPI_Isendrecv_replace(theirs, count, MPI_INT, next, 4, previous, 4, WORLD, &request);
        MPI_Wait(&request, IGNORE);
        CHECK(is_pattern(theirs, count, rank));
        free(mine);
        free(theirs);
    }
}

static void the_null_rank_completes_at_once(void) {
    int value = 7;
    MPI_Message message;
    MPI_Status statuses[3];
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &statuses[0]);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &statuses[1]);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &statuses[2]);
    CHECK(message == MPI_MESSAGE_NULL && value == 7);
    for (int i = 0; i < 3; i++)
        CHECK(statuses[i].MPI_SOURCE == MPI_PROC_NULL && statuses[i].MPI_TAG == MPI_ANY_TAG &&
              count_of(&statuses[i], MPI_INT) == 0);
}

static void a_matched_probe_hides_its_message(void) {
    int *out = pattern(LARGE, rank), *in = pattern(LARGE, -1), found;
    MPI_Message message;
    MPI_Request request;
    MPI_Status status;
    MPI_Isend(out, LARGE, MPI_INT, next, 5, WORLD, &request);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 5 && count_of(&status, MPI_INT) == LARGE);
    MPI_Improbe(previous, 5, WORLD, &found, &message, IGNORE);
    CHECK(found);
    MPI_Iprobe(previous, 5, WORLD, &found, IGNORE);
    CHECK(!found);
    MPI_Mrecv(in, LARGE, MPI_INT, &message, &status);
    CHECK(is_pattern(in, LARGE, previous) && count_of(&status, MPI_INT) == LARGE);
    MPI_Wait(&request, IGNORE);
    free(in);
    free(out);
}

static void partitions_match_in_the_order_of_initialization(void) {
    int out[2][8], in[2][8], arrived = 0, stray;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int i = 0; i < 2; i++) {
        MPI_Precv_init(in[i], 2, 4, MPI_INT, previous, 6, WORLD, MPI_INFO_NULL, &requests[i]);
        MPI_Psend_init(out[i], 4, 2, MPI_INT, next, 6, WORLD, MPI_INFO_NULL, &requests[2 + i]);
    }
    for (int round = 0; round < 3; round++) {
        MPI_Startall(4, requests);
        for (int i = 0; i < 16; i++)
            out[i / 8][i % 8] = 100 * round + i;
        MPI_Pready_range(0, 3, requests[3]);
        for (arrived = 0; !arrived;)
            MPI_Parrived(requests[1], 1, &arrived);
        MPI_Parrived(requests[0], 0, &arrived);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &stray, IGNORE);
        CHECK(!arrived && !stray);
        MPI_Barrier(WORLD);
        MPI_Pready_list(3, (int[]){3, 0, 1}, requests[2]);
        MPI_Pready(2, requests[2]);
        MPI_Waitall(4, requests, statuses);
        CHECK(memcmp(in, out, sizeof in) == 0 && statuses[0].MPI_TAG == 6 && count_of(&statuses[0], MPI_INT) == 8);
    }
    for (int i = 0; i < 4; i++)
        MPI_Request_free(&requests[i]);
}

static void a_communicator_s_buffer_holds_its_sends_until_flushed(void) {
    int *out = pattern(LARGE, rank), *in = pattern(LARGE, -1), room;
    void *detached;
    MPI_Request flush;
    MPI_Comm_attach_buffer(WORLD, MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(out, LARGE, MPI_INT, next, 7, WORLD);
    memset(out, 0, LARGE * sizeof *out);
    MPI_Comm_iflush_buffer(WORLD, &flush);
    MPI_Recv(in, LARGE, MPI_INT, previous, 7, WORLD, IGNORE);
    MPI_Wait(&flush, IGNORE);
    MPI_Comm_detach_buffer(WORLD, &detached, &room);
    CHECK(detached == MPI_BUFFER_AUTOMATIC && is_pattern(in, LARGE, previous));
    free(in);
    free(out);
}

static void allocated_memory_carries_messages(void) {
    int *out, *in = pattern(LARGE, rank);
    MPI_Alloc_mem(LARGE * sizeof *out, MPI_INFO_NULL, &out);
    memcpy(out, in, LARGE * sizeof *out);
    MPI_Sendrecv(out, LARGE, MPI_INT, next, 8, in, LARGE, MPI_INT, previous, 8, WORLD, IGNORE);
    CHECK(is_pattern(in, LARGE, previous));
    MPI_Free_mem(out);
    free(in);
}

static void allocated_memory_is_aligned_as_asked(void) {
    MPI_Info hints;
    void *memory;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "mpi_minimum_memory_alignment", "1048576");
    MPI_Alloc_mem(100, hints, &memory);
    CHECK((size_t)memory % 1048576 == 0);
    MPI_Free_mem(memory);
    MPI_Info_free(&hints);
}

static void the_clock_raises_no_floating_point_exception(void) {
    feclearexcept(FE_ALL_EXCEPT);
    double time = MPI_Wtime(), tick = MPI_Wtick();
    CHECK(fetestexcept(FE_ALL_EXCEPT) == 0);
    CHECK(tick >= 1e-9 && tick < 0.1 && MPI_Wtime() >= time);
}

int main(void) {
    begin();
    RUN(every_mode_delivers_in_every_form);
    RUN(sendrecv_exchanges_in_every_form);
    RUN(the_null_rank_completes_at_once);
    RUN(a_matched_probe_hides_its_message);
    RUN(partitions_match_in_the_order_of_initialization);
    RUN(a_communicator_s_buffer_holds_its_sends_until_flushed);
    RUN(allocated_memory_carries_messages);
    RUN(allocated_memory_is_aligned_as_asked);
    RUN(the_clock_raises_no_floating_point_exception);
    return MPI_Finalize();
}
