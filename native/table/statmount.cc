#include "table/statmount.h"

#include <sys/mount.h>

#include <array>
#include <string>

#include "base/error.h"
#include "base/features.h"
#include "base/syscalls.h"

namespace mw {
namespace {

using kernel::Statmount;

constexpr uint64_t kWholeEntry =
    kernel::kStatmountSuper | kernel::kStatmountBasic | kernel::kStatmountPropagateFrom |
    kernel::kStatmountRoot | kernel::kStatmountTarget | kernel::kStatmountType |
    kernel::kStatmountOptions | kernel::kStatmountSubtype | kernel::kStatmountSource;

long statmount(uint64_t uniqueId, uint64_t mask, void* buffer, size_t size) {
  if (isWithheld("statmount")) {
    errno = ENOSYS;
    return -1;
  }
  const kernel::MountRequest request{.mountId = uniqueId, .parameter = mask};
  return newerCall(kernel::kStatmount, &request, buffer, size, 0);
}

// The kernel leaves an empty string's bit out of the mask.
std::string_view textOf(const Statmount& mount, uint64_t bit, uint32_t offset) {
  if ((mount.mask & bit) == 0) return {};
  return reinterpret_cast<const char*>(&mount + 1) + offset;
}

std::string optionsOf(const Statmount& mount) {
  const uint64_t bits = mount.attributes;
  const uint64_t atime = bits & 0x70;
  std::string options = (bits & 0x1) != 0 ? "ro" : "rw";
  if ((bits & 0x2) != 0) options += ",nosuid";
  if ((bits & 0x4) != 0) options += ",nodev";
  if ((bits & 0x8) != 0) options += ",noexec";
  if (atime == 0x10) options += ",noatime";
  if ((bits & 0x80) != 0) options += ",nodiratime";
  if (atime == 0) options += ",relatime";
  if ((bits & 0x200000) != 0) options += ",nosymfollow";
  if ((bits & 0x100000) != 0) options += ",idmapped";
  return options;
}

std::string propagationOf(const Statmount& mount) {
  std::string tags;
  if ((mount.propagation & MS_SHARED) != 0) tags += " shared:" + std::to_string(mount.peerGroup);
  if ((mount.propagation & MS_SLAVE) != 0) {
    tags += " master:" + std::to_string(mount.master);
    if (mount.propagateFrom != 0 && mount.propagateFrom != mount.master) {
      tags += " propagate_from:" + std::to_string(mount.propagateFrom);
    }
  }
  if ((mount.propagation & MS_UNBINDABLE) != 0) tags += " unbindable";
  return tags;
}

std::string superOptionsOf(const Statmount& mount) {
  std::string options = (mount.superFlags & MS_RDONLY) != 0 ? "ro" : "rw";
  if ((mount.superFlags & MS_SYNCHRONOUS) != 0) options += ",sync";
  if ((mount.superFlags & MS_DIRSYNC) != 0) options += ",dirsync";
  if ((mount.superFlags & MS_LAZYTIME) != 0) options += ",lazytime";
  return options.append(",").append(textOf(mount, kernel::kStatmountOptions, mount.options));
}

void addEntry(PackedTable& table, const Statmount& mount) {
  const std::string_view target = textOf(mount, kernel::kStatmountTarget, mount.target);
  if (target.empty()) return;  // Outside our root, where mountinfo omits it too.
  std::string type(textOf(mount, kernel::kStatmountType, mount.type));
  const std::string_view subtype = textOf(mount, kernel::kStatmountSubtype, mount.subtype);
  if (!subtype.empty()) type.append(".").append(subtype);

  table.begin({mount.uniqueId, mount.id, mount.parentId, mount.major, mount.minor});
  table.addText(textOf(mount, kernel::kStatmountRoot, mount.root));
  table.addText(target);
  table.addList(optionsOf(mount), ',');
  table.addList(propagationOf(mount), ' ');
  table.addText(type);
  table.addText(textOf(mount, kernel::kStatmountSource, mount.source));
  table.addList(superOptionsOf(mount), ',');
}

}  // namespace

std::vector<uint64_t> listMountIds() {
  if (isWithheld("statmount")) throw SysError(ENOSYS, "listmount");
  std::vector<uint64_t> ids;
  std::array<uint64_t, 2048> page;
  while (true) {
    const kernel::MountRequest request{.mountId = kernel::kListFromRoot,
                                       .parameter = ids.empty() ? 0 : ids.back()};
    const long count =
        check(newerCall(kernel::kListmount, &request, page.data(), page.size(), 0), "listmount");
    if (count == 0) return ids;
    ids.insert(ids.end(), page.begin(), page.begin() + count);
  }
}

PackedTable describeMounts(const std::vector<uint64_t>& uniqueIds) {
  PackedTable table;
  std::vector<Statmount> buffer(8);
  for (const uint64_t id : uniqueIds) {
    long result = 0;
    while ((result = statmount(id, kWholeEntry, buffer.data(), buffer.size() * sizeof buffer[0])) <
               0 &&
           errno == EOVERFLOW) {
      buffer.resize(buffer.size() * 4);
    }
    if (result == 0) {
      addEntry(table, buffer[0]);
    } else if (errno != ENOENT) {
      fail("statmount");
    }
  }
  return table;
}

std::optional<uint64_t> filesystemMagicOf(uint64_t uniqueId) {
  Statmount mount;
  if (statmount(uniqueId, kernel::kStatmountSuper, &mount, sizeof mount) < 0) return std::nullopt;
  return mount.magic;
}

}  // namespace mw
