/* Groups, communicators, attributes and info objects, on three ranks. */
#include "check.h"

static MPI_Group everyone;

/* Frees the group, and says whether it held these ranks of the world, in this order. */
static int held(MPI_Group group, const char *ranks) {
    int count, world[3];
    char found[4] = "";
    MPI_Group_size(group, &count);
    MPI_Group_translate_ranks(group, count, (int[]){0, 1, 2}, everyone, world);
    for (int i = 0; i < count; i++)
        found[i] = '0' + world[i];
    MPI_Group_free(&group);
    return strcmp(found, ranks) == 0;
}

/* Frees the communicator, and says whether it held these ranks and could carry a message. */
static int joined(MPI_Comm comm, const char *ranks) {
    int me, count, heard;
    MPI_Group group;
    MPI_Comm_group(comm, &group);
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &count);
    MPI_Sendrecv(&rank, 1, MPI_INT, (me + count - 1) % count, 0, &heard, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, IGNORE);
    MPI_Comm_free(&comm);
    return held(group, ranks) && heard == ranks[(me + 1) % count] - '0';
}

static void groups_keep_the_standard_s_order(void) {
    MPI_Group ends, tail, result;
    int likeness;
    MPI_Group_range_incl(everyone, 1, (int[][3]){{2, 0, -2}}, &ends);
    MPI_Group_excl(everyone, 1, (int[]){0}, &tail);
    MPI_Group_union(ends, tail, &result);
    MPI_Group_compare(result, everyone, &likeness);
    CHECK(likeness == MPI_SIMILAR && held(result, "201"));
    MPI_Group_intersection(ends, tail, &result);
    CHECK(held(result, "2"));
    MPI_Group_difference(tail, everyone, &result);
    CHECK(result == MPI_GROUP_EMPTY && held(ends, "20") && held(tail, "12"));
}

static void constructors_give_the_members_asked_for(void) {
    MPI_Comm comm;
    MPI_Group pair;
    int likeness;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_compare(comm, WORLD, &likeness);
    CHECK(likeness == MPI_CONGRUENT && joined(comm, "012"));
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 5, -rank, &comm);
    CHECK(rank == 1 ? comm == MPI_COMM_NULL : joined(comm, "20"));
    MPI_Comm_split_type(WORLD, rank == 0 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm);
    CHECK(rank == 0 ? comm == MPI_COMM_NULL : joined(comm, "21"));
    MPI_Group_incl(everyone, 2, (int[]){1, 0}, &pair);
    MPI_Comm_create(WORLD, pair, &comm);
    CHECK(rank == 2 ? comm == MPI_COMM_NULL : joined(comm, "10"));
    if (rank != 2) {
        MPI_Comm_create_group(WORLD, pair, 3, &comm);
        CHECK(joined(comm, "10"));
    }
    MPI_Group_free(&pair);
}

static void an_intercommunicator_addresses_the_remote_group(void) {
    MPI_Comm side, inter[2], merged;
    MPI_Group local, remote;
    MPI_Comm_split(WORLD, rank == 0, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 0, 4, &inter[0]);
    MPI_Comm_group(inter[0], &local);
    MPI_Comm_remote_group(inter[0], &remote);
    MPI_Intercomm_create_from_groups(local, 0, remote, 0, "sides", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &inter[1]);
    CHECK(held(local, rank == 0 ? "0" : "12") && held(remote, rank == 0 ? "12" : "0"));
    for (int i = 0; i < 2; i++) {
        int heard = 2;
        if (rank == 2)
            MPI_Send(&rank, 1, MPI_INT, 0, 0, inter[i]);
        if (rank == 0)
            MPI_Recv(&heard, 1, MPI_INT, 1, 0, inter[i], IGNORE);
        MPI_Intercomm_merge(inter[i], rank == 0, &merged);
        CHECK(heard == 2 && joined(merged, "120"));
        MPI_Comm_disconnect(&inter[i]);
    }
    MPI_Comm_free(&side);
}

static char deleted[8];

static int note_deletion(MPI_Comm comm, int key, void *value, void *state) {
    int finalized;
    MPI_Finalized(&finalized);
    strcat(deleted, finalized ? "!" : value);
    return MPI_SUCCESS;
}

static void attributes_are_copied_when_the_duplicate_is_begun(void) {
    int copied, uncopied, flag, *application, *upper_bound;
    char *value;
    MPI_Comm original, copy;
    MPI_Request request;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &copied, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &uncopied, NULL);
    MPI_Comm_dup(WORLD, &original);
    MPI_Comm_set_attr(original, copied, "a");
    MPI_Comm_set_attr(original, uncopied, "b");
    MPI_Comm_idup(original, &copy, &request);
    MPI_Comm_set_attr(original, copied, "c");
    MPI_Wait(&request, IGNORE);
    MPI_Comm_get_attr(copy, copied, &value, &flag);
    CHECK(flag && *value == 'a');
    MPI_Comm_get_attr(copy, uncopied, &value, &flag);
    CHECK(!flag);
    MPI_Comm_free_keyval(&copied);
    MPI_Comm_free_keyval(&uncopied);
    CHECK(joined(original, "012") && joined(copy, "012") && strcmp(deleted, "acba") == 0);

    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &application, &flag);
    CHECK(flag && *application == 0);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &upper_bound, &flag);
    CHECK(flag && *upper_bound >= 32767);
    MPI_Sendrecv_replace(&flag, 1, MPI_INT, next, *upper_bound, previous, *upper_bound, WORLD, IGNORE);
}

static void info_keeps_bytes_and_cuts_to_the_room_given(void) {
    char text[MPI_MAX_INFO_KEY];
    int room = 3, flag, count;
    MPI_Info info, copy;
    MPI_Info_create(&info);
    MPI_Info_set(info, "first", "old");
    MPI_Info_set(info, "second", "2");
    MPI_Info_set(info, "first", "n\xe9w!");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "first");
    MPI_Info_get_string(copy, "first", &room, text, &flag);
    CHECK(flag && room == 5 && strcmp(text, "n\xe9") == 0);
    MPI_Info_get_nkeys(info, &count);
    MPI_Info_get_nthkey(info, 0, text);
    CHECK(count == 1 && strcmp(text, "second") == 0);
    CHECK(MPI_Info_fromint(MPI_Info_toint(info)) == info);
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
}

static int has_hint(MPI_Comm comm, const char *key, const char *expected) {
    char value[16];
    int room = sizeof value, flag;
    MPI_Info hints;
    MPI_Comm_get_info(comm, &hints);
    MPI_Info_get_string(hints, key, &room, value, &flag);
    MPI_Info_free(&hints);
    return flag && strcmp(value, expected) == 0;
}

static void assertions_are_returned_and_not_inherited(void) {
    const char *any_tag = "mpi_assert_no_any_tag", *exact = "mpi_assert_exact_length";
    MPI_Comm comms[4], copy;
    MPI_Info hints;
    MPI_Request request;
    CHECK(has_hint(WORLD, any_tag, "false") && has_hint(WORLD, "mpi_memory_alloc_kinds", "mpi,system"));
    MPI_Info_create(&hints);
    MPI_Info_set(hints, any_tag, "true");
    MPI_Comm_dup_with_info(WORLD, hints, &comms[0]);
    MPI_Comm_idup_with_info(WORLD, hints, &comms[1], &request);
    MPI_Wait(&request, IGNORE);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, hints, &comms[2]);
    MPI_Comm_create_from_group(everyone, "hinted", hints, MPI_ERRORS_ARE_FATAL, &comms[3]);
    MPI_Info_delete(hints, any_tag);
    MPI_Info_set(hints, exact, "true");
    for (int i = 0; i < LENGTH(comms); i++) {
        CHECK(has_hint(comms[i], any_tag, "true") && has_hint(comms[i], exact, "false"));
        MPI_Comm_set_info(comms[i], hints);
        CHECK(has_hint(comms[i], any_tag, "true") && has_hint(comms[i], exact, "true"));
        MPI_Comm_dup(comms[i], &copy);
        CHECK(has_hint(copy, any_tag, "false"));
        MPI_Comm_free(&copy);
        MPI_Comm_free(&comms[i]);
    }
    MPI_Info_free(&hints);
}

static void names_are_kept_and_not_inherited(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_get_name(comm, name, &length);
    CHECK(length == 0);
    MPI_Comm_set_name(comm, "ring");
    MPI_Comm_get_name(comm, name, &length);
    CHECK(length == 4 && strcmp(name, "ring") == 0);
    MPI_Comm_free(&comm);
}

int main(void) {
    int key;
    begin();
    MPI_Comm_group(WORLD, &everyone);
    RUN(groups_keep_the_standard_s_order);
    RUN(constructors_give_the_members_asked_for);
    RUN(an_intercommunicator_addresses_the_remote_group);
    RUN(attributes_are_copied_when_the_duplicate_is_begun);
    RUN(info_keeps_bytes_and_cuts_to_the_room_given);
    RUN(assertions_are_returned_and_not_inherited);
    RUN(names_are_kept_and_not_inherited);
    MPI_Group_free(&everyone);

    deleted[0] = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, "s");
    MPI_Finalize();
    CHECK(strcmp(deleted, "s") == 0);
    return 0;
}
