#include "js/dispatcher.h"

#include <future>

#include "js/convert.h"

namespace mw {
namespace {

Napi::Value outcomeOf(Napi::Env env, Batch& batch) {
  if (!batch.error) return toJs(env, std::move(batch.results));
  auto failure = toJs(env, *batch.error).As<Napi::Object>();
  failure.Set("step", batch.results.size());
  return failure;
}

class BatchJob : public Job {
 public:
  explicit BatchJob(Batch work) : batch(std::move(work)) {}
  void run() noexcept override { batch.run(); }
  void refuse(const SysError& reason) noexcept override { batch.error = reason; }

  Batch batch;
};

class AwaitedJob : public BatchJob {
 public:
  using BatchJob::BatchJob;
  void report(std::unique_ptr<Job> /*self*/) noexcept override { done.set_value(std::move(batch)); }

  std::promise<Batch> done;
};

}  // namespace

class Dispatcher::AsyncJob : public BatchJob {
 public:
  AsyncJob(Batch work, double number, std::shared_ptr<Dispatcher> dispatcher)
      : BatchJob(std::move(work)), ticket(number), dispatcher_(std::move(dispatcher)) {}

  void report(std::unique_ptr<Job> self) noexcept override {
    const std::shared_ptr<Dispatcher> dispatcher = std::move(dispatcher_);
    dispatcher->post(std::move(self));
  }

  const double ticket;

 private:
  std::shared_ptr<Dispatcher> dispatcher_;
};

std::shared_ptr<Dispatcher> Dispatcher::create(Napi::Function deliver) {
  const Napi::Env env = deliver.Env();
  auto dispatcher = std::make_shared<Dispatcher>();
  const auto onEnd = [](napi_env, void* data, void*) {
    const std::unique_ptr<std::shared_ptr<Dispatcher>> self(
        static_cast<std::shared_ptr<Dispatcher>*>(data));
    const std::lock_guard lock((*self)->wakeMutex_);
    (*self)->wake_ = nullptr;
  };
  const auto onWake = [](napi_env raw, napi_value callback, void* context, void*) {
    if (raw == nullptr) return;
    try {
      static_cast<Dispatcher*>(context)->deliver(raw, Napi::Function(raw, callback));
    } catch (const Napi::Error& error) {
      error.ThrowAsJavaScriptException();
    }
  };
  const napi_status status =
      napi_create_threadsafe_function(env, deliver, nullptr, Napi::String::New(env, "mountwarden"),
                                      0, 1, new std::shared_ptr<Dispatcher>(dispatcher), onEnd,
                                      dispatcher.get(), onWake, &dispatcher->wake_);
  NAPI_THROW_IF_FAILED(env, status, nullptr);
  dispatcher->keepAlive(env, false);
  return dispatcher;
}

void Dispatcher::submit(Pool& pool, Batch batch, double ticket) {
  pool.submit(std::make_unique<AsyncJob>(std::move(batch), ticket, shared_from_this()));
}

void Dispatcher::keepAlive(Napi::Env env, bool wanted) {
  if (wake_ == nullptr) return;
  (wanted ? napi_ref_threadsafe_function : napi_unref_threadsafe_function)(env, wake_);
}

Napi::Value Dispatcher::runAndWait(Napi::Env env, Pool* pool, Batch batch) {
  if (pool != nullptr) {
    auto job = std::make_unique<AwaitedJob>(std::move(batch));
    std::future<Batch> done = job->done.get_future();
    pool->submit(std::move(job));
    Batch finished = done.get();
    return outcomeOf(env, finished);
  }
  batch.run();
  return outcomeOf(env, batch);
}

void Dispatcher::post(std::unique_ptr<Job> job) {
  {
    const std::lock_guard lock(finishedMutex_);
    finished_.push_back(std::move(job));
    if (finished_.size() > 1) return;
  }
  const std::lock_guard lock(wakeMutex_);
  if (wake_ == nullptr || isClosing_) return;
  isClosing_ = napi_call_threadsafe_function(wake_, nullptr, napi_tsfn_nonblocking) != napi_ok;
}

void Dispatcher::deliver(Napi::Env env, Napi::Function callback) {
  std::vector<std::unique_ptr<Job>> jobs;
  {
    const std::lock_guard lock(finishedMutex_);
    jobs.swap(finished_);
  }
  auto outcomes = Napi::Array::New(env, jobs.size() * 2);
  uint32_t index = 0;
  for (const auto& job : jobs) {
    auto& finished = static_cast<AsyncJob&>(*job);
    outcomes.Set(index++, finished.ticket);
    outcomes.Set(index++, outcomeOf(env, finished.batch));
  }
  callback.Call({outcomes});
}

}  // namespace mw
