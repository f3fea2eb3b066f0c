#ifndef WORKER_EXPORT_FOLDER_WRITER_H_
#define WORKER_EXPORT_FOLDER_WRITER_H_

#include <cstdint>
#include <string>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/model/model_source.h"

namespace traind {

// Writes a folder that Transformers loads, from a source as MergedWeights takes
// it. `dtype` is a valid `output.dtype`. The folder must not exist yet.
absl::Status WriteFolder(const ModelSource& source, const std::string& dtype,
                         int64_t max_shard_bytes, const Notify& notify,
                         const Path& folder);

}  // namespace traind

#endif  // WORKER_EXPORT_FOLDER_WRITER_H_
