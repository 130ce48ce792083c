#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

namespace mw {

// Mount entries as one string and one array of numbers. V8 slices objects out of that several
// times faster than Node-API can build them. src/mount/table/packed-table.ts is the reader.
//
// An entry is begin(), then root, target, options, propagation, type, source and super options.
class PackedTable {
 public:
  struct Ids {
    uint64_t uniqueId;  // 0 when read from mountinfo.
    uint64_t id, parentId, major, minor;
  };

  void reserve(size_t characters) { text_.reserve(characters); }
  void begin(const Ids& ids);
  void addText(std::string_view bytes);
  // Text with the kernel's octal escapes.
  void addEscaped(std::string_view escaped);
  // Escaped items. A separator between double quotes is part of its item.
  void addList(std::string_view escaped, char separator);

  Value finish() &&;

 private:
  void appendUnescaped(std::string_view escaped);
  void endField() { numbers_.push_back(static_cast<double>(text_.size())); }

  std::u16string text_;
  std::vector<double> numbers_;
};

}  // namespace mw
