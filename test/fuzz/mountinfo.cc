// libFuzzer's target for the mountinfo parser, and for the text conversion that it uses.

#include "table/mountinfo.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace {

constexpr size_t kIds = 5;
constexpr size_t kNumbersPerEntry = 12;

void require(bool condition) {
  if (!condition) std::abort();
}

size_t countLines(std::string_view text) {
  size_t lines = 0;
  bool hasContent = false;
  for (const char byte : text) {
    if (byte == '\n') hasContent = false;
    const bool isBlank = byte == '\n' || byte == ' ' || byte == '\t' || byte == '\r';
    if (!isBlank && !std::exchange(hasContent, true)) lines++;
  }
  return lines;
}

void checkTable(const mw::Value& packed, std::string_view input) {
  const auto& fields = std::get<mw::Value::Record>(packed.variant());
  const auto& text = std::get<std::u16string>(fields[0].second.variant());
  const auto& numbers = std::get<std::vector<double>>(fields[1].second.variant());
  // A line that was passed over would read as "not mounted".
  require(numbers.size() == countLines(input) * kNumbersPerEntry);
  double end = 0;
  for (size_t i = 0; i < numbers.size(); i++) {
    if (i % kNumbersPerEntry >= kIds) require(std::exchange(end, numbers[i]) <= numbers[i]);
  }
  require(end == static_cast<double>(text.size()));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  std::u16string decoded;
  mw::appendDecoded(decoded, input);
  require(mw::encodeText(decoded) == input);
  try {
    checkTable(mw::parseMountInfo(input).finish(), input);
  } catch (const mw::SysError& error) {
    require(error.code == EINVAL && error.detail.starts_with("line "));
  }
  return 0;
}
