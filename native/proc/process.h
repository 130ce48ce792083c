#pragma once

// What /proc says about processes. Only the text of links is read. Following one, even for a stat,
// would ask its filesystem, which may be someone's hung mount.

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace mw {

// Reads below /proc. A process that has ended gives nothing. Any other failure is also noted.
class ProcReader {
 public:
  std::optional<std::string> link(const std::string& path);
  std::optional<std::string> file(const std::string& path);
  // The names in a directory that are numbers.
  std::vector<std::string> numbersIn(const std::string& path);

  void noteGap() { isComplete_ = false; }
  bool isComplete() const { return isComplete_; }

 private:
  void noteFailure();

  bool isComplete_ = true;
};

struct ProcessStatus {
  std::string parent;
  bool isKernelThread = false;
  bool hasExitSignal = true;
  bool hasThreads = false;
};
std::optional<ProcessStatus> statusOfProcess(ProcReader& proc, const std::string& pid);

// The files that a task refers to, packed for src/mount/holders/scan.ts.
class References {
 public:
  explicit References(ProcReader& proc) : proc_(proc) {}

  void addDirectories(const std::string& task);
  void addOpenFiles(const std::string& task, bool skipsPathHandles);
  void addMemory(const std::string& task);

  Value finish(const std::string& pid, const std::string& mountNamespace) &&;

 private:
  enum Kind : uint8_t {
    kOpenFile,
    kWorkingDirectory,
    kRootDirectory,
    kExecutable,
    kMappedFile,
    kOpenDevice
  };
  // 0 stands for a mount id or a device that is not known.
  void add(Kind kind, std::string_view path, uint64_t mountId = 0, uint64_t device = 0);
  void addDirectory(Kind kind, const std::string& link);

  ProcReader& proc_;
  std::string paths_;
  std::vector<double> numbers_;
};

}  // namespace mw
