// Fixes the versions of the objects that a job reads. A process runs one rank
// of one job, so the pins belong to the process, and whatever opens an s3://
// URL gets them. Without UsePins, as in a command, it gets the current
// versions. All functions here are thread-safe.
//
// A manifest lists the pins as `pinned_objects`. An earlier job whose data may
// be replayed can have read other objects under the same URL. Its pins have
// "job:ID " before their `url`.
#ifndef WORKER_S3_PINS_H_
#define WORKER_S3_PINS_H_

#include <string>

#include "common/base/status.h"
#include "common/spec/s3_url.h"
#include "worker/s3/bucket.h"
#include "worker/s3/selection.h"

namespace traind {
namespace v1 {
class JobSpec;
class Manifest;
class PathRules;
}  // namespace v1

// Returns true if the spec has an s3:// input.
bool ReadsFromS3(v1::JobSpec spec);

// Returns a manifest with only pins: those of the `checkpoint`, which may be
// null, and the current versions of the inputs that are new since then. One
// rank calls it for all.
absl::StatusOr<v1::Manifest> ChoosePins(v1::JobSpec spec,
                                        const v1::Manifest* checkpoint,
                                        const S3Bucket::Notify& notify);

// From now on, the process reads only the objects that `manifest` pins, and of
// those only what `rules` allow, which may be null.
void UsePins(const v1::Manifest& manifest, const v1::PathRules* rules);

// Adds the pins of the jobs that trained the model of this manifest.
void InheritPins(const v1::Manifest& ancestor);

// Sets the manifest's `pinned_objects`.
void RecordPins(v1::Manifest& manifest);

// Selects the objects of a model or of data. A model that no spec names, such
// as an adapter's base, is pinned by the first call.
absl::StatusOr<S3Selection> SelectPinned(S3Bucket& bucket, const S3Url& url,
                                         bool is_model);

// While it lives, its thread sees the objects that an earlier job has pinned.
class EarlierJobPins {
 public:
  explicit EarlierJobPins(std::string job_id);
  EarlierJobPins(const EarlierJobPins&) = delete;
  EarlierJobPins& operator=(const EarlierJobPins&) = delete;
  ~EarlierJobPins();

  const std::string& job_id() const { return job_id_; }

 private:
  const std::string job_id_;
};

}  // namespace traind

#endif  // WORKER_S3_PINS_H_
