#include "base/syscalls.h"

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "base/features.h"
#include "threads/child.h"

namespace mw {
namespace {

bool onlyDescends(std::string_view path) {
  return !path.starts_with('/') && path != ".." && !path.starts_with("../") &&
         !path.ends_with("/..") && path.find("/../") == std::string_view::npos;
}

// RESOLVE_BENEATH also gives EXDEV when what it has found is renamed away before the lookup ends.
// Callers take EXDEV to mean a mount, so look again without that flag, where it means only that.
bool hasLostToRename(int directory, const char* path, uint64_t resolve) {
  if ((resolve & kBeneath) != kBeneath || !onlyDescends(path)) return false;
  const kernel::OpenHow how{O_PATH | O_CLOEXEC, 0, resolve & ~kernel::kResolveBeneath};
  const Fd fd(static_cast<int>(syscall(kernel::kOpenat2, directory, path, &how, sizeof how)));
  return fd || errno != EXDEV;
}

}  // namespace

void unmaskFilter(long number) {
  if (errno != EPERM) return;
  const bool isFiltered = syscall(number, -1L, -1L, -1L, -1L, -1L) < 0 && errno == EPERM;
  errno = isFiltered ? ENOSYS : EPERM;
}

Fd openAt(int directory, const char* path, int flags, uint64_t resolve, mode_t mode) {
  const kernel::OpenHow how{static_cast<uint64_t>(flags | O_CLOEXEC), mode, resolve};
  const Interruptible scope;
  // RESOLVE_BENEATH gives EAGAIN when a rename or mount anywhere races a "..".
  const int attempts = (resolve & kernel::kResolveCached) != 0 ? 1 : 128;
  long fd = -1;
  for (int i = 0; i < attempts; i++) {
    fd = newerCall(kernel::kOpenat2, directory, path, &how, sizeof how);
    if (fd < 0 && errno == EXDEV && hasLostToRename(directory, path, resolve)) errno = EAGAIN;
    if (fd >= 0 || errno != EAGAIN) break;
  }
  return Fd(static_cast<int>(fd));
}

int statAt(int directory, const char* path, int flags, unsigned mask, struct statx& out) {
  if (*path == '\0') flags |= AT_EMPTY_PATH;
  const Interruptible scope;
  if (statx(directory, path, flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, mask, &out) < 0) {
    return -1;
  }
  if ((out.stx_attributes_mask & kernel::kStatxMountRoot) != 0) return 0;
  // Before Linux 5.8 the attribute reads as unset, which would mean "not mounted".
  errno = ENOSYS;
  return -1;
}

int procDirectory() {
  // Never closed: detached threads may use it while the process exits.
  static const int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
  return proc;
}

std::string procLinkOf(int fd) { return "thread-self/fd/" + std::to_string(fd); }

int changeMode(int fd, mode_t mode) {
  if (!isWithheld("fchmodat2")) {
    if (newerCall(kernel::kFchmodat2, fd, "", mode, AT_EMPTY_PATH) == 0) return 0;
    if (errno != ENOSYS) return -1;
  }
  return fchmodat(procDirectory(), procLinkOf(fd).c_str(), mode, 0);
}

std::string readLink(int directory, const char* name, std::string_view shownAs) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlinkat(directory, name, target.data(), target.size());
  return {target.data(), static_cast<size_t>(check(size, "readlink", shownAs))};
}

std::string readToEnd(int fd, std::string_view shownAs, size_t limit) {
  std::string content;
  std::array<char, 32768> chunk;
  while (const ssize_t size = check(read(fd, chunk.data(), chunk.size()), "read", shownAs)) {
    content.append(chunk.data(), size);
    if (content.size() > limit) throw SysError(EFBIG, "read", shownAs);
  }
  return content;
}

void writeAll(int fd, std::string_view bytes, std::string_view shownAs) {
  while (!bytes.empty()) {
    bytes.remove_prefix(check(write(fd, bytes.data(), bytes.size()), "write", shownAs));
  }
}

}  // namespace mw
