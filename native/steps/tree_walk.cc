#include "steps/tree_walk.h"

#include <algorithm>
#include <future>

#include "base/directory_reader.h"
#include "base/syscalls.h"
#include "threads/child.h"

namespace mw {
namespace {

constexpr size_t kOpenLevels = 16;
// Someone who keeps changing the tree gets an error reported, not a walk without end.
constexpr int kMaxPasses = 32;
constexpr size_t kWorthSharing = 128;

}  // namespace

// An inode number alone is reused after a delete, and repeats in each btrfs subvolume.
std::optional<TreeWalk::Identity> TreeWalk::identityOf(int fd) {
  struct statx status {};
  if (statAt(fd, "", 0, STATX_INO | STATX_BTIME, status) < 0) return std::nullopt;
  return Identity{status.stx_ino, status.stx_dev_minor, status.stx_btime.tv_sec,
                  status.stx_btime.tv_nsec};
}

void TreeWalk::walk(const Place& top) {
  topPath_ = top.path;
  Fd fd = openAt(top.fd(), ".", O_RDONLY | O_DIRECTORY, kBeneathOnOneMount);
  if (!fd) fail("openat2", top.path);
  levels_.clear();
  levels_.push_back({std::move(fd), ""});
  while (true) {
    if (progress_.isCancelled) throw SysError(ECANCELED, "getdents", topPath_);
    auto& pending = levels_.back().subdirectories;
    if (!pending.empty()) {
      std::string name = std::move(pending.back());
      pending.pop_back();
      descend(std::move(name), 0);
    } else if (!readMore()) {
      if (levels_.size() == 1) break;
      ascend();
    }
  }
  if (firstFailure_) throw SysError(*firstFailure_);
}

bool TreeWalk::readMore() {
  Level& level = levels_.back();
  std::vector<std::string> files;
  const auto collect = [&](const dirent64& entry) {
    level.resumeAt = entry.d_off;
    (entry.d_type == DT_DIR ? level.subdirectories : files).emplace_back(entry.d_name);
    progress_.entries.fetch_add(1, std::memory_order_relaxed);
  };
  const int result = readEntries(level.fd.get(), collect);
  // ENOENT: someone else has removed the directory.
  if (result < 0 && errno != ENOENT) noteFailure(errno, "getdents", "");
  visitFiles(level.fd.get(), files);
  std::ranges::move(files, std::back_inserter(level.subdirectories));
  return result > 0;
}

// Leaves in `names` those that have turned out to be directories.
void TreeWalk::visitFiles(int parent, std::vector<std::string>& names) {
  std::atomic<size_t> next = 0;
  const auto visitRest = [&] {
    for (size_t i = next++; i < names.size(); i = next++) {
      if (visitFile(parent, names[i].c_str())) names[i].clear();
    }
  };
  // A child process can't start a thread. Without one, the helper runs last and finds nothing left.
  const bool isShared = sharesFiles_ && names.size() >= kWorthSharing && !isInChild();
  const auto now = isShared ? std::launch::async : std::launch::deferred;
  std::future<void> helper = std::async(now | std::launch::deferred, visitRest);
  visitRest();
  helper.get();
  std::erase(names, "");
}

void TreeWalk::descend(std::string name, int passes) {
  Level& parent = levels_.back();
  Fd fd = openAt(parent.fd.get(), name.c_str(), O_RDONLY | O_DIRECTORY, kBeneathOnOneMount);
  if (!fd) {
    if (errno == EXDEV) {
      visitMount(name.c_str());
    } else if (errno == ENOTDIR || errno == ELOOP) {
      // The directory has been replaced since it was listed, and may be put back.
      if (!visitFile(parent.fd.get(), name.c_str())) revisit(std::move(name), passes);
    } else if (errno != ENOENT) {
      noteFailure(errno, "openat2", name.c_str());
    }
    return;
  }
  if (levels_.size() > kOpenLevels) {
    parent.identity = identityOf(parent.fd.get());
    parent.fd = Fd();
  }
  levels_.push_back({std::move(fd), std::move(name), passes});
}

void TreeWalk::ascend() {
  Level done = std::move(levels_.back());
  levels_.pop_back();
  if (!levels_.back().fd && !reopenParent(done.fd.get())) {
    // The directory has moved, so ".." may be anywhere. Only a descriptor that we kept is safe.
    if (++restarts_ > kMaxPasses) {
      throw SysError(EAGAIN, "openat2", topPath_, "directories keep moving during the walk");
    }
    levels_.erase(levels_.begin() + kOpenLevels, levels_.end());
    levels_.back().subdirectories.clear();
    check(lseek64(levels_.back().fd.get(), 0, SEEK_SET), "lseek", topPath_);
    return;
  }
  if (visitDirectory(levels_.back().fd.get(), done.name.c_str(), done.fd.get())) return;
  revisit(std::move(done.name), done.passes);
}

void TreeWalk::revisit(std::string name, int passes) {
  if (passes < kMaxPasses) {
    descend(std::move(name), passes + 1);
  } else {
    noteFailure(ENOTEMPTY, "rmdir", name.c_str(), "something keeps writing to it");
  }
}

bool TreeWalk::reopenParent(int child) {
  Level& parent = levels_.back();
  Fd fd = openAt(child, "..", O_RDONLY | O_DIRECTORY, kernel::kResolveNoXdev);
  if (!fd || !parent.identity || identityOf(fd.get()) != parent.identity) return false;
  if (lseek64(fd.get(), parent.resumeAt, SEEK_SET) < 0) return false;
  parent.fd = std::move(fd);
  return true;
}

void TreeWalk::noteFailure(int code, const char* syscall, const char* name, const char* detail) {
  const std::lock_guard lock(failureMutex_);
  if (firstFailure_) return;
  std::string path = topPath_;
  for (size_t i = 1; i < levels_.size(); i++) path.append("/").append(levels_[i].name);
  if (*name != '\0') path.append("/").append(name);
  firstFailure_.emplace(code, syscall, path, detail);
}

}  // namespace mw
