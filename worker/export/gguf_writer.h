#ifndef WORKER_EXPORT_GGUF_WRITER_H_
#define WORKER_EXPORT_GGUF_WRITER_H_

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/export/gguf_layout.h"
#include "worker/model/model_source.h"

namespace traind::gguf {

// Writes the layout's keys and tensors, from a source as MergedWeights takes
// it. `type` is that of the matrices. If it is quantised, the head is in Q8_0,
// and a matrix whose rows are no whole blocks is in F16.
absl::Status WriteFile(const ModelSource& source, const Layout& layout,
                       Type type, const Notify& notify, const Path& path);

}  // namespace traind::gguf

#endif  // WORKER_EXPORT_GGUF_WRITER_H_
