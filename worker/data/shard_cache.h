#ifndef WORKER_DATA_SHARD_CACHE_H_
#define WORKER_DATA_SHARD_CACHE_H_

#include "common/base/status.h"
#include "common/spec/choices.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/shard.h"
#include "worker/data/source_files.h"
#include "worker/hub/fetcher.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// Returns a source's shard from the user's cache, and builds it first if it is
// missing or damaged. If several processes call this at once, one builds the
// shard while the others wait. It also fills in the defaults of `source` that
// depend on the files and the model. `objective` says what the records are read
// as.
absl::StatusOr<LoadedShard> LoadShard(
    v1::SourceSpec& source, const v1::DataSpec& data, SourceUse use,
    const ModelTokenizer& tokenizer, Fetchers fetchers, const Notify& notify,
    ObjectiveType objective = ObjectiveType::kSft);

}  // namespace traind

#endif  // WORKER_DATA_SHARD_CACHE_H_
