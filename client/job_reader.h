#ifndef CLIENT_JOB_READER_H_
#define CLIENT_JOB_READER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "client/commands.h"

namespace traind {

// Reads jobs that a command line names as FindJob takes them, or by output
// folder. It connects to the coordinator only if it has to.
class JobReader {
 public:
  using OnStep = std::function<void(const v1::StepMetrics&)>;

  explicit JobReader(const Invocation& invocation) : invocation_(invocation) {}

  // A job's or a sweep's folder wins over a name, but not over a whole id.
  bool NamesFolder(const std::string& name) const;

  // ReadFolderJob says what a job from a folder lacks.
  absl::StatusOr<v1::Job> Get(const std::string& name);
  // If `points` is above 0, it reads only that many evenly spaced steps.
  absl::Status ReadSteps(const std::string& name, int points,
                         const OnStep& on_step);
  // The request needs no id.
  absl::Status ReadLogs(
      const std::string& name, v1::ReadLogsRequest request, bool follow,
      const std::function<void(const v1::LogChunk&)>& on_chunk);
  absl::StatusOr<const Client*> client();

 private:
  // A name keeps its first meaning, whatever is submitted meanwhile.
  absl::StatusOr<std::string> IdOf(const std::string& name);

  const Invocation& invocation_;
  std::unique_ptr<Client> client_;
  std::map<std::string, std::string> ids_;
};

}  // namespace traind

#endif  // CLIENT_JOB_READER_H_
