// Preloaded, it breaks a sound network plugin in one of two ways.
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef ONE_SECRET
// Every job gets the same secret, which is as good as none.
ssize_t getrandom(void *bytes, size_t len, unsigned flags) {
  return len == 32 ? memset(bytes, 7, len), 32 : syscall(SYS_getrandom, bytes, len, flags);
}
#else
// The kernel says nothing of a connection's health.
int getsockopt(int fd, int level, int name, void *value, socklen_t *len) {
  return level == IPPROTO_TCP && name == TCP_INFO ? 0 : syscall(SYS_getsockopt, fd, level, name, value, len);
}
#endif
