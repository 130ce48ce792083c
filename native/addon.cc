// What the addon offers JavaScript. src/mount/native/addon.ts has the types.

#include <napi.h>

#include <array>
#include <climits>
#include <cstring>

#include "base/features.h"
#include "base/syscalls.h"
#include "js/convert.h"
#include "js/dispatcher.h"
#include "steps/inspect.h"
#include "table/mountinfo.h"

namespace mw {
namespace {

using Call = const Napi::CallbackInfo&;

// The threads of a namespace. The event loop's thread never joins another namespace, so synchronous
// calls there run on a reserved thread, where they can't be queued behind other calls.
struct Threads {
  Threads(const Handle& mountNamespace, size_t maxThreads)
      : shared(std::make_shared<Pool>(mountNamespace, maxThreads)),
        reserved(mountNamespace ? std::make_shared<Pool>(mountNamespace, 1, true) : nullptr) {}
  ~Threads() {
    shared->retire();
    if (reserved) reserved->retire();
  }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

  const std::shared_ptr<Pool> shared;
  const std::shared_ptr<Pool> reserved;
};

// (namespace path | null, thread cap)
Napi::Value createPool(Call call) {
  const Value path = fromJs(call[0]);
  Handle mountNamespace;
  if (!path.isNull()) {
    Fd fd = openAt(AT_FDCWD, path.text().c_str(), O_RDONLY | O_NONBLOCK);
    if (!fd) fail("openat2", path.text());
    mountNamespace = std::make_shared<Fd>(std::move(fd));
  }
  const auto maxThreads = fromJs(call[1]).integer<size_t>();
  return Boxed<Threads>::wrap(call.Env(), std::make_shared<Threads>(mountNamespace, maxThreads));
}

Napi::Value closePool(Call call) {
  Boxed<Threads>::slot(call[0]).reset();
  return {};
}

Napi::Value poolLoad(Call call) {
  const auto [threads, stuck] = Boxed<Threads>::unwrap(call[0])->shared->load();
  return toJs(call.Env(), Value::Record{{"threads", threads}, {"stuck", stuck}});
}

Napi::Value createDispatcher(Call call) {
  return Boxed<Dispatcher>::wrap(call.Env(), Dispatcher::create(call[0].As<Napi::Function>()));
}

// (dispatcher, pool, ticket, calls, isolation, deadline in ms, progress | undefined)
Napi::Value submit(Call call) {
  Batch batch;
  batch.calls = fromJs(call[3]);
  batch.isolation = fromJs(call[4]);
  batch.deadline = std::chrono::milliseconds(fromJs(call[5]).integer<int64_t>());
  if (!call[6].IsUndefined()) batch.progress = Boxed<Progress>::unwrap(call[6]);
  Boxed<Dispatcher>::unwrap(call[0])->submit(*Boxed<Threads>::unwrap(call[1])->shared,
                                             std::move(batch), call[2].As<Napi::Number>());
  return {};
}

Napi::Value keepAlive(Call call) {
  Boxed<Dispatcher>::unwrap(call[0])->keepAlive(call.Env(), call[1].As<Napi::Boolean>());
  return {};
}

// (pool, calls)
Napi::Value runSync(Call call) {
  Batch batch;
  batch.calls = fromJs(call[1]);
  batch.isolation = false;
  return Dispatcher::runAndWait(call.Env(), Boxed<Threads>::unwrap(call[0])->reserved.get(),
                                std::move(batch));
}

// Callers use this in hot loops, so it builds no batch and allocates nothing.
Napi::Value isMountPointSync(Call call) {
  std::array<char, PATH_MAX> path;
  size_t size = 0;
  const bool isPlain =
      napi_get_value_string_utf8(call.Env(), call[0], path.data(), path.size(), &size) == napi_ok &&
      size + 4 < path.size() && std::strlen(path.data()) == size &&
      std::memchr(path.data(), 0xEF, size) == nullptr;
  return Napi::Boolean::New(call.Env(), isPlain ? isMountPoint(path.data())
                                                : isMountPoint(fromJs(call[0]).text().c_str()));
}

Napi::Value parse(Call call) {
  const std::string text = call[0].IsString() ? bytesOfText(call[0]) : fromJs(call[0]).bytes();
  return toJs(call.Env(), parseMountInfo(text).finish());
}

Napi::Value closeHandle(Call call) {
  Boxed<const Fd>::slot(call[0]).reset();
  return {};
}

Napi::Value descriptorOf(Call call) {
  return Napi::Number::New(call.Env(), Boxed<const Fd>::unwrap(call[0])->get());
}

Napi::Value createProgress(Call call) {
  return Boxed<Progress>::wrap(call.Env(), std::make_shared<Progress>());
}

Napi::Value entriesVisited(Call call) {
  return toJs(call.Env(), Boxed<Progress>::unwrap(call[0])->entries.load());
}

Napi::Value cancel(Call call) {
  Boxed<Progress>::unwrap(call[0])->isCancelled = true;
  return {};
}

Napi::Value isFeatureWithheld(Call call) {
  return Napi::Boolean::New(call.Env(), isWithheld(bytesOfText(call[0])));
}

// A failed syscall is returned as a failure record. TypeScript makes the Error.
template <Napi::Value (*function)(Call)>
Napi::Value reporting(Call call) {
  try {
    return function(call);
  } catch (const SysError& error) {
    return toJs(call.Env(), error);
  }
}

template <Napi::Value (*function)(Call)>
void offer(Napi::Object exports, const char* name) {
  exports.Set(name, Napi::Function::New<reporting<function>>(exports.Env(), name));
}

Napi::Object initialize(Napi::Env /*env*/, Napi::Object exports) {
  procDirectory();
  offer<createPool>(exports, "createPool");
  offer<closePool>(exports, "closePool");
  offer<poolLoad>(exports, "poolLoad");
  offer<createDispatcher>(exports, "createDispatcher");
  offer<submit>(exports, "submit");
  offer<keepAlive>(exports, "keepAlive");
  offer<runSync>(exports, "runSync");
  offer<isMountPointSync>(exports, "isMountPointSync");
  offer<parse>(exports, "parseMountInfo");
  offer<closeHandle>(exports, "closeHandle");
  offer<descriptorOf>(exports, "descriptorOf");
  offer<createProgress>(exports, "createProgress");
  offer<entriesVisited>(exports, "entriesVisited");
  offer<cancel>(exports, "cancel");
  offer<isFeatureWithheld>(exports, "isWithheld");
  return exports;
}

}  // namespace
}  // namespace mw

using mw::initialize;
NODE_API_MODULE(mountwarden, initialize)
