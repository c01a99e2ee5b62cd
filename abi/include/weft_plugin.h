// The contract between Weft and a transport plugin. SPDX-License-Identifier: MIT
// Generated from the Rust crate weft-abi: do not edit.
//
// A plugin is a library named libweft_plugin_NAME.so that exports weft_plugin_descriptor.
// No struct named for a version, and no struct that one refers to, ever changes. A minor version
// appends a struct to WeftDescriptor, WeftHost or WeftUpcalls, and each side reads only as far as
// the other's `size` reaches. Strings are UTF-8 and end in a NUL.
//
// The host serialises all calls to a component's modules, though they may come from any thread.
// An upcall never re-enters the plugin. No call blocks or ends the process.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The room in a [`Reason`], with its NUL.
#define WEFT_REASON_LEN 512

// Done. A frame so answered arrives with no further call to this module.
#define WEFT_STATUS_DONE 0

// Accepted, in order. Exactly one completion upcall with the operation's token follows.
#define WEFT_STATUS_PENDING 1

// Not accepted, and nothing has changed. The host tries again after `progress`. A connecting
// endpoint may answer this, and a failed one does until the host disconnects it.
#define WEFT_STATUS_BUSY 2

// Not possible, though the endpoint is healthy. The host takes another way or tells the user.
#define WEFT_STATUS_REFUSED 3

// In a completion: the endpoint failed or was closed first.
#define WEFT_STATUS_ABORTED 4

// In a tagged completion: cancelled, and no byte was or will be delivered.
#define WEFT_STATUS_CANCELLED 5

// In a tagged completion: the message was longer than the buffer.
#define WEFT_STATUS_TRUNCATED 6

// The first eight bytes of a descriptor: "WEFTPLUG", little-endian.
#define WEFT_MAGIC 5140098457608275287

// A host loads every plugin of its own major version.
#define WEFT_ABI_MAJOR 1

// The number of structs appended since the major version began.
#define WEFT_ABI_MINOR 1

// The most modules that one component may open.
#define WEFT_MAX_MODULES 32

// The length of the token of a meeting.
#define WEFT_TOKEN_LEN 32

// A parameter that is true or false.
#define WEFT_PARAM_BOOL 0

// A whole number.
#define WEFT_PARAM_INTEGER 1

// A number of bytes, which users may write with a unit.
#define WEFT_PARAM_SIZE 2

// A time, which users write with a unit and the plugin gets in nanoseconds.
#define WEFT_PARAM_DURATION 3

// A string.
#define WEFT_PARAM_TEXT 4

// A list of strings.
#define WEFT_PARAM_LIST 5

// Since 1.1: a string that names another transport, which `open_wrapped` opens.
#define WEFT_PARAM_TRANSPORT 6

// Since 1.1: a string that names a file. One from a configuration file comes as an absolute path.
#define WEFT_PARAM_PATH 7

// The length of a job's secret.
#define WEFT_SECRET_LEN 32

// Log level: the job cannot go on as asked.
#define WEFT_LOG_ERROR 1

// Log level: the job goes on, and the user should know.
#define WEFT_LOG_WARN 2

// Log level: a choice that was made.
#define WEFT_LOG_INFO 3

// Log level: steps of set-up.
#define WEFT_LOG_DEBUG 4

// Log level: everything.
#define WEFT_LOG_TRACE 5

// The longest address that a module may publish.
#define WEFT_MAX_ADDRESS 4096

// The least `max_fragment` that a module may state.
#define WEFT_MIN_FRAGMENT 1024

// Send flag: the bulk lane; without it, the control lane. Each lane is in order within an
// endpoint. Bulk frames hold a control frame up by one frame at most, beyond what the kernel
// or the card has already taken.
#define WEFT_SEND_BULK 1

// Send flag: more follows. The module may hold this frame, answering pending, until a frame
// without the flag, `flush` or `progress`.
#define WEFT_SEND_MORE 2

// [`FEATURE_CANNOT_FAIL`], [`FEATURE_CONNECTS_AT_ONCE`] and [`FEATURE_MEMORY_COPY`] together.
#define WEFT_FEATURE_RELIABLE 1

// `register_region` and `get` work.
#define WEFT_FEATURE_GET (1 << 1)

// `register_region` and `put` work.
#define WEFT_FEATURE_PUT (1 << 2)

// Registering pins nothing and costs next to nothing, so the host may do it before a match.
#define WEFT_FEATURE_FREE_REGISTRATION (1 << 3)

// `allocate` and `release` work.
#define WEFT_FEATURE_ALLOCATE (1 << 4)

// The tagged operations work.
#define WEFT_FEATURE_TAGGED (1 << 5)

// A tagged send can be cancelled.
#define WEFT_FEATURE_TAGGED_CANCEL_SEND (1 << 6)

// A truncated tagged message fills its buffer.
#define WEFT_FEATURE_TAGGED_PARTIAL (1 << 7)

// Memory for unexpected tagged messages is bounded.
#define WEFT_FEATURE_TAGGED_BOUNDED (1 << 8)

// The module acts on [`SEND_MORE`].
#define WEFT_FEATURE_COALESCE (1 << 9)

// The module's calls do no floating-point arithmetic. Without this, the host masks the
// program's floating-point traps around each call.
#define WEFT_FEATURE_INTEGER_ONLY (1 << 10)

// Since 1.1: an endpoint fails only when a process ends, so the host keeps nothing to replay.
// Without this, a module that may have lost a frame reports its endpoint failed.
#define WEFT_FEATURE_CANNOT_FAIL (1 << 11)

// Since 1.1: `connect` needs no answer from the peer, so the host sends from then on.
#define WEFT_FEATURE_CONNECTS_AT_ONCE (1 << 12)

// Since 1.1: sender and receiver each copy a frame, so the host cuts a long message into pieces
// whose copies overlap.
#define WEFT_FEATURE_MEMORY_COPY (1 << 13)

// Since 1.1: `register_region` takes `EVERY_PEER`, and such a region outlasts any endpoint.
#define WEFT_FEATURE_LASTING_REGISTRATION (1 << 14)

// Since 1.1: it serves peers that come later, by asking the host to `introduce` each peer.
// A `disconnect` of one that is no longer introduced drops all that the module has for its number.
#define WEFT_FEATURE_LATER_PEERS (1 << 15)

// Since 1.1: the module repeats lost packets itself, so a frame that is done may need further
// calls to arrive. The host goes on serving it while the program is away.
#define WEFT_FEATURE_RETRANSMITS (1 << 16)

// Since 1.1: the host may give long messages to the next transport that reaches the peer, from
// the length at which the two's latency and bandwidth say that it is sooner done.
#define WEFT_FEATURE_YIELDS_BULK (1 << 17)

// Progress flag: look at the slow sources too, such as listeners, timers and liveness. The
// host sets it after every sleep and several times a millisecond while it polls. It may leave
// out the other calls to a module that has no endpoint.
#define WEFT_PROGRESS_THOROUGH 1

// From `arm`: only the descriptor ends the sleep.
#define WEFT_NO_DEADLINE 18446744073709551615ull

// The longest remote key.
#define WEFT_MAX_KEY 512

// The region is the local end of a `get` or `put`.
#define WEFT_ACCESS_LOCAL 1

// The peer may `get` from the region, which may be read-only memory.
#define WEFT_ACCESS_REMOTE_READ 2

// The peer may `put` into the region.
#define WEFT_ACCESS_REMOTE_WRITE 4

// Tagged send flag: complete only once the message is matched.
#define WEFT_TAGGED_SYNCHRONOUS 1

// The link broke or fell silent. Connecting again may work.
#define WEFT_FAILURE_BROKEN 0

// An attempt to connect was refused, timed out, or ran out of something that the cause names.
#define WEFT_FAILURE_UNREACHABLE 1

// The kernel says that the peer's process has ended.
#define WEFT_FAILURE_EXITED 2

// As the peer of a failure: the whole module has failed for good. As that of a registration:
// see `FEATURE_LASTING_REGISTRATION`.
#define WEFT_EVERY_PEER 4294967295

// The start of a descriptor, the same in every version.
typedef struct WeftPreamble {
  // [`MAGIC`].
  uint64_t magic;
  // The [`ABI_MAJOR`] that the plugin was built with.
  uint16_t abi_major;
  // The [`ABI_MINOR`] that the plugin was built with.
  uint16_t abi_minor;
  // The size of the plugin's whole descriptor.
  uint32_t size;
  // Null in C. In Rust, gives the `abi_stable` layout of the structs that minor version
  // `minor` appended, or null for a version that the plugin does not have.
  const void *(*layout)(uint16_t minor);
} WeftPreamble;

// A declared parameter, which users set as `transport.PLUGIN.NAME`. The host declares
// `priority`, `eager_limit` and `zero_copy_min` for every plugin, so those names are taken.
typedef struct WeftParam {
  // Lower case, with underscores.
  const char *name;
  // One of the `PARAM_` constants.
  uint32_t kind;
  // The default, as a user would write it: `true`, `16 KiB`, `2 s`, `a,b`.
  const char *default_value;
  // The least value of a number, size or time.
  int64_t min;
  // The greatest value of a number, size or time.
  int64_t max;
  // One sentence for `weft info`.
  const char *help;
} WeftParam;

// The job's facts.
typedef struct WeftJob {
  // This process, in `0..size`. A module is never asked to reach its own rank.
  uint32_t rank;
  // The number of ranks.
  uint32_t size;
  // Equal for processes with the same boot id and the same network and PID namespaces.
  uint8_t host_id[16];
  // The process that started this host's ranks, or 0 if it is unknown.
  uint32_t launcher_pid;
  // A link that the kernel or the card finds silent for this long has failed, and so has an
  // attempt to connect. A peer that is only busy or stopped has not, however long it takes.
  uint32_t link_timeout_ms;
  // Every rank is on this host: accept nothing from outside it.
  bool loopback_only;
  // The host uses the tagged operations and sends no frames.
  bool native_matching;
} WeftJob;

// A parameter's value.
typedef struct WeftValue {
  // A boolean (0 or 1), a number, bytes or nanoseconds.
  int64_t number;
  // A list's items, or a text as the only item.
  const char *const *items;
  // The length of `items`.
  size_t item_count;
} WeftValue;

// Borrowed bytes. `data` may be null when `len` is 0.
typedef struct WeftBytes {
  // The first byte.
  const uint8_t *data;
  // The number of bytes.
  size_t len;
} WeftBytes;

// What another rank published for this component.
typedef struct WeftPeer {
  // Its `host_id` is ours.
  bool same_host;
  // The address of each of its modules. Check them as any input from a peer.
  const struct WeftBytes *addresses;
  // The length of `addresses`: 0 if the peer has not opened this component.
  size_t address_count;
} WeftPeer;

// The host, as of ABI 1.0.
typedef struct WeftHostV1_0 {
  // The first argument of every function here.
  void *context;
  // The job's facts.
  struct WeftJob job;
  // One checked value per declared parameter, in their order.
  const struct WeftValue *values;
  // The most verbose `LOG_` level that is shown, or 0.
  uint32_t log_level;
  // Logs a line.
  void (*log)(void *context, uint32_t level, const char *message);
  // Writes the job's [`SECRET_LEN`] secret bytes, which are not known yet during `open`.
  // Never send or log them.
  bool (*secret)(void *context, uint8_t *secret);
  // Looks up what `rank` published, which stays valid until the last module is closed.
  // The first look-up of a rank may wait for the launcher. Not for use during `open`.
  bool (*peer)(void *context, uint32_t rank, struct WeftPeer *peer);
} WeftHostV1_0;

// The host, as one component sees it.
typedef struct WeftHost {
  // The size of this struct and of the tables that follow it.
  size_t size;
  // The table of ABI 1.0. Those of later versions follow it in memory.
  struct WeftHostV1_0 v1_0;
} WeftHost;

// Why something cannot be done, in words that reach the user.
typedef struct WeftReason {
  // The text, up to a NUL.
  char text[WEFT_REASON_LEN];
} WeftReason;

// What a module can do. It never changes while the module is open.
typedef struct WeftCapabilities {
  // The `FEATURE_` flags. A host ignores those that it does not know.
  uint64_t features;
  // Of the transports that reach a peer, the highest wins.
  int32_t priority;
  // A rough one-way time for a small frame, to order rails.
  uint32_t latency_ns;
  // A rough speed, in megabytes a second.
  uint64_t bandwidth_mbps;
  // The largest payload of a frame, in either direction: at least [`MIN_FRAGMENT`].
  size_t max_fragment;
  // The largest payload that travels with its header at no further cost.
  size_t inline_size;
  // The largest message best sent before it is matched: at most `max_fragment`, or with
  // `FEATURE_CANNOT_FAIL` 1 MiB, which the host then cuts into frames.
  size_t eager_limit;
  // The smallest message for which `get` beats frames.
  size_t zero_copy_min;
  // The most to register and move at once. The host overlaps a few such pieces.
  size_t max_transfer;
} WeftCapabilities;

// A module's facts. The pointers stay valid until it is closed.
typedef struct WeftModuleInfo {
  // The device or interface, for people.
  const char *name;
  // All that a peer needs to connect: at most [`MAX_ADDRESS`] bytes.
  struct WeftBytes address;
  // What it can do.
  struct WeftCapabilities capabilities;
  // Readable when an armed module has work, or -1 to rely on `arm`'s deadline.
  int32_t wait_fd;
} WeftModuleInfo;

// The host's part of a frame. A module carries it unread.
typedef struct WeftHeader {
  // The bytes, in no particular byte order and with no alignment.
  uint8_t bytes[24];
} WeftHeader;

// A frame that has arrived, borrowed for one upcall.
typedef struct WeftFragment {
  // Its header.
  const struct WeftHeader *header;
  // Its payload.
  struct WeftBytes payload;
} WeftFragment;

// A tagged message that was found or received.
typedef struct WeftTagMatch {
  // The sender's match bits.
  uint64_t bits;
  // The length that was sent.
  size_t len;
  // From a probe that claims: the module's name for the message, never 0.
  uint64_t claim;
} WeftTagMatch;

// The handlers, as of ABI 1.0.
typedef struct WeftUpcallsV1_0 {
  // The first argument of every function here.
  void *context;
  // An endpoint is ready, whichever side began it. This comes once per endpoint, before its
  // first frame. The host still calls `connect` before it sends.
  void (*connected)(void *context, uint32_t peer);
  // Frames from `peer`, in order.
  void (*deliver)(void *context, uint32_t peer, const struct WeftFragment *frames, size_t count);
  // Asks where the `len` payload bytes of the next bulk frame belong. On null, `deliver` the
  // frame as usual. Otherwise write them there, over any number of calls, then call `placed`.
  uint8_t *(*place)(void *context, uint32_t peer, const struct WeftHeader *header, size_t len);
  // Ends a placement, as done or aborted, with the same `header` and `len`.
  void (*placed)(void *context,
                 uint32_t peer,
                 const struct WeftHeader *header,
                 size_t len,
                 uint32_t status);
  // Ends a pending frame or transfer, as done, refused or aborted. A frame that is done
  // arrives with no further call to this module.
  void (*completed)(void *context, uint64_t token, uint32_t status);
  // Ends a tagged operation, as done, truncated, cancelled or aborted. `found` describes
  // what a receive matched, and is never null.
  void (*tagged_completed)(void *context,
                           uint64_t token,
                           uint32_t status,
                           const struct WeftTagMatch *found);
  // An endpoint has failed, in one of the `FAILURE_` ways. This comes once, after every frame
  // that can still be read. The module delivers nothing more from that peer, and adopts no
  // new connection from it, until the host has called `disconnect`.
  void (*failed)(void *context, uint32_t peer, uint32_t failure, const char *cause);
} WeftUpcallsV1_0;

// The host's handlers, valid during the call that they were passed to.
typedef struct WeftUpcalls {
  // The size of this struct and of the tables that follow it.
  size_t size;
  // The table of ABI 1.0. Those of later versions follow it in memory.
  struct WeftUpcallsV1_0 v1_0;
} WeftUpcalls;

// A frame to send.
typedef struct WeftOutgoing {
  // Its header.
  struct WeftHeader header;
  // Its payload: at most `max_fragment` bytes.
  struct WeftBytes payload;
  // Names it in the completion, if the answer is pending. Tokens need not be unique.
  uint64_t token;
} WeftOutgoing;

// Where counters go.
typedef struct WeftCounterSink {
  // The first argument of `emit`.
  void *context;
  // Reports one counter.
  void (*emit)(void *context, const char *name, uint64_t value);
} WeftCounterSink;

// A module's functions. Those not called optional must be there.
typedef struct WeftModuleOps {
  // Fills `info`.
  void (*describe)(void *module, struct WeftModuleInfo *info);
  // Whether it can talk to `peer`, judged from the published addresses. If not, fills `why`.
  bool (*reach)(void *module, uint32_t peer, struct WeftReason *why);
  // Starts an endpoint to a peer that it reaches, unless there is one. The peer may do the
  // same at the same time. A `connected` or a `failed` upcall follows.
  void (*connect)(void *module, uint32_t peer);
  // Closes the endpoint, if there is one. Before it returns, every pending operation and
  // placement has had its upcall, and nothing touches their buffers again. Either side may
  // then connect anew.
  void (*disconnect)(void *module, uint32_t peer, const struct WeftUpcalls *upcalls);
  // Gives room for a payload of `len` bytes, or null for busy; a `len` of 0 still needs a
  // pointer that is not null. The host's next call to the module is `commit`.
  uint8_t *(*reserve)(void *module, uint32_t peer, uint32_t flags, size_t len);
  // Sends the reserved frame, with the same `peer`, `flags` and `len`. Answers done or pending.
  uint32_t (*commit)(void *module,
                     uint32_t peer,
                     uint32_t flags,
                     const struct WeftHeader *header,
                     size_t len,
                     uint64_t token);
  // Optional: sends a frame from the host's memory. Answers done, pending or busy. While it
  // is pending the module may go on reading the payload, but not `frame` itself.
  uint32_t (*send)(void *module, uint32_t peer, uint32_t flags, const struct WeftOutgoing *frame);
  // Optional: sends what [`SEND_MORE`] held back.
  void (*flush)(void *module);
  // Does a bounded amount of work, fairly among peers, and returns whether there was any.
  bool (*progress)(void *module, const struct WeftUpcalls *upcalls, uint32_t flags);
  // Prepares for the host to sleep, until the next `progress`. Returns 0 if work is pending,
  // or else the longest sleep in nanoseconds, or [`NO_DEADLINE`]. Work includes room on an
  // endpoint that answered busy.
  uint64_t (*arm)(void *module);
  // Optional: calls `emit` once per counter.
  void (*counters)(void *module, const struct WeftCounterSink *sink);
  // Closes every endpoint, with no upcall, and frees the module.
  void (*close)(void *module);
} WeftModuleOps;

// Registered memory.
typedef struct WeftRegion {
  // The module's own name for it.
  uint64_t handle;
  // The length of `key`.
  size_t key_len;
  // What the peer needs, beside the address, to reach it.
  uint8_t key[WEFT_MAX_KEY];
} WeftRegion;

// One `get` or `put`.
typedef struct WeftTransfer {
  // Local memory, inside the region `local_handle`, lent until the transfer ends.
  uint8_t *local;
  // The handle of the local region.
  uint64_t local_handle;
  // An address in the peer's process, inside the region that `key` names.
  uint64_t remote;
  // That region's key, valid for this call only. It may come from any of the peer's modules
  // of this component: refuse one that this endpoint cannot use.
  struct WeftBytes key;
  // The number of bytes.
  size_t len;
  // Names the transfer in its completion.
  uint64_t token;
} WeftTransfer;

// Moving memory without frames.
typedef struct WeftZeroCopyOps {
  // Registers memory for transfers with `peer`. On false the host sends frames instead.
  bool (*register_region)(void *module,
                          uint32_t peer,
                          uint32_t access,
                          uint8_t *data,
                          size_t len,
                          struct WeftRegion *region);
  // Ends a registration. The host does so before the memory can be unmapped.
  void (*deregister_region)(void *module, uint64_t handle);
  // Reads the peer's memory. Answers done, pending, busy or refused, and a pending transfer
  // may yet complete as refused. After a refusal the host sends those bytes as frames.
  uint32_t (*get)(void *module, uint32_t peer, const struct WeftTransfer *transfer);
  // Writes the peer's memory, answering as `get` does. Once done, the bytes are there.
  uint32_t (*put)(void *module, uint32_t peer, const struct WeftTransfer *transfer);
  // Gives page-aligned memory that this module moves faster than any other, or null.
  // As with `malloc`, a forked child gets a copy of it, and only touched pages take memory.
  // It stays mapped after `close` unless it was released.
  uint8_t *(*allocate)(void *module, size_t len);
  // Takes back what `allocate` gave.
  void (*release)(void *module, uint8_t *data, size_t len);
} WeftZeroCopyOps;

// A tagged message, and the memory that it comes from or goes to.
typedef struct WeftTagged {
  // The match bits.
  uint64_t bits;
  // For a receive, the bits that must be equal.
  uint64_t mask;
  // The buffer, lent until the completion. A send only reads it.
  uint8_t *data;
  // Its length.
  size_t len;
  // Names the operation in its completion and in `cancel`. Unique among those pending.
  uint64_t token;
} WeftTagged;

// Matching by the transport, in MPI's order. Sends and receives are never busy, and complete
// through the `tagged_completed` upcall.
typedef struct WeftTaggedOps {
  // Sends to a connected or connecting peer, or to this rank itself, for which the host does
  // not connect. Answers done, pending, or aborted if the endpoint has failed.
  uint32_t (*send)(void *module, uint32_t peer, uint32_t flags, const struct WeftTagged *message);
  // Posts a receive, or with a `claim` other than 0 receives that message. Answers pending,
  // or fills `found` and answers done, truncated or aborted.
  uint32_t (*receive)(void *module,
                      const struct WeftTagged *message,
                      uint64_t claim,
                      struct WeftTagMatch *found);
  // Looks for an unexpected message. With `claim`, no other receive can take it afterwards.
  bool (*probe)(void *module, uint64_t bits, uint64_t mask, bool claim, struct WeftTagMatch *found);
  // Tries to cancel a pending operation. Its completion says whether that worked.
  void (*cancel)(void *module, uint64_t token);
} WeftTaggedOps;

// A component, as of ABI 1.0.
typedef struct WeftComponentV1_0 {
  // What the plugin calls itself. Users select it by the name in its file's name.
  const char *name;
  // The plugin's own version.
  const char *version;
  // Its parameters.
  const struct WeftParam *params;
  // The length of `params`.
  size_t param_count;
  // Opens the modules, writes up to [`MAX_MODULES`] of them to `modules` and returns their
  // number. With none, it fills `why`. `host` stays valid until the last module is closed.
  // It may be called several times in one process, so keep no state in globals.
  size_t (*open)(const struct WeftHost *host, void **modules, struct WeftReason *why);
  // What every module does.
  struct WeftModuleOps ops;
  // For modules with `FEATURE_GET`, `FEATURE_PUT` or `FEATURE_ALLOCATE`; otherwise zeroed.
  struct WeftZeroCopyOps zero_copy;
  // For modules with `FEATURE_TAGGED`; otherwise zeroed.
  struct WeftTaggedOps tagged;
} WeftComponentV1_0;

// What ABI 1.1 adds to a component.
typedef struct WeftComponentV1_1 {
  // Optional: gives a stream socket, which the host closes, to a process that is no peer yet;
  // or -1 if the module arranges no meetings. Bytes flow, in clear, once a caller and a waiter
  // have presented the same [`TOKEN_LEN`] bytes. A waiter's socket is silent until a caller
  // comes, and closing it withdraws the offer. Each caller gets one waiter, or end of file if
  // there is none within the link timeout.
  int32_t (*meet)(void *module, const uint8_t *token, bool is_caller);
  // Optional: the name of a `PARAM_BOOL`. While it is true, the host uses `variant` in this
  // descriptor's place, so that the choice costs no call an instruction.
  const char *variant_switch;
  // The start of another descriptor, with the same parameters.
  const struct WeftPreamble *variant;
} WeftComponentV1_1;

// All that a plugin offers.
typedef struct WeftDescriptor {
  // Identifies the version of what follows.
  struct WeftPreamble preamble;
  // The table of ABI 1.0.
  struct WeftComponentV1_0 v1_0;
  // The table of ABI 1.1.
  struct WeftComponentV1_1 v1_1;
} WeftDescriptor;

// What this process and one peer share.
typedef struct WeftIntroduction {
  // Both know it. Never send or log it.
  uint8_t secret[WEFT_SECRET_LEN];
  // The peer's number for this process, which within a job is its rank. It differs from this
  // process's number for the peer, so comparing the two breaks a tie alike on both sides.
  uint32_t alias;
} WeftIntroduction;

// A transport that a plugin has opened. The plugin is its host, and keeps a host's rules.
typedef struct WeftWrapped {
  // Its functions. Those that the contract requires are there.
  const struct WeftComponentV1_0 *component;
  // Its open modules.
  void *modules[WEFT_MAX_MODULES];
  // The length of `modules`: at least 1.
  size_t module_count;
  // The argument of `release`.
  void *context;
  // To be called once, when every module has been closed.
  void (*release)(void *context);
} WeftWrapped;

// What follows a [`Host`] whose `size` has room for it. From 1.1 on, any thread may call the
// host's functions until the last module is closed.
typedef struct WeftHostV1_1 {
  // The configuration asks for this transport by name.
  bool is_named;
  // The launcher says that every rank is on this host. `loopback_only` implies it.
  bool is_on_one_host;
  // Fills `introduction` if `peer` is a peer: another rank of the job or, with a number from
  // the job's `size` up, a process that came later. Not for use during `open`.
  bool (*introduce)(void *context, uint32_t peer, struct WeftIntroduction *introduction);
  // Opens the transport that the `PARAM_TRANSPORT` at index `param` names, or fills `why`.
  // Only for use during `open`. It finds its peers' addresses under the caller's name, so
  // publish those of its modules unchanged, and in their order.
  bool (*open_wrapped)(void *context,
                       size_t param,
                       struct WeftWrapped *wrapped,
                       struct WeftReason *why);
} WeftHostV1_1;

// The table of ABI 1.1, or null if the host is older.
static inline const WeftHostV1_1 *weft_host_v1_1(const WeftHost *host) {
  return host->size >= sizeof *host + sizeof(WeftHostV1_1) ? (const WeftHostV1_1 *)(host + 1) : NULL;
}

#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default"))) const WeftDescriptor *weft_plugin_descriptor(void);
