#ifndef WORKER_DATA_RECORD_ENCODER_H_
#define WORKER_DATA_RECORD_ENCODER_H_

#include <cstdint>
#include <deque>
#include <future>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"
#include "worker/data/shard.h"
#include "worker/data/templates/chat_template.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// Tokenizes records in parallel, and writes them to a shard in their original
// order. It holds only one batch for each thread, which bounds its memory.
class RecordEncoder {
 public:
  // `model` and `writer` must outlive the encoder.
  RecordEncoder(const v1::SourceSpec& source, const ModelTokenizer& model,
                int threads, ShardWriter& writer);

  // Returns an error if the chat template cannot render the record.
  absl::Status Check(const Record& record) const;
  // Queues a record. An error that it returns may come from an earlier record.
  absl::Status Add(Record record, Origin origin);
  absl::Status Flush();

 private:
  struct Entry {
    Record record;
    Origin origin;
    // Holds the token ids, with kUntrainedBit on those that take no loss.
    std::vector<uint32_t> tokens;
  };
  using Batch = std::vector<Entry>;

  absl::Status StartBatch();
  absl::Status WriteOldestBatch();
  absl::Status EncodeText(WordCache& cache, Entry& entry) const;
  absl::Status EncodeConversation(WordCache& cache, Entry& entry) const;

  const ModelTokenizer& model_;
  ShardWriter& writer_;
  // An error here matters only if there are conversations.
  const absl::StatusOr<ChatTemplate> template_;
  const bool train_all_;
  Batch open_;
  size_t open_bytes_ = 0;
  // Batch i uses cache i % caches_.size().
  std::vector<WordCache> caches_;
  size_t batches_ = 0;
  // The futures come last, because their destructors wait for threads that use
  // the other members.
  std::deque<std::future<absl::StatusOr<Batch>>> running_;
};

}  // namespace traind

#endif  // WORKER_DATA_RECORD_ENCODER_H_
