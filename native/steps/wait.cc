// Waiting for a descriptor to have news.

#include <fcntl.h>
#include <poll.h>

#include <array>

#include "steps/batch.h"

namespace mw {
namespace {

// Closing `trigger` ends every wait on `wire`. So does the end of the Worker that owns it.
Value openTripwire(Cursor& /*unused*/, const Arguments& /*unused*/) {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  return Value::Record{{"wire", Handle(std::make_shared<Fd>(ends[0]))},
                       {"trigger", Handle(std::make_shared<Fd>(ends[1]))}};
}

// (handle, priority, wire): false once tripped. `priority` waits for POLLPRI instead of for data.
Value awaitNews(Cursor& /*unused*/, const Arguments& arguments) {
  const short events = arguments[1].flag() ? POLLPRI : POLLIN;
  std::array<pollfd, 2> watched{
      {{arguments[0].handle()->get(), events, 0}, {arguments[2].handle()->get(), POLLIN, 0}}};
  while (poll(watched.data(), watched.size(), -1) < 0) {
    if (errno != EINTR) fail("poll");
  }
  return watched[1].revents == 0;
}

const StepTable steps{{"openTripwire", openTripwire}, {"awaitNews", awaitNews}};

}  // namespace
}  // namespace mw
