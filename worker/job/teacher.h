#ifndef WORKER_JOB_TEACHER_H_
#define WORKER_JOB_TEACHER_H_

#include "common/base/status.h"
#include "common/spec/resolved_spec.h"
#include "worker/model/model_source.h"

namespace traind {

// Opens the teacher that the spec names, and checks that it has the vocabulary
// of `student`. Its errors start with the key.
absl::StatusOr<ModelSource> OpenTeacher(const v1::JobSpec& spec,
                                        const ModelSource& student,
                                        const Notify& notify,
                                        const v1::PathRules* rules);

}  // namespace traind

#endif  // WORKER_JOB_TEACHER_H_
