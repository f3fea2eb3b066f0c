#include "tests/fake_gpu/trace.h"

#include <fstream>
#include <mutex>
#include <sstream>
#include <utility>

namespace traind::fake_gpu {
namespace {

struct Log {
  std::mutex mutex;
  Trace events;
  std::ofstream file;
};

Log& TheLog() {
  static Log& log = *new Log;
  return log;
}

Path FileOf(const Path& folder, int gpu) {
  return folder / ("gpu-" + std::to_string(gpu));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Event& event) {
  out << event.kind << " " << event.name;
  for (const int64_t size : event.sizes) out << " " << size;
  return out;
}

void TraceToFolder(const Path& folder, int gpu) {
  const std::lock_guard lock(TheLog().mutex);
  TheLog().file = std::ofstream(FileOf(folder, gpu), std::ios::app);
}

void Record(const Event& event) {
  Log& log = TheLog();
  const std::lock_guard lock(log.mutex);
  if (!log.file.is_open()) return log.events.push_back(event);
  // A rank exits without destructors.
  log.file << event << "\n" << std::flush;
}

Trace TakeTrace() {
  const std::lock_guard lock(TheLog().mutex);
  return std::exchange(TheLog().events, {});
}

Trace ReadTrace(const Path& folder, int gpu) {
  Trace trace;
  std::ifstream file(FileOf(folder, gpu));
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    Event& event = trace.emplace_back();
    words >> event.kind >> event.name;
    for (int64_t size = 0; words >> size;) event.sizes.push_back(size);
  }
  return trace;
}

Trace OfKind(const Trace& trace, std::string_view kind) {
  Trace some = trace;
  std::erase_if(some, [&](const Event& event) { return event.kind != kind; });
  return some;
}

std::vector<std::string> NamesOf(const Trace& trace, std::string_view kind) {
  std::vector<std::string> names;
  for (const Event& event : trace) {
    if (event.kind == kind) names.push_back(event.name);
  }
  return names;
}

std::vector<Trace> StepsOf(const Trace& trace) {
  std::vector<Trace> steps;
  Trace open;
  for (const Event& event : trace) {
    open.push_back(event);
    if (event == Event{"wait", "TakeIntervals"})
      steps.push_back(std::exchange(open, {}));
  }
  // The first ends the measuring of the product rate.
  if (!steps.empty()) steps.erase(steps.begin());
  return steps;
}

}  // namespace traind::fake_gpu
