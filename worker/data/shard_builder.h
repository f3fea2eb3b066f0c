// Reads a source's files into a shard.
#ifndef WORKER_DATA_SHARD_BUILDER_H_
#define WORKER_DATA_SHARD_BUILDER_H_

#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

struct ShardRequest {
  const v1::SourceSpec& source;
  bool skip_bad_records;
  const ModelTokenizer& tokenizer;
  const std::vector<Path>& files;
  const Notify& notify;
};

// Without `skip_bad_records`, the error gives the first bad record, and counts
// all by cause.
absl::Status BuildFromRecords(const ShardRequest& request, const Path& shard);

// The files are an .idx and a .bin, and then those of the labels, if any.
absl::Status BuildFromTokens(const ShardRequest& request, const Path& shard);

}  // namespace traind

#endif  // WORKER_DATA_SHARD_BUILDER_H_
