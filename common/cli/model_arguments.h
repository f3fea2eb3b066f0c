#ifndef COMMON_CLI_MODEL_ARGUMENTS_H_
#define COMMON_CLI_MODEL_ARGUMENTS_H_

#include <string>

namespace traind {

// Names a model on the command line.
struct ModelArguments {
  // Is a hub id, job:ID, or the folder of a model, an adapter, a checkpoint or
  // a job.
  std::string name;
  // Selects a revision of a hub model.
  std::string revision;
  // Replaces the model that an adapter names as its base.
  std::string base;
  // Chooses among the models of a job, as `model.checkpoint` does.
  std::string checkpoint;
};

// Returns the name of the environment variable in which trainctl tells the
// worker where the files of `job:ID` are. Only trainctl can ask a coordinator.
inline std::string JobFolderVariable(const std::string& id) {
  return "TRAIND_FOLDER_OF_JOB_" + id;
}

}  // namespace traind

#endif  // COMMON_CLI_MODEL_ARGUMENTS_H_
