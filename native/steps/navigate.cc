// Steps that move the cursor.

#include <sys/file.h>

#include <climits>

#include "base/syscalls.h"
#include "steps/batch.h"

namespace mw {
namespace {

void moveTo(Cursor& cursor, Fd fd, std::string path) {
  if (!fd) fail("openat2", path);
  cursor.here = {std::make_shared<Fd>(std::move(fd)), std::move(path)};
}

// (handle, path)
Value start(Cursor& cursor, const Arguments& arguments) {
  cursor.here = {arguments[0].handle(), arguments[1].text()};
  return {};
}

// (path): any file by its full path, through symlinks and mounts.
Value open(Cursor& cursor, const Arguments& arguments) {
  std::string path = arguments[0].text();
  Fd fd = openAt(AT_FDCWD, path.c_str(), O_PATH);
  moveTo(cursor, std::move(fd), std::move(path));
  return {};
}

void makeAndOpen(Cursor& cursor, const std::string& name, mode_t mode, uint64_t resolve) {
  std::string path = cursor.here.pathOf(name);
  const bool isNew = mkdirat(cursor.here.fd(), name.c_str(), mode) == 0;
  if (!isNew && errno != EEXIST) fail("mkdir", path);
  Fd fd = openAt(cursor.here.fd(), name.c_str(), O_PATH | O_DIRECTORY,
                 isNew ? kBeneathOnOneMount : resolve);
  moveTo(cursor, std::move(fd), std::move(path));
  // mkdir applies the umask and drops setgid.
  if (isNew) check(changeMode(cursor.here.fd(), mode), "chmod", cursor.here.path);
}

// (relative path, crossMounts, mode | null): never through a symlink. With a mode, missing
// directories are made.
Value enter(Cursor& cursor, const Arguments& arguments) {
  const std::string& path = arguments[0].text();
  const uint64_t resolve = arguments[1].flag() ? kBeneath : kBeneathOnOneMount;
  const auto mode = arguments[2].optionalInteger<mode_t>();
  if (path.empty()) return {};
  if (path.size() < PATH_MAX) {
    std::string shown = cursor.here.pathOf(path);
    Fd fd = openAt(cursor.here.fd(), path.c_str(), O_PATH, resolve);
    if (fd || errno != ENOENT || !mode) {
      moveTo(cursor, std::move(fd), std::move(shown));
      return {};
    }
  }
  for (size_t from = 0; from < path.size();) {
    const size_t end = std::min(path.find('/', from), path.size());
    const std::string name = path.substr(from, end - from);
    from = end + 1;
    std::string shown = cursor.here.pathOf(name);
    Fd fd = openAt(cursor.here.fd(), name.c_str(), O_PATH, resolve);
    if (!fd && errno == ENOENT && mode) {
      makeAndOpen(cursor, name, *mode, resolve);
    } else {
      moveTo(cursor, std::move(fd), std::move(shown));
    }
  }
  return {};
}

Value hold(Cursor& cursor, const Arguments& /*unused*/) {
  cursor.held = cursor.here;
  return {};
}

Value keep(Cursor& cursor, const Arguments& /*unused*/) { return cursor.here.handle; }

// (name): takes the file's lock, for as long as the returned handle is open.
Value lock(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  Fd fd = openAt(entry.directory(), entry.name.c_str(), O_RDWR | O_CREAT, kBeneathOnOneMount, 0600);
  if (!fd) fail("openat2", entry.path);
  check(flock(fd.get(), LOCK_EX | LOCK_NB), "flock", entry.path);
  return Handle(std::make_shared<Fd>(std::move(fd)));
}

const StepTable steps{{"start", start}, {"open", open}, {"enter", enter},
                      {"hold", hold},   {"keep", keep}, {"lock", lock}};

}  // namespace
}  // namespace mw
