// The floor: bare system calls, with no checks. It also builds the benchmarks' tables and trees.
// lib/peers.js describes the protocol.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) must((call), #call, path)

static long must(long result, const char* call, const char* path) {
  if (result < 0) err(1, "%s with %s", call, path);
  return result;
}

static long check(char* path) {
  struct statx status;
  MUST(statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status));
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

static long list(char* path) {
  static char buffer[1 << 16];
  const int fd = MUST(open("/proc/self/mountinfo", O_RDONLY));
  long lines = 0;
  for (long size; (size = MUST(read(fd, buffer, sizeof buffer))) > 0;) {
    for (char* at = buffer; (at = memchr(at, '\n', buffer + size - at)); at++) lines++;
  }
  close(fd);
  return lines;
}

static long mount_tmpfs(char* path) {
  MUST(mkdir(path, 0750));
  return MUST(mount("tmpfs", path, "tmpfs", 0, NULL));
}

static long unmount(char* path) { return MUST(umount2(path, UMOUNT_NOFOLLOW)); }

static long cleanup(char* path) {
  unmount(path);
  return MUST(rmdir(path));
}

// Takes "SOURCE\vTARGET".
static long bind(char* path) {
  const char* source = strsep(&path, "\v");
  return MUST(mount(source, path, NULL, MS_BIND, NULL));
}

// Makes a directory of a thousand empty files.
static long fill(char* path) {
  MUST(mkdir(path, 0755));
  const int directory = MUST(open(path, O_PATH));
  for (int i = 0; i < 1000; i++) {
    char name[16];
    snprintf(name, sizeof name, "file-%d", i);
    MUST(mknodat(directory, name, S_IFREG | 0644, 0));
  }
  return close(directory);
}

// Nests ten thousand directories, which no path could name.
static long nest(char* path) {
  MUST(chdir(path));
  for (int i = 0; i < 10000; i++) {
    MUST(mkdir("d", 0755));
    MUST(chdir("d"));
  }
  return MUST(chdir("/"));
}

typedef long (*Operation)(char*);

static Operation operation_named(const char* name) {
  static const struct {
    const char* name;
    Operation run;
  } all[] = {{"check", check},     {"list", list}, {"mount", mount_tmpfs}, {"unmount", unmount},
             {"cleanup", cleanup}, {"bind", bind}, {"fill", fill},         {"nest", nest}};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
    if (strcmp(all[i].name, name) == 0) return all[i].run;
  }
  errx(1, "unknown operation %s", name);
}

static long long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(void) {
  // A write in mid-turn would wake the reader, which would compete for the processor.
  static char output[1 << 22];
  setvbuf(stdout, output, _IOFBF, sizeof output);
  char* line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
    line[strcspn(line, "\n")] = '\0';
    char* rest = line;
    char* names = strsep(&rest, "\t");
    Operation operations[8];
    int count = 0;
    while (names && count < 8) operations[count++] = operation_named(strsep(&names, ","));
    while (rest) {
      char* path = strsep(&rest, "\t");
      for (int i = 0; i < count; i++) {
        const long long start = nanoseconds();
        const long answer = operations[i](path);
        printf("%lld %ld ", nanoseconds() - start, answer);
      }
    }
    putchar('\n');
    fflush(stdout);
  }
}
