#ifndef WORKER_DATA_RECORD_ENCODER_H_
#define WORKER_DATA_RECORD_ENCODER_H_

#include <cstdint>
#include <deque>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/formats/record.h"
#include "worker/data/shard.h"
#include "worker/data/shard_builder.h"
#include "worker/data/templates/stray_markers.h"

namespace traind {

// Tokenizes records in parallel, and writes them to a shard in their original
// order. It holds only one batch for each thread, which bounds its memory.
class RecordEncoder {
 public:
  // The arguments must outlive the encoder. It adds its warnings to `notes`,
  // and each record that the chat template refuses as a bad one.
  RecordEncoder(const ShardRequest& request, int threads, ShardWriter& writer,
                ShardNotes& notes);

  // Queues a record. An error that it returns may come from an earlier record.
  absl::Status Add(Record record, Origin origin);
  absl::Status Flush();

 private:
  struct Entry {
    Record record;
    Origin origin;
    // Holds the token ids, with kUntrainedBit on those that take no loss.
    std::vector<uint32_t> tokens;
    // Holds the second half of a preference, whose first half is `tokens`.
    std::vector<uint32_t> rejected;
    absl::Status fault;
    std::vector<std::string> remarks;
  };
  using Batch = std::vector<Entry>;

  absl::Status StartBatch();
  absl::Status WriteOldestBatch();
  absl::Status Encode(WordCache& cache, Entry& entry) const;
  absl::Status EncodeText(WordCache& cache, Entry& entry) const;
  absl::Status EncodeConversation(WordCache& cache, Entry& entry) const;
  absl::Status EncodePreference(WordCache& cache, Entry& entry) const;
  // Returns nothing, and sets the entry's fault, if the template refuses
  // `chat`.
  absl::StatusOr<std::optional<EncodedChat>> ApplyTemplate(Record& chat,
                                                           WordCache& cache,
                                                           Entry& entry) const;
  void SetTokens(const std::vector<int32_t>& ids,
                 const std::vector<bool>& trained, Entry& entry) const;

  const ShardRequest& request_;
  ShardWriter& writer_;
  ShardNotes& notes_;
  const bool train_all_, train_last_;
  // Is absent under the first reader's rules, or without a usable template.
  std::optional<StrayMarkers> stray_markers_;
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
