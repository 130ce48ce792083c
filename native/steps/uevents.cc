// The kernel's own announcements of devices, which need no udev.

#include <linux/netlink.h>
#include <sys/socket.h>

#include <array>

#include "steps/batch.h"

namespace mw {
namespace {

Value openUevents(Cursor& /*unused*/, const Arguments& /*unused*/) {
  constexpr int kType = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  Fd fd(check(socket(AF_NETLINK, kType, NETLINK_KOBJECT_UEVENT), "socket"));
  sockaddr_nl address{};
  address.nl_family = AF_NETLINK;
  address.nl_groups = 1;  // The kernel's. udev repeats them on group 2.
  check(bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  return Handle(std::make_shared<Fd>(std::move(fd)));
}

// (handle): the waiting messages, with a null wherever some were lost.
Value readUevents(Cursor& /*unused*/, const Arguments& arguments) {
  Value::List messages;
  std::array<char, 8192> buffer;
  for (;;) {
    const ssize_t size = recv(arguments[0].handle()->get(), buffer.data(), buffer.size(), 0);
    if (size >= 0) {
      messages.emplace_back(Value::Bytes{{buffer.data(), static_cast<size_t>(size)}});
    } else if (errno == ENOBUFS) {
      messages.emplace_back();
    } else if (errno == EAGAIN) {
      return messages;
    } else if (errno != EINTR) {
      fail("recv");
    }
  }
}

const StepTable steps{{"openUevents", openUevents}, {"readUevents", readUevents}};

}  // namespace
}  // namespace mw
