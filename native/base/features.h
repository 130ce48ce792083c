#pragma once

#include <string_view>

namespace mw {

// True when MOUNTWARDEN_WITHOUT lists the feature. It forces the path that an older kernel takes.
bool isWithheld(std::string_view feature);

}  // namespace mw
