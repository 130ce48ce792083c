#pragma once

namespace mw {

// Follows symlinks. A missing path is false. Blocks if a mount above `path` does.
bool isMountPoint(const char* path);

}  // namespace mw
