// Finds the earlier model or job that `model.from` or `replay.from` names.
#ifndef COMMON_JOB_ANCESTOR_H_
#define COMMON_JOB_ANCESTOR_H_

#include <optional>
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/checkpoint.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

using History = google::protobuf::RepeatedPtrField<v1::SeenSource>;

// An ancestor is the model that a job starts from or replays, together with
// what traind recorded about its training.
struct Ancestor {
  // Returns every source that the model was trained on. It is empty if traind
  // did not train the model.
  History Seen() const;

  // Names a folder that loads as a model or an adapter, if the path has one.
  Path model;
  // Names the folder that holds the manifest of those weights. It is empty if
  // there is none.
  Path manifest_folder;
  v1::Manifest manifest;
  // Names the checkpoint that holds the optimizer state of those weights. It is
  // empty if there is none.
  Path checkpoint;
};

// Finds the ancestor at `path`, which is a model, an adapter, a checkpoint or
// an output folder. For a job that has not finished, it takes the newest
// checkpoint. With `pre_anneal`, it takes the checkpoint from before the
// annealing of an infinite schedule.
absl::StatusOr<Ancestor> FindAncestor(const Path& path, bool pre_anneal);

// Checks a manifest's history as strictly as a spec, because anyone can write a
// manifest. Whoever opens its paths must check those against the job's rules.
absl::Status CheckHistory(const History& history);

}  // namespace traind

#endif  // COMMON_JOB_ANCESTOR_H_
