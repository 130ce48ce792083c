// Steps that tell a mount from a later one at the same place, with no look at the mount table.

#include <array>

#include "base/syscalls.h"
#include "steps/batch.h"

namespace mw {
namespace {

// A file handle holds the inode's generation, which tmpfs draws at random. Making one asks no
// server. Empty for a filesystem that has no handles.
std::string fileHandleOf(int directory, const char* name) {
  constexpr unsigned kMaxBytes = 128;
  alignas(file_handle) std::array<char, sizeof(file_handle) + kMaxBytes> buffer{};
  auto* handle = reinterpret_cast<file_handle*>(buffer.data());
  handle->handle_bytes = kMaxBytes;
  int mountId = 0;
  if (name_to_handle_at(directory, name, handle, &mountId, AT_EMPTY_PATH) < 0) return {};
  std::string text;
  for (unsigned i = 0; i < handle->handle_bytes; i++) {
    const auto byte = static_cast<unsigned char>(buffer.at(sizeof(file_handle) + i));
    text += static_cast<char>('a' + byte / 16);
    text += static_cast<char>('a' + byte % 16);
  }
  return text;
}

// Of what is on top at `path`, or of the current place if that is empty.
class Identity {
 public:
  Identity(const Place& from, const std::string& path) {
    if (path.empty()) {
      read(from.fd(), "", from.path);
    } else {
      const Entry entry(from, path);
      read(entry.directory(), entry.name.c_str(), entry.path);
    }
  }

  struct statx status {};
  std::string text;
  bool hasHandle = false;

 private:
  void read(int directory, const char* name, const std::string& shown) {
    check(statAt(directory, name, AT_SYMLINK_NOFOLLOW, STATX_INO, status), "statx", shown);
    const std::string handle = fileHandleOf(directory, name);
    hasHandle = !handle.empty();
    text = std::to_string(mountIdOf(status)) + ' ' + std::to_string(status.stx_dev_major) + ':' +
           std::to_string(status.stx_dev_minor) + ' ' +
           (hasHandle ? handle : std::to_string(status.stx_ino));
  }
};

// (path)
Value identify(Cursor& cursor, const Arguments& arguments) {
  Identity identity(cursor.here, arguments[0].text());
  return Value::Record{
      {"identity", std::move(identity.text)},
      {"mountId", mountIdOf(identity.status)},
      {"isMountPoint", isMountRoot(identity.status)},
      {"hasHandle", identity.hasHandle},
      {"hasAttributes", (identity.status.stx_attributes_mask & STATX_ATTR_IMMUTABLE) != 0}};
}

// (identity, path)
Value expectIdentity(Cursor& cursor, const Arguments& arguments) {
  const std::string& path = arguments[1].text();
  if (Identity(cursor.here, path).text != arguments[0].text()) {
    throw SysError(EXDEV, "statx", cursor.here.pathOf(path), "the mount there has changed");
  }
  return true;
}

const StepTable steps{{"identify", identify}, {"expectIdentity", expectIdentity}};

}  // namespace
}  // namespace mw
