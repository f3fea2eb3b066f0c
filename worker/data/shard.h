// A shard is a source's tokenised documents in one memory-mapped file. Its
// format is in docs/data.md.
#ifndef WORKER_DATA_SHARD_H_
#define WORKER_DATA_SHARD_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/data/formats/indexed_tokens.h"
#include "worker/data/formats/scratch_file.h"
#include "worker/data/shard_notes.h"
#include "worker/data/templates/chat_template.h"

struct XXH3_state_s;

namespace traind {

// Set on a stored token that takes no loss.
inline constexpr uint32_t kUntrainedBit = uint32_t{1} << 31;

struct ShardDocument {
  // Its tokens are those from the previous document's end up to this.
  int64_t end;
  Origin origin;
  // Within it, the first trained token after its very first; else its size.
  int64_t first_trained;
};

enum class ShardKind : int32_t {
  kTexts,
  kConversations,
  // They stay in their .bin.
  kTokens,
};

struct ShardFooter {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t notes_bytes = 0;
  ShardKind kind = ShardKind::kTexts;
  int32_t highest_id = 0;
  // Documents with an untrained token, or with only one.
  int64_t irregular_documents = 0;
  // Of the tokens alone, so it does not depend on how the file was saved.
  uint64_t content_hash = 0;
  // The Digest of every byte before it.
  std::array<char, 32> checksum{};
};

class Shard {
 public:
  // Fails on a file that is cut short or damaged. For kTokens, `files` are the
  // .idx and the .bin, and then those of the labels, if any.
  static absl::StatusOr<Shard> Open(const Path& path,
                                    const std::vector<Path>& files = {});

  const ShardFooter& footer() const { return footer_; }
  const ShardNotes& notes() const { return notes_; }
  // With kUntrainedBit, if it takes no loss.
  uint32_t Token(int64_t index) const {
    const bool untrained = labels_ && (*labels_)[index] < 0;
    return tokens_[index] | (untrained ? kUntrainedBit : 0);
  }
  std::span<const ShardDocument> documents() const { return documents_; }
  int64_t DocumentStart(int64_t index) const {
    return index == 0 ? 0 : documents_[index - 1].end;
  }

  // Fails if a .bin has been written to since it was opened.
  absl::Status CheckUnchanged() const;

 private:
  absl::StatusOr<TokenArray> MapPair(const Path& index, const Path& data);

  std::vector<MappedFile> files_;
  std::map<Path, std::filesystem::file_time_type> write_times_;
  ShardFooter footer_;
  ShardNotes notes_;
  TokenArray tokens_;
  std::optional<TokenArray> labels_;
  std::span<const ShardDocument> documents_;
};

struct LoadedShard {
  Shard shard;
  // What its origins refer to.
  std::vector<Path> files;
  // For conversations.
  std::optional<ChatTemplate> chat_template;
};

// The shard appears at its path only when Finish succeeds.
class ShardWriter {
 public:
  // Without `store_tokens`, it only takes note of them, as kTokens needs.
  static absl::StatusOr<ShardWriter> Create(const Path& path,
                                            bool store_tokens = true);

  absl::Status Append(std::span<const uint32_t> tokens);
  absl::Status EndDocument(Origin origin);
  absl::Status Finish(ShardKind kind, const ShardNotes& notes);

 private:
  using Hash = std::shared_ptr<XXH3_state_s>;

  absl::Status Write(const void* data, size_t size);
  absl::Status SpillDocuments();

  std::unique_ptr<AtomicFile> file_;
  bool store_tokens_ = true;
  Hash file_hash_, token_hash_;
  ShardFooter footer_;
  // Of the open document.
  int64_t size_ = 0;
  int64_t first_trained_ = 0;
  bool has_untrained_ = false;
  // The earlier documents, and the latest.
  std::optional<ScratchFile> spilled_;
  std::vector<ShardDocument> documents_;
};

}  // namespace traind

#endif  // WORKER_DATA_SHARD_H_
