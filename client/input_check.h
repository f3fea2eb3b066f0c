// Runs `trainctl validate` for the commands that check a job's model and data
// before they submit it.
#ifndef CLIENT_INPUT_CHECK_H_
#define CLIENT_INPUT_CHECK_H_

#include <set>
#include <string>
#include <vector>

#include "client/commands.h"

namespace traind {

// Validates the invocation's spec with `overrides` in place of its own. With
// `show_notices`, it passes on what the worker says meanwhile. The error is
// ABORTED if the worker ends without a verdict.
absl::Status RunValidate(const Invocation& invocation,
                         const std::vector<std::string>& overrides,
                         bool show_notices);

// Validates a job that the coordinator would accept as `accepted`, when `spec`
// was sent to it. If this machine cannot do that, it only says why.
absl::Status CheckInputs(const Invocation& invocation,
                         const v1::GetServerResponse& server, v1::JobSpec spec,
                         std::set<std::string> server_keys,
                         v1::JobSpec accepted);

}  // namespace traind

#endif  // CLIENT_INPUT_CHECK_H_
