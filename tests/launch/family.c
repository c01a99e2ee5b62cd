/* Spawns copies of itself, or meets another job. The first argument says what to do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK(claim) ((claim) ? (void)0 : (printf("not so: %s\n", #claim), exit(1)))

/* No launcher's protocol could carry it as it is. */
static char awkward[] = "a  b\nendcmd\nk=v \\ '\"$(x)\xff";
static char *self;
static int rank, size;

static int attribute(int key) {
    int *value, is_set;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &is_set);
    return is_set ? *value : -1;
}

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static MPI_Info hints(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    if (*value) MPI_Info_set(info, key, value);
    return info;
}

/* Every member sends every member of the other group a long message, and they part. */
static void talk(MPI_Comm other) {
    enum { COUNT = 50000 };
    int members;
    MPI_Comm_remote_size(other, &members);
    int *ours = malloc(COUNT * members * sizeof(int)), *theirs = calloc(COUNT * members, sizeof(int));
    for (int at = 0; at < COUNT * members; at++) ours[at] = at % COUNT + rank;
    MPI_Alltoall(ours, COUNT, MPI_INT, theirs, COUNT, MPI_INT, other);
    for (int at = 0; at < COUNT * members; at++) CHECK(theirs[at] == at % COUNT + at / COUNT);
    MPI_Comm_disconnect(&other);
}

static void await_file(const char *name) {
    while (access(name, F_OK)) usleep(1000);
}

static void write_file(const char *name, const char *text) {
    char draft[64];
    snprintf(draft, sizeof draft, "%s.%d", name, getpid());
    FILE *file = fopen(draft, "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file) && !rename(draft, name));
}

/* Two programs, of one rank and of two, on the hosts in these lists if they are not empty. */
static void spawn_two(const char *first_hosts, const char *second_hosts) {
    MPI_Comm children;
    MPI_Info infos[] = {hints("host", first_hosts), hints("host", second_hosts)};
    MPI_Info_set(infos[1], "wdir", "/usr");
    MPI_Info_set(infos[1], "env", "ROLE=second");
    char *words[] = {"child", awkward, "", NULL}, **lines[] = {words, words};
    char *commands[] = {self, self};
    int counts[] = {1, 2}, codes[] = {-1, -1, -1};
    setenv("ROLE", "first", 1);
    MPI_Comm_spawn_multiple(2, commands, lines, counts, infos, size - 1, MPI_COMM_WORLD, &children,
                            codes);
    CHECK(codes[0] == MPI_SUCCESS && codes[2] == MPI_SUCCESS);
    talk(children);
    printf("the parents are done, in a universe of %d\n", attribute(MPI_UNIVERSE_SIZE));
}

static void be_child(MPI_Comm parent, char **words) {
    char host[64], directory[4096];
    Dl_info library;
    CHECK(!strcmp(words[0], awkward) && !strcmp(words[1], "") && !words[2]);
    CHECK(!gethostname(host, sizeof host) && getcwd(directory, sizeof directory));
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &library));
    printf("child %d of %d runs program %d as %s in %s\n", rank, size, attribute(MPI_APPNUM),
           getenv("ROLE"), directory);
    printf("child %d is on %s\n", rank, host);
    printf("child %d has a universe of %d\n", rank, attribute(MPI_UNIVERSE_SIZE));
    printf("rank %d of %d used %s\n", rank, size, library.dli_fname);
    talk(parent);
}

/* Spawns a sound rank and one of `command`, and prints why that fails. */
static void fail_to_spawn(char *command, char **words) {
    MPI_Comm children;
    MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
    char *sound[] = {"talk", NULL}, **lines[] = {sound, words}, *commands[] = {self, command};
    char why[MPI_MAX_ERROR_STRING];
    int counts[] = {1, 1}, length;
    int code = MPI_Comm_spawn_multiple(2, commands, lines, counts, infos, 0, MPI_COMM_SELF,
                                       &children, MPI_ERRCODES_IGNORE);
    CHECK(class_of(code) == MPI_ERR_SPAWN);
    MPI_Error_string(code, why, &length);
    printf("%s\n", why);
}

static int spawn_one(char *role, const char *hosts, int ranks) {
    MPI_Comm children;
    int code = MPI_Comm_spawn(self, (char *[]){role, NULL}, ranks, hints("host", hosts), 0,
                              MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
    if (code == MPI_SUCCESS) talk(children);
    return code;
}

/* Parts from a child, and waits until that and the process which started it are gone. */
static void outlive_child(void) {
    int keeper;
    CHECK(spawn_one("die", "", 1) == MPI_SUCCESS);
    write_file("parted", "");
    await_file("keeper");
    CHECK(fscanf(fopen("keeper", "r"), "%d", &keeper) == 1);
    while (!kill(keeper, 0)) usleep(1000);
    CHECK(spawn_one("talk", "", 1) == MPI_SUCCESS);
    printf("the parent has outlived its child\n");
}

/* The first rank publishes a name, and the others look it up. */
static void pass_name(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    char port[MPI_MAX_PORT_NAME] = "a\\port;", found[MPI_MAX_PORT_NAME];
    if (rank == 0) CHECK(MPI_Publish_name(awkward, MPI_INFO_NULL, port) == MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(MPI_Lookup_name(awkward, MPI_INFO_NULL, found) == MPI_SUCCESS && !strcmp(found, port));
    CHECK(class_of(MPI_Publish_name(awkward, MPI_INFO_NULL, "other")) == MPI_ERR_SERVICE);
    if (rank > 0) CHECK(class_of(MPI_Unpublish_name(awkward, MPI_INFO_NULL, port)) == MPI_ERR_SERVICE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK(MPI_Unpublish_name(awkward, MPI_INFO_NULL, port) == MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(class_of(MPI_Lookup_name(awkward, MPI_INFO_NULL, found)) == MPI_ERR_NAME);
    printf("rank %d has seen the name come and go\n", rank);
}

/* The host's names, in the working directory, cannot be read while a folder is among them. */
static void publish_after_failing(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    char names[32], obstacle[64];
    snprintf(names, sizeof names, "weft-names-%u", geteuid());
    snprintf(obstacle, sizeof obstacle, "%s/name-folder", names);
    CHECK(!mkdir(names, 0700) && !mkdir(obstacle, 0700));
    CHECK(class_of(MPI_Publish_name("service", MPI_INFO_NULL, "port")) == MPI_ERR_SERVICE);
    CHECK(!rmdir(obstacle));
    CHECK(MPI_Publish_name("service", MPI_INFO_NULL, "port") == MPI_SUCCESS);
}

/* Meets the other job, and parts. Then it dies, or else outlives the other, as `fate` says. */
static void meet(int accepts, const char *fate) {
    MPI_Comm other;
    char port[MPI_MAX_PORT_NAME] = "";
    if (accepts) {
        if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), write_file("port", port);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    } else {
        await_file("port");
        CHECK(fgets(port, sizeof port, fopen("port", "r")));
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    }
    talk(other);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(fate, "die")) await_file("parted"), raise(SIGKILL);
    write_file("parted", "");
    await_file("dead");
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d has outlived the other job\n", rank);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&parent);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    self = argv[0];
    const char *role = argv[1];
    if (!strcmp(role, "two")) {
        spawn_two(argc > 2 ? argv[2] : "", argc > 3 ? argv[3] : "");
    } else if (!strcmp(role, "child")) {
        be_child(parent, argv + 2);
    } else if (!strcmp(role, "failures")) {
        fail_to_spawn("no-such-program", MPI_ARGV_NULL);
        fail_to_spawn("true", MPI_ARGV_NULL);
        fail_to_spawn("sh", (char *[]){"-c", "sleep 0.3; exit 3", NULL});
        fail_to_spawn("sh", (char *[]){"-c", "kill -9 $$", NULL});
        CHECK(spawn_one("middle", "", 1) == MPI_SUCCESS);
    } else if (!strcmp(role, "middle")) {
        CHECK(spawn_one("talk", "", 1) == MPI_SUCCESS);
        printf("a child has spawned in turn\n");
        talk(parent);
    } else if (!strcmp(role, "one")) {
        char why[MPI_MAX_ERROR_STRING];
        int length, code = spawn_one(argv[2], argv[3], atoi(argv[4]));
        MPI_Error_string(code, why, &length);
        if (class_of(code) == MPI_ERR_SPAWN) printf("%s\n", why);
    } else if (!strcmp(role, "talk")) {
        talk(parent);
    } else if (!strcmp(role, "outlive")) {
        outlive_child();
    } else if (!strcmp(role, "die")) {
        talk(parent);
        char pid[16];
        snprintf(pid, sizeof pid, "%d", getppid());
        write_file("keeper", pid);
        await_file("parted");
        raise(SIGKILL);
    } else if (!strcmp(role, "names")) {
        pass_name();
    } else if (!strcmp(role, "republish")) {
        publish_after_failing();
    } else {
        meet(!strcmp(role, "accept"), argv[2]);
    }
    return MPI_Finalize();
}
