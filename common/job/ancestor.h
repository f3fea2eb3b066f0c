// What `model.from` and `replay.from` stand for.
#ifndef COMMON_JOB_ANCESTOR_H_
#define COMMON_JOB_ANCESTOR_H_

#include <optional>
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/checkpoint.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

using History = google::protobuf::RepeatedPtrField<v1::SeenSource>;

struct Ancestor {
  // All that the model was trained on; none if traind did not train it.
  History Seen() const;

  // A folder that loads as a model or an adapter, if the path has one.
  Path model;
  // Has the manifest of those weights; empty if there is none.
  Path manifest_folder;
  v1::Manifest manifest;
  // Has their optimizer state; empty if there is none.
  Path checkpoint;
};

// `path` is a model, an adapter, a checkpoint, or an output folder. Of a job
// that has not finished, it takes the newest checkpoint.
absl::StatusOr<Ancestor> FindAncestor(const Path& path, bool pre_anneal);

// Anyone can write a manifest, so what it says is checked as a spec is.
absl::Status CheckHistory(const History& history, const v1::PathRules* rules);

}  // namespace traind

#endif  // COMMON_JOB_ANCESTOR_H_
