#pragma once

#include <string>
#include <string_view>

namespace mw {

// Paths are bytes. A byte that is not UTF-8 travels through JavaScript as the lone surrogate
// U+DC00 plus that byte, which no valid text contains, so every path survives the round trip.
void appendDecoded(std::u16string& out, std::string_view bytes);
std::string encodeText(std::u16string_view text);

bool isAscii(std::string_view bytes);

}  // namespace mw
