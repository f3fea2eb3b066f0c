// A shard is one memory-mapped file that holds a source's tokenized documents.
// docs/data.md describes its format.
#ifndef WORKER_DATA_SHARD_H_
#define WORKER_DATA_SHARD_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/data/formats/indexed_tokens.h"
#include "worker/data/formats/scratch_file.h"
#include "worker/data/shard_notes.h"
#include "worker/data/templates/chat_template.h"

struct XXH3_state_s;

namespace traind {

// This bit is set on a stored token that is excluded from the loss.
inline constexpr uint32_t kUntrainedBit = uint32_t{1} << 31;

struct ShardDocument {
  // The document's tokens run from the previous document's `end` up to this
  // index.
  int64_t end;
  Origin origin;
  // Is the index within the document of its first trained token, not counting
  // token 0, which nothing predicts. It is the document's length if there is
  // none.
  int64_t first_trained;
};

enum class ShardKind : int32_t {
  kTexts,
  kConversations,
  // The data came already tokenized, and the tokens stay in their .bin files.
  kTokens,
  // Each sample is two documents, which are the halves of a preference. One of
  // them may be empty.
  kPreferences,
};

struct ShardFooter {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t notes_bytes = 0;
  ShardKind kind = ShardKind::kTexts;
  int32_t highest_id = 0;
  // Counts the documents that have an untrained token or fewer than two tokens.
  int64_t irregular_documents = 0;
  // Is a hash of the tokens alone, so it does not depend on the format or the
  // encoding of the source's files.
  uint64_t content_hash = 0;
  // Is the Digest of every byte of the file before this field.
  std::array<char, 32> checksum{};
};

class Shard {
 public:
  // Fails if the file is truncated or damaged. For kTokens, `files` must be the
  // .idx and the .bin of each pair of tokens. If `labelled` is set, as many
  // pairs of labels follow.
  static absl::StatusOr<Shard> Open(const Path& path,
                                    const std::vector<Path>& files = {},
                                    bool labelled = false);

  // Returns a shard of one text, whose tokens are all 0.
  static Shard OfZeros(int64_t tokens);

  // Returns the first documents, if their tokens have this `content_hash`.
  // `documents` is their number, or 0 if that is not known.
  std::optional<Shard> Prefix(uint64_t content_hash, int64_t documents) const;

  const ShardFooter& footer() const { return footer_; }
  const ShardNotes& notes() const { return notes_; }
  // Returns the token's id, with kUntrainedBit set if it is excluded from the
  // loss.
  uint32_t Token(int64_t index) const {
    const Part& part =
        *(std::ranges::upper_bound(parts_, index, {}, &Part::begin) - 1);
    index -= part.begin;
    const bool untrained = part.labels && (*part.labels)[index] < 0;
    return part.tokens[index] | (untrained ? kUntrainedBit : 0);
  }
  std::span<const ShardDocument> documents() const { return documents_; }
  int64_t DocumentStart(int64_t index) const {
    return index == 0 ? 0 : documents_[index - 1].end;
  }

  // Fails if a .bin file has been modified since it was opened.
  absl::Status CheckUnchanged() const;

 private:
  // Holds the tokens from `begin` on, which lie in one file.
  struct Part {
    int64_t begin;
    TokenArray tokens;
    std::optional<TokenArray> labels;
  };

  absl::Status MapPairs(const std::vector<Path>& files, bool labelled);
  absl::StatusOr<TokenArray> MapPair(const Path& index, const Path& data);

  std::vector<MappedFile> files_;
  // Holds the contents of a shard that has no file.
  std::shared_ptr<const std::pair<std::string, ShardDocument>> in_memory_;
  std::map<Path, std::filesystem::file_time_type> write_times_;
  ShardFooter footer_;
  ShardNotes notes_;
  std::vector<Part> parts_;
  std::span<const ShardDocument> documents_;
};

struct LoadedShard {
  Shard shard;
  // Lists the source's files, which Origin::file indexes.
  std::vector<Path> files;
  // Is set only if the shard holds conversations.
  std::optional<ChatTemplate> chat_template;
};

// Writes a shard. The file appears at its path only when Finish succeeds.
class ShardWriter {
 public:
  // If `store_tokens` is false, the tokens are counted and hashed but not
  // written, as kTokens requires.
  static absl::StatusOr<ShardWriter> Create(const Path& path,
                                            bool store_tokens = true);

  absl::Status Append(std::span<const uint32_t> tokens);
  absl::Status EndDocument(Origin origin);
  // Writes the two documents of a preference.
  absl::Status AddPreference(std::span<const uint32_t> chosen,
                             std::span<const uint32_t> rejected, Origin origin);
  absl::Status Finish(ShardKind kind, const ShardNotes& notes);

 private:
  using Hash = std::shared_ptr<XXH3_state_s>;

  absl::Status Write(const void* data, size_t size);
  absl::Status SpillDocuments();

  std::unique_ptr<AtomicFile> file_;
  bool store_tokens_ = true;
  Hash file_hash_, token_hash_;
  ShardFooter footer_;
  // These describe the document that is being written.
  int64_t size_ = 0;
  int64_t first_trained_ = 0;
  bool has_untrained_ = false;
  // Earlier documents' entries are spilled to a scratch file, and the latest
  // are buffered in memory.
  std::optional<ScratchFile> spilled_;
  std::vector<ShardDocument> documents_;
};

}  // namespace traind

#endif  // WORKER_DATA_SHARD_H_
