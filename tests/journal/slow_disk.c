/* For LD_PRELOAD. While the file `hold` is in FOLDER, a sync of the journal waits, and makes `held`. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int when_let(long call, int descriptor) {
    char link[64], name[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, name, sizeof name - 1) > 0 && strstr(name, "journal.db") && !access(FOLDER "/hold", F_OK)) {
        close(creat(FOLDER "/held", 0600));
        while (!access(FOLDER "/hold", F_OK))
            usleep(2000);
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return when_let(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return when_let(SYS_fdatasync, descriptor); }
