#ifndef SERVER_MLFLOW_RUN_WRITER_H_
#define SERVER_MLFLOW_RUN_WRITER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "server/mlflow/api.h"
#include "server/store/job_store.h"

namespace traind {

// Brings one job's run in MLflow up to date with the job's stored events.
//
// Nothing on disk says what has been sent. The writer asks MLflow what the run
// has, at first and after every fault, and sends only the points beyond each
// metric's last step. So no point is doubled by a lost reply, by a restart of
// the coordinator, or by a job that repeats steps.
class RunWriter {
 public:
  // `api` and `store` must outlive the writer. `tell` gets lines for the user.
  RunWriter(const MlflowApi& api, JobStore& store,
            std::function<void(const std::string&)> tell)
      : api_(api), store_(store), tell_(std::move(tell)) {}

  // Sends at most about one request of points, so that jobs can take turns.
  // Returns true if the run then has all that `record` says.
  absl::StatusOr<bool> Advance(const JobRecord& record);

 private:
  // Marks how far the job's events have been read.
  struct Cursor {
    void Pass(const v1::JobEvent& event);

    int64_t sequence = 0;
    // Events have no time, apart from those about the job's state. This is the
    // last such time plus that of the steps since, in milliseconds. A point
    // that is sent twice thus has one time, and MLflow stores it once.
    double time = 0;
    bool is_running = false;
  };

  absl::StatusOr<bool> Write(const JobRecord& record);
  absl::Status Open(const JobRecord& record);
  absl::Status WriteParameters(const v1::Job& job);
  absl::Status WriteTags(Texts tags);
  absl::StatusOr<bool> WriteSteps(const JobRecord& record);
  absl::Status WriteState(const v1::Job& job);
  // Adds to `batch` those of the points that the run lacks.
  void Collect(const MetricPoints& points, MetricPoints& batch);

  const MlflowApi& api_;
  JobStore& store_;
  const std::function<void(const std::string&)> tell_;
  // Is empty if MLflow must be asked again.
  std::optional<MlflowRun> run_;
  // The cursor and the flag hold for the run of this id.
  std::string run_id_;
  Cursor cursor_;
  bool has_added_points_ = false;
};

}  // namespace traind

#endif  // SERVER_MLFLOW_RUN_WRITER_H_
