// Finds the jobs that a user names. These functions filter what the coordinator
// sends, so they also work with one that is too old to select jobs itself.
#ifndef CLIENT_JOB_NAMES_H_
#define CLIENT_JOB_NAMES_H_

#include <string>
#include <string_view>
#include <vector>

#include "client/client.h"

namespace traind {

// Says whose jobs a name or the start of an id can mean. A command that changes
// or deletes a job uses kOwn. A whole id can always mean anyone's job.
enum class JobScope { kAll, kOwn };

// Returns the jobs that `word` can mean, oldest first. It is a job's id, the
// start of its id or its name, and may begin with `job:`. A whole id means only
// that job, and a name of up to three characters is not also the start of an
// id. Of very many matches, only the first are returned.
absl::StatusOr<std::vector<v1::Job>> MatchJobs(const Client& client,
                                               std::string_view word,
                                               JobScope scope);

// Returns the one job that `word` means. The error is NOT_FOUND if there is
// none. It is INVALID_ARGUMENT, and lists them, if there are several.
absl::StatusOr<v1::Job> FindJob(const Client& client, std::string_view word,
                                JobScope scope = JobScope::kAll);

// Returns the jobs with this name and this tag, oldest first. An empty name or
// tag selects all.
absl::StatusOr<std::vector<v1::Job>> SelectJobs(const Client& client,
                                                const std::string& name,
                                                const std::string& tag);

}  // namespace traind

#endif  // CLIENT_JOB_NAMES_H_
