/* MPI's one-sided calls: what they add to the PML's windows. */
#include "check.h"

enum { WORDS = 64 };

typedef enum { CREATED, ALLOCATED, SHARED, DYNAMIC } Flavor;
static const int FLAVORS[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_SHARED,
                              MPI_WIN_FLAVOR_DYNAMIC};

/* Each rule gets a new window of zeros, of each flavor in turn. */
static Flavor flavor;
static MPI_Win window;
static int *own, given[WORDS];
static MPI_Aint bases[8];

static MPI_Aint at(int target, int word) {
    return flavor == DYNAMIC ? MPI_Aint_add(bases[target], word * (MPI_Aint)sizeof(int)) : word;
}

static void open_window(void) {
    own = given;
    if (flavor == CREATED)
        MPI_Win_create(given, sizeof given, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    else if (flavor == ALLOCATED)
        MPI_Win_allocate(sizeof given, sizeof(int), MPI_INFO_NULL, WORLD, &own, &window);
    else if (flavor == SHARED)
        MPI_Win_allocate_shared(sizeof given, sizeof(int), MPI_INFO_NULL, WORLD, &own, &window);
    else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, given, sizeof given);
    }
    memset(own, 0, sizeof given);
    MPI_Aint base;
    MPI_Get_address(own, &base);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
}

static int is_untouched(void) {
    MPI_Barrier(WORLD);
    for (int i = 0; i < WORDS; i++)
        if (own[i] != 0)
            return 0;
    return 1;
}

static void each_side_has_its_own_datatype(void) {
    int *data = pattern(8, rank), back[16] = {0};
    MPI_Datatype third, second;
    MPI_Type_vector(8, 1, 3, MPI_INT, &third);
    MPI_Type_vector(8, 1, 2, MPI_INT, &second);
    MPI_Type_commit(&third);
    MPI_Type_commit(&second);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    MPI_Put(data, 8, MPI_INT, next, at(next, 1), 1, third, window);
    MPI_Put(data, 8, MPI_INT, MPI_PROC_NULL, 0, 8, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Get(back, 1, second, next, at(next, 1), 1, third, window);
    MPI_Type_free(&third);
    MPI_Type_free(&second);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < 8; i++)
        CHECK(own[1 + 3 * i] == previous * 1000003 + i && back[2 * i] == data[i] && !back[2 * i + 1]);
    free(data);
}

static void accumulates_take_every_predefined_operation(void) {
    int bit = 1 << rank, pair[2] = {rank % 2, rank}, old, swapped, winners;
    double half = 0.5, sum;
    MPI_Win_lock_all(0, window);
    MPI_Accumulate(&bit, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, MPI_BOR, window);
    MPI_Accumulate(pair, 1, MPI_2INT, 0, at(0, 2), 1, MPI_2INT, MPI_MAXLOC, window);
    MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, at(0, 4), 1, MPI_DOUBLE, MPI_SUM, window);
    MPI_Compare_and_swap(&bit, &(int){0}, &old, MPI_INT, 0, at(0, 6), window);
    MPI_Win_flush_all(window);
    MPI_Allreduce(&(int){old == 0}, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Fetch_and_op(NULL, &old, MPI_INT, 0, at(0, 0), MPI_NO_OP, window);
    MPI_Fetch_and_op(NULL, &sum, MPI_DOUBLE, 0, at(0, 4), MPI_NO_OP, window);
    MPI_Get_accumulate(NULL, 0, MPI_INT, pair, 1, MPI_2INT, 0, at(0, 2), 1, MPI_2INT, MPI_NO_OP, window);
    MPI_Fetch_and_op(&bit, &swapped, MPI_INT, next, at(next, 7), MPI_REPLACE, window);
    MPI_Win_unlock_all(window);
    CHECK(winners == 1 && old == (1 << size) - 1 && sum == size * 0.5 && swapped == 0);
    CHECK(pair[0] == (size > 1) && pair[1] == (size > 1));
}

static void a_request_ends_when_its_buffers_are_free(void) {
    int value = 5, before = -1, after = -1;
    MPI_Request requests[2];
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    MPI_Rput(&value, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window, requests);
    MPI_Wait(requests, IGNORE);
    value = 7;
    MPI_Win_flush(next, window);
    MPI_Raccumulate(&value, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, MPI_SUM, window, requests);
    MPI_Rget_accumulate(&value, 1, MPI_INT, &before, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, MPI_PROD,
                        window, requests + 1);
    MPI_Wait(requests + 1, IGNORE);
    CHECK(before == 12);
    MPI_Wait(requests, IGNORE);
    MPI_Win_flush(next, window);
    MPI_Rget(&after, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window, requests);
    for (int done = 0; !done;)
        MPI_Test(requests, &done, IGNORE);
    CHECK(after == 84);
    MPI_Win_unlock(next, window);
}

static void an_exposure_ends_when_its_origins_have_completed(void) {
    MPI_Group all, origins, targets;
    int value = rank + 1, done = 0;
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &previous, &origins);
    MPI_Group_incl(all, 1, &next, &targets);
    MPI_Win_post(origins, 0, window);
    MPI_Win_test(window, &done);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Win_start(targets, 0, window);
    MPI_Put(&value, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window);
    MPI_Win_complete(window);
    while (!done)
        MPI_Win_test(window, &done);
    CHECK(own[0] == previous + 1);
    MPI_Group_free(&all);
    MPI_Group_free(&origins);
    MPI_Group_free(&targets);
}

static void a_loop_on_sync_sees_a_put(void) {
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Put(&size, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window);
    MPI_Win_flush_local(next, window);
    while (*(volatile int *)own != size)
        MPI_Win_sync(window);
    MPI_Win_unlock_all(window);
}

static void a_call_outside_its_epoch_is_refused(void) {
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Put(&size, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_flush(next, window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_complete(window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_wait(window));
    REFUSED(MPI_ERR_LOCKTYPE, MPI_Win_lock(-5, next, 0, window));
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, window));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_free(&window));
    if (size > 1)
        REFUSED(MPI_ERR_RMA_SYNC, MPI_Put(&size, 1, MPI_INT, rank, at(rank, 0), 1, MPI_INT, window));
    CHECK(MPI_Win_unlock(next, window) == MPI_SUCCESS && is_untouched());
}

/* Only its target knows a dynamic window, so there the flush reports it. */
static int put_and_flush(const int *data, int count, int word) {
    int code = MPI_Put(data, count, MPI_INT, next, at(next, word), count, MPI_INT, window);
    return code != MPI_SUCCESS ? code : MPI_Win_flush(next, window);
}

static void a_bad_access_is_refused_and_touches_nothing(void) {
    int *data = pattern(100000, 1);
    double real = 1;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, window);
    REFUSED(MPI_ERR_RMA_RANGE, put_and_flush(data, 2, WORDS - 1));
    REFUSED(MPI_ERR_RMA_RANGE, put_and_flush(data, 2, -1));
    REFUSED(MPI_ERR_RMA_RANGE, put_and_flush(data, 100000, 0));
    REFUSED(MPI_ERR_RANK, MPI_Put(data, 1, MPI_INT, size, 0, 1, MPI_INT, window));
    REFUSED(MPI_ERR_OP, MPI_Accumulate(&real, 1, MPI_DOUBLE, next, at(next, 0), 1, MPI_DOUBLE, MPI_BOR, window));
    REFUSED(MPI_ERR_TYPE, MPI_Accumulate(data, 2, MPI_INT, next, at(next, 0), 1, MPI_DOUBLE, MPI_SUM, window));
    REFUSED(flavor == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR, MPI_Win_attach(window, own + 1, 4));
    CHECK(MPI_Win_unlock_all(window) == MPI_SUCCESS && is_untouched());
    free(data);
}

static void a_refused_get_leaves_its_buffer(void) {
    int outside = -7, inside = -7;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, window);
    int code = MPI_Get(&outside, 1, MPI_INT, next, at(next, WORDS), 1, MPI_INT, window);
    MPI_Get(&inside, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window);
    int unlocked = MPI_Win_unlock_all(window);
    REFUSED(MPI_ERR_RMA_RANGE, code != MPI_SUCCESS ? code : unlocked);
    CHECK(outside == -7 && inside == 0);
}

static void a_lock_ends_a_fence_s_epoch(void) {
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, window);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Win_unlock(next, window);
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Put(&size, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, window));
}

static void a_short_origin_still_fetches_the_whole_target(void) {
    int before[3] = {-1, -1, -1};
    own[0] = 10, own[2] = 12;
    MPI_Win_fence(0, window);
    MPI_Get_accumulate(&size, 1, MPI_INT, before, 3, MPI_INT, next, at(next, 0), 3, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK(before[0] == 10 && before[1] == 0 && before[2] == 12 && own[0] == 10 + size && own[2] == 12);
}

static void an_empty_attachment_hides_nothing(void) {
    if (flavor != DYNAMIC)
        return;
    MPI_Win_detach(window, own);
    MPI_Win_attach(window, own + 2, 0);
    MPI_Win_attach(window, own, sizeof given);
    MPI_Win_attach(window, own + 3, 0);
    MPI_Win_fence(0, window);
    MPI_Put(&size, 1, MPI_INT, next, at(next, 4), 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(own[4] == size);
    MPI_Win_detach(window, own + 3);
    MPI_Win_detach(window, own + 2);
}

static void shared_parts_follow_each_other(void) {
    if (flavor != SHARED)
        return;
    int *theirs, unit;
    MPI_Aint length;
    MPI_Win_shared_query(window, next, &length, &unit, &theirs);
    CHECK(length == sizeof given && unit == sizeof(int) && theirs == own + (next - rank) * WORDS);
    MPI_Win_fence(0, window);
    theirs[3] = rank + 1;
    MPI_Win_fence(0, window);
    CHECK(own[3] == previous + 1);
}

static void the_null_rank_stands_for_the_first_part_mapped_or_not(void) {
    if (flavor == DYNAMIC)
        return;
    int *first, *found, unit;
    MPI_Aint length, found_length;
    MPI_Win_shared_query(window, 0, &length, &unit, &first);
    MPI_Win_shared_query(window, MPI_PROC_NULL, &found_length, &unit, &found);
    CHECK(found == first && found_length == length);
}

static int deletions, handled;

static int count_deletion(MPI_Win handle, int key, void *value, void *state) {
    deletions++;
    return MPI_SUCCESS;
}

static void note_error(MPI_Win *handle, int *code, ...) { handled = *handle == window ? class_of(*code) : -1; }

static void a_window_has_attributes_a_name_hints_and_a_handler(void) {
    int key, flag, length, *kind, *model;
    void *base;
    MPI_Aint *bytes;
    char text[MPI_MAX_OBJECT_NAME];
    MPI_Win_get_attr(window, MPI_WIN_BASE, &base, &flag);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &bytes, &flag);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &kind, &flag);
    MPI_Win_get_attr(window, MPI_WIN_MODEL, &model, &flag);
    CHECK(flavor == DYNAMIC ? base == MPI_BOTTOM && *bytes == 0 : base == own && *bytes == sizeof given);
    CHECK(*kind == FLAVORS[flavor] && *model == MPI_WIN_UNIFIED);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Win_set_attr(window, key, &deletions);
    MPI_Win_free_keyval(&key);
    MPI_Win_set_name(window, "halo");
    MPI_Win_get_name(window, text, &length);
    CHECK(strcmp(text, "halo") == 0 && length == 4);

    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "accumulate_ordering", "none");
    MPI_Win_set_info(window, hints);
    MPI_Info_free(&hints);
    MPI_Win_get_info(window, &hints);
    MPI_Info_get_string(hints, "accumulate_ordering", &(int){sizeof text}, text, &flag);
    CHECK(flag && strcmp(text, "none") == 0);
    MPI_Info_free(&hints);

    MPI_Errhandler handler;
    MPI_Win_create_errhandler(note_error, &handler);
    MPI_Win_set_errhandler(window, handler);
    MPI_Errhandler_free(&handler);
    handled = 0;
    MPI_Win_unlock(next, window);
    CHECK(handled == MPI_ERR_RMA_SYNC);
}

int main(void) {
    void (*const rules[])(void) = {
        each_side_has_its_own_datatype,
        accumulates_take_every_predefined_operation,
        a_request_ends_when_its_buffers_are_free,
        an_exposure_ends_when_its_origins_have_completed,
        a_loop_on_sync_sees_a_put,
        a_call_outside_its_epoch_is_refused,
        a_bad_access_is_refused_and_touches_nothing,
        a_refused_get_leaves_its_buffer,
        a_lock_ends_a_fence_s_epoch,
        a_short_origin_still_fetches_the_whole_target,
        an_empty_attachment_hides_nothing,
        shared_parts_follow_each_other,
        the_null_rank_stands_for_the_first_part_mapped_or_not,
        a_window_has_attributes_a_name_hints_and_a_handler,
    };
    begin();
    for (flavor = CREATED; flavor <= DYNAMIC; flavor++)
        for (int i = 0; i < LENGTH(rules); i++) {
            open_window();
            rules[i]();
            CHECK(MPI_Win_free(&window) == MPI_SUCCESS && window == MPI_WIN_NULL);
        }
    CHECK(deletions == LENGTH(FLAVORS));
    return MPI_Finalize();
}
