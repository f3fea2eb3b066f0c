#ifndef WORKER_EXPORT_DESTINATION_H_
#define WORKER_EXPORT_DESTINATION_H_

#include <memory>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Lets a file or a folder appear at a path whole or not at all. It is written
// in the folder PATH.traind-partial, which is locked meanwhile. The next export
// to the same path removes what a crash has left there.
class Destination {
 public:
  struct Options {
    bool is_folder = false;
    // Even so, only a GGUF file or the folder of a model is replaced.
    bool overwrite = false;
    // Lists the folders that the export reads, which are never replaced.
    std::vector<Path> inputs;
  };

  // Makes the folders above `path`. It is INVALID_ARGUMENT if something is in
  // the way, or another export is writing there.
  static absl::StatusOr<std::unique_ptr<Destination>> Claim(const Path& path,
                                                            Options options);
  Destination(Path path, Options options, File lock)
      : path_(std::move(path)),
        options_(std::move(options)),
        lock_(std::move(lock)) {}
  ~Destination() { Discard(); }

  // Is absolute, and has no links.
  const Path& path() const { return path_; }
  // Returns the place to write to, at which nothing exists yet.
  Path staged() const { return lock_.path().parent_path() / "new"; }

  absl::Status Publish() const;
  // Removes all that has not been published. Any thread may call it.
  void Discard() const;

 private:
  const Path path_;
  const Options options_;
  const File lock_;
};

}  // namespace traind

#endif  // WORKER_EXPORT_DESTINATION_H_
