#pragma once

// A batch is a list of steps that TypeScript composes and one thread runs in one trip. Steps work
// relative to the batch's current directory, whose descriptor ends with the batch, so that no
// forgotten handle keeps a mount busy.

#include <atomic>
#include <chrono>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/value.h"

namespace mw {

// Shared with JavaScript while a long walk runs.
struct Progress {
  std::atomic<uint64_t> entries = 0;
  std::atomic<bool> isCancelled = false;
};

struct Place {
  Handle handle;
  std::string path;  // For messages only.

  int fd() const { return handle ? handle->get() : -1; }
  std::string pathOf(std::string_view relative) const;
};

struct Cursor {
  Place here;
  Place held;  // The source of a later bind or move.
  Progress& progress;
  std::chrono::milliseconds deadline{};  // For a step that starts a child of its own.
};

// A relative path, split into its directory, reached across no symlink or mount, and last name.
struct Entry {
  Entry(const Place& from, const std::string& relative);

  Handle parent;
  std::string name;
  std::string path;  // For messages only.

  int directory() const { return parent->get(); }
};

class Arguments {
 public:
  explicit Arguments(const Value::List& call) : call_(call) {}
  const Value& operator[](size_t index) const { return call_.at(kFirst + index); }

 private:
  static constexpr size_t kFirst = 2;  // After the name and the tolerated errors.
  const Value::List& call_;
};

using Step = Value (*)(Cursor&, const Arguments&);

// Each file of steps lists its own in one of these.
struct StepTable {
  StepTable(std::initializer_list<std::pair<const char*, Step>> steps) noexcept;
};

struct Batch {
  // Each call is [name, tolerated errno list, ...arguments]. A tolerated error gives null.
  Value calls;
  // True, or the paths that decide it: whether to run in a child (see threads/child.h).
  Value isolation;
  std::chrono::milliseconds deadline{};
  std::shared_ptr<Progress> progress;

  Value::List results;
  std::optional<SysError> error;

  void run() noexcept;

 private:
  void runSteps();
};

}  // namespace mw
