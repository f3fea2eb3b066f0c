// Lets a command take job:ID in the place of a spec file.
#ifndef CLIENT_JOB_SPECS_H_
#define CLIENT_JOB_SPECS_H_

#include <string>

#include "client/commands.h"

namespace traind {

// Saves the job's spec in the user's cache, and returns that file. Its paths
// are those on the coordinator.
absl::StatusOr<Path> FetchSpec(const Client& client, const std::string& id);

// If the command names a job for its spec, this puts that file in its place.
absl::Status LocateSpec(Invocation& invocation);

}  // namespace traind

#endif  // CLIENT_JOB_SPECS_H_
