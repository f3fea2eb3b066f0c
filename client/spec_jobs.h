// Finds the jobs that a spec or a MODEL names.
#ifndef CLIENT_SPEC_JOBS_H_
#define CLIENT_SPEC_JOBS_H_

#include <optional>
#include <string>

#include "client/commands.h"

namespace traind {

// Returns the job that a model's name without `job:` means, and says so on
// standard error. That is the job with this whole id, or else one of the user's
// own. It returns nothing for a model on the hub, or if no coordinator answers.
absl::StatusOr<std::optional<v1::Job>> FindBareJob(const Invocation& invocation,
                                                   const std::string& word);

// Rewrites each reference to a job in the invocation's loaded spec as job:ID,
// with the whole id. It leaves a job:X that matches none to whoever uses it.
absl::Status ResolveJobNames(const Invocation& invocation, v1::JobSpec& spec);

}  // namespace traind

#endif  // CLIENT_SPEC_JOBS_H_
