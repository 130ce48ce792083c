#include "js/convert.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace mw {
namespace {

Value fromJs(Napi::Value value, int depth) {
  switch (value.Type()) {
    case napi_undefined:
    case napi_null:
      return {};
    case napi_boolean:
      return value.As<Napi::Boolean>().Value();
    case napi_number:
      return value.As<Napi::Number>().DoubleValue();
    case napi_external:
      return Boxed<const Fd>::unwrap(value);
    case napi_string: {
      std::string text = bytesOfText(value);
      // The kernel would read up to it, and act on another path than the one asked for.
      if (text.find('\0') == std::string::npos) return text;
      throw Napi::TypeError::New(value.Env(), "a path or an option must not contain a NUL byte");
    }
    default:
      break;
  }
  if (value.IsArray() && depth < 8) {
    const auto array = value.As<Napi::Array>();
    const uint32_t length = array.Length();
    Value::List list;
    list.reserve(length);
    for (uint32_t i = 0; i < length; i++) list.push_back(fromJs(array.Get(i), depth + 1));
    return list;
  }
  if (value.IsTypedArray() && value.As<Napi::TypedArray>().TypedArrayType() == napi_uint8_array) {
    const auto bytes = value.As<Napi::Uint8Array>();
    if (bytes.ByteLength() == 0) return Value::Bytes{};
    return Value::Bytes{{reinterpret_cast<const char*>(bytes.Data()), bytes.ByteLength()}};
  }
  throw Napi::TypeError::New(value.Env(), "this value can't be passed to the addon");
}

struct Converter {
  Napi::Env env;

  Napi::Value operator()(std::monostate /*unused*/) const { return env.Null(); }
  Napi::Value operator()(bool flag) const { return Napi::Boolean::New(env, flag); }
  Napi::Value operator()(double number) const { return Napi::Number::New(env, number); }
  Napi::Value operator()(const std::u16string& text) const { return Napi::String::New(env, text); }
  Napi::Value operator()(const Handle& handle) const { return Boxed<const Fd>::wrap(env, handle); }

  Napi::Value operator()(const std::string& bytes) const {
    if (isAscii(bytes)) return Napi::String::New(env, bytes);
    std::u16string text;
    appendDecoded(text, bytes);
    return (*this)(text);
  }

  Napi::Value operator()(const Value::Bytes& bytes) const {
    return Napi::Buffer<char>::Copy(env, bytes.data.data(), bytes.data.size());
  }

  Napi::Value operator()(const std::vector<double>& numbers) const {
    auto array = Napi::Float64Array::New(env, numbers.size());
    std::copy(numbers.begin(), numbers.end(), array.Data());
    return array;
  }

  Napi::Value operator()(const Value::List& list) const {
    auto array = Napi::Array::New(env, list.size());
    for (uint32_t i = 0; i < list.size(); i++) array.Set(i, toJs(env, list[i]));
    return array;
  }

  Napi::Value operator()(const Value::Record& record) const {
    auto object = Napi::Object::New(env);
    for (const auto& [name, value] : record) object.Set(name, toJs(env, value));
    return object;
  }
};

}  // namespace

std::string bytesOfText(Napi::Value text) {
  // Most are short, and then one call both measures and copies.
  std::array<char, 512> buffer;
  size_t size = 0;
  if (napi_get_value_string_utf8(text.Env(), text, buffer.data(), buffer.size(), &size) !=
      napi_ok) {
    throw Napi::TypeError::New(text.Env(), "expected a string");
  }
  std::string bytes = size + 4 < buffer.size() ? std::string(buffer.data(), size)
                                               : text.As<Napi::String>().Utf8Value();
  // V8 writes U+FFFD for a lone surrogate, which may stand for a raw byte.
  if (bytes.find("\xEF\xBF\xBD") == std::string::npos) return bytes;
  return encodeText(text.As<Napi::String>().Utf16Value());
}

Value fromJs(Napi::Value value) { return fromJs(value, 0); }

Napi::Value toJs(Napi::Env env, const Value& value) {
  return std::visit(Converter{env}, value.variant());
}

Napi::Value toJs(Napi::Env env, const SysError& error) {
  return toJs(env, Value::Record{{"errno", error.code},
                                 {"syscall", std::string(error.syscall)},
                                 {"path", error.path},
                                 {"detail", error.detail}});
}

}  // namespace mw
