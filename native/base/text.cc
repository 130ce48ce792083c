#include "base/text.h"

#include <algorithm>

namespace mw {
namespace {

constexpr char32_t kHighSurrogate = 0xD800;
constexpr char32_t kLowSurrogate = 0xDC00;
constexpr char32_t kPastSurrogates = 0xE000;
constexpr char32_t kFirstAstral = 0x10000;

// The length of the well-formed sequence that starts `bytes`, or 0.
size_t decodeSequence(std::string_view bytes, char32_t& point) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (bytes.size() < length) return 0;
  point = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; i++) {
    const auto next = static_cast<unsigned char>(bytes[i]);
    if ((next & 0xC0U) != 0x80) return 0;
    point = point << 6U | (next & 0x3FU);
  }
  const char32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : kFirstAstral;
  const bool isSurrogate = point >= kHighSurrogate && point < kPastSurrogates;
  return point < least || point > 0x10FFFF || isSurrogate ? 0 : length;
}

void appendEncoded(std::string& out, char32_t point) {
  if (point < 0x80) {
    out += static_cast<char>(point);
    return;
  }
  const unsigned trailing = point < 0x800 ? 1 : point < kFirstAstral ? 2 : 3;
  out += static_cast<char>(0xFF80U >> trailing | point >> (6 * trailing));
  for (unsigned i = trailing; i-- > 0;)
    out += static_cast<char>(0x80U | (point >> (6 * i) & 0x3FU));
}

}  // namespace

bool isAscii(std::string_view bytes) {
  unsigned char seen = 0;
  for (const char byte : bytes) seen |= static_cast<unsigned char>(byte);
  return seen < 0x80;
}

void appendDecoded(std::u16string& out, std::string_view bytes) {
  if (isAscii(bytes)) {
    const size_t start = out.size();
    out.resize(start + bytes.size());
    std::copy(bytes.begin(), bytes.end(), out.data() + start);
    return;
  }
  while (!bytes.empty()) {
    const auto byte = static_cast<unsigned char>(bytes[0]);
    char32_t point = byte;
    const size_t length = byte < 0x80 ? 1 : decodeSequence(bytes, point);
    if (length == 0) {
      out += static_cast<char16_t>(kLowSurrogate + byte);
    } else if (point < kFirstAstral) {
      out += static_cast<char16_t>(point);
    } else {
      out += static_cast<char16_t>(kHighSurrogate + ((point - kFirstAstral) >> 10U));
      out += static_cast<char16_t>(kLowSurrogate + (point & 0x3FFU));
    }
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
}

std::string encodeText(std::u16string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); i++) {
    const char32_t unit = text[i];
    const char32_t next = i + 1 < text.size() ? text[i + 1] : 0;
    if (unit < kHighSurrogate || unit >= kPastSurrogates) {
      appendEncoded(out, unit);
    } else if (unit < kLowSurrogate && next >= kLowSurrogate && next < kPastSurrogates) {
      appendEncoded(out, kFirstAstral + ((unit - kHighSurrogate) << 10U) + (next - kLowSurrogate));
      i++;
    } else if (unit >= kLowSurrogate + 0x80 && unit <= kLowSurrogate + 0xFF) {
      out += static_cast<char>(unit - kLowSurrogate);
    } else {
      appendEncoded(out, U'\uFFFD');
    }
  }
  return out;
}

}  // namespace mw
