#ifndef SERVER_MLFLOW_SETTINGS_H_
#define SERVER_MLFLOW_SETTINGS_H_

#include <string>

#include "common/base/status.h"
#include "common/http/client.h"

namespace traind {

// Holds the variables of MLflow's own client that the coordinator follows.
struct MlflowSettings {
  // Reads the MLFLOW_* variables, and removes all of them from the environment
  // so that no rank inherits one. Call it before any thread starts. An error
  // says why no job can be reported, and shows no variable's value.
  static absl::StatusOr<MlflowSettings> TakeFromEnvironment();

  // Has neither credentials nor a slash at its end.
  std::string address;
  std::string token, user, password;
  HttpCall::Tls tls;
  std::string workspace;
  // Is the experiment of the jobs that name none.
  std::string experiment;
  // If this is set, MLflow shows it in place of each job's owner.
  std::string shown_owner;
};

}  // namespace traind

#endif  // SERVER_MLFLOW_SETTINGS_H_
