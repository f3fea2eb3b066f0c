#ifndef WORKER_UPLOAD_RESULT_SENDER_H_
#define WORKER_UPLOAD_RESULT_SENDER_H_

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/job.pb.h"
#include "worker/upload/prefix.h"

namespace traind {

// Uploads a finished job's model or adapter, or both, and the files that
// describe the job. A folder's config follows its weights, and summary.json
// comes last. What is there already is not sent again. If the bucket has a
// summary.json, no object is replaced, and other weights there are an error.
absl::Status SendResult(const OutputFolder& output, v1::Summary summary,
                        const UploadPrefix& destination);

}  // namespace traind

#endif  // WORKER_UPLOAD_RESULT_SENDER_H_
