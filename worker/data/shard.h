// A shard is a source's tokenised documents in one memory-mapped file. Its
// format is in docs/data.md.
#ifndef WORKER_DATA_SHARD_H_
#define WORKER_DATA_SHARD_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/file.h"
#include "common/status.h"

struct XXH3_state_s;

namespace traind {

// Set on a stored token that takes no loss.
inline constexpr uint32_t kUntrainedBit = uint32_t{1} << 31;

struct ShardDocument {
  // Its tokens are those from the previous document's end up to this.
  int64_t end;
  // In the source's file.
  int64_t line;
};

struct ShardFooter {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t bad_records = 0;
  // The documents are prompts with responses, and not texts.
  int32_t has_prompts = 0;
  int32_t highest_id = 0;
  // Of the tokens alone, so it does not depend on how the file was saved.
  uint64_t content_hash = 0;
  // Of every byte before it.
  uint64_t checksum = 0;
};

class Shard {
 public:
  // Fails on a file that is cut short or damaged.
  static absl::StatusOr<Shard> Open(const Path& path);

  const ShardFooter& footer() const { return footer_; }
  std::span<const uint32_t> tokens() const { return tokens_; }
  std::span<const ShardDocument> documents() const { return documents_; }
  int64_t DocumentStart(int64_t index) const {
    return index == 0 ? 0 : documents_[index - 1].end;
  }

 private:
  MappedFile file_;
  ShardFooter footer_;
  std::span<const uint32_t> tokens_;
  std::span<const ShardDocument> documents_;
};

// The shard appears at its path only when Finish succeeds.
class ShardWriter {
 public:
  static absl::StatusOr<ShardWriter> Create(const Path& path);

  absl::Status Append(std::span<const int32_t> ids, bool trained);
  void EndDocument(int64_t line) {
    documents_.push_back({footer_.tokens, line});
  }
  absl::Status Finish(bool has_prompts, int64_t bad_records);

 private:
  absl::Status Write(const void* data, size_t size);

  std::unique_ptr<AtomicFile> file_;
  std::shared_ptr<XXH3_state_s> hash_;
  ShardFooter footer_;
  std::vector<ShardDocument> documents_;
  std::vector<uint32_t> buffer_;
};

}  // namespace traind

#endif  // WORKER_DATA_SHARD_H_
