// Steps on single files and directories. None follows a symlink or crosses a mount.

#include <cstdio>

#include "base/directory_reader.h"
#include "base/syscalls.h"
#include "steps/batch.h"

namespace mw {
namespace {

constexpr auto kUnchanged = static_cast<uid_t>(-1);

Fd openBeneath(const Place& from, const std::string& path, int flags, mode_t mode = 0) {
  const std::string shown = from.pathOf(path);
  Fd fd = openAt(from.fd(), path.empty() ? "." : path.c_str(), flags, kBeneathOnOneMount, mode);
  if (!fd) fail("openat2", shown);
  return fd;
}

// Takes (mode, uid, gid) from `first` on, each possibly null. chown goes first: it clears setgid.
void setAttributes(int fd, const Arguments& arguments, size_t first, const std::string& shown) {
  const auto mode = arguments[first].optionalInteger<mode_t>();
  const auto uid = arguments[first + 1].optionalInteger<uid_t>();
  const auto gid = arguments[first + 2].optionalInteger<gid_t>();
  if (uid || gid) {
    check(fchownat(fd, "", uid.value_or(kUnchanged), gid.value_or(kUnchanged), AT_EMPTY_PATH),
          "chown", shown);
  }
  if (mode) check(changeMode(fd, *mode), "chmod", shown);
}

// (mode, uid, gid) of the current directory.
Value change(Cursor& cursor, const Arguments& arguments) {
  setAttributes(cursor.here.fd(), arguments, 0, cursor.here.path);
  return {};
}

// (path, mode, uid, gid)
Value makeDirectory(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  check(mkdirat(entry.directory(), entry.name.c_str(), 0700), "mkdir", entry.path);
  const Fd fd =
      openAt(entry.directory(), entry.name.c_str(), O_PATH | O_DIRECTORY, kBeneathOnOneMount);
  if (!fd) fail("openat2", entry.path);
  setAttributes(fd.get(), arguments, 1, entry.path);
  return true;
}

// (path, bytes, durable, mode, uid, gid): always a new file, so never someone's hard link.
Value writeFile(Cursor& cursor, const Arguments& arguments) {
  const std::string shown = cursor.here.pathOf(arguments[0].text());
  const Fd fd = openBeneath(cursor.here, arguments[0].text(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  writeAll(fd.get(), arguments[1].bytes(), shown);
  setAttributes(fd.get(), arguments, 3, shown);
  if (arguments[2].flag()) check(fsync(fd.get()), "fsync", shown);
  return true;
}

// (path, limit)
Value readFile(Cursor& cursor, const Arguments& arguments) {
  const std::string shown = cursor.here.pathOf(arguments[0].text());
  // Opening a planted FIFO would block, and opening a device can act on it. So look first.
  const Fd found = openBeneath(cursor.here, arguments[0].text(), O_PATH);
  struct statx status;
  check(statAt(found.get(), "", 0, STATX_TYPE, status), "statx", shown);
  if (!S_ISREG(status.stx_mode)) throw SysError(EINVAL, "read", shown, "not a regular file");
  const Fd fd = openAt(procDirectory(), procLinkOf(found.get()).c_str(), O_RDONLY);
  if (!fd) fail("openat2", shown);
  return Value::Bytes{readToEnd(fd.get(), shown, arguments[1].integer<size_t>())};
}

// (path, target, gid | null)
Value makeLink(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  check(symlinkat(arguments[1].text().c_str(), entry.directory(), entry.name.c_str()), "symlink",
        entry.path);
  if (const auto gid = arguments[2].optionalInteger<gid_t>()) {
    const Fd link =
        openAt(entry.directory(), entry.name.c_str(), O_PATH | O_NOFOLLOW, kBeneathOnOneMount);
    if (!link) fail("openat2", entry.path);
    check(fchownat(link.get(), "", kUnchanged, *gid, AT_EMPTY_PATH), "chown", entry.path);
  }
  return true;
}

// (path)
Value linkTarget(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  return readLink(entry.directory(), entry.name.c_str(), entry.path);
}

// (from, to, fromHeld)
Value rename(Cursor& cursor, const Arguments& arguments) {
  const Entry from(arguments[2].flag() ? cursor.held : cursor.here, arguments[0].text());
  const Entry to(cursor.here, arguments[1].text());
  check(renameat(from.directory(), from.name.c_str(), to.directory(), to.name.c_str()), "rename",
        from.path);
  return true;
}

// (path)
Value unlink(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  check(unlinkat(entry.directory(), entry.name.c_str(), 0), "unlink", entry.path);
  return true;
}

// (path): an empty directory or an empty regular file, which is all that a mount point need be.
Value removeEmpty(Cursor& cursor, const Arguments& arguments) {
  const Entry entry(cursor.here, arguments[0].text());
  if (unlinkat(entry.directory(), entry.name.c_str(), AT_REMOVEDIR) == 0) return true;
  if (errno != ENOTDIR) fail("rmdir", entry.path);
  struct statx status;
  check(statAt(entry.directory(), entry.name.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_SIZE,
               status),
        "statx", entry.path);
  if (isMountRoot(status)) throw SysError(EBUSY, "unlink", entry.path);
  if (!S_ISREG(status.stx_mode) || status.stx_size > 0) {
    throw SysError(ENOTEMPTY, "unlink", entry.path, "not an empty file or directory");
  }
  check(unlinkat(entry.directory(), entry.name.c_str(), 0), "unlink", entry.path);
  return true;
}

// (path, limit): stops soon after `limit` names.
Value list(Cursor& cursor, const Arguments& arguments) {
  const std::string shown = cursor.here.pathOf(arguments[0].text());
  const Fd fd = openBeneath(cursor.here, arguments[0].text(), O_RDONLY | O_DIRECTORY);
  const auto limit = arguments[1].integer<size_t>();
  Value::List names;
  const auto add = [&](const dirent64& entry) { names.emplace_back(std::string(entry.d_name)); };
  while (names.size() < limit && check(readEntries(fd.get(), add), "getdents", shown) > 0) {
  }
  return names;
}

// (path): makes a directory's entries durable.
Value sync(Cursor& cursor, const Arguments& arguments) {
  const std::string shown = cursor.here.pathOf(arguments[0].text());
  const Fd fd = openBeneath(cursor.here, arguments[0].text(), O_RDONLY | O_DIRECTORY);
  check(fsync(fd.get()), "fsync", shown);
  return true;
}

const StepTable steps{{"change", change},
                      {"makeDirectory", makeDirectory},
                      {"writeFile", writeFile},
                      {"readFile", readFile},
                      {"makeLink", makeLink},
                      {"linkTarget", linkTarget},
                      {"rename", rename},
                      {"unlink", unlink},
                      {"removeEmpty", removeEmpty},
                      {"list", list},
                      {"sync", sync}};

}  // namespace
}  // namespace mw
