// Growing the mounted filesystem whose root is the current place.

#include <sys/ioctl.h>

#include <array>

#include "base/syscalls.h"
#include "steps/batch.h"

namespace mw {
namespace {

// From the kernel's fs/xfs/libxfs/xfs_fs.h and fs/ext4/ext4.h, which its headers leave out.
struct XfsGeometry {
  uint32_t blockSize;
  std::array<uint32_t, 6> unusedSizes;
  uint32_t maxInodePercent;
  uint64_t dataBlocks;
  std::array<uint64_t, 9> unusedRest;
};
static_assert(sizeof(XfsGeometry) == 112);

struct XfsGrowth {
  uint64_t dataBlocks;
  uint32_t maxInodePercent;
};

constexpr unsigned long kXfsGeometry = _IOR('X', 100, XfsGeometry);
constexpr unsigned long kXfsGrowData = _IOW('X', 110, XfsGrowth);
constexpr unsigned long kExt4Resize = _IOW('f', 16, uint64_t);

// ioctl refuses an O_PATH descriptor.
void control(const Place& root, unsigned long request, const char* name, void* argument) {
  const Fd fd = openAt(root.fd(), ".", O_RDONLY | O_DIRECTORY);
  if (!fd) fail("openat2", root.path);
  check(ioctl(fd.get(), request, argument), name, root.path);
}

XfsGeometry geometryOf(const Place& root) {
  XfsGeometry geometry{};
  control(root, kXfsGeometry, "XFS_IOC_FSGEOMETRY", &geometry);
  return geometry;
}

Value measureXfs(Cursor& cursor, const Arguments& /*unused*/) {
  const XfsGeometry geometry = geometryOf(cursor.here);
  return Value::Record{{"blockBytes", geometry.blockSize}, {"blocks", geometry.dataBlocks}};
}

// (blocks)
Value growXfs(Cursor& cursor, const Arguments& arguments) {
  XfsGrowth growth{arguments[0].integer<uint64_t>(), geometryOf(cursor.here).maxInodePercent};
  control(cursor.here, kXfsGrowData, "XFS_IOC_FSGROWFSDATA", &growth);
  return true;
}

// (blocks)
Value growExt4(Cursor& cursor, const Arguments& arguments) {
  auto blocks = arguments[0].integer<uint64_t>();
  control(cursor.here, kExt4Resize, "EXT4_IOC_RESIZE_FS", &blocks);
  return true;
}

const StepTable steps{{"measureXfs", measureXfs}, {"growXfs", growXfs}, {"growExt4", growExt4}};

}  // namespace
}  // namespace mw
