// Preloaded in front of libibverbs, it makes Soft-RoCE misbehave as real cards and networks do.
// FAULT names the way. What it notes on standard error begins with "ibverbs:".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#undef ibv_query_port
#undef ibv_reg_mr

#define REAL(name) ((__typeof__(name) *)dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))

static int is(const char *fault) { return !strcmp(getenv("FAULT"), fault); }
static int is_second(struct ibv_context *context) { return !strcmp(context->device->name, "rxe1"); }

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
  for (struct ibv_send_wr *it = work; it && pair->qp_type == IBV_QPT_RC; it = it->next)
    if (is("sends-fail") || (is("no-inline") && it->send_flags & IBV_SEND_INLINE))
      return *bad = work, EINVAL;
  return real_post_send(pair, work, bad);
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct ibv_context *context = REAL(ibv_open_device)(device);
  fprintf(stderr, "ibverbs: open\n");
  if (context) {
    real_post_send = context->ops.post_send;
    context->ops.post_send = post_send;
  }
  return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
  int code = REAL(ibv_query_device)(context, limits);
  if (is("no-srq") && is_second(context)) limits->max_srq = 0;
  if (is("two-speeds")) limits->vendor_id = 0x2c9;
  return code;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *old) {
  struct ibv_port_attr *port = (void *)old;
  int code = REAL(ibv_query_port)(context, number, old);
  if (is("limited-first")) port->pkey_tbl_len = 2;
  // 25 Gbit/s on one lane, or 400 on four.
  if (is("two-speeds")) {
    port->active_width = is_second(context) ? 2 : 1;
    port->active_speed = is_second(context) ? 128 : 32;
  }
  return code;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
  int code = REAL(ibv_query_pkey)(context, port, 0, key);
  if (is("limited-only") || (is("limited-first") && index == 0)) *key = htobe16(0x7fff);
  return code;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
  struct ibv_qp *pair = REAL(ibv_create_qp)(domain, wanted);
  if (is("no-inline")) wanted->cap.max_inline_data = 0;
  return pair;
}

int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *wanted, int mask) {
  struct ibv_qp_attr given = *wanted;
  // With another key, the pair takes no datagram.
  if (is("no-packets") || is("limited-only") || (is("limited-first") && given.pkey_index == 0)) given.qkey ^= 1;
  given.pkey_index = 0;
  while (is("join-blocks") && mask & IBV_QP_AV) pause();
  if (mask & IBV_QP_TIMEOUT)
    fprintf(stderr, "ibverbs: waits_ms=%llu\n", (4096ull << given.timeout) * (given.retry_cnt + 1) / 1000000);
  return REAL(ibv_modify_qp)(pair, &given, mask);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *path) {
  fprintf(stderr, "ibverbs: route\n");
  while (is("route-blocks")) pause();
  if (is("no-route")) return errno = ETIMEDOUT, NULL;
  return REAL(ibv_create_ah)(domain, path);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t len, int access) {
  fprintf(stderr, "ibverbs: register %s %s\n", access & IBV_ACCESS_REMOTE_WRITE ? "writable" : "other",
          access & IBV_ACCESS_RELAXED_ORDERING ? "relaxed" : "strict");
  return REAL(ibv_reg_mr)(domain, start, len, access);
}

enum ibv_fork_status ibv_is_fork_initialized(void) {
  return is("old-kernel") ? IBV_FORK_DISABLED : REAL(ibv_is_fork_initialized)();
}

int ibv_fork_init(void) {
  fprintf(stderr, "ibverbs: fork_init\n");
  return REAL(ibv_fork_init)();
}
