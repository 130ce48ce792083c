#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/fd.h"

namespace mw {

class Job {
 public:
  virtual ~Job() = default;
  virtual void run() noexcept = 0;
  virtual void refuse(const SysError& reason) noexcept = 0;
  // Called after run or refuse, once the thread is ready for the job that this one may trigger.
  virtual void report(std::unique_ptr<Job> self) noexcept = 0;
};

// The threads of one mount namespace. They are detached, so a stuck one never holds up exit.
//
// Whenever a job is queued, an idle thread is woken or a new one started for it. So a job never
// waits behind a stuck one, and quick jobs share a few threads. Where the cap or the system allows
// no more threads, jobs wait for the busy ones, and are refused once those are all stuck.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  // With no `mountNamespace`, threads stay in the process's own. A resident pool is for one job at
  // a time, and keeps its thread until it is retired.
  Pool(Handle mountNamespace, size_t maxThreads, bool isResident = false)
      : mountNamespace_(std::move(mountNamespace)),
        maxThreads_(maxThreads),
        isResident_(isResident) {}

  void submit(std::unique_ptr<Job> job);
  // Lets idle threads go at once, and with them their hold on the namespace.
  void retire();

  struct Load {
    size_t threads;
    size_t stuck;
  };
  Load load();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  struct Sleeper {
    std::condition_variable wake;
    bool woken = false;
  };

  template <void (Pool::*main)()>
  int start();
  void serve();
  void watch();
  std::optional<SysError> prepareThread() const;
  bool awaitJob(Lock& lock);
  void summon(Lock& lock);
  void refuseQueued(Lock& lock, const SysError& reason);

  const Handle mountNamespace_;
  const size_t maxThreads_;
  const bool isResident_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<Job>> queue_;
  std::atomic<bool> hasWork_ = false;
  std::vector<Sleeper*> sleepers_;
  std::list<Clock::time_point> jobStarts_;
  std::condition_variable shortage_;
  size_t threads_ = 0;
  size_t awakeIdle_ = 0;  // Awake and not in a job.
  bool hasWatcher_ = false;
  bool isSpinning_ = false;
  bool isRetired_ = false;
};

// Whether the calling thread may change its working directory without changing the process's.
bool hasOwnWorkingDirectory();

}  // namespace mw
