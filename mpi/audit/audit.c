/* The audit module that lib.rs describes. On x86-64 and aarch64 it calls nothing of the C library's. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EACH(item, array) for (__typeof__(*array) *item = array; item < array + sizeof array / sizeof *array; item++)

/* Each name that programs ask for, with Weft's library for it and the soname of its ABI. The first is the default. */
static const struct library {
    const char *name, *file, *abi;
} libraries[] = {
#include "libraries.h"
};

/* How the files of MPI's C libraries begin. Python's wheels add a hash after a dash. */
static const char *const c_libraries[] = {"libmpi.so", "libmpi-", "libmpich.so", "libmpich-", "libmpi_abi.so"};

/* The loader holds its lock while it calls, and copies an answer before it asks again. */
static char answer[PATH_MAX + NAME_MAX], *after_folder = answer;
static const struct library *loaded;

static long call(long number, long first, const void *second, const void *third, long fourth) {
#if defined __x86_64__
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
    return number;
#elif defined __aarch64__
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x3 __asm__("x3") = fourth;
    register const void *x1 __asm__("x1") = second, *x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#else
    return syscall(number, first, second, third, fourth);
#endif
}

/* What follows `start` in `text`, if that begins with it. */
static const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++)
            return NULL;
    return text;
}

static bool equal(const char *one, const char *other) {
    const char *rest = after(one, other);
    return rest && !*rest;
}

static const char *file_name(const char *path) {
    const char *name = path;
    while (*path)
        if (*path++ == '/')
            name = path;
    return name;
}

static _Noreturn void refuse(const char *const *words) {
    for (; *words; words++) {
        long length = 0;
        while ((*words)[length])
            length++;
        call(SYS_write, STDERR_FILENO, *words, (void *)length, 0);
    }
    for (;;)
        call(SYS_exit_group, 1, NULL, NULL, 0);
}

/* Weft's libraries are beside this module, which LD_AUDIT names. */
__attribute__((constructor)) static void find_folder(int count, char **arguments, char **variables) {
    (void)count, (void)arguments;
    for (; *variables; variables++)
        for (const char *next = after(*variables, "LD_AUDIT="); next && *next; next++) {
            if (after(next, MODULE))
                return;
            *after_folder++ = *next;
            if (*next == ':' || after_folder == answer + PATH_MAX)
                after_folder = answer;
        }
}

/* `name` may have a minor version. */
static const struct library *called(const char *name) {
    EACH(library, libraries) {
        const char *rest = after(name, library->name);
        if ((rest && (!*rest || *rest == '.')) || equal(name, library->file))
            return library;
    }
    return NULL;
}

/* Goes by the name of the file that the link `path` leads to. */
static const struct library *behind(const char *path) {
    static char link[] = "/proc/self/fd/..........", target[PATH_MAX];
    long file = call(SYS_openat, AT_FDCWD, path, (void *)(O_PATH | O_CLOEXEC), 0);
    if (file < 0)
        return NULL;
    char *end = link + sizeof "/proc/self/fd/" - 1;
    for (long rest = file; rest >= 10; rest /= 10)
        end++;
    end[1] = 0;
    for (long rest = file; *end != '/'; rest /= 10)
        *end-- = '0' + rest % 10;
    long length = call(SYS_readlinkat, AT_FDCWD, link, target, sizeof target - 1);
    call(SYS_close, file, NULL, NULL, 0);
    target[length < 0 ? 0 : length] = 0;
    return called(file_name(target));
}

unsigned la_version(unsigned newest) {
    (void)newest;
    return 1;
}

char *la_objsearch(const char *asked, uintptr_t *asker, unsigned step) {
    (void)asker;
    const char *name = file_name(asked);
    if (step != LA_SER_ORIG || !after(name, "libmpi"))
        return (char *)asked;
    const struct library *library = called(name);
    if (!library && name != asked)
        library = behind(asked);
    /* This name has no ABI. A program that has its library already wants that one again. */
    if (equal(asked, "libmpi.so"))
        library = loaded ? called(loaded->abi) : libraries;
    if (!library)
        return (char *)asked;
    const char *file = library->file;
    for (char *end = after_folder; (*end = *file++);)
        end++;
    return answer;
}

unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie) {
    (void)space, (void)cookie;
    const char *name = file_name(object->l_name);
    const struct library *library = called(name);
    if (library && loaded && !equal(library->abi, loaded->abi))
        refuse((const char *[]){"weft: the program needs both ", loaded->abi, " and ", library->abi,
                                ": build all of it with one MPI or, if it opens libmpi.so itself, "
                                "choose one with --preload\n", NULL});
    if (library) {
        loaded = library;
        return 0;
    }
    EACH(start, c_libraries)
        if (after(name, *start))
            refuse((const char *[]){"weft: the program loads ", object->l_name,
                                    ", whose ABI Weft does not have: build it for one of " ABIS "\n", NULL});
    return 0;
}
