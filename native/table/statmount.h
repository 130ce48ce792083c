#pragma once

// Mounts by their unique id, which unlike mountinfo's is never reused (Linux 6.8).

#include <cstdint>
#include <optional>
#include <vector>

#include "table/packed_table.h"

namespace mw {

std::vector<uint64_t> listMountIds();

// The entries that mountinfo would show. A mount that has gone is left out.
PackedTable describeMounts(const std::vector<uint64_t>& uniqueIds);

// Empty where the kernel can't say.
std::optional<uint64_t> filesystemMagicOf(uint64_t uniqueId);

}  // namespace mw
