#pragma once

#include <napi.h>

#include <memory>
#include <mutex>
#include <vector>

#include "steps/batch.h"
#include "threads/pool.h"

namespace mw {

// Carries batches to a pool's threads and their outcomes back. One for each JavaScript thread.
//
// An outcome is an array of results or a failure record. Outcomes that are ready together arrive
// in one call of `deliver`, as [ticket, outcome, ticket, outcome, ...].
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  static std::shared_ptr<Dispatcher> create(Napi::Function deliver);

  void submit(Pool& pool, Batch batch, double ticket);
  // Whether the event loop waits for outcomes. Calls that nobody awaits must not hold up exit.
  void keepAlive(Napi::Env env, bool wanted);

  // With no pool, on the calling thread.
  static Napi::Value runAndWait(Napi::Env env, Pool* pool, Batch batch);

 private:
  class AsyncJob;
  void post(std::unique_ptr<Job> job);
  void deliver(Napi::Env env, Napi::Function callback);

  // With a single lock, the JavaScript thread would wake and block on the thread that woke it.
  std::mutex wakeMutex_;
  // Null once the JavaScript thread has ended, and changed only there. Calling it then would abort.
  napi_threadsafe_function wake_ = nullptr;
  bool isClosing_ = false;
  std::mutex finishedMutex_;
  std::vector<std::unique_ptr<Job>> finished_;
};

}  // namespace mw
