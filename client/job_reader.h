#ifndef CLIENT_JOB_READER_H_
#define CLIENT_JOB_READER_H_

#include <functional>
#include <memory>
#include <string>

#include "client/commands.h"

namespace traind {

// Reads jobs that a command line names by id, as job:ID or by output folder. It
// connects to the coordinator only if it has to.
class JobReader {
 public:
  using OnStep = std::function<void(const v1::StepMetrics&)>;

  explicit JobReader(const Invocation& invocation) : invocation_(invocation) {}

  bool NamesFolder(const std::string& name) const;

  // A job from a folder has no state until it has ended, and no step.
  absl::StatusOr<v1::Job> Get(const std::string& name);
  // If `points` is above 0, it reads only that many evenly spaced steps.
  absl::Status ReadSteps(const std::string& name, int points,
                         const OnStep& on_step);
  absl::StatusOr<const Client*> client();

 private:
  const Invocation& invocation_;
  std::unique_ptr<Client> client_;
};

}  // namespace traind

#endif  // CLIENT_JOB_READER_H_
