// Steps that survey other processes: their mount namespaces, and the files that they hold.

#include <linux/kcmp.h>

#include <set>

#include "base/directory_reader.h"
#include "base/syscalls.h"
#include "proc/process.h"
#include "steps/batch.h"
#include "table/mountinfo.h"
#include "threads/child.h"

namespace mw {
namespace {

using Clock = std::chrono::steady_clock;

// How long one process may keep the survey waiting.
constexpr std::chrono::milliseconds kPatience(1000);

// The lines whose fourth field, the root, is not that of a whole filesystem.
std::string bindsIn(std::string_view text) {
  std::string binds;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    if (!line.substr(std::min(line.find('/'), line.size())).starts_with("/ ")) binds += line;
  }
  return binds;
}

class Survey {
 public:
  explicit Survey(const Value& budgetMs)
      : endsAt_(Clock::now() + std::chrono::milliseconds(budgetMs.integer<int64_t>())),
        self_(proc_.link("self").value_or("")),
        sharesPids_(self_ == std::to_string(getpid())),
        here_(proc_.link("thread-self/ns/mnt").value_or("")),
        home_(proc_.link("self/ns/mnt").value_or("")),
        pids_(proc_.numbersIn(".")) {
    // Pid 2 is kthreadd only in the initial pid namespace, and only if hidepid hides nothing.
    const auto second = statusOfProcess(proc_, "2");
    seesAllPids_ = second && second->isKernelThread;
  }

  void visitOtherNamespaces(bool wantsOnlyBinds) {
    wantsOnlyBinds_ = wantsOnlyBinds;
    settled_ = {here_, home_};
    for (; hasNext(); next_++) {
      const std::string& pid = pids_[next_];
      // Some hosts deny even root a look at init. It is no container, so that gap is noted apart.
      if (pid == "1" && !ProcReader().link("1/ns/mnt")) {
        isInitClosed_ = true;
        continue;
      }
      if (visitNamespace(pid, pid)) continue;
      // A process lives on after its first thread has ended.
      for (const std::string& tid : proc_.numbersIn(pid + "/task")) {
        if (tid != pid && visitNamespace(pid, taskOf(pid, tid))) break;
      }
    }
  }

  // Reading maps takes a lock that a process stuck in a page fault or in exec may never give up.
  // That wait can be killed, so a child does the reading, and the next child goes on from there.
  void visitEverything() {
    visitNamespace(self_, "thread-self");
    while (hasNext()) {
      const size_t first = next_;
      try {
        runInChild({}, kPatience, [&] {
          for (; hasNext(); next_++) visitProcess(pids_[next_]);
        });
      } catch (const SysError& error) {
        if (error.code != ETIMEDOUT) throw;
        if (next_ > first) continue;
        proc_.noteGap();
        next_++;
      }
    }
  }

  Value finish() && {
    Value::Record record;
    record.emplace_back("here", here_);
    record.emplace_back("home", home_);
    record.emplace_back("views", std::move(views_));
    record.emplace_back("tasks", std::move(tasks_));
    record.emplace_back("hasGaps", !proc_.isComplete());
    record.emplace_back("isInitClosed", isInitClosed_);
    record.emplace_back("seesAllPids", seesAllPids_);
    record.emplace_back("isCutShort", next_ < pids_.size());
    return record;
  }

 private:
  static std::string taskOf(const std::string& pid, const std::string& tid) {
    return pid + "/task/" + tid;
  }

  bool hasNext() const { return next_ < pids_.size() && Clock::now() < endsAt_; }

  // mountinfo shows only what is below its task's root, so after a chrooted task we read others.
  std::optional<std::string> visitNamespace(const std::string& pid, const std::string& task) {
    auto name = proc_.link(task + "/ns/mnt");
    if (!name || settled_.contains(*name)) return name;
    // kdevtmpfs has a namespace of its own, and is no user of anything.
    const auto status = statusOfProcess(proc_, pid);
    if (status && status->isKernelThread) return name;
    const auto root = proc_.link(task + "/root");
    if (!root || settled_.contains(*name + *root)) return name;
    const auto text = proc_.file(task + "/mountinfo");
    if (!text || text->empty()) return name;
    try {
      Value::Record view;
      view.emplace_back("namespace", *name);
      view.emplace_back("pid", std::strtol(pid.c_str(), nullptr, 10));
      view.emplace_back("root", *root);
      view.emplace_back("table", parseMountInfo(wantsOnlyBinds_ ? bindsIn(*text) : *text).finish());
      views_.emplace_back(std::move(view));
    } catch (const SysError&) {
      proc_.noteGap();
    }
    settled_.insert(*root == "/" ? *name : *name + *root);
    return name;
  }

  void visitProcess(const std::string& pid) {
    const auto status = statusOfProcess(proc_, pid);
    if (!status || status->isKernelThread) return;
    if (status->parent == self_ && !status->hasExitSignal) return;  // See threads/child.h.
    // Our other threads are the pool's, and each has a working directory of its own.
    const bool visitsThreads = status->hasThreads && pid != self_;
    std::string first;
    for (const std::string& tid :
         visitsThreads ? proc_.numbersIn(pid + "/task") : std::vector{pid}) {
      const bool isFirst = first.empty();
      const bool hasOwnFiles = isFirst || differ(first, tid, KCMP_FILES).value_or(false);
      const bool hasOwnDirectories = isFirst || differ(first, tid, KCMP_FS).value_or(true);
      if (!hasOwnFiles && !hasOwnDirectories) continue;
      const std::string task = taskOf(pid, tid);
      const auto mountNamespace = visitNamespace(pid, task);
      if (!mountNamespace) continue;
      References references(proc_);
      if (hasOwnDirectories) references.addDirectories(task);
      // Our own calls in flight hold O_PATH descriptors for a moment, and those don't count.
      if (hasOwnFiles) references.addOpenFiles(task, pid == self_);
      if (isFirst) references.addMemory(task);
      if (isFirst) first = tid;
      tasks_.push_back(std::move(references).finish(pid, *mountNamespace));
    }
  }

  // Whether two threads each have their own table of that kind. Empty if the kernel won't say.
  std::optional<bool> differ(const std::string& tid, const std::string& other, int kind) const {
    if (!sharesPids_) return std::nullopt;
    const pid_t first = std::stoi(tid);
    const pid_t second = std::stoi(other);
    const Interruptible scope;
    const long order = syscall(SYS_kcmp, first, second, kind, 0, 0);
    return order < 0 ? std::nullopt : std::optional(order != 0);
  }

  ProcReader proc_;
  const Clock::time_point endsAt_;
  const std::string self_;
  const bool sharesPids_;
  const std::string here_;  // The namespace of this pool.
  const std::string home_;  // That of the process.
  const std::vector<std::string> pids_;
  bool wantsOnlyBinds_ = false;
  bool seesAllPids_ = false;
  bool isInitClosed_ = false;
  size_t next_ = 0;
  std::set<std::string> settled_;
  Value::List views_;
  Value::List tasks_;
};

// (budget in ms, only binds): the mount tables of namespaces other than this pool's and this
// process's.
Value surveyNamespaces(Cursor& /*unused*/, const Arguments& arguments) {
  Survey survey(arguments[0]);
  survey.visitOtherNamespaces(arguments[1].flag());
  return std::move(survey).finish();
}

// (budget in ms): every mount table, and every file that a process refers to.
Value surveyProcesses(Cursor& /*unused*/, const Arguments& arguments) {
  Survey survey(arguments[0]);
  survey.visitEverything();
  return std::move(survey).finish();
}

// (pid): null once it has ended.
Value describeProcess(Cursor& /*unused*/, const Arguments& arguments) {
  ProcReader proc;
  const std::string pid = std::to_string(arguments[0].integer());
  const auto command = proc.file(pid + "/comm");
  if (!command) return {};
  return Value::Record{{"command", command->substr(0, command->size() - 1)},
                       {"cgroups", proc.file(pid + "/cgroup").value_or("")}};
}

// The attached ones, each with the path of its backing file.
Value listLoopDevices(Cursor& /*unused*/, const Arguments& /*unused*/) {
  constexpr const char* kDisks = "/sys/block";
  const Fd disks = openAt(AT_FDCWD, kDisks, O_RDONLY | O_DIRECTORY);
  if (!disks) fail("openat2", kDisks);
  Value::List devices;
  const auto add = [&](const dirent64& entry) {
    const std::string name = entry.d_name;
    if (!name.starts_with("loop")) return;
    const Fd fd = openAt(disks.get(), (name + "/loop/backing_file").c_str(), O_RDONLY);
    std::array<char, 4096> path;
    const ssize_t size = fd ? read(fd.get(), path.data(), path.size()) : 0;
    if (size <= 0) return;  // Not attached, or not any more.
    devices.emplace_back(
        Value::Record{{"name", name}, {"path", std::string(path.data(), size - 1)}});
  };
  while (check(readEntries(disks.get(), add), "getdents", kDisks) > 0) {
  }
  return devices;
}

const StepTable steps{{"surveyNamespaces", surveyNamespaces},
                      {"surveyProcesses", surveyProcesses},
                      {"describeProcess", describeProcess},
                      {"listLoopDevices", listLoopDevices}};

}  // namespace
}  // namespace mw
