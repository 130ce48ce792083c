#include "steps/batch.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "base/syscalls.h"
#include "threads/child.h"

namespace mw {
namespace {

std::unordered_map<std::string_view, Step>& stepsByName() {
  // Never freed: detached threads outlive static destructors.
  static auto* const steps = new std::unordered_map<std::string_view, Step>();
  return *steps;
}

Value runStep(Cursor& cursor, const Value::List& call) {
  try {
    return stepsByName().at(call.at(0).text())(cursor, Arguments(call));
  } catch (const SysError& error) {
    const Value& tolerated = call.at(1);
    const auto matches = [&](const Value& code) { return code.integer() == error.code; };
    if (tolerated.isNull() || std::ranges::none_of(tolerated.list(), matches)) throw;
    return {};
  }
}

bool holdsDescriptor(const Value& value) {
  if (value.is<Value::List>()) return std::ranges::any_of(value.list(), holdsDescriptor);
  if (const auto* record = std::get_if<Value::Record>(&value.variant())) {
    return std::ranges::any_of(*record, holdsDescriptor, &Value::Record::value_type::second);
  }
  return value.is<Handle>();
}

bool needsChild(const Value& isolation) {
  if (isolation.is<bool>()) return isolation.flag();
  return std::ranges::any_of(isolation.list(),
                             [](const Value& path) { return mayAskServer(path.text().c_str()); });
}

std::vector<int> descriptorsIn(const Value::List& calls) {
  std::vector<int> descriptors;
  for (const Value& call : calls) {
    for (const Value& argument : call.list()) {
      if (argument.is<Handle>()) descriptors.push_back(argument.handle()->get());
    }
  }
  return descriptors;
}

}  // namespace

std::string Place::pathOf(std::string_view relative) const {
  if (relative.empty() || relative == ".") return path;
  return std::string(path).append(path == "/" ? "" : "/").append(relative);
}

Entry::Entry(const Place& from, const std::string& relative)
    : parent(from.handle), name(relative), path(from.pathOf(relative)) {
  if (!parent) throw SysError(EBADF, "openat2", path);
  if (const size_t slash = relative.rfind('/'); slash != std::string::npos) {
    name = relative.substr(slash + 1);
    Fd opened = openAt(from.fd(), relative.substr(0, slash).c_str(), O_PATH | O_DIRECTORY,
                       kBeneathOnOneMount);
    if (!opened) fail("openat2", path);
    parent = std::make_shared<Fd>(std::move(opened));
  }
  if (name.empty() || name == "." || name == "..") {
    throw SysError(EINVAL, "openat2", path, "the path must end in a name");
  }
}

StepTable::StepTable(std::initializer_list<std::pair<const char*, Step>> steps) noexcept {
  stepsByName().insert(steps.begin(), steps.end());
}

void Batch::runSteps() {
  Progress unobserved;
  Cursor cursor{{}, {}, progress ? *progress : unobserved, deadline};
  results.reserve(calls.list().size());
  for (const Value& call : calls.list()) {
    if (cursor.progress.isCancelled) throw SysError(ECANCELED, "batch", cursor.here.path);
    Value result = runStep(cursor, call.list());
    // In the parent that descriptor's number is some other file, which the handle would close.
    if (isInChild() && holdsDescriptor(result)) {
      throw std::logic_error("a child process can't return a descriptor");
    }
    results.push_back(std::move(result));
  }
}

void Batch::run() noexcept {
  try {
    if (needsChild(isolation)) {
      runInChild(descriptorsIn(calls.list()), deadline, [this] { runSteps(); });
    } else {
      runSteps();
    }
  } catch (const SysError& failure) {
    error = failure;
  } catch (const std::bad_alloc&) {
    error.emplace(ENOMEM, "batch");
  } catch (const std::exception& failure) {
    error.emplace(EINVAL, "batch", "", failure.what());
  }
  calls = {};  // Lets go of handles and of secret bytes before the caller hears the result.
}

}  // namespace mw
