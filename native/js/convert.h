#pragma once

#include <napi.h>

#include <memory>
#include <typeinfo>

#include "base/error.h"
#include "base/value.h"

namespace mw {

Value fromJs(Napi::Value value);
Napi::Value toJs(Napi::Env env, const Value& value);
Napi::Value toJs(Napi::Env env, const SysError& error);

// The bytes of a string, NULs included.
std::string bytesOfText(Napi::Value text);

// A shared_ptr inside a JavaScript value. The collector frees it, unless it is reset earlier.
template <typename T>
class Boxed {
 public:
  static Napi::Value wrap(Napi::Env env, std::shared_ptr<T> pointer) {
    auto external = Box::New(env, new std::shared_ptr<T>(std::move(pointer)),
                             [](Napi::Env, std::shared_ptr<T>* box) { delete box; });
    const napi_type_tag own = tag();
    external.TypeTag(&own);
    return external;
  }

  // Possibly reset.
  static std::shared_ptr<T>& slot(Napi::Value value) {
    const napi_type_tag own = tag();
    if (!value.IsExternal() || !value.As<Box>().CheckTypeTag(&own)) {
      throw Napi::TypeError::New(value.Env(), "expected a native object of another kind");
    }
    return *value.As<Box>().Data();
  }

  static const std::shared_ptr<T>& unwrap(Napi::Value value) {
    const std::shared_ptr<T>& pointer = slot(value);
    if (!pointer) throw Napi::Error::New(value.Env(), "this mountwarden object is closed");
    return pointer;
  }

 private:
  using Box = Napi::External<std::shared_ptr<T>>;
  static napi_type_tag tag() { return {reinterpret_cast<uintptr_t>(&typeid(T)), 0x6d6f756e7477}; }
};

}  // namespace mw
