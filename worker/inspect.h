// The trainctl commands that need a tokenizer. They print to `out`, as JSON or
// for people.
#ifndef WORKER_INSPECT_H_
#define WORKER_INSPECT_H_

#include <cstdint>
#include <optional>
#include <ostream>

#include "worker/train/job_inputs.h"

namespace traind {

void PrintValid(const JobInputs& inputs, bool json, std::ostream& out);

// One epoch, with its replay, as the spec's ranks would pack it.
void PrintDataStats(const JobInputs& inputs, bool json, std::ostream& out);

// The stream's first examples. Without a limit: five for people, and one epoch
// as JSON.
void PrintExamples(const JobInputs& inputs, std::optional<int64_t> limit,
                   bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_INSPECT_H_
