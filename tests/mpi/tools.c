/* The tools interface, on two ranks over shm or tcp, with pml.spin set to 7 us. */
#include "check.h"
#include <pthread.h>

#define OK(call) CHECK((call) == MPI_SUCCESS)
#define GIVES(code, call) CHECK((call) == (code))

typedef unsigned long long Value;

/* The one that the job uses, and its counter of what has come in. */
static char transport[4096];
static int received;

static int cvar_index(const char *name) {
    int index;
    OK(MPI_T_cvar_get_index(name, &index));
    return index;
}

static int use_cvar(const char *name, void *value, int writes) {
    MPI_T_cvar_handle handle;
    int count;
    OK(MPI_T_cvar_handle_alloc(cvar_index(name), NULL, &handle, &count));
    int code = writes ? MPI_T_cvar_write(handle, value) : MPI_T_cvar_read(handle, value);
    OK(MPI_T_cvar_handle_free(&handle));
    CHECK(handle == MPI_T_CVAR_HANDLE_NULL);
    return code;
}

static MPI_Count number(const char *name) {
    MPI_Count value;
    OK(use_cvar(name, &value, 0));
    return value;
}

static int set_number(const char *name, MPI_Count value) { return use_cvar(name, &value, 1); }

static char *of_transport(const char *leaf) {
    static char name[sizeof transport + 64];
    sprintf(name, "transport.%s%s", transport, leaf);
    return name;
}

static MPI_T_pvar_handle pvar_handle(MPI_T_pvar_session session, int index) {
    MPI_T_pvar_handle handle;
    int count;
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK(count == 1);
    return handle;
}

static MPI_T_pvar_handle level(MPI_T_pvar_session session, const char *name) {
    int index;
    OK(MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_LEVEL, &index));
    return pvar_handle(session, index);
}

static Value value_of(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
    Value value;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void exchange(void) {
    for (int i = 0, token; i < 10; i++)
        MPI_Sendrecv(&i, 1, MPI_INT, next, 0, &token, 1, MPI_INT, previous, 0, WORLD, IGNORE);
}

static void nothing_works_without_init(void) {
    int count;
    MPI_T_pvar_session session;
    GIVES(MPI_T_ERR_NOT_INITIALIZED, MPI_T_cvar_get_num(&count));
    GIVES(MPI_T_ERR_NOT_INITIALIZED, MPI_T_pvar_get_num(&count));
    GIVES(MPI_T_ERR_NOT_INITIALIZED, MPI_T_category_get_num(&count));
    GIVES(MPI_T_ERR_NOT_INITIALIZED, MPI_T_pvar_session_create(&session));
    GIVES(MPI_T_ERR_NOT_INITIALIZED, MPI_T_finalize());
}

static void strings_are_cut_to_their_room_and_any_result_may_be_null(void) {
    int index = cvar_index("pml.spin"), len = 4;
    char name[] = "#########";
#define NAME(name, len) MPI_T_cvar_get_info(index, name, len, 0, 0, 0, 0, 0, 0, 0)
    OK(NAME(name, NULL));
    CHECK(name[0] == '#');
    OK(NAME(name, &len));
    CHECK(!strcmp(name, "pml") && name[4] == '#' && len == 9);
    len = 0, name[0] = '#';
    OK(NAME(name, &len));
    CHECK(name[0] == '#' && len == 9);
    len = 100;
    OK(NAME(NULL, &len));
    CHECK(len == 9);
    OK(NAME(name, &len));
    CHECK(!strcmp(name, "pml.spin") && len == 9);
    GIVES(MPI_T_ERR_INVALID, MPI_T_cvar_get_num(NULL));
}

static void every_control_variable_is_described_and_readable(void) {
    int total, index;
    OK(MPI_T_cvar_get_num(&total));
    CHECK(total > 10);
    for (int i = 0; i < total; i++) {
        char name[256], text[1024];
        int name_len = sizeof name, text_len = sizeof text, verbosity, binding, scope, count;
        MPI_Datatype datatype;
        MPI_T_enum words;
        MPI_T_cvar_handle handle;
        OK(MPI_T_cvar_get_info(i, name, &name_len, &verbosity, &datatype, &words, text, &text_len,
                               &binding, &scope));
        CHECK(cvar_index(name) == i && text_len > 10 && binding == MPI_T_BIND_NO_OBJECT);
        CHECK(scope == (strcmp(name, "pml.matching") ? MPI_T_SCOPE_LOCAL : MPI_T_SCOPE_ALL_EQ));
        CHECK(datatype == MPI_INT || datatype == MPI_COUNT || datatype == MPI_CHAR);
        CHECK((words != MPI_T_ENUM_NULL) == (datatype == MPI_INT));
        OK(MPI_T_cvar_handle_alloc(i, NULL, &handle, &count));
        void *value = malloc(count * sizeof(MPI_Count));
        OK(MPI_T_cvar_read(handle, value));
        MPI_T_cvar_handle stale = handle;
        OK(MPI_T_cvar_handle_free(&handle));
        GIVES(MPI_T_ERR_INVALID_HANDLE, MPI_T_cvar_read(stale, value));
        free(value);
    }
    GIVES(MPI_T_ERR_INVALID_INDEX, MPI_T_cvar_get_info(total, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    GIVES(MPI_T_ERR_INVALID_INDEX, MPI_T_cvar_get_info(-1, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    GIVES(MPI_T_ERR_INVALID_NAME, MPI_T_cvar_get_index("pml.spun", &index));
    CHECK(class_of(MPI_T_ERR_INVALID_NAME) == MPI_T_ERR_INVALID_NAME);
    CHECK(number("pml.spin") == 7000 && number("pml.unexpected_limit") == 64 << 20);
}

static void an_enumeration_names_a_variable_s_values(void) {
    MPI_T_enum words;
    char word[16];
    int count, value, item, len = sizeof word;
    OK(MPI_T_cvar_get_info(cvar_index("pml.progress_thread"), 0, 0, 0, 0, &words, 0, 0, 0, 0));
    OK(MPI_T_enum_get_info(words, &count, NULL, NULL));
    OK(MPI_T_enum_get_item(words, 2, &item, word, &len));
    OK(use_cvar("pml.progress_thread", &value, 0));
    CHECK(count == 3 && value == item && !strcmp(word, "auto"));
    GIVES(MPI_T_ERR_INVALID_INDEX, MPI_T_enum_get_item(words, count, &item, word, &len));
    GIVES(MPI_T_ERR_INVALID_HANDLE, MPI_T_enum_get_info(MPI_T_ENUM_NULL, &count, NULL, NULL));
    GIVES(MPI_T_ERR_INVALID, use_cvar("pml.progress_thread", &count, 1));
}

static void a_bad_value_changes_nothing(void) {
    char now[sizeof transport];
    GIVES(MPI_T_ERR_INVALID, set_number("pml.peer_timeout", 1));
    GIVES(MPI_T_ERR_INVALID, use_cvar("transports", "pigeon", 1));
    OK(use_cvar("transports", now, 0));
    CHECK(number("pml.peer_timeout") == 10000000000 && !strcmp(now, transport));
}

static void a_transport_that_is_left_out_keeps_its_indexes(void) {
    int index = cvar_index(of_transport(".priority")), count;
    MPI_T_cvar_handle handle;
    OK(use_cvar("transports", strcmp(transport, "shm") ? "shm" : "tcp", 1));
    GIVES(MPI_T_ERR_NOT_ACCESSIBLE, MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    OK(use_cvar("transports", "shm,tcp", 1));
    CHECK(cvar_index(of_transport(".priority")) == index);
    CHECK(number(of_transport(".priority")) == MPI_UNDEFINED);
    OK(set_number(of_transport(".priority"), 5));
    OK(set_number(of_transport(".priority"), MPI_UNDEFINED));
    CHECK(number(of_transport(".priority")) == MPI_UNDEFINED);
    OK(set_number(of_transport(".priority"), 1000));
}

/* With an eager limit of 16 bytes, a message of 64 waits for its receive. */
static void what_was_written_before_init_holds_for_good(void) {
    char sent[64] = {0}, room[64];
    int is_done;
    MPI_Request request;
    MPI_Isend(sent, sizeof sent, MPI_CHAR, next, 1, WORLD, &request);
    exchange();
    MPI_Test(&request, &is_done, IGNORE);
    CHECK(!is_done && number(of_transport(".eager_limit")) == 16);
    MPI_Barrier(WORLD);
    MPI_Recv(room, sizeof room, MPI_CHAR, previous, 1, WORLD, IGNORE);
    MPI_Wait(&request, IGNORE);
    GIVES(MPI_T_ERR_CVAR_SET_NEVER, set_number("pml.spin", 1000));
}

static void a_level_follows_its_queue_and_cannot_be_changed(void) {
    MPI_T_pvar_session session;
    MPI_Request request;
    Value value = 0;
    int token;
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle unexpected = level(session, "pml.unexpected_messages");
    MPI_T_pvar_handle pending = level(session, "pml.pending_requests");
    if (rank == 0) {
        MPI_Irecv(&token, 1, MPI_INT, 1, 3, WORLD, &request);
        CHECK(value_of(session, pending) == 1 && value_of(session, unexpected) == 0);
        MPI_Send(&rank, 1, MPI_INT, 1, 2, WORLD);
        MPI_Wait(&request, IGNORE);
        CHECK(value_of(session, pending) == 0 && value_of(session, unexpected) == 2);
        for (int i = 0; i < 2; i++)
            MPI_Recv(&token, 1, MPI_INT, 1, 4, WORLD, IGNORE);
        MPI_Send(&rank, 1, MPI_INT, 1, 2, WORLD);
    } else {
        MPI_Recv(&token, 1, MPI_INT, 0, 2, WORLD, IGNORE);
        for (int i = 0; i < 3; i++)
            MPI_Send(&rank, 1, MPI_INT, 0, i < 2 ? 4 : 3, WORLD);
        MPI_Recv(&token, 1, MPI_INT, 0, 2, WORLD, IGNORE);
    }
    GIVES(MPI_T_ERR_PVAR_NO_STARTSTOP, MPI_T_pvar_start(session, pending));
    GIVES(MPI_T_ERR_PVAR_NO_STARTSTOP, MPI_T_pvar_stop(session, pending));
    GIVES(MPI_T_ERR_PVAR_NO_WRITE, MPI_T_pvar_reset(session, pending));
    GIVES(MPI_T_ERR_PVAR_NO_WRITE, MPI_T_pvar_write(session, pending, &value));
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    OK(MPI_T_pvar_reset(session, MPI_T_PVAR_ALL_HANDLES));
    OK(MPI_T_pvar_session_free(&session));
    CHECK(session == MPI_T_PVAR_SESSION_NULL);
}

static void a_counter_counts_while_it_is_started_in_its_own_session(void) {
    MPI_T_pvar_session one, other;
    int is_read_only, is_continuous, is_atomic;
    MPI_Datatype datatype;
    OK(MPI_T_pvar_get_info(received, 0, 0, 0, 0, &datatype, 0, 0, 0, 0, &is_read_only,
                           &is_continuous, &is_atomic));
    CHECK(datatype == MPI_UNSIGNED_LONG_LONG && !is_read_only && !is_continuous && is_atomic);
    OK(MPI_T_pvar_session_create(&one));
    OK(MPI_T_pvar_session_create(&other));
    MPI_T_pvar_handle first = pvar_handle(one, received), second = pvar_handle(one, received);
    MPI_T_pvar_handle apart = pvar_handle(other, received);
    exchange();
    CHECK(value_of(one, first) == 0);

    OK(MPI_T_pvar_start(one, MPI_T_PVAR_ALL_HANDLES));
    exchange();
    OK(MPI_T_pvar_stop(one, first));
    Value stopped = value_of(one, first), value = 1000000;
    exchange();
    CHECK(stopped >= 5 && value_of(one, first) == stopped && value_of(one, second) > stopped);
    CHECK(value_of(other, apart) == 0);

    OK(MPI_T_pvar_write(one, first, &value));
    OK(MPI_T_pvar_start(one, first));
    exchange();
    OK(MPI_T_pvar_stop(one, MPI_T_PVAR_ALL_HANDLES));
    OK(MPI_T_pvar_readreset(one, first, &value));
    CHECK(value > 1000000 && value_of(one, first) == 0 && value_of(one, second) > 0);
    OK(MPI_T_pvar_reset(one, MPI_T_PVAR_ALL_HANDLES));
    CHECK(value_of(one, second) == 0);

    GIVES(MPI_T_ERR_INVALID_HANDLE, MPI_T_pvar_read(one, MPI_T_PVAR_ALL_HANDLES, &value));
    GIVES(MPI_T_ERR_INVALID_HANDLE, MPI_T_pvar_read(one, apart, &value));
    GIVES(MPI_T_ERR_INVALID_SESSION, MPI_T_pvar_read(MPI_T_PVAR_SESSION_NULL, first, &value));
    OK(MPI_T_pvar_handle_free(one, &first));
    CHECK(first == MPI_T_PVAR_HANDLE_NULL);
    OK(MPI_T_pvar_session_free(&one));
    OK(MPI_T_pvar_session_free(&other));
}

static void *keep_reading(void *unused) {
    MPI_T_pvar_session session;
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle handle = pvar_handle(session, received);
    OK(MPI_T_pvar_start(session, handle));
    for (Value last = 0, i = 0; i < 200; i++) {
        Value now = value_of(session, handle);
        CHECK(now >= last && number("pml.spin") == 7000);
        last = now;
    }
    OK(MPI_T_pvar_session_free(&session));
    return unused;
}

static void threads_read_while_messages_move(void) {
    pthread_t threads[2];
    for (int i = 0; i < LENGTH(threads); i++)
        pthread_create(&threads[i], NULL, keep_reading, NULL);
    for (int i = 0; i < 20; i++)
        exchange();
    for (int i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
}

/* Adds up the control variables, performance variables and categories below a category. */
static void count_below(int category, int totals[3]) {
    int counts[3], members[256];
    OK(MPI_T_category_get_info(category, 0, 0, 0, 0, &counts[0], &counts[1], &counts[2]));
    OK(MPI_T_category_get_categories(category, LENGTH(members), members));
    for (int i = 0; i < 3; i++)
        totals[i] += counts[i];
    for (int i = 0; i < counts[2]; i++)
        count_below(members[i], totals);
}

static void each_variable_is_in_one_category(void) {
    int root, own, cvars, pvars, categories, totals[3] = {0, 0, 1}, members[2] = {-1, -1};
    OK(MPI_T_category_get_index("weft", &root));
    count_below(root, totals);
    OK(MPI_T_cvar_get_num(&cvars));
    OK(MPI_T_pvar_get_num(&pvars));
    OK(MPI_T_category_get_num(&categories));
    CHECK(totals[0] == cvars && totals[1] == pvars && totals[2] == categories);
    OK(MPI_T_category_get_index(of_transport(""), &own));
    OK(MPI_T_category_get_cvars(own, 1, members));
    CHECK(members[0] == cvar_index(of_transport(".priority")) && members[1] == -1);
    GIVES(MPI_T_ERR_INVALID_INDEX, MPI_T_category_get_pvars(categories, 2, members));
    GIVES(MPI_T_ERR_INVALID_NAME, MPI_T_category_get_index("none", &own));
}

static void there_are_no_events(void) {
    int events = -1, sources = -1, in_category = -1, index;
    MPI_Count time;
    MPI_T_event_registration registration = NULL;
    OK(MPI_T_event_get_num(&events));
    OK(MPI_T_source_get_num(&sources));
    OK(MPI_T_category_get_num_events(0, &in_category));
    CHECK(events == 0 && sources == 0 && in_category == 0);
    GIVES(MPI_T_ERR_INVALID_NAME, MPI_T_event_get_index("arrival", &index));
    GIVES(MPI_T_ERR_INVALID_INDEX, MPI_T_event_handle_alloc(0, NULL, MPI_INFO_NULL, &registration));
    GIVES(MPI_T_ERR_INVALID_INDEX, MPI_T_source_get_timestamp(0, &time));
    GIVES(MPI_T_ERR_INVALID_HANDLE, MPI_T_event_handle_set_info(registration, MPI_INFO_NULL));
}

int main(void) {
    int provided, before, after;
    MPI_T_pvar_session session;
    nothing_works_without_init();
    for (int i = 0; i < 2; i++)
        OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    CHECK(provided == MPI_THREAD_MULTIPLE);
    OK(MPI_T_finalize());
    OK(use_cvar("transports", transport, 0));
    strings_are_cut_to_their_room_and_any_result_may_be_null();
    every_control_variable_is_described_and_readable();
    an_enumeration_names_a_variable_s_values();
    a_bad_value_changes_nothing();
    a_transport_that_is_left_out_keeps_its_indexes();
    OK(set_number(of_transport(".eager_limit"), 16));
    OK(MPI_T_category_changed(&before));

    begin();
    OK(MPI_T_category_changed(&after));
    CHECK(after > before);
    if (strcmp(transport, "shm"))
        OK(MPI_T_pvar_get_index(of_transport(".bytes_received"), MPI_T_PVAR_CLASS_AGGREGATE, &received));
    else
        OK(MPI_T_pvar_get_index(of_transport(".frames_received"), MPI_T_PVAR_CLASS_COUNTER, &received));
    RUN(every_control_variable_is_described_and_readable);
    RUN(what_was_written_before_init_holds_for_good);
    RUN(a_level_follows_its_queue_and_cannot_be_changed);
    RUN(a_counter_counts_while_it_is_started_in_its_own_session);
    RUN(threads_read_while_messages_move);
    RUN(each_variable_is_in_one_category);
    RUN(there_are_no_events);
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle handle = pvar_handle(session, received);
    OK(MPI_T_pvar_start(session, handle));
    exchange();
    MPI_Finalize();

    CHECK(value_of(session, handle) >= 5);
    every_control_variable_is_described_and_readable();
    OK(MPI_T_finalize());
    nothing_works_without_init();
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    GIVES(MPI_T_ERR_INVALID_SESSION, MPI_T_pvar_start(session, handle));
    return MPI_T_finalize();
}
