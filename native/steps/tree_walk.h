#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "steps/batch.h"

namespace mw {

// Visits a tree children first, from descriptors, across no symlink and no mount.
//
// It doesn't recurse, holds a fixed number of descriptors at any depth, and keeps at most one
// bufferful of names for each level. It goes on past a failure and throws the first at the end.
class TreeWalk {
 public:
  // With `sharesFiles`, a second thread calls visitFile too, in large directories.
  explicit TreeWalk(Progress& progress, bool sharesFiles = false)
      : progress_(progress), sharesFiles_(sharesFiles) {}
  virtual ~TreeWalk() = default;

  // Visits everything below `top`, but not `top`.
  void walk(const Place& top);

 protected:
  // Anything but a directory. Returns false if it has turned out to be one.
  virtual bool visitFile(int parent, const char* name) = 0;
  // After its children. Returns false to have the directory walked again.
  virtual bool visitDirectory(int parent, const char* name, int directory) = 0;
  virtual void visitMount(const char* name) = 0;

  void noteFailure(int code, const char* syscall, const char* name, const char* detail = "");
  bool hasFailed() const { return firstFailure_.has_value(); }

 private:
  using Identity = std::tuple<uint64_t, uint32_t, int64_t, uint32_t>;
  struct Level {
    Fd fd;  // Closed while the walk is far below it.
    std::string name;
    int passes = 0;
    std::optional<Identity> identity{};
    off64_t resumeAt = 0;
    std::vector<std::string> subdirectories{};
  };

  static std::optional<Identity> identityOf(int fd);
  bool readMore();
  void visitFiles(int parent, std::vector<std::string>& names);
  void descend(std::string name, int passes);
  void ascend();
  void revisit(std::string name, int passes);
  bool reopenParent(int child);

  Progress& progress_;
  bool sharesFiles_;
  std::string topPath_;
  std::vector<Level> levels_;
  std::mutex failureMutex_;
  std::optional<SysError> firstFailure_;
  int restarts_ = 0;
};

}  // namespace mw
