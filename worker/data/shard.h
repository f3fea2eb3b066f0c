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
#include "worker/data/shard_notes.h"

struct XXH3_state_s;

namespace traind {

// Set on a stored token that takes no loss.
inline constexpr uint32_t kUntrainedBit = uint32_t{1} << 31;

struct ShardDocument {
  // Its tokens are those from the previous document's end up to this.
  int64_t end;
  Origin origin;
};

enum class ShardKind : int32_t {
  // Each has two tokens or more, and all are trained.
  kTexts,
  kConversations,
  // From a .bin.
  kTokens,
};

struct ShardFooter {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t notes_bytes = 0;
  ShardKind kind = ShardKind::kTexts;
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
  const ShardNotes& notes() const { return notes_; }
  std::span<const uint32_t> tokens() const { return tokens_; }
  std::span<const ShardDocument> documents() const { return documents_; }
  int64_t DocumentStart(int64_t index) const {
    return index == 0 ? 0 : documents_[index - 1].end;
  }

 private:
  MappedFile file_;
  ShardFooter footer_;
  ShardNotes notes_;
  std::span<const uint32_t> tokens_;
  std::span<const ShardDocument> documents_;
};

struct LoadedShard {
  Shard shard;
  // What its origins refer to.
  std::vector<Path> files;
};

// The shard appears at its path only when Finish succeeds.
class ShardWriter {
 public:
  static absl::StatusOr<ShardWriter> Create(const Path& path);

  absl::Status Append(std::span<const uint32_t> tokens);
  void EndDocument(Origin origin) {
    documents_.push_back({footer_.tokens, origin});
  }
  absl::Status Finish(ShardKind kind, const ShardNotes& notes);

 private:
  absl::Status Write(const void* data, size_t size);

  std::unique_ptr<AtomicFile> file_;
  std::shared_ptr<XXH3_state_s> hash_;
  ShardFooter footer_;
  std::vector<ShardDocument> documents_;
};

}  // namespace traind

#endif  // WORKER_DATA_SHARD_H_
