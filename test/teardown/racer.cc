// racer VOLUME OUTSIDE: acts as a hostile pod until its input closes. It keeps filling VOLUME with
// directories, swapping them for symlinks to OUTSIDE, and binding OUTSIDE on them. It writes only
// to directories that it has just made. Prints "ready", and at the end how many swaps and binds.

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace {

constexpr int kNames = 16;

// Builds a directory under a private name, where no mount of ours can be, and then moves it in.
void makeFilled(int volume, const std::string& name, const std::string& outside, unsigned round) {
  const std::string fresh = "fresh-" + std::to_string(round);
  if (mkdirat(volume, fresh.c_str(), 0755) < 0) return;
  for (const char* file : {"/a", "/b", "/c"}) mknodat(volume, (fresh + file).c_str(), S_IFREG, 0);
  [[maybe_unused]] const int linked = symlinkat(outside.c_str(), volume, (fresh + "/out").c_str());
  renameat2(volume, fresh.c_str(), volume, name.c_str(), RENAME_NOREPLACE);
}

bool bindOn(int volume, const std::string& name, const std::string& outside) {
  const int target = openat(volume, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW);
  struct statx status {};
  const bool isBare = statx(target, "", AT_EMPTY_PATH, 0, &status) == 0 &&
                      (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0;
  const std::string path = "/proc/self/fd/" + std::to_string(target);
  const bool isBound = isBare && mount(outside.c_str(), path.c_str(), "", MS_BIND, nullptr) == 0;
  close(target);
  return isBound;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const int volume = open(arguments[1], O_PATH | O_DIRECTORY);
  const std::string outside = arguments[2];
  long swaps = 0;
  long binds = 0;
  pollfd input{STDIN_FILENO, POLLIN, 0};
  for (unsigned round = 0; poll(&input, 1, 0) == 0; round++) {
    const std::string name = "d" + std::to_string(round % kNames);
    const std::string link = "l" + std::to_string(round % kNames);
    const std::string target = "m" + std::to_string(round / kNames % kNames);
    struct stat status {};
    for (const std::string& each : {name, target}) {
      if (fstatat(volume, each.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
        makeFilled(volume, each, outside, round);
      }
    }
    [[maybe_unused]] const int linked = symlinkat(outside.c_str(), volume, link.c_str());
    swaps += renameat2(volume, name.c_str(), volume, link.c_str(), RENAME_EXCHANGE) == 0 ? 1 : 0;
    if (round % kNames == 0 && bindOn(volume, target, outside)) {
      binds++;
      if (round % 3 != 0) {
        umount2(("/proc/self/fd/" + std::to_string(volume) + "/" + target).c_str(), MNT_DETACH);
      }
    }
    if (round == kNames) dprintf(STDOUT_FILENO, "ready\n");
  }
  dprintf(STDOUT_FILENO, "%ld %ld\n", swaps, binds);
}
