// The recursive delete.

#include "base/syscalls.h"
#include "steps/tree_walk.h"

namespace mw {
namespace {

constexpr const char* kMetMount = "a mount is there, and nothing is deleted through a mount";
constexpr int kMaxPasses = 32;

class Removal : public TreeWalk {
 public:
  using TreeWalk::TreeWalk;

 private:
  bool visitFile(int parent, const char* name) override {
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT) return true;
    if (errno == EISDIR) return false;
    noteRefusal("unlink", name);
    return true;
  }

  bool visitDirectory(int parent, const char* name, int /*directory*/) override {
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT) return true;
    // After a failure it is no surprise that a directory is not empty, so don't walk it again.
    if (errno == ENOTEMPTY || errno == ENOTDIR) return hasFailed();
    noteRefusal("rmdir", name);
    return true;
  }

  void visitMount(const char* name) override { noteFailure(EXDEV, "rmdir", name, kMetMount); }

  void noteRefusal(const char* syscall, const char* name) {
    if (errno == EBUSY) {
      noteFailure(EXDEV, syscall, name, kMetMount);
    } else {
      noteFailure(errno, syscall, name);
    }
  }
};

// (path): a missing one is success, and a symlink is itself removed.
Value removeTree(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  const char* name = entry.name.c_str();
  for (int pass = 0; pass < kMaxPasses; pass++) {
    Fd fd = openAt(entry.directory(), name, O_PATH | O_DIRECTORY, kBeneathOnOneMount);
    const bool isDirectory = static_cast<bool>(fd);
    if (isDirectory) {
      Removal(cursor.progress).walk({std::make_shared<Fd>(std::move(fd)), entry.path});
    } else if (errno != ENOTDIR && errno != ELOOP) {
      break;
    }
    if (unlinkat(entry.directory(), name, isDirectory ? AT_REMOVEDIR : 0) == 0) return true;
    // A file has replaced the directory. Callers would take ENOTDIR for "already gone".
    if (errno == ENOTDIR && isDirectory) errno = EAGAIN;
    if (errno != ENOTEMPTY && errno != EAGAIN && errno != EISDIR) break;
  }
  if (errno == ENOENT) return true;
  if (errno == EXDEV || errno == EBUSY) throw SysError(EXDEV, "rmdir", entry.path, kMetMount);
  fail("rmdir", entry.path);
}

// Everything below the current directory.
Value removeContents(Cursor& cursor, const Arguments& /*unused*/) {
  Removal(cursor.progress).walk(cursor.here);
  return true;
}

const StepTable steps{{"removeTree", removeTree}, {"removeContents", removeContents}};

}  // namespace
}  // namespace mw
