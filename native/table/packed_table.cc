#include "table/packed_table.h"

#include "base/text.h"

namespace mw {
namespace {

bool startsWithEscape(std::string_view text) {
  const auto isDigit = [&](size_t at, char most) { return text[at] >= '0' && text[at] <= most; };
  return text.size() >= 4 && text[0] == '\\' && isDigit(1, '3') && isDigit(2, '7') &&
         isDigit(3, '7');
}

size_t endOfItem(std::string_view list, char separator) {
  for (size_t at = 0; at < list.size(); at++) {
    if (list[at] == separator) return at;
    if (list[at] != '"') continue;
    if (const size_t close = list.find('"', at + 1); close != std::string_view::npos) at = close;
  }
  return list.size();
}

}  // namespace

void PackedTable::begin(const Ids& ids) {
  for (const uint64_t number : {ids.uniqueId, ids.id, ids.parentId, ids.major, ids.minor}) {
    numbers_.push_back(static_cast<double>(number));
  }
}

void PackedTable::addText(std::string_view bytes) {
  appendDecoded(text_, bytes);
  endField();
}

void PackedTable::addEscaped(std::string_view escaped) {
  appendUnescaped(escaped);
  endField();
}

void PackedTable::addList(std::string_view escaped, char separator) {
  const size_t start = text_.size();
  while (!escaped.empty()) {
    const size_t end = endOfItem(escaped, separator);
    if (end > 0 && text_.size() > start) text_ += u'\0';
    appendUnescaped(escaped.substr(0, end));
    escaped.remove_prefix(std::min(end + 1, escaped.size()));
  }
  endField();
}

void PackedTable::appendUnescaped(std::string_view escaped) {
  if (escaped.find('\\') == std::string_view::npos) return appendDecoded(text_, escaped);
  std::string bytes;
  while (!escaped.empty()) {
    if (startsWithEscape(escaped)) {
      bytes +=
          static_cast<char>((escaped[1] - '0') * 64 + (escaped[2] - '0') * 8 + escaped[3] - '0');
      escaped.remove_prefix(4);
    } else {
      bytes += escaped[0];
      escaped.remove_prefix(1);
    }
  }
  appendDecoded(text_, bytes);
}

Value PackedTable::finish() && {
  Value::Record record;
  record.push_back({"text", std::move(text_)});
  record.push_back({"numbers", std::move(numbers_)});
  return record;
}

}  // namespace mw
