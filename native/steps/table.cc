// Steps that read the mount table, and hear of changes to it.

#include <poll.h>
#include <sys/fanotify.h>

#include <array>
#include <cstring>

#include "base/features.h"
#include "base/syscalls.h"
#include "steps/batch.h"
#include "table/mountinfo.h"
#include "table/statmount.h"

namespace mw {
namespace {

// Not /proc/self, which describes the main thread's namespace.
Fd openOfThisThread(const std::string& name) {
  const std::string shown = "/proc/thread-self/" + name;
  Fd fd = openAt(procDirectory(), ("thread-self/" + name).c_str(), O_RDONLY);
  if (!fd) fail("openat2", shown);
  return fd;
}

Value toHandle(Fd fd) { return Handle(std::make_shared<Fd>(std::move(fd))); }

Value readMountInfo(Cursor& /*unused*/, const Arguments& /*unused*/) {
  return parseMountInfo(readToEnd(openOfThisThread("mountinfo").get(), "mountinfo")).finish();
}

// (handle | null): some whole lines and, unless they are the last, the handle to go on from.
Value readSomeMountInfo(Cursor& /*unused*/, const Arguments& arguments) {
  constexpr size_t kPartBytes = 128UL * 1024;
  const Value handle =
      arguments[0].isNull() ? toHandle(openOfThisThread("mountinfo")) : arguments[0];
  std::string text;
  text.reserve(2 * kPartBytes);
  std::array<char, 32768> chunk;
  ssize_t size = 0;
  do {
    size = check(read(handle.handle()->get(), chunk.data(), chunk.size()), "read", "mountinfo");
    text.append(chunk.data(), size);
  } while (size > 0 && (text.size() < kPartBytes || text.back() != '\n'));
  Value::Record part;
  part.emplace_back("lines", Value::Bytes{std::move(text)});
  part.emplace_back("rest", size > 0 ? handle : Value());
  return part;
}

// The handle raises POLLPRI once after each change, and polling it clears that.
Value openMountInfo(Cursor& /*unused*/, const Arguments& /*unused*/) {
  return toHandle(openOfThisThread("mountinfo"));
}

// (handle)
Value hasMountInfoChanged(Cursor& /*unused*/, const Arguments& arguments) {
  pollfd request{arguments[0].handle()->get(), POLLPRI, 0};
  // On Node's own thread a signal may come, and poll is never restarted, even with no wait.
  return check(TEMP_FAILURE_RETRY(poll(&request, 1, 0)), "poll") > 0;
}

// (unique ids | null for all)
Value statMounts(Cursor& /*unused*/, const Arguments& arguments) {
  if (arguments[0].isNull()) return describeMounts(listMountIds()).finish();
  std::vector<uint64_t> ids;
  for (const Value& id : arguments[0].list()) ids.push_back(id.integer<uint64_t>());
  return describeMounts(ids).finish();
}

Fd openFanotify(unsigned report) {
  if (isWithheld("fanotify")) throw SysError(ENOSYS, "fanotify_init");
  return Fd(check(fanotify_init(FAN_CLASS_NOTIF | FAN_CLOEXEC | FAN_NONBLOCK | report, O_RDONLY),
                  "fanotify_init"));
}

// Calls visit(mask, the event's first information record). False if the kernel dropped events.
template <typename Visit>
bool drain(int fanotify, const Visit& visit) {
  std::array<char, 16384> buffer;
  bool isComplete = true;
  ssize_t size = 0;
  while ((size = read(fanotify, buffer.data(), buffer.size())) > 0) {
    fanotify_event_metadata event;
    for (ssize_t offset = 0; offset < size; offset += event.event_len) {
      // Events with names are only aligned to four bytes.
      std::memcpy(&event, &buffer[offset], sizeof event);
      if ((event.mask & FAN_Q_OVERFLOW) != 0 || event.event_len == event.metadata_len) {
        isComplete = false;
      } else {
        visit(event.mask, &buffer[offset + event.metadata_len]);
      }
    }
  }
  if (size < 0 && errno != EAGAIN) fail("read", "fanotify");
  return isComplete;
}

// Linux 6.15.
Value openMountEvents(Cursor& /*unused*/, const Arguments& /*unused*/) {
  Fd events = openFanotify(kernel::kFanReportMount);
  check(fanotify_mark(events.get(), FAN_MARK_ADD | kernel::kFanMarkMountNamespace,
                      kernel::kFanMountAttach | kernel::kFanMountDetach,
                      openOfThisThread("ns/mnt").get(), nullptr),
        "fanotify_mark");
  return toHandle(std::move(events));
}

// (handle): the unique ids of mounts attached, detached or moved. Null if some were dropped.
Value readMountEvents(Cursor& /*unused*/, const Arguments& arguments) {
  Value::List ids;
  const bool isComplete = drain(arguments[0].handle()->get(), [&](uint64_t, const char* record) {
    uint64_t id = 0;
    std::memcpy(&id, record + sizeof id, sizeof id);  // After the header and its padding.
    ids.emplace_back(id);
  });
  return isComplete ? Value(std::move(ids)) : Value();
}

Value openRenameEvents(Cursor& /*unused*/, const Arguments& /*unused*/) {
  return toHandle(openFanotify(kernel::kFanReportDirectoryAndName));
}

// (handle): adds the filesystem of the current place.
Value watchRenames(Cursor& cursor, const Arguments& arguments) {
  check(fanotify_mark(arguments[0].handle()->get(), FAN_MARK_ADD | kernel::kFanMarkFilesystem,
                      kernel::kFanMovedFrom | FAN_ONDIR, procDirectory(),
                      procLinkOf(cursor.here.fd()).c_str()),
        "fanotify_mark", cursor.here.path);
  return true;
}

// (handle): the old names of what was renamed. Null if some were dropped.
Value readRenames(Cursor& /*unused*/, const Arguments& arguments) {
  Value::List names;
  const bool isComplete = drain(arguments[0].handle()->get(), [&](uint64_t, const char* record) {
    const char* fileHandle = record + kernel::kFanFileHandleOffset;
    unsigned handleSize = 0;
    std::memcpy(&handleSize, fileHandle, sizeof handleSize);
    names.emplace_back(std::string(fileHandle + sizeof(file_handle) + handleSize));
  });
  return isComplete ? Value(std::move(names)) : Value();
}

const StepTable steps{
    {"readMountInfo", readMountInfo},     {"readSomeMountInfo", readSomeMountInfo},
    {"openMountInfo", openMountInfo},     {"hasMountInfoChanged", hasMountInfoChanged},
    {"statMounts", statMounts},           {"openMountEvents", openMountEvents},
    {"readMountEvents", readMountEvents}, {"openRenameEvents", openRenameEvents},
    {"watchRenames", watchRenames},       {"readRenames", readRenames}};

}  // namespace
}  // namespace mw
