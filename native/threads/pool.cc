#include "threads/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <string>

namespace mw {
namespace {

using namespace std::chrono_literals;

// A caller that awaits one call usually makes the next at once. Waking a thread costs more than
// most calls do, so one thread stays up this long.
constexpr auto kSpin = 50us;
constexpr auto kIdleLife = 5s;
constexpr auto kStuckAfter = 2s;
constexpr auto kRetryAfter = 100ms;
// It also holds a child's stack, and the thread-local storage of every library in the process.
constexpr size_t kStackSize = 2UL * 1024 * 1024;

thread_local bool ownsWorkingDirectory = false;

int startThread(void* (*main)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackSize);
  // The mask is inherited. Signals are for Node's threads, and no call of ours sees EINTR.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, main, argument);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  return error;
}

}  // namespace

bool hasOwnWorkingDirectory() { return ownsWorkingDirectory; }

void Pool::submit(std::unique_ptr<Job> job) {
  Lock lock(mutex_);
  queue_.push_back(std::move(job));
  hasWork_ = true;
  summon(lock);
}

void Pool::retire() {
  const Lock lock(mutex_);
  isRetired_ = true;
  for (Sleeper* sleeper : sleepers_) sleeper->wake.notify_one();
}

Pool::Load Pool::load() {
  const Lock lock(mutex_);
  const auto cutoff = Clock::now() - kStuckAfter;
  const auto stuck = std::count_if(jobStarts_.begin(), jobStarts_.end(),
                                   [&](Clock::time_point start) { return start < cutoff; });
  return {threads_, static_cast<size_t>(stuck)};
}

template <void (Pool::*main)()>
int Pool::start() {
  auto self = std::make_unique<std::shared_ptr<Pool>>(shared_from_this());
  const auto enter = [](void* argument) -> void* {
    const std::unique_ptr<std::shared_ptr<Pool>> pool(
        static_cast<std::shared_ptr<Pool>*>(argument));
    pthread_setname_np(pthread_self(), "mountwarden");
    (pool->get()->*main)();
    return nullptr;
  };
  const int error = startThread(enter, self.get());
  if (error == 0) static_cast<void>(self.release());  // The thread owns it now.
  return error;
}

void Pool::summon(Lock& lock) {
  if (queue_.empty() || awakeIdle_ > 0) return;
  if (!sleepers_.empty()) {
    // The latest to sleep has the warmest cache, and the others can time out and end.
    Sleeper* sleeper = sleepers_.back();
    sleepers_.pop_back();
    awakeIdle_++;
    sleeper->woken = true;
    sleeper->wake.notify_one();
    return;
  }
  const bool isAtCap = threads_ >= maxThreads_;
  const int error = isAtCap ? EAGAIN : start<&Pool::serve>();
  if (error == 0) {
    threads_++;
    awakeIdle_++;
    if (!hasWatcher_ && !isResident_) hasWatcher_ = start<&Pool::watch>() == 0;
  } else if (!jobStarts_.empty() && Clock::now() < jobStarts_.back() + kStuckAfter) {
    shortage_.notify_one();
  } else if (isAtCap) {
    refuseQueued(lock, SysError(EAGAIN, "queue", {},
                                "all " + std::to_string(maxThreads_) +
                                    " native threads are stuck in calls that have not returned"));
  } else {
    refuseQueued(lock, SysError(error, "pthread_create", {},
                                "no native thread is free, and the system allows no more"));
  }
}

// This thread takes no job. It keeps trying to find a thread for queued jobs, or refuses them. It
// starts with the first thread, since it is needed just when no thread can be started.
void Pool::watch() {
  Lock lock(mutex_);
  while (threads_ > 0) {
    if (queue_.empty()) {
      shortage_.wait(lock);
    } else {
      shortage_.wait_for(lock, kRetryAfter);
      summon(lock);
    }
  }
  hasWatcher_ = false;
}

std::optional<SysError> Pool::prepareThread() const {
  // Seccomp may refuse this in an unprivileged container, where queries still work without it.
  ownsWorkingDirectory = unshare(CLONE_FS) == 0;
  if (mountNamespace_) {
    if (!ownsWorkingDirectory) return SysError(errno, "unshare");
    if (setns(mountNamespace_->get(), CLONE_NEWNS) < 0) return SysError(errno, "setns");
  }
  // A copy of the process's working directory would keep that mount busy after a chdir.
  if (ownsWorkingDirectory && chdir("/") < 0) return SysError(errno, "chdir", "/");
  return std::nullopt;
}

void Pool::serve() {
  const std::optional<SysError> unfit = prepareThread();
  Lock lock(mutex_);
  while (unfit && !queue_.empty()) refuseQueued(lock, *unfit);
  while (!unfit && awaitJob(lock)) {
    std::unique_ptr<Job> job = std::move(queue_.front());
    queue_.pop_front();
    hasWork_ = !queue_.empty();
    const auto started = jobStarts_.insert(jobStarts_.end(), Clock::now());
    awakeIdle_--;
    summon(lock);
    lock.unlock();
    job->run();
    lock.lock();
    jobStarts_.erase(started);
    awakeIdle_++;
    lock.unlock();
    Job& finished = *job;
    finished.report(std::move(job));
    lock.lock();
  }
  awakeIdle_--;
  if (--threads_ == 0) shortage_.notify_one();
}

// False when the thread should end.
bool Pool::awaitJob(Lock& lock) {
  if (queue_.empty() && !isSpinning_) {
    isSpinning_ = true;
    lock.unlock();
    for (const auto end = Clock::now() + kSpin; !hasWork_ && Clock::now() < end;) sched_yield();
    lock.lock();
    isSpinning_ = false;
  }
  while (queue_.empty()) {
    Sleeper self;
    sleepers_.push_back(&self);
    awakeIdle_--;
    const auto isCalled = [&] { return self.woken || isRetired_; };
    if (isResident_) {
      self.wake.wait(lock, isCalled);
    } else {
      self.wake.wait_for(lock, kIdleLife, isCalled);
    }
    if (self.woken) continue;
    std::erase(sleepers_, &self);
    awakeIdle_++;
    return false;
  }
  return true;
}

void Pool::refuseQueued(Lock& lock, const SysError& reason) {
  auto refused = std::exchange(queue_, {});
  hasWork_ = false;
  lock.unlock();
  for (auto& job : refused) {
    Job& finished = *job;
    finished.refuse(reason);
    finished.report(std::move(job));
  }
  lock.lock();
}

}  // namespace mw
