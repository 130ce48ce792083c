// The recursive change of group and mode.

#include "base/syscalls.h"
#include "steps/tree_walk.h"

namespace mw {
namespace {

class Regrouping : public TreeWalk {
 public:
  // A pod waits for this walk, so it may take a second core.
  Regrouping(Progress& progress, gid_t gid, mode_t fileBits, mode_t directoryBits)
      : TreeWalk(progress, true), gid_(gid), fileBits_(fileBits), directoryBits_(directoryBits) {}

  // Returns the call that failed, or null.
  const char* regroup(int fd, const struct statx& status) const {
    const bool needsGroup = status.stx_gid != gid_;
    if (needsGroup && fchownat(fd, "", -1, gid_, AT_EMPTY_PATH) < 0) return "chown";
    if (S_ISLNK(status.stx_mode)) return nullptr;
    const mode_t before = status.stx_mode & ALLPERMS;
    const mode_t after = before | (S_ISDIR(status.stx_mode) ? directoryBits_ : fileBits_);
    // chown clears setuid and setgid.
    const bool lostBits = needsGroup && (before & (S_ISUID | S_ISGID)) != 0;
    return (after != before || lostBits) && changeMode(fd, after) < 0 ? "chmod" : nullptr;
  }

  static int stat(int fd, struct statx& status) {
    return statAt(fd, "", 0, STATX_TYPE | STATX_MODE | STATX_GID | STATX_NLINK, status);
  }

 private:
  // By descriptor, since a name can become a symlink or a mount between a look and a change.
  bool visitFile(int parent, const char* name) override {
    const Fd fd = openAt(parent, name, O_PATH | O_NOFOLLOW, kBeneathOnOneMount);
    struct statx status;
    if (!fd || stat(fd.get(), status) < 0) {
      if (errno != ENOENT && errno != EXDEV) noteFailure(errno, "openat2", name);
      return true;
    }
    if (S_ISDIR(status.stx_mode)) return false;
    const char* failed = status.stx_nlink > 1 ? regroupLinked(fd.get()) : regroup(fd.get(), status);
    if (failed != nullptr) noteFailure(errno, failed, name);
    return true;
  }

  // The other thread may be at another hard link to this file, between the chown that clears setuid
  // and the chmod that restores it. A mode read at that moment would lose the bit for good.
  const char* regroupLinked(int fd) {
    const std::lock_guard lock(linkedMutex_);
    struct statx status;
    return stat(fd, status) < 0 ? "statx" : regroup(fd, status);
  }

  bool visitDirectory(int /*parent*/, const char* name, int directory) override {
    struct statx status;
    const char* failed = stat(directory, status) < 0 ? "statx" : regroup(directory, status);
    if (failed != nullptr) noteFailure(errno, failed, name);
    return true;
  }

  void visitMount(const char* /*name*/) override {}

  gid_t gid_;
  mode_t fileBits_;
  mode_t directoryBits_;
  std::mutex linkedMutex_;
};

// (gid, bits to add to files, bits to add to directories). The current directory changes last,
// and only if all below it did, so its state tells whether a walk ever finished.
Value regroupTree(Cursor& cursor, const Arguments& arguments) {
  Regrouping regrouping(cursor.progress, arguments[0].integer<gid_t>(),
                        arguments[1].integer<mode_t>(), arguments[2].integer<mode_t>());
  regrouping.walk(cursor.here);
  struct statx status;
  check(Regrouping::stat(cursor.here.fd(), status), "statx", cursor.here.path);
  if (const char* failed = regrouping.regroup(cursor.here.fd(), status)) {
    fail(failed, cursor.here.path);
  }
  return true;
}

const StepTable steps{{"regroupTree", regroupTree}};

}  // namespace
}  // namespace mw
