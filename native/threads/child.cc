#include "threads/child.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <exception>

#include "base/directory_reader.h"
#include "base/error.h"
#include "base/features.h"
#include "base/syscalls.h"
#include "table/statmount.h"

namespace mw {
namespace {

constexpr uint64_t kFuseMagic = 0x65735546;

struct Child {
  const std::vector<int>& keep;
  std::chrono::milliseconds deadline;
  const std::function<void()>& work;
  pid_t parent = getpid();
  std::exception_ptr error = nullptr;
  bool finished = false;
};

// The child borrows the thread-local storage of the thread that waits for it.
thread_local const Child* current = nullptr;

bool closeByRanges(const std::vector<int>& sortedKeep) {
  int next = 0;
  for (const int fd : sortedKeep) {
    if (fd > next && syscall(kernel::kCloseRange, next, fd - 1, 0) < 0) return false;
    next = fd + 1;
  }
  return syscall(kernel::kCloseRange, next, ~0U, 0) == 0;
}

void closeAllBut(const std::vector<int>& sortedKeep) {
  if (!isWithheld("close_range") && closeByRanges(sortedKeep)) return;
  const Fd open = openAt(procDirectory(), "thread-self/fd", O_RDONLY | O_DIRECTORY);
  const auto closeOne = [&](const dirent64& entry) {
    const auto fd = static_cast<int>(std::strtol(entry.d_name, nullptr, 10));
    if (fd != open.get() && !std::ranges::binary_search(sortedKeep, fd)) close(fd);
  };
  while (readEntries(open.get(), closeOne) > 0) {
  }
}

void armDeadline(std::chrono::milliseconds deadline) {
  static_cast<void>(signal(SIGALRM, SIG_DFL));
  const itimerval timer{{}, {deadline.count() / 1000, deadline.count() % 1000 * 1000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

void maskDeadline(int how) {
  if (current == nullptr || current->deadline.count() == 0) return;
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(how, &alarm, nullptr);
}

int childMain(void* argument) {
  auto& child = *static_cast<Child*>(argument);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != child.parent) return 0;
  prctl(PR_SET_NAME, "mountwarden-ask");
  closeAllBut(child.keep);
  if (child.deadline.count() > 0) armDeadline(child.deadline);
  try {
    child.work();
  } catch (...) {
    child.error = std::current_exception();
  }
  child.finished = true;
  return 0;
}

}  // namespace

void runInChild(std::vector<int> keep, std::chrono::milliseconds deadline,
                const std::function<void()>& work) {
  if (isInChild()) return work();
  keep.push_back(procDirectory());
  std::sort(keep.begin(), keep.end());
  Child child{keep, deadline, work};
  alignas(64) std::array<char, 256UL * 1024> stack;

  // No exit signal: the embedder's SIGCHLD handling never hears of this child.
  current = &child;
  const pid_t pid = clone(childMain, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &child);
  current = nullptr;
  check(pid, "clone");
  int status = 0;
  waitpid(pid, &status, __WALL);

  if (child.error) std::rethrow_exception(child.error);
  if (child.finished) return;
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
    throw SysError(ETIMEDOUT, "wait", {}, "the filesystem did not answer in time");
  }
  throw SysError(EINTR, "wait", {}, "the process that made the call was killed");
}

bool isInChild() { return current != nullptr; }

bool mayAskServer(const char* path) {
  if (isWithheld("resolve_cached")) return true;
  const Fd fd = openAt(AT_FDCWD, path, O_PATH, kernel::kResolveCached);
  if (!fd) return errno != ENOENT;
  struct statx status;
  if (statAt(fd.get(), "", 0, kernel::kStatxMountIdUnique, status) < 0) return true;
  if ((status.stx_mask & kernel::kStatxMountIdUnique) != 0) {
    if (const auto magic = filesystemMagicOf(status.stx_mnt_id)) return *magic == kFuseMagic;
  }
  // statfs would tell, but it asks the server. Filesystems with no disk have major 0.
  return status.stx_dev_major == 0;
}

Interruptible::Interruptible() { maskDeadline(SIG_UNBLOCK); }
Interruptible::~Interruptible() { maskDeadline(SIG_BLOCK); }

}  // namespace mw
