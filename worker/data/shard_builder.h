// Builds a shard from a source's files.
#ifndef WORKER_DATA_SHARD_BUILDER_H_
#define WORKER_DATA_SHARD_BUILDER_H_

#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/spec/choices.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/templates/chat_template.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

struct ShardRequest {
  const v1::SourceSpec& source;
  bool skip_bad_records;
  const ModelTokenizer& tokenizer;
  // An error here matters only if there are conversations.
  const absl::StatusOr<ChatTemplate>& chat_template;
  const std::vector<Path>& files;
  const Notify& notify;
  // Is the result of IsFirstReader.
  bool first_reader = false;
  // Only a preference objective reads files otherwise than `sft` does.
  ObjectiveType objective = ObjectiveType::kSft;
  // From `reader_version` 3 on, an answer may be an object or any list.
  bool json_answers = true;
};

// Returns what the objective wants records as.
Purpose PurposeOf(ObjectiveType objective);

// Tokenizes the records of the files. Unless `skip_bad_records` is set, a bad
// record is an error, which gives the first one and counts them all by cause.
absl::Status BuildFromRecords(const ShardRequest& request, const Path& shard);

// Indexes data that is already tokenized. The files must be as SourceFiles has
// them.
absl::Status BuildFromTokens(const ShardRequest& request, const Path& shard);

}  // namespace traind

#endif  // WORKER_DATA_SHARD_BUILDER_H_
