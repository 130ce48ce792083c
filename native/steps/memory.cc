// A step for a long-running command. A library leaves the allocator alone.

#include <malloc.h>

#include "steps/batch.h"

namespace mw {
namespace {

// glibc keeps what a thread has freed for that thread's successors, however much it is.
Value returnFreeMemory(Cursor& /*unused*/, const Arguments& /*unused*/) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return {};
}

const StepTable steps{{"returnFreeMemory", returnFreeMemory}};

}  // namespace
}  // namespace mw
