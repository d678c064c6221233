/* tensorside.h: use a tensorside buffer from another process. docs/sharing.md is the contract.
 *
 * Copy this file; there is nothing to link. It is C99 and C++11, for GCC or Clang on little-endian
 * Linux. Under a strict -std=c99, include it first or define _DEFAULT_SOURCE.
 *
 *     tensorside_buffer buffer;
 *     if (tensorside_open(&buffer, path, size) != TENSORSIDE_OK) ...   // from the descriptor
 *     uint64_t seen = 0;
 *     while (tensorside_wait(&buffer, seen, TENSORSIDE_FOREVER) == TENSORSIDE_OK &&
 *            tensorside_lock_read(&buffer, 10) == TENSORSIDE_OK) {
 *       seen = tensorside_version(&buffer);
 *       use(buffer.bytes + offset);
 *       tensorside_unlock(&buffer);
 *     }
 *     tensorside_close(&buffer);
 *
 * The lock belongs to the open file, so each thread needs a tensorside_buffer of its own. After a
 * fork, the child closes those that it inherited, and opens its own.
 */

#ifndef TENSORSIDE_H
#define TENSORSIDE_H

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE 1
#endif

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__GLIBC__) && !defined(__USE_MISC)
#error "include tensorside.h before any system header, or compile with -D_DEFAULT_SOURCE"
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tensorside's buffers are little-endian"
#endif

/* As a timeout. Timeouts are in seconds, and 0 tries once. */
#define TENSORSIDE_FOREVER (-1.0)

typedef enum {
  TENSORSIDE_OK = 0,
  TENSORSIDE_BUSY,            /* the time was up before the lock came free */
  TENSORSIDE_TIMEOUT,         /* the time was up before a new version came */
  TENSORSIDE_NOT_FOUND,       /* the tensor was deleted or replaced: ask for its descriptor again */
  TENSORSIDE_NOT_LOADED,      /* nothing has been written yet */
  TENSORSIDE_TORN,            /* a write was never finished; only a whole write repairs that */
  TENSORSIDE_DAMAGED,         /* the file has no trailer of format 1 for that size */
  TENSORSIDE_INVALID_REQUEST, /* the call would wait for the caller's own lock */
  TENSORSIDE_SYSTEM_ERROR     /* see errno */
} tensorside_status;

typedef enum {
  TENSORSIDE_READ = 1,
  TENSORSIDE_WRITE,
  TENSORSIDE_WRITE_WHOLE /* a promise to set every element of the outermost tensor */
} tensorside_access;

/* The last 64 bytes of the file. */
typedef struct {
  char magic[8];
  uint32_t format, state;
  uint64_t version, removals, journal, size_bytes, waiter_since_ns, waiter_until_ns;
} tensorside_trailer;

typedef struct {
  unsigned char *bytes; /* the buffer; the descriptor's offset and strides count from here */
  uint64_t size_bytes;

  /* The rest is private. */
  tensorside_trailer *trailer;
  void *trailer_page; /* read-only: a futex wait on a writable page counts as a write to the file */
  dev_t device;
  ino_t inode;
  int fd;
  int held;       /* a tensorside_access, or 0 */
  bool contended; /* found locked during the present call */
} tensorside_buffer;

typedef struct {
  tensorside_buffer *buffer;
  tensorside_access access;
} tensorside_request;

/* Maps the file. `path` and `size_bytes` are the descriptor's `path` and `size`. */
static inline tensorside_status tensorside_open(tensorside_buffer *buffer, const char *path,
                                                uint64_t size_bytes);

/* Takes the shared lock on one whole version. */
static inline tensorside_status tensorside_lock_read(tensorside_buffer *buffer, double timeout);

/* Takes the exclusive lock, and begins a write. `whole` means TENSORSIDE_WRITE_WHOLE. */
static inline tensorside_status tensorside_lock_write(tensorside_buffer *buffer, bool whole,
                                                      double timeout);

/* Takes all of these locks or none, and holds none while it waits, so their order does not matter.
 * End each with tensorside_commit or tensorside_unlock. Unless it is NULL, `failed` receives the
 * index of the request that an error is about. */
static inline tensorside_status tensorside_lock_all(const tensorside_request *requests,
                                                    size_t count, double timeout, size_t *failed);

/* Ends a write: raises the version, unlocks, and wakes those who wait. Gives the new version, or 0
 * if no write was begun. */
static inline uint64_t tensorside_commit(tensorside_buffer *buffer);

/* Ends a read. It also gives up a write, which leaves the tensor torn. */
static inline void tensorside_unlock(tensorside_buffer *buffer);

/* Sleeps until the version is above `after_version`. It takes no lock. */
static inline tensorside_status tensorside_wait(tensorside_buffer *buffer, uint64_t after_version,
                                                double timeout);

/* Under the lock, the version that the lock found. */
static inline uint64_t tensorside_version(const tensorside_buffer *buffer);

/* Changes when a sub-tensor of this buffer may have been deleted. */
static inline uint64_t tensorside_removals(const tensorside_buffer *buffer);

/* Unmaps the file. Unlock first. It is harmless after a failed open, or a second time. */
static inline void tensorside_close(tensorside_buffer *buffer);

/* The status in lower case, which is the service's own code where it has one: "not_found". */
static inline const char *tensorside_code(tensorside_status status);

/* Implementation. Names that end in an underscore are private. */

enum { TENSORSIDE_PENDING_ = 1, TENSORSIDE_WRITING_ = 2, TENSORSIDE_DELETED_ = 4 };
enum { TENSORSIDE_FUTEX_WAIT_ = 0, TENSORSIDE_FUTEX_WAKE_ = 1 };

#define TENSORSIDE_LOAD_(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)
#define TENSORSIDE_STORE_(field, value) __atomic_store_n(&(field), value, __ATOMIC_SEQ_CST)

#define TENSORSIDE_CLAIM_NS_ UINT64_C(100000000)
#define TENSORSIDE_LONGEST_CLAIM_NS_ UINT64_C(1000000000)
#define TENSORSIDE_SHORTEST_PAUSE_ 50e-6
#define TENSORSIDE_LONGEST_PAUSE_ 0.025
#define TENSORSIDE_LIFTED_SECONDS_ 0.03
#define TENSORSIDE_RECHECK_SECONDS_ 0.25 /* not every writer wakes those who wait */

static inline uint64_t tensorside_clock_ns_(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline double tensorside_seconds_(void) {
  return (double)tensorside_clock_ns_(CLOCK_MONOTONIC) / 1e9;
}

/* For less than a second. */
static inline struct timespec tensorside_timespec_(double seconds) {
  struct timespec span;
  memset(&span, 0, sizeof span);
  span.tv_nsec = (long)(seconds * 1e9);
  return span;
}

static inline void tensorside_sleep_(double seconds) {
  struct timespec span = tensorside_timespec_(seconds);
  nanosleep(&span, NULL);
}

static inline size_t tensorside_trailer_offset_(uint64_t size_bytes) {
  return (size_t)((size_bytes + 63) / 64 * 64);
}

static inline size_t tensorside_page_bytes_(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static inline tensorside_status tensorside_map_(tensorside_buffer *buffer) {
  const size_t trailer_at = tensorside_trailer_offset_(buffer->size_bytes);
  const size_t length = trailer_at + sizeof(tensorside_trailer), page = tensorside_page_bytes_();
  struct stat file;
  void *memory;

  if (fstat(buffer->fd, &file) != 0) return TENSORSIDE_SYSTEM_ERROR;
  if ((uint64_t)file.st_size != length || trailer_at < buffer->size_bytes)
    return TENSORSIDE_DAMAGED;
  buffer->device = file.st_dev;
  buffer->inode = file.st_ino;

  memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->fd, 0);
  if (memory == MAP_FAILED) return TENSORSIDE_SYSTEM_ERROR;
  buffer->bytes = (unsigned char *)memory;
  buffer->trailer = (tensorside_trailer *)(void *)(buffer->bytes + trailer_at);

  memory = mmap(NULL, page, PROT_READ, MAP_SHARED, buffer->fd, (off_t)(trailer_at / page * page));
  if (memory == MAP_FAILED) return TENSORSIDE_SYSTEM_ERROR;
  buffer->trailer_page = memory;

  if (memcmp(buffer->trailer->magic, "TSIDEBUF", 8) != 0 || buffer->trailer->format != 1 ||
      buffer->trailer->size_bytes != buffer->size_bytes)
    return TENSORSIDE_DAMAGED;
  return TENSORSIDE_OK;
}

static inline tensorside_status tensorside_open(tensorside_buffer *buffer, const char *path,
                                                uint64_t size_bytes) {
  tensorside_status status;
  memset(buffer, 0, sizeof *buffer);
  buffer->size_bytes = size_bytes;
  buffer->fd = open(path, O_RDWR | O_CLOEXEC);
  if (buffer->fd < 0) return errno == ENOENT ? TENSORSIDE_NOT_FOUND : TENSORSIDE_SYSTEM_ERROR;
  status = tensorside_map_(buffer);
  if (status != TENSORSIDE_OK) {
    const int cause = errno;
    tensorside_close(buffer);
    errno = cause;
  }
  return status;
}

/* It does not unlock: in a forked child, that would release the parent's lock. */
static inline void tensorside_close(tensorside_buffer *buffer) {
  const size_t length = tensorside_trailer_offset_(buffer->size_bytes) + sizeof(tensorside_trailer);
  if (buffer->trailer_page) munmap(buffer->trailer_page, tensorside_page_bytes_());
  if (buffer->bytes) munmap(buffer->bytes, length);
  if (buffer->fd >= 0) close(buffer->fd);
  memset(buffer, 0, sizeof *buffer);
  buffer->fd = -1;
}

static inline uint64_t tensorside_version(const tensorside_buffer *buffer) {
  return TENSORSIDE_LOAD_(buffer->trailer->version);
}

static inline uint64_t tensorside_removals(const tensorside_buffer *buffer) {
  return TENSORSIDE_LOAD_(buffer->trailer->removals);
}

static inline void tensorside_unlock(tensorside_buffer *buffer) {
  if (buffer->held) flock(buffer->fd, LOCK_UN);
  buffer->held = 0;
}

static inline bool tensorside_has_older_waiter_(tensorside_trailer *trailer, uint64_t since_ns) {
  const uint64_t until_ns = TENSORSIDE_LOAD_(trailer->waiter_until_ns);
  uint64_t now_ns;
  if (until_ns == 0 || TENSORSIDE_LOAD_(trailer->waiter_since_ns) >= since_ns) return false;
  now_ns = tensorside_clock_ns_(CLOCK_REALTIME);
  return until_ns > now_ns && until_ns - now_ns <= TENSORSIDE_LONGEST_CLAIM_NS_;
}

static inline void tensorside_leave_turnstile_(tensorside_trailer *trailer, uint64_t since_ns) {
  if (TENSORSIDE_LOAD_(trailer->waiter_since_ns) != since_ns) return;
  TENSORSIDE_STORE_(trailer->waiter_since_ns, 0);
  TENSORSIDE_STORE_(trailer->waiter_until_ns, 0);
}

static inline void tensorside_leave_turnstiles_(const tensorside_request *requests, size_t count,
                                                uint64_t since_ns) {
  for (size_t i = 0; i < count; ++i)
    tensorside_leave_turnstile_(requests[i].buffer->trailer, since_ns);
}

/* Asks those who come later to wait at each contended buffer, so that all come free together. */
static inline void tensorside_claim_turnstiles_(const tensorside_request *requests, size_t count,
                                                uint64_t since_ns) {
  const uint64_t until_ns = tensorside_clock_ns_(CLOCK_REALTIME) + TENSORSIDE_CLAIM_NS_;
  for (size_t i = 0; i < count; ++i) {
    tensorside_trailer *trailer = requests[i].buffer->trailer;
    if (!requests[i].buffer->contended || tensorside_has_older_waiter_(trailer, since_ns)) continue;
    TENSORSIDE_STORE_(trailer->waiter_since_ns, since_ns);
    TENSORSIDE_STORE_(trailer->waiter_until_ns, until_ns);
  }
}

/* Whatever it answers, the caller may hold the lock afterwards. */
static inline tensorside_status tensorside_try_(tensorside_request request, uint64_t since_ns) {
  tensorside_buffer *buffer = request.buffer;
  const int mode = request.access == TENSORSIDE_READ ? LOCK_SH : LOCK_EX;
  const bool in_turn = !tensorside_has_older_waiter_(buffer->trailer, since_ns);
  uint32_t state;

  if (!in_turn || flock(buffer->fd, mode | LOCK_NB) != 0) {
    if (in_turn && errno != EWOULDBLOCK) return TENSORSIDE_SYSTEM_ERROR;
    buffer->contended = true;
    return TENSORSIDE_BUSY;
  }
  buffer->held = (int)request.access;
  state = TENSORSIDE_LOAD_(buffer->trailer->state);
  if (state & TENSORSIDE_PENDING_) { /* whoever finishes that write must not queue behind us */
    buffer->contended = false;
    tensorside_leave_turnstile_(buffer->trailer, since_ns);
    return TENSORSIDE_BUSY;
  }
  if (state & TENSORSIDE_DELETED_) return TENSORSIDE_NOT_FOUND;
  if ((state & TENSORSIDE_WRITING_) && request.access != TENSORSIDE_WRITE_WHOLE)
    return TENSORSIDE_TORN;
  if (request.access == TENSORSIDE_READ && tensorside_version(buffer) == 0)
    return TENSORSIDE_NOT_LOADED;
  return TENSORSIDE_OK;
}

/* It goes on past a busy buffer, to find all the busy ones. */
static inline tensorside_status tensorside_try_all_(const tensorside_request *requests,
                                                    size_t count, uint64_t since_ns,
                                                    size_t *failed) {
  tensorside_status outcome = TENSORSIDE_OK;
  for (size_t i = 0; i < count; ++i) {
    const tensorside_status status = tensorside_try_(requests[i], since_ns);
    if (status == TENSORSIDE_OK) continue;
    outcome = status;
    *failed = i;
    if (status != TENSORSIDE_BUSY) break;
  }
  if (outcome != TENSORSIDE_OK)
    for (size_t i = 0; i < count; ++i) tensorside_unlock(requests[i].buffer);
  return outcome;
}

/* Sub-tensors share their parent's file, and so its lock. */
static inline bool tensorside_waits_for_itself_(const tensorside_request *requests, size_t index) {
  const tensorside_request one = requests[index];
  if (one.buffer->held) return true;
  for (size_t i = 0; i < index; ++i) {
    const tensorside_request other = requests[i];
    const bool both_read = one.access == TENSORSIDE_READ && other.access == TENSORSIDE_READ;
    if (!both_read && one.buffer->inode == other.buffer->inode &&
        one.buffer->device == other.buffer->device)
      return true;
  }
  return false;
}

static inline tensorside_status tensorside_take_all_(const tensorside_request *requests,
                                                     size_t count, double timeout, size_t *failed) {
  const uint64_t since_ns = tensorside_clock_ns_(CLOCK_REALTIME);
  const double started = tensorside_seconds_();
  double round_seconds = 0.0625, round_ends = round_seconds;

  for (;;) {
    const tensorside_status status = tensorside_try_all_(requests, count, since_ns, failed);
    const double waited = tensorside_seconds_() - started;
    double pause = waited / 16;
    if (status != TENSORSIDE_BUSY || (timeout >= 0 && waited >= timeout)) {
      tensorside_leave_turnstiles_(requests, count, since_ns);
      return status;
    }
    if (count > 1 && waited > round_ends) {
      /* Someone may hold one of these buffers, and wait behind our claim on another. */
      tensorside_leave_turnstiles_(requests, count, since_ns);
      pause = TENSORSIDE_LIFTED_SECONDS_;
      if (round_seconds < 4) round_seconds *= 4;
      round_ends = waited + round_seconds;
    } else {
      tensorside_claim_turnstiles_(requests, count, since_ns);
      if (pause < TENSORSIDE_SHORTEST_PAUSE_) pause = TENSORSIDE_SHORTEST_PAUSE_;
      if (pause > TENSORSIDE_LONGEST_PAUSE_) pause = TENSORSIDE_LONGEST_PAUSE_;
    }
    tensorside_sleep_(pause);
  }
}

static inline tensorside_status tensorside_lock_all(const tensorside_request *requests,
                                                    size_t count, double timeout, size_t *failed) {
  tensorside_status status;
  size_t ignored;
  if (!failed) failed = &ignored;

  for (size_t i = 0; i < count; ++i) {
    if (tensorside_waits_for_itself_(requests, i)) {
      *failed = i;
      return TENSORSIDE_INVALID_REQUEST;
    }
    requests[i].buffer->contended = false;
  }
  status = tensorside_take_all_(requests, count, timeout, failed);
  if (status != TENSORSIDE_OK) return status;

  /* Only now, so that an input that cannot be read tears no output. */
  for (size_t i = 0; i < count; ++i)
    if (requests[i].access != TENSORSIDE_READ)
      __atomic_fetch_or(&requests[i].buffer->trailer->state, TENSORSIDE_WRITING_, __ATOMIC_SEQ_CST);
  __atomic_signal_fence(__ATOMIC_SEQ_CST); /* no store of an element may come before the flag */
  return TENSORSIDE_OK;
}

static inline tensorside_status tensorside_lock_read(tensorside_buffer *buffer, double timeout) {
  const tensorside_request request = {buffer, TENSORSIDE_READ};
  return tensorside_lock_all(&request, 1, timeout, NULL);
}

static inline tensorside_status tensorside_lock_write(tensorside_buffer *buffer, bool whole,
                                                      double timeout) {
  const tensorside_request request = {buffer, whole ? TENSORSIDE_WRITE_WHOLE : TENSORSIDE_WRITE};
  return tensorside_lock_all(&request, 1, timeout, NULL);
}

static inline uint64_t tensorside_commit(tensorside_buffer *buffer) {
  tensorside_trailer *trailer = buffer->trailer;
  uint64_t version;
  if (buffer->held != TENSORSIDE_WRITE && buffer->held != TENSORSIDE_WRITE_WHOLE) return 0;
  version = __atomic_add_fetch(&trailer->version, 1, __ATOMIC_SEQ_CST);
  __atomic_fetch_and(&trailer->state, ~(uint32_t)TENSORSIDE_WRITING_, __ATOMIC_SEQ_CST);
  tensorside_unlock(buffer);
  syscall(SYS_futex, &trailer->version, TENSORSIDE_FUTEX_WAKE_, INT_MAX, NULL); /* neighbours */
  futimens(buffer->fd, NULL);                                                   /* the service */
  return version;
}

static inline tensorside_status tensorside_wait(tensorside_buffer *buffer, uint64_t after_version,
                                                double timeout) {
  const size_t trailer_at = tensorside_trailer_offset_(buffer->size_bytes);
  const char *word = (const char *)buffer->trailer_page + trailer_at % tensorside_page_bytes_() +
                     offsetof(tensorside_trailer, version);
  const double deadline = tensorside_seconds_() + timeout;
  if (buffer->held) return TENSORSIDE_INVALID_REQUEST;

  for (;;) {
    const uint64_t version = tensorside_version(buffer);
    double left;
    struct timespec span;
    if (TENSORSIDE_LOAD_(buffer->trailer->state) & TENSORSIDE_DELETED_) return TENSORSIDE_NOT_FOUND;
    if (version > after_version) return TENSORSIDE_OK;
    left = timeout < 0 ? TENSORSIDE_RECHECK_SECONDS_ : deadline - tensorside_seconds_();
    if (!(left > 0)) return TENSORSIDE_TIMEOUT;
    if (left > TENSORSIDE_RECHECK_SECONDS_) left = TENSORSIDE_RECHECK_SECONDS_;
    span = tensorside_timespec_(left);
    if (syscall(SYS_futex, word, TENSORSIDE_FUTEX_WAIT_, (uint32_t)version, &span) != 0 &&
        errno != EAGAIN && errno != EINTR && errno != ETIMEDOUT)
      return TENSORSIDE_SYSTEM_ERROR;
  }
}

static inline const char *tensorside_code(tensorside_status status) {
  switch (status) {
    case TENSORSIDE_OK: return "ok";
    case TENSORSIDE_BUSY: return "busy";
    case TENSORSIDE_TIMEOUT: return "timeout";
    case TENSORSIDE_NOT_FOUND: return "not_found";
    case TENSORSIDE_NOT_LOADED: return "not_loaded";
    case TENSORSIDE_TORN: return "torn";
    case TENSORSIDE_DAMAGED: return "damaged";
    case TENSORSIDE_INVALID_REQUEST: return "invalid_request";
    case TENSORSIDE_SYSTEM_ERROR: break;
  }
  return "system_error";
}

#endif
