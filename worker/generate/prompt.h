#ifndef WORKER_GENERATE_PROMPT_H_
#define WORKER_GENERATE_PROMPT_H_

#include <cstdint>
#include <set>
#include <vector>

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "worker/model/model_source.h"

namespace traind {

struct Prompt {
  std::vector<int32_t> ids;
  // Each of these tokens ends the answer.
  std::set<int32_t> stop_tokens;
};

// With a chat template, the ids end with its generation prompt.
absl::StatusOr<Prompt> MakePrompt(const GenerateArguments& arguments,
                                  const ModelSource& model,
                                  const Notify& notify);

}  // namespace traind

#endif  // WORKER_GENERATE_PROMPT_H_
