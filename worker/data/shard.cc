#include "worker/data/shard.h"

#include <xxhash.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "worker/data/file_digest.h"

namespace traind {
namespace {

constexpr size_t kBufferedDocuments = 1 << 15;

// Returns the size of the stored tokens, with the padding that aligns the
// documents after them.
size_t TokenBytes(const ShardFooter& footer) {
  if (footer.kind == ShardKind::kTokens) return 0;
  return (footer.tokens + footer.tokens % 2) * sizeof(uint32_t);
}

}  // namespace

absl::StatusOr<Shard> Shard::Open(const Path& path,
                                  const std::vector<Path>& files,
                                  bool labelled) {
  Shard shard;
  ASSIGN_OR_RETURN(shard.files_.emplace_back(), MappedFile::Open(path));
  const std::string_view bytes = shard.files_[0].bytes();
  ShardFooter& footer = shard.footer_;
  if (bytes.size() < sizeof footer) return Failure(path.string(), " is cut");
  std::memcpy(&footer, bytes.data() + bytes.size() - sizeof footer,
              sizeof footer);
  const size_t token_bytes = TokenBytes(footer);
  const size_t notes_start =
      token_bytes + footer.documents * sizeof(ShardDocument);
  const size_t checked = bytes.size() - sizeof footer.checksum;
  if (bytes.size() != notes_start + footer.notes_bytes + sizeof footer ||
      bytes.substr(checked) != DigestOfFile(path, bytes.substr(0, checked))) {
    return Failure(path.string(), " is damaged");
  }
  shard.documents_ = std::span(
      reinterpret_cast<const ShardDocument*>(bytes.data() + token_bytes),
      footer.documents);
  ASSIGN_OR_RETURN(shard.notes_, ShardNotes::Parse(bytes.substr(
                                     notes_start, footer.notes_bytes)));
  if (footer.kind == ShardKind::kTokens) {
    RETURN_IF_ERROR(shard.MapPairs(files, labelled));
  } else {
    shard.parts_.push_back(
        {0, {bytes.substr(0, token_bytes), sizeof(uint32_t)}});
  }
  return shard;
}

Shard Shard::OfZeros(int64_t tokens) {
  Shard shard;
  shard.in_memory_ = std::make_shared<std::pair<std::string, ShardDocument>>(
      std::string(tokens, '\0'),
      ShardDocument{.end = tokens, .first_trained = 1});
  shard.footer_ = {.tokens = tokens, .documents = 1};
  shard.parts_.push_back({0, {shard.in_memory_->first}});
  shard.documents_ = {&shard.in_memory_->second, 1};
  return shard;
}

// The hash is taken as ShardWriter takes it.
std::optional<Shard> Shard::Prefix(uint64_t content_hash,
                                   int64_t documents) const {
  if (footer_.content_hash == content_hash) return *this;
  if (documents >= footer_.documents) return std::nullopt;
  const std::shared_ptr<XXH3_state_t> hash(XXH3_createState(), XXH3_freeState);
  XXH3_128bits_reset(hash.get());
  const bool halves = footer_.kind == ShardKind::kPreferences;
  std::array<uint32_t, 1024> tokens;
  const int64_t most = documents > 0 ? documents : footer_.documents;
  for (int64_t count = 1, next = 0; count <= most; ++count) {
    const int64_t end = documents_[count - 1].end;
    const uint64_t size = end - next;
    if (halves) XXH3_128bits_update(hash.get(), &size, sizeof size);
    while (next < end) {
      const int64_t part = std::min<int64_t>(tokens.size(), end - next);
      for (int64_t i = 0; i < part; ++i) tokens[i] = Token(next++);
      XXH3_128bits_update(hash.get(), tokens.data(), part * sizeof tokens[0]);
    }
    if (count < documents || XXH3_64bits_digest(hash.get()) != content_hash)
      continue;
    Shard prefix = *this;
    prefix.documents_ = documents_.first(count);
    prefix.footer_.documents = count;
    prefix.footer_.tokens = end;
    prefix.footer_.content_hash = content_hash;
    return prefix;
  }
  return std::nullopt;
}

absl::Status Shard::MapPairs(const std::vector<Path>& files, bool labelled) {
  const size_t token_files = files.size() / (labelled ? 2 : 1);
  int64_t end = 0;
  for (size_t i = 0; i < token_files; i += 2) {
    Part& part = parts_.emplace_back(Part{end});
    ASSIGN_OR_RETURN(part.tokens, MapPair(files[i], files.at(i + 1)));
    end += part.tokens.size();
    if (!labelled) continue;
    const Path& labels = files.at(token_files + i + 1);
    ASSIGN_OR_RETURN(part.labels, MapPair(files[token_files + i], labels));
    if (part.labels->size() != part.tokens.size())
      return Failure(labels.string(), " changed while it was read");
  }
  if (end == footer_.tokens) return absl::OkStatus();
  return Failure(files.at(1).string(),
                 token_files > 2 ? " or another .bin file" : "",
                 " changed while it was read");
}

absl::StatusOr<TokenArray> Shard::MapPair(const Path& index, const Path& data) {
  std::error_code ignored;
  write_times_[data] = std::filesystem::last_write_time(data, ignored);
  ASSIGN_OR_RETURN(const MappedFile header, MappedFile::Open(index));
  ASSIGN_OR_RETURN(files_.emplace_back(), MappedFile::Open(data));
  return IndexedTokens::ParseArray(header.bytes(), files_.back().bytes());
}

absl::Status Shard::CheckUnchanged() const {
  for (const auto& [path, time] : write_times_) {
    // A file that is gone stays mapped as it was.
    std::error_code gone;
    if (std::filesystem::last_write_time(path, gone) != time && !gone) {
      return Failure(path.string(), ": the data has changed under the job");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardWriter> ShardWriter::Create(const Path& path,
                                                bool store_tokens) {
  ShardWriter writer;
  // Shards hold the user's data, which may be private.
  ASSIGN_OR_RETURN(writer.file_, AtomicFile::Create(path, 0600));
  ASSIGN_OR_RETURN(writer.spilled_, ScratchFile::Create(path.parent_path()));
  writer.store_tokens_ = store_tokens;
  for (Hash* hash : {&writer.file_hash_, &writer.token_hash_}) {
    hash->reset(XXH3_createState(), XXH3_freeState);
    XXH3_128bits_reset(hash->get());
  }
  return writer;
}

absl::Status ShardWriter::Append(std::span<const uint32_t> tokens) {
  for (const uint32_t token : tokens) {
    footer_.highest_id =
        std::max<int32_t>(footer_.highest_id, token & ~kUntrainedBit);
    const bool untrained = token & kUntrainedBit;
    has_untrained_ |= untrained;
    first_trained_ += first_trained_ == size_ && (untrained || size_ == 0);
    ++size_;
  }
  footer_.tokens += tokens.size();
  XXH3_128bits_update(token_hash_.get(), tokens.data(), tokens.size_bytes());
  return store_tokens_ ? Write(tokens.data(), tokens.size_bytes())
                       : absl::OkStatus();
}

absl::Status ShardWriter::EndDocument(Origin origin) {
  documents_.push_back({footer_.tokens, origin, first_trained_});
  ++footer_.documents;
  footer_.irregular_documents += has_untrained_ || size_ < 2;
  size_ = first_trained_ = 0;
  has_untrained_ = false;
  return documents_.size() < kBufferedDocuments ? absl::OkStatus()
                                                : SpillDocuments();
}

absl::Status ShardWriter::AddPreference(std::span<const uint32_t> chosen,
                                        std::span<const uint32_t> rejected,
                                        Origin origin) {
  for (const std::span<const uint32_t> half : {chosen, rejected}) {
    // The tokens alone do not tell a desirable answer from an undesirable one.
    const uint64_t size = half.size();
    XXH3_128bits_update(token_hash_.get(), &size, sizeof size);
    RETURN_IF_ERROR(Append(half));
    RETURN_IF_ERROR(EndDocument(origin));
  }
  return absl::OkStatus();
}

absl::Status ShardWriter::SpillDocuments() {
  RETURN_IF_ERROR(
      spilled_->Write({reinterpret_cast<const char*>(documents_.data()),
                       documents_.size() * sizeof(ShardDocument)}));
  documents_.clear();
  return absl::OkStatus();
}

absl::Status ShardWriter::Finish(ShardKind kind, const ShardNotes& notes) {
  const std::string text = notes.Serialize();
  footer_.notes_bytes = text.size();
  footer_.kind = kind;
  footer_.content_hash = XXH3_64bits_digest(token_hash_.get());
  const uint32_t padding = 0;
  if (store_tokens_ && footer_.tokens % 2 == 1) {
    RETURN_IF_ERROR(Write(&padding, sizeof padding));
  }
  RETURN_IF_ERROR(SpillDocuments());
  ASSIGN_OR_RETURN(const MappedFile documents, spilled_->Map());
  RETURN_IF_ERROR(Write(documents.bytes().data(), documents.bytes().size()));
  RETURN_IF_ERROR(Write(text.data(), text.size()));
  RETURN_IF_ERROR(Write(&footer_, offsetof(ShardFooter, checksum)));
  const XXH128_hash_t hash = XXH3_128bits_digest(file_hash_.get());
  RETURN_IF_ERROR(file_->Write(SpellDigest(hash.high64, hash.low64)));
  return file_->Commit();
}

absl::Status ShardWriter::Write(const void* data, size_t size) {
  XXH3_128bits_update(file_hash_.get(), data, size);
  return file_->Write({static_cast<const char*>(data), size});
}

}  // namespace traind
