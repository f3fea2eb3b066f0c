#ifndef WORKER_HUB_MODEL_FILES_H_
#define WORKER_HUB_MODEL_FILES_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Takes a line for the user: progress or a warning.
using Notify = std::function<void(const std::string&)>;

// The files of a model, in a folder or on the hub.
class ModelFiles {
 public:
  // `reference` is a hub id, or the absolute path of a model's folder or of a
  // job's output folder. Only the hub has revisions, and `main` is the default.
  static absl::StatusOr<std::unique_ptr<ModelFiles>> Open(
      const std::string& reference, const Notify& notify,
      const std::string& revision = "");

  virtual ~ModelFiles() = default;

  // The file's local path, after a download if need be; nothing if the model
  // has no such file.
  virtual absl::StatusOr<std::optional<Path>> Find(const std::string& name) = 0;

  // As Find, but an absent file is an error.
  absl::StatusOr<Path> Require(const std::string& name);

  // The error for a file that Find did not find.
  virtual absl::Status Missing(std::string_view what) const;

  const std::string& reference() const { return reference_; }
  // That all files come from; empty for a folder.
  virtual std::string commit() const { return ""; }

 protected:
  explicit ModelFiles(std::string reference)
      : reference_(std::move(reference)) {}

 private:
  std::string reference_;
};

}  // namespace traind

#endif  // WORKER_HUB_MODEL_FILES_H_
