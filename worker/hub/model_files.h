#ifndef WORKER_HUB_MODEL_FILES_H_
#define WORKER_HUB_MODEL_FILES_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Receives one line for the user, such as progress or a warning.
using Notify = std::function<void(const std::string&)>;

// Gives access to the files of a model, in a local folder or on the hub.
class ModelFiles {
 public:
  // `reference` is a hub id, or the absolute path of a model's folder or of a
  // job's output folder. `revision` applies only to the hub, and defaults to
  // `main`.
  static absl::StatusOr<std::unique_ptr<ModelFiles>> Open(
      const std::string& reference, const Notify& notify,
      const std::string& revision = "");

  virtual ~ModelFiles() = default;

  // Returns the file's local path, and downloads the file first if necessary.
  // Returns nothing if the model has no such file.
  virtual absl::StatusOr<std::optional<Path>> Find(const std::string& name) = 0;

  // Works like Find, but a missing file is an error.
  absl::StatusOr<Path> Require(const std::string& name);

  // Returns the error to report for a file that Find did not find.
  virtual absl::Status Missing(std::string_view what) const;

  const std::string& reference() const { return reference_; }
  // Returns the hub commit that all files come from. It is empty for a local
  // folder.
  virtual std::string commit() const { return ""; }

 protected:
  explicit ModelFiles(std::string reference)
      : reference_(std::move(reference)) {}

 private:
  std::string reference_;
};

}  // namespace traind

#endif  // WORKER_HUB_MODEL_FILES_H_
