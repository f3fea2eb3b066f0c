#ifndef SERVER_MLFLOW_API_H_
#define SERVER_MLFLOW_API_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/http/json.h"
#include "server/mlflow/entries.h"
#include "server/mlflow/settings.h"

namespace traind {

// Holds what MLflow has of a run.
struct MlflowRun {
  std::string id;
  // Is one of MLflow's words, such as RUNNING.
  std::string status;
  bool deleted = false;
  Texts parameters, tags;
  // Maps each metric to its highest step.
  std::map<std::string, int64_t> last_steps;
};

// Calls MLflow's REST API, and tries nothing twice. INVALID_ARGUMENT means that
// the server has refused the values. No error has the address or a credential.
class MlflowApi {
 public:
  // Is the most points that one request may have.
  static constexpr size_t kMaxPoints = 1000;

  // A call gives up within a second once `goes_on` returns false.
  MlflowApi(MlflowSettings settings, std::function<bool()> goes_on)
      : settings_(std::move(settings)), goes_on_(std::move(goes_on)) {}

  const MlflowSettings& settings() const { return settings_; }

  // Returns the experiment's id, and creates the experiment if need be.
  absl::StatusOr<std::string> OpenExperiment(const std::string& name) const;
  // Returns the run that was created with this hexadecimal key, and creates it
  // if there is none. Times count milliseconds since 1970.
  absl::StatusOr<MlflowRun> OpenRun(const std::string& experiment_id,
                                    const std::string& key,
                                    const std::string& name,
                                    int64_t start_time) const;

  // These three send as many requests as MLflow's limits call for.
  absl::Status LogParameters(const std::string& run, const Texts& texts) const {
    return LogTexts(run, "params", texts);
  }
  absl::Status SetTags(const std::string& run, const Texts& texts) const {
    return LogTexts(run, "tags", texts);
  }
  absl::Status LogPoints(const std::string& run,
                         const MetricPoints& points) const;

  absl::Status SetStatus(const std::string& run, const std::string& status,
                         std::optional<int64_t> end_time) const;

 private:
  // Sends a GET request if `body` is null.
  absl::StatusOr<Json> Call(const std::string& path, const Json& body) const;
  absl::Status LogAll(const std::string& run, const char* kind,
                      const Json& entries, size_t at_once) const;
  absl::Status LogTexts(const std::string& run, const char* kind,
                        const Texts& texts) const;

  const MlflowSettings settings_;
  const std::function<bool()> goes_on_;
};

}  // namespace traind

#endif  // SERVER_MLFLOW_API_H_
