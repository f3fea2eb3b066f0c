#ifndef SERVER_MLFLOW_REPORTER_H_
#define SERVER_MLFLOW_REPORTER_H_

#include <functional>
#include <memory>
#include <string>

#include "common/fs/file.h"
#include "server/mlflow/settings.h"
#include "server/store/job_store.h"

namespace traind {

// Sends the jobs that have `report.mlflow` to MLflow, from a thread of its own.
// It reads what the store has anyway, so no job ever waits for MLflow.
class MlflowReporter {
 public:
  struct Options {
    MlflowSettings settings;
    // Has a file for each job at rest that MLflow has in full. Without its
    // file, a job is only compared with its run once more.
    Path folder;
    // Is true if no later coordinator is sure to go on with the work.
    bool is_last_chance = false;
    // Shows a line to those who watch a job. It returns false if the job cannot
    // take one now.
    std::function<bool(const std::string& id, const std::string& line)> tell;
  };

  // `store` must outlive the reporter. The thread begins with the jobs that an
  // earlier coordinator has left unsent.
  static std::unique_ptr<MlflowReporter> Start(Options options,
                                               JobStore& store);

  // Goes on sending for a few seconds. At the last chance, it goes on for as
  // long as MLflow answers.
  virtual ~MlflowReporter() = default;
};

}  // namespace traind

#endif  // SERVER_MLFLOW_REPORTER_H_
