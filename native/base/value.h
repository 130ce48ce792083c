#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/fd.h"

namespace mw {

template <typename T, typename Variant>
concept AlternativeOf = std::constructible_from<Variant, T> && !std::integral<std::decay_t<T>>;

// An argument or a result that can cross threads, which a JavaScript value can't.
class Value {
 public:
  struct Bytes {
    std::string data;
  };
  using List = std::vector<Value>;
  using Record = std::vector<std::pair<const char*, Value>>;
  // A std::string is raw bytes, as the kernel's paths are. Large results come decoded, as UTF-16.
  using Variant = std::variant<std::monostate, bool, double, std::string, std::u16string, Bytes,
                               std::vector<double>, List, Record, Handle>;

  Value() = default;
  template <AlternativeOf<Variant> T>
  Value(T&& value) : variant_(std::forward<T>(value)) {}
  Value(bool flag) : variant_(flag) {}
  Value(std::integral auto number) : variant_(static_cast<double>(number)) {}

  const Variant& variant() const { return variant_; }
  bool isNull() const { return variant_.index() == 0; }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(variant_);
  }

  bool flag() const { return as<bool>(); }
  const std::string& text() const { return as<std::string>(); }
  const std::string& bytes() const { return as<Bytes>().data; }
  const List& list() const { return as<List>(); }
  const Handle& handle() const { return as<Handle>(); }
  template <std::integral T = int>
  T integer() const {
    return static_cast<T>(static_cast<int64_t>(as<double>()));
  }
  template <std::integral T = int>
  std::optional<T> optionalInteger() const {
    return isNull() ? std::nullopt : std::optional<T>(integer<T>());
  }

 private:
  template <typename T>
  const T& as() const {
    if (!is<T>()) throw std::invalid_argument("an argument of a native step has the wrong type");
    return std::get<T>(variant_);
  }

  Variant variant_;
};

}  // namespace mw
