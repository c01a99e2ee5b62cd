/* Spawning, ports and published names. A child's first argument names its part. */
#include "check.h"
#include <arpa/inet.h>
#include <unistd.h>

static char *self;

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(WORLD, key, &value, &found);
    return found ? *value : -1;
}

/* Both groups count the other's members. */
static void count_and_part(MPI_Comm *other, int expected) {
    int one = 1, sum = 0, members;
    MPI_Comm_remote_size(*other, &members);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, *other);
    CHECK(sum == members && (!expected || sum == expected));
    CHECK(MPI_Comm_disconnect(other) == MPI_SUCCESS && *other == MPI_COMM_NULL);
}

static MPI_Comm start(const char *part, int ranks, MPI_Comm parents) {
    char *words[] = {(char *)part, NULL};
    MPI_Comm children;
    MPI_Comm_spawn(self, words, ranks, MPI_INFO_NULL, 0, parents, &children, MPI_ERRCODES_IGNORE);
    return children;
}

static void the_arguments_count_at_the_root_alone(void) {
    char *words[] = {"count", "two words", NULL};
    int codes[3] = {-1, -1, -1}, is_root = rank == size - 1;
    MPI_Comm children;
    MPI_Comm_spawn(is_root ? self : NULL, is_root ? words : MPI_ARGV_NULL, 2, MPI_INFO_NULL, size - 1, WORLD, &children,
                   codes);
    CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS && codes[2] == -1);
    count_and_part(&children, 2);
}

static void several_programs_make_one_world(void) {
    char *commands[] = {self, self}, *first[] = {"number", "0", NULL}, *second[] = {"number", "1", NULL};
    char **lines[] = {first, second};
    int ranks[] = {1, 2};
    MPI_Info hints[] = {MPI_INFO_NULL, MPI_INFO_NULL};
    MPI_Comm children;
    MPI_Comm_spawn_multiple(2, commands, lines, ranks, hints, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
    count_and_part(&children, 3);
}

static void a_failed_spawn_is_an_error_of_every_parent(void) {
    int code = MPI_SUCCESS;
    MPI_Comm children;
    REFUSED(MPI_ERR_SPAWN, MPI_Comm_spawn("./no such", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &children, &code));
    CHECK(rank != 0 || class_of(code) == MPI_ERR_SPAWN);
    CHECK(MPI_Comm_spawn(self, MPI_ARGV_NULL, -1, MPI_INFO_NULL, 0, WORLD, &children, MPI_ERRCODES_IGNORE));
}

static void use_together(MPI_Comm other, int high) {
    MPI_Comm all;
    MPI_Group everyone, world, outside;
    MPI_Win window;
    int me, members, strangers, *slot;
    MPI_Intercomm_merge(other, high, &all);
    MPI_Comm_rank(all, &me);
    MPI_Comm_size(all, &members);
    MPI_Comm_group(all, &everyone);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_difference(everyone, world, &outside);
    MPI_Group_size(outside, &strangers);
    CHECK(strangers == members - size);
    MPI_Win_allocate(sizeof *slot, sizeof *slot, MPI_INFO_NULL, all, &slot, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&me, 1, MPI_INT, (me + 1) % members, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(*slot == (me + members - 1) % members);
    MPI_Win_free(&window);
    MPI_Comm_disconnect(&all);
    MPI_Group_free(&everyone);
    MPI_Group_free(&world);
    MPI_Group_free(&outside);
}

static void a_merged_communicator_has_groups_and_windows(void) {
    MPI_Comm children = start("merge", 2, WORLD);
    use_together(children, 0);
    count_and_part(&children, 2);
}

static void a_server_is_found_by_its_published_name(void) {
    char port[MPI_MAX_PORT_NAME] = "", service[32];
    int id = getpid();
    MPI_Comm clients = start("call", 2, WORLD);
    snprintf(service, sizeof service, "ocean-%d", id);
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name(service, MPI_INFO_NULL, port);
    }
    MPI_Bcast(service, sizeof service, MPI_CHAR, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, clients);
    MPI_Comm_disconnect(&clients);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &clients);
    count_and_part(&clients, 2);
    if (rank == 0) {
        MPI_Unpublish_name(service, MPI_INFO_NULL, port);
        REFUSED(MPI_ERR_SERVICE, MPI_Unpublish_name(service, MPI_INFO_NULL, port));
        MPI_Close_port(port);
        REFUSED(MPI_ERR_PORT, MPI_Close_port(port));
        REFUSED(MPI_ERR_NAME, MPI_Lookup_name(service, MPI_INFO_NULL, port));
    }
}

static void call_the_server(MPI_Comm *parent) {
    char port[MPI_MAX_PORT_NAME], service[32];
    MPI_Bcast(service, sizeof service, MPI_CHAR, 0, *parent);
    MPI_Comm_disconnect(parent);
    MPI_Lookup_name(service, MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, parent);
}

static void a_connect_gives_up_when_its_hint_says(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;
    MPI_Info hints;
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "timeout", "0");
    REFUSED(MPI_ERR_PORT, MPI_Comm_connect(port, hints, 0, WORLD, &server));
    MPI_Info_set(hints, "timeout", "soon");
    REFUSED(rank == 0 ? MPI_ERR_INFO_VALUE : MPI_ERR_PORT, MPI_Comm_connect(port, hints, 0, WORLD, &server));
    MPI_Info_free(&hints);
    MPI_Close_port(port);
}

static void two_ranks_join_over_a_socket(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *place = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int own = socket(AF_INET, SOCK_STREAM, 0);
    MPI_Comm joined;
    if (rank == 0)
        CHECK(!bind(own, place, length) && !listen(own, 1) && !getsockname(own, place, &length));
    MPI_Bcast(&address, length, MPI_BYTE, 0, WORLD);
    CHECK(rank == 0 || !connect(own, place, length));
    MPI_Comm_join(rank == 0 ? accept(own, NULL, NULL) : own, &joined);
    count_and_part(&joined, 1);
}

static void be_a_child(MPI_Comm parent, char **words) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm again;
    MPI_Comm_get_name(parent, name, &length);
    MPI_Comm_get_parent(&again);
    CHECK(!strcmp(name, "MPI_COMM_PARENT") && again == parent);
    if (!strcmp(words[0], "count"))
        CHECK(!strcmp(words[1], "two words") && !words[2] && size == 2);
    else if (!strcmp(words[0], "number"))
        CHECK(attribute(MPI_APPNUM) == atoi(words[1]) && attribute(MPI_APPNUM) == (rank > 0) && size == 3);
    else if (!strcmp(words[0], "merge"))
        use_together(parent, 1);
    else
        call_the_server(&parent);
    count_and_part(&parent, 0);
    MPI_Comm_get_parent(&again);
    CHECK(again == MPI_COMM_NULL);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    self = argv[0];
    begin();
    MPI_Comm_get_parent(&parent);
    CHECK((parent != MPI_COMM_NULL) == (argc > 1) && attribute(MPI_UNIVERSE_SIZE) >= 2);
    if (argc > 1) {
        be_a_child(parent, argv + 1);
        return MPI_Finalize();
    }
    RUN(the_arguments_count_at_the_root_alone);
    RUN(several_programs_make_one_world);
    RUN(a_merged_communicator_has_groups_and_windows);
    RUN(two_ranks_join_over_a_socket);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    RUN(a_server_is_found_by_its_published_name);
    RUN(a_failed_spawn_is_an_error_of_every_parent);
    RUN(a_connect_gives_up_when_its_hint_says);
    return MPI_Finalize();
}
