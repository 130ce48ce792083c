#pragma once

#include <dirent.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <string_view>

namespace mw {

// Calls visit(entry) for one bufferful of a directory, but for "." and "..".
// Returns 1 after a bufferful, 0 at the end, and -1 with errno.
template <typename Visit>
int readEntries(int directory, const Visit& visit) {
  alignas(dirent64) std::array<char, 32768> buffer;
  const long size = syscall(SYS_getdents64, directory, buffer.data(), buffer.size());
  for (long offset = 0; offset < size;) {
    const auto& entry = *reinterpret_cast<const dirent64*>(&buffer[offset]);
    offset += entry.d_reclen;
    const std::string_view name = entry.d_name;
    if (name != "." && name != "..") visit(entry);
  }
  return size > 0 ? 1 : static_cast<int>(size);
}

}  // namespace mw
