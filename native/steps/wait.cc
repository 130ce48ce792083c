// Waiting for a descriptor to become readable.

#include <fcntl.h>
#include <poll.h>

#include <array>

#include "steps/batch.h"

namespace mw {
namespace {

// Closing `writeEnd` ends every wait on `readEnd`. So does the end of the Worker that owns it.
Value openStopPipe(Cursor& /*unused*/, const Arguments& /*unused*/) {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  return Value::Record{{"readEnd", Handle(std::make_shared<Fd>(ends[0]))},
                       {"writeEnd", Handle(std::make_shared<Fd>(ends[1]))}};
}

// (handle, priority, stop pipe): false once stopped. `priority` waits for POLLPRI, not for data.
Value awaitReadable(Cursor& /*unused*/, const Arguments& arguments) {
  const short events = arguments[1].flag() ? POLLPRI : POLLIN;
  std::array<pollfd, 2> watched{
      {{arguments[0].handle()->get(), events, 0}, {arguments[2].handle()->get(), POLLIN, 0}}};
  while (poll(watched.data(), watched.size(), -1) < 0) {
    if (errno != EINTR) fail("poll");
  }
  return watched[1].revents == 0;
}

const StepTable steps{{"openStopPipe", openStopPipe}, {"awaitReadable", awaitReadable}};

}  // namespace
}  // namespace mw
