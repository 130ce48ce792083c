#include "table/mountinfo.h"

#include <charconv>
#include <string>

#include "base/error.h"

namespace mw {
namespace {

class LineParser {
 public:
  LineParser(std::string_view line, size_t lineNumber) : rest_(line), lineNumber_(lineNumber) {}

  void parseInto(PackedTable& table) {
    const uint32_t id = number(' ', "the mount id");
    const uint32_t parentId = number(' ', "the parent id");
    const uint32_t major = number(':', "the major number");
    const uint32_t minor = number(' ', "the minor number");
    table.begin({0, id, parentId, major, minor});
    table.addEscaped(required("the root"));
    table.addEscaped(required("the mount point"));
    table.addList(required("the mount options"), ',');
    table.addList(tags(), ' ');
    table.addEscaped(required("the filesystem type"));
    // The source may be empty, and some filesystems put raw spaces in the last field.
    table.addEscaped(until(' ', "the source or the superblock options"));
    table.addList(rest_, ',');
  }

 private:
  [[noreturn]] void reject(const char* what, const char* why) const {
    throw SysError(EINVAL, "parseMountInfo", {},
                   "line " + std::to_string(lineNumber_) + " is malformed: " + what + why);
  }

  std::string_view until(char separator, const char* what) {
    const size_t end = rest_.find(separator);
    if (end == std::string_view::npos) reject(what, " can't be found");
    const std::string_view field = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return field;
  }

  std::string_view required(const char* what) {
    const std::string_view field = until(' ', what);
    if (field.empty()) reject(what, " can't be empty");
    return field;
  }

  uint32_t number(char separator, const char* what) {
    const std::string_view field = until(separator, what);
    const char* last = field.data() + field.size();
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(field.data(), last, value);
    if (error != std::errc() || end != last) reject(what, " is not a number");
    return value;
  }

  std::string_view tags() {
    const std::string_view from = rest_;
    while (until(' ', "the \"-\" separator") != "-") {
    }
    return from.substr(0, from.size() - rest_.size() - 2);
  }

  std::string_view rest_;
  size_t lineNumber_;
};

}  // namespace

PackedTable parseMountInfo(std::string_view text) {
  PackedTable table;
  table.reserve(text.size());
  for (size_t lineNumber = 1; !text.empty(); lineNumber++) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t\r") != std::string_view::npos) {
      LineParser(line, lineNumber).parseInto(table);
    }
  }
  return table;
}

}  // namespace mw
