/* Preloaded into a test's process, this asks `io_hook` before every call that changes a file,
 * SQLite's own included. The hook answers 0, or the errno with which the call is to fail. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

int (*io_hook)(const char *call, int fd);

static int verdict(const char *call, int fd) {
    static int asking; /* the hook's own calls pass */
    if (!io_hook || asking) return 0;
    asking = 1;
    int error = io_hook(call, fd);
    asking = 0;
    return error;
}

#define REAL(call) ((__typeof__(&call))dlsym(RTLD_NEXT, #call))
#define HOOKED(call, fd, ...) \
    int error = verdict(#call, fd); \
    return error ? (errno = error, -1) : REAL(call)(__VA_ARGS__)

int fsync(int fd) { HOOKED(fsync, fd, fd); }
int fdatasync(int fd) { HOOKED(fdatasync, fd, fd); }
int ftruncate64(int fd, off64_t size) { HOOKED(ftruncate64, fd, fd, size); }
int link(const char *from, const char *to) { HOOKED(link, -1, from, to); }
int unlink(const char *path) { HOOKED(unlink, -1, path); }

ssize_t pwrite64(int fd, const void *data, size_t count, off64_t offset) {
    HOOKED(pwrite64, fd, fd, data, count, offset);
}

int posix_fallocate64(int fd, off64_t offset, off64_t count) {
    int error = verdict("posix_fallocate64", fd);
    return error ? error : REAL(posix_fallocate64)(fd, offset, count);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!(flags & O_CREAT)) return REAL(open64)(path, flags);
    HOOKED(open64, -1, path, flags, mode);
}
