// Runs on MPICH's or Open MPI's library of MPI:: classes.
#include "check.h"

using MPI::COMM_WORLD;

static void a_status_describes_its_message() {
    int got;
    MPI::Status status;
    COMM_WORLD.Sendrecv(&rank, 1, MPI::INT, next, 7, &got, 1, MPI::INT, previous, 7, status);
    CHECK(got == previous && status.Get_source() == previous && status.Get_count(MPI::INT) == 1);
    COMM_WORLD.Sendrecv_replace(&got, 1, MPI::INT, previous, 8, next, 8);
    CHECK(got == rank);
}

static void the_types_of_cxx_reduce() {
    bool truths[] = {true, rank == 0};
    double z[] = {1, 2};
    COMM_WORLD.Allreduce(MPI::IN_PLACE, truths, 2, MPI::BOOL, MPI::LAND);
    COMM_WORLD.Allreduce(MPI::IN_PLACE, z, 1, MPI::DOUBLE_COMPLEX, MPI::SUM);
    CHECK(truths[0] && !truths[1] && z[0] == size && z[1] == 2 * size);
}

static void keep_left(const void *left, void *right, int count, const MPI::Datatype &datatype) {
    CHECK(datatype == MPI::INT);
    memcpy(right, left, count * sizeof(int));
}

static void an_operation_gets_its_operands_in_order() {
    MPI::Op op;
    int *values = pattern(3, rank);
    op.Init(keep_left, false);
    COMM_WORLD.Allreduce(MPI::IN_PLACE, values, 3, MPI::INT, op);
    CHECK(is_pattern(values, 3, 0));
    op.Free();
}

static int step(const MPI::Comm &comm, int, void *, void *old, void *copy, bool &flag) {
    CHECK(comm == COMM_WORLD);
    *(int **)copy = (int *)old + 1;
    flag = true;
    return MPI::SUCCESS;
}

static int note_deletion(MPI::Comm &, int, void *value, void *deleted) {
    *(void **)deleted = value;
    return MPI::SUCCESS;
}

static void attributes_are_copied_and_deleted() {
    int values[2], *value, *deleted = nullptr;
    int key = MPI::Comm::Create_keyval(step, note_deletion, &deleted);
    COMM_WORLD.Set_attr(key, values);
    MPI::Intracomm copy = COMM_WORLD.Dup();
    CHECK(copy.Get_attr(key, &value) && value == values + 1);
    copy.Free();
    CHECK(deleted == values + 1);
    COMM_WORLD.Delete_attr(key);
    CHECK(deleted == values);
    MPI::Comm::Free_keyval(key);
    CHECK(COMM_WORLD.Get_attr(MPI::TAG_UB, &value) && *value >= 32767);
}

static int heard;

static void hear(MPI::Comm &comm, int *code, ...) {
    CHECK(comm == COMM_WORLD);
    heard = class_of(*code);
}

static void a_handler_hears_of_errors() {
    MPI::Errhandler handler = MPI::Comm::Create_errhandler(hear);
    COMM_WORLD.Set_errhandler(handler);
    handler.Free();
    COMM_WORLD.Send(&rank, 1, MPI::INT, size, 0);
    CHECK(heard == MPI::ERR_RANK);
}

static void errors_can_be_exceptions() {
    int caught = MPI::SUCCESS;
    COMM_WORLD.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        COMM_WORLD.Send(&rank, 1, MPI::INT, next, -5);
    } catch (MPI::Exception &exception) {
        caught = exception.Get_error_class();
    }
    CHECK(caught == MPI::ERR_TAG);
}

int main() {
    MPI::Init();
    take_place_in(COMM_WORLD);
    RUN(a_status_describes_its_message);
    RUN(the_types_of_cxx_reduce);
    RUN(an_operation_gets_its_operands_in_order);
#ifndef OPEN_MPI // Its library needs its internals for these.
    RUN(attributes_are_copied_and_deleted);
    RUN(a_handler_hears_of_errors);
    RUN(errors_can_be_exceptions);
#endif
    MPI::Finalize();
}
