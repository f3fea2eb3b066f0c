#ifndef WORKER_PUSH_PUSH_COMMAND_H_
#define WORKER_PUSH_PUSH_COMMAND_H_

#include <ostream>
#include <string>

#include "common/base/status.h"
#include "common/cli/push_arguments.h"
#include "traind/v1/job.pb.h"
#include "worker/hub/model_files.h"

namespace traind {

struct Pushed {
  std::string Describe() const;

  // Is USER/REPO.
  std::string id;
  std::string url;
  std::string commit;
};

// Creates the repository if need be, and checks that the token may write to it.
// It does not look at the model, which may be yet to come.
absl::Status PrepareToPush(const PushArguments& arguments,
                           const Notify& notify);

// Uploads the model. If `summary` is not null, it stands in for the job's
// summary.json.
absl::StatusOr<Pushed> Push(const PushArguments& arguments,
                            const v1::Summary* summary, const Notify& notify);

// Runs `trainctl push`.
absl::Status PushCommand(const PushArguments& arguments, const Notify& notify,
                         bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_PUSH_PUSH_COMMAND_H_
