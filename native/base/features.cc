#include "base/features.h"

#include <cstdlib>
#include <string>

namespace mw {
namespace {

// Read while the addon loads, since getenv is unsafe once other threads run. Never freed, since
// detached threads outlive static destructors.
const std::string* const withheld = [] {
  const char* list = std::getenv("MOUNTWARDEN_WITHOUT");
  return list != nullptr ? new std::string(',' + std::string(list) + ',') : nullptr;
}();

}  // namespace

bool isWithheld(std::string_view feature) {
  if (withheld == nullptr) return false;
  return *withheld == ",all," ||
         withheld->find(',' + std::string(feature) + ',') != std::string::npos;
}

}  // namespace mw
