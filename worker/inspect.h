// Implements the trainctl commands that need a tokenizer. Each prints to `out`,
// as JSON or for people.
#ifndef WORKER_INSPECT_H_
#define WORKER_INSPECT_H_

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

#include "worker/job/job.h"

namespace traind {

void PrintValid(const Job& job, bool json, std::ostream& out);

// Describes one epoch, with its replay, as the spec's ranks would pack it.
void PrintDataStats(const Job& job, bool json, std::ostream& out);

// Prints the first examples of the stream. Without a limit, it prints five for
// people, and one epoch as JSON.
void PrintExamples(const Job& job, std::optional<int64_t> limit, bool json,
                   std::ostream& out);

// These two take the held-out set of this name, or all if `name` is empty. The
// limit holds for each set, whose examples come in the order of its files.
absl::Status PrintHeldOutStats(const Job& job, const std::string& name,
                               bool json, std::ostream& out);
absl::Status PrintHeldOutExamples(const Job& job, const std::string& name,
                                  std::optional<int64_t> limit, bool json,
                                  std::ostream& out);

}  // namespace traind

#endif  // WORKER_INSPECT_H_
