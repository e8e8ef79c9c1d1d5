// Preloaded into a worker and the commands that it runs, to log the files that native code opens or
// misses. Each record is open's flags in decimal, a space and an absolute path, ended by a zero
// byte. It does nothing unless RIDGEPOINT_OPEN_LOG names the log.
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>  // Unlike <fcntl.h>, it declares none of the functions below.
#include <linux/limits.h>
#include <stdarg.h>
#include <sys/syscall.h>

extern "C" {

char* getenv(const char*);
int snprintf(char*, size_t, const char*, ...);
long syscall(long, ...);

void ridgepoint_open_log(int folder, const char* path, int flags) {
  const char* const log = getenv("RIDGEPOINT_OPEN_LOG");
  if (!log || !path) return;
  const int error = errno;
  char base[PATH_MAX] = "", link[32], record[2 * PATH_MAX];
  if (path[0] != '/') {
    snprintf(link, sizeof link, folder == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", folder);
    syscall(SYS_readlinkat, AT_FDCWD, link, base, sizeof base - 1);
  }
  const size_t length =
      snprintf(record, sizeof record, "%d %s/%s", flags, base, path + (*path == '/'));
  const long file = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file >= 0 && length < sizeof record) syscall(SYS_write, file, record, length + 1);
  if (file >= 0) syscall(SYS_close, file);
  errno = error;
}

#define REAL(NAME) reinterpret_cast<decltype(&NAME)>(dlsym(RTLD_NEXT, #NAME))
#define MODE_AFTER(FLAGS)             \
  va_list rest;                       \
  va_start(rest, FLAGS);              \
  const int mode = va_arg(rest, int); \
  va_end(rest);

#define OPEN(NAME)                              \
  int NAME(const char* path, int flags, ...) {  \
    MODE_AFTER(flags)                           \
    ridgepoint_open_log(AT_FDCWD, path, flags); \
    return REAL(NAME)(path, flags, mode);       \
  }
#define OPEN_AT(NAME)                                      \
  int NAME(int folder, const char* path, int flags, ...) { \
    MODE_AFTER(flags)                                      \
    ridgepoint_open_log(folder, path, flags);              \
    return REAL(NAME)(folder, path, flags, mode);          \
  }
#define OPEN_STREAM(NAME)                                                      \
  void* NAME(const char* path, const char* mode) {                             \
    ridgepoint_open_log(AT_FDCWD, path, mode[0] == 'r' ? O_RDONLY : O_WRONLY); \
    return REAL(NAME)(path, mode);                                             \
  }
// A job may do something else once a file that it looked for is there.
#define LOOK_FOR(NAME, SECOND)                                                    \
  int NAME(const char* path, SECOND second) {                                     \
    const int result = REAL(NAME)(path, second);                                  \
    if (result && errno == ENOENT) ridgepoint_open_log(AT_FDCWD, path, O_RDONLY); \
    return result;                                                                \
  }

OPEN(open)
OPEN(open64)
OPEN(__open_2)
OPEN(__open64_2)
OPEN_AT(openat)
OPEN_AT(openat64)
OPEN_STREAM(fopen)
OPEN_STREAM(fopen64)
LOOK_FOR(stat, void*)
LOOK_FOR(stat64, void*)
LOOK_FOR(access, int)

void* opendir(const char* path) {
  ridgepoint_open_log(AT_FDCWD, path, O_DIRECTORY);
  return REAL(opendir)(path);
}
}
