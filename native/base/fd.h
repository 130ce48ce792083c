#pragma once

#include <unistd.h>

#include <cerrno>
#include <memory>
#include <utility>

namespace mw {

// An owned descriptor. An empty one is -1, which *at calls reject; it is never AT_FDCWD.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() {
    if (fd_ < 0) return;
    // A scope may end between a failed call and the code that reads its errno.
    const int saved = errno;
    ::close(fd_);
    errno = saved;
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Shared with the calls in flight, so closing it from JavaScript can't free a number in use.
using Handle = std::shared_ptr<const Fd>;

}  // namespace mw
