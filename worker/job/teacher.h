#ifndef WORKER_JOB_TEACHER_H_
#define WORKER_JOB_TEACHER_H_

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "common/spec/resolved_spec.h"
#include "worker/model/model_source.h"

namespace traind {

// Opens the teacher that the spec names, and checks that it has the vocabulary
// of `student`. Its errors start with the key. A job that resumes gives its
// `output` folder, which has the teacher if that has been replaced since.
absl::StatusOr<ModelSource> OpenTeacher(const v1::JobSpec& spec,
                                        const ModelSource& student,
                                        const Notify& notify,
                                        const v1::PathRules* rules,
                                        const OutputFolder* output);

}  // namespace traind

#endif  // WORKER_JOB_TEACHER_H_
