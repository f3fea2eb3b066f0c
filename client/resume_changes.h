// Holds the forms of `trainctl resume` that take --set or an output folder.
#ifndef CLIENT_RESUME_CHANGES_H_
#define CLIENT_RESUME_CHANGES_H_

#include <string>

#include "client/commands.h"

namespace traind {

// Returns true if the command names an output folder.
bool ResumesFolder(const Invocation& invocation);

// Runs that folder's job as `run` does, with the command's changes.
absl::Status ResumeFolder(Invocation invocation);

// Has the coordinator queue the job again with the command's changes.
absl::StatusOr<v1::Job> ResumeWithChanges(const Invocation& invocation,
                                          const Client& client,
                                          const std::string& id);

}  // namespace traind

#endif  // CLIENT_RESUME_CHANGES_H_
