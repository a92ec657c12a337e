/* Stands in for a network drive without a lock service: under $NO_LOCKS_UNDER, flock fails. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int fd, int operation) {
    const char *root = getenv("NO_LOCKS_UNDER");
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (root && readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, root, strlen(root))) {
        errno = ENOLCK;
        return -1;
    }
    return syscall(SYS_flock, fd, operation);
}
