#pragma once

#include <string_view>

#include "table/packed_table.h"

namespace mw {

// Throws EINVAL with the line's number at the first line that it can't read. Skipping the line
// would make a mount look absent.
PackedTable parseMountInfo(std::string_view text);

}  // namespace mw
