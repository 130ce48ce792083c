#pragma once

#include <cerrno>
#include <exception>
#include <string>
#include <string_view>

namespace mw {

// A failed call, as data. TypeScript words the message.
struct SysError : std::exception {
  SysError(int errorCode, const char* call, std::string_view where = {}, std::string_view why = {})
      : code(errorCode), syscall(call), path(where), detail(why) {}
  const char* what() const noexcept override { return syscall; }

  int code;
  const char* syscall;
  std::string path;
  std::string detail;
};

[[noreturn]] inline void fail(const char* syscall, std::string_view path = {}) {
  const int code = errno;
  throw SysError(code, syscall, path);
}

template <typename Result>
Result check(Result result, const char* syscall, std::string_view path = {}) {
  if (result < 0) fail(syscall, path);
  return result;
}

}  // namespace mw
