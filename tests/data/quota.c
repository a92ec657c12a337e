/* Stands in for a used-up disk quota, which takes root and a prepared file system to get.
 *
 * While the file $QUOTA_FLAG exists, whatever would take space under $QUOTA_ROOT fails with EDQUOT.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int refuses(const char *path) {
    const char *root = getenv("QUOTA_ROOT"), *flag = getenv("QUOTA_FLAG");
    if (!root || !flag || strncmp(path, root, strlen(root)) || access(flag, F_OK)) return 0;
    errno = EDQUOT;
    return 1;
}

static int refuses_file(int fd) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && refuses(path);
}

ssize_t write(int fd, const void *data, size_t size) {
    return refuses_file(fd) ? -1 : REAL(write)(fd, data, size);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    return refuses_file(fd) ? -1 : REAL(pwrite64)(fd, data, size, at);
}

int mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) && refuses(path) ? -1 : REAL(mkdir)(path, mode);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    if ((flags & O_CREAT) && access(path, F_OK) && refuses(path)) return -1;
    return REAL(open64)(path, flags, mode);
}
