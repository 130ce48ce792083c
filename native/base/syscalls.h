#pragma once

// Thin wrappers. Those that return an Fd or an int report failure through errno.

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/kernel.h"

namespace mw {

constexpr uint64_t kBeneath = kernel::kResolveBeneath | kernel::kResolveNoSymlinks;
constexpr uint64_t kBeneathOnOneMount = kBeneath | kernel::kResolveNoXdev;

// Turns a seccomp filter's EPERM into ENOSYS. Docker's profile, and Podman's older ones, give EPERM
// for a call that they don't list, even with invalid arguments. The kernel itself would not.
void unmaskFilter(long number);

// A call that a kernel may lack or a seccomp filter may refuse. Either gives ENOSYS.
template <typename... Parameters>
long newerCall(long number, Parameters... parameters) {
  const long result = syscall(number, parameters...);
  if (result < 0) unmaskFilter(number);
  return result;
}

// openat2, always close-on-exec.
Fd openAt(int directory, const char* path, int flags, uint64_t resolve = 0, mode_t mode = 0);

// statx from what the kernel has cached: it asks no server and triggers no automount. An empty
// path means `directory` itself. The mount id and the mount-root attribute need no mask, and
// with an empty mask FUSE answers even a user that it would otherwise refuse.
int statAt(int directory, const char* path, int flags, unsigned mask, struct statx& out);

inline bool isMountRoot(const struct statx& status) {
  return (status.stx_attributes & kernel::kStatxMountRoot) != 0;
}

// Headers from before Linux 5.8 have padding where stx_mnt_id is.
inline uint64_t mountIdOf(const struct statx& status) {
  constexpr size_t kOffset = offsetof(struct statx, stx_dev_minor) + sizeof status.stx_dev_minor;
  uint64_t id = 0;
  std::memcpy(&id, reinterpret_cast<const char*>(&status) + kOffset, sizeof id);
  return id;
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
