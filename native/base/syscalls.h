#pragma once

// Thin wrappers. Those that return an Fd or an int report failure through errno.

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/kernel.h"

namespace mw {

constexpr uint64_t kBeneath = kernel::kResolveBeneath | kernel::kResolveNoSymlinks;
constexpr uint64_t kBeneathOnOneMount = kBeneath | kernel::kResolveNoXdev;

// openat2, always close-on-exec.
Fd openAt(int directory, const char* path, int flags, uint64_t resolve = 0, mode_t mode = 0);

// statx from what the kernel has cached: it asks no server and triggers no automount. An empty
// path means `directory` itself. The mount id and the mount-root attribute need no mask, and
// with none FUSE answers even a user that it would otherwise refuse.
int statAt(int directory, const char* path, int flags, unsigned mask, struct statx& out);

inline bool isMountRoot(const struct statx& status) {
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

// This process's /proc, opened before any thread joined a namespace that may have another.
int procDirectory();
// The magic link of one of the calling thread's descriptors, relative to procDirectory().
std::string procLinkOf(int fd);

// chmod for an O_PATH descriptor, which fchmod refuses.
int changeMode(int fd, mode_t mode);

// These throw.
std::string readLink(int directory, const char* name, std::string_view shownAs);
std::string readToEnd(int fd, std::string_view shownAs, size_t limit = SIZE_MAX);
void writeAll(int fd, std::string_view bytes, std::string_view shownAs);

}  // namespace mw
