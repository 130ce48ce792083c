// A throwaway mount namespace, in which a mount can be uncovered with no effect on anyone else.

#include <sched.h>
#include <sys/mount.h>

#include <future>

#include "base/syscalls.h"
#include "steps/batch.h"

namespace mw {
namespace {

// The handle is all that keeps the copy, and so its filesystems, alive.
Value copyNamespace(Cursor& /*unused*/, const Arguments& /*unused*/) {
  // unshare moves the calling thread into the copy, so a throwaway thread calls it.
  auto copy = std::async(std::launch::async, [] {
    check(unshare(CLONE_NEWNS), "unshare");
    check(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount", "/");
    Fd fd = openAt(procDirectory(), "thread-self/ns/mnt", O_RDONLY);
    if (!fd) fail("openat2", "/proc/thread-self/ns/mnt");
    return fd;
  });
  return Handle(std::make_shared<Fd>(copy.get()));
}

const StepTable steps{{"copyNamespace", copyNamespace}};

}  // namespace
}  // namespace mw
