#ifndef WORKER_JOB_LINEAGE_H_
#define WORKER_JOB_LINEAGE_H_

#include "common/base/status.h"
#include "common/job/ancestor.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/earlier_data.h"

namespace traind {

// Holds what a job takes over from earlier jobs.
struct Lineage {
  // Describes what `model.from` names. It is empty unless that is a local path.
  Ancestor parent;
  // Lists the data that the model was trained on before this job.
  History seen_before;
  // Lists the data that `replay.from` stands for.
  History inherited;
  // Says where the data of both lists may be.
  SearchPlaces places;
};

// Reads the records of the jobs that `spec` names. A job that resumes takes
// both lists from its `checkpoint`, because those jobs may have trained on
// since, and its start from `output` if they have replaced that. `rules` limit
// the paths that the records may name. All three may be null.
absl::StatusOr<Lineage> FindLineage(const v1::JobSpec& spec,
                                    const v1::Manifest* checkpoint,
                                    const v1::PathRules* rules = nullptr,
                                    const OutputFolder* output = nullptr);

}  // namespace traind

#endif  // WORKER_JOB_LINEAGE_H_
