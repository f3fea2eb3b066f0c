#include "worker/data/shard.h"

#include <xxhash.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace traind {
namespace {

// With the padding that aligns the documents after them.
size_t TokenBytes(int64_t tokens) {
  return (tokens + tokens % 2) * sizeof(uint32_t);
}

}  // namespace

absl::StatusOr<Shard> Shard::Open(const Path& path) {
  Shard shard;
  ASSIGN_OR_RETURN(shard.file_, MappedFile::Open(path));
  const std::string_view bytes = shard.file_.bytes();
  ShardFooter& footer = shard.footer_;
  if (bytes.size() < sizeof footer) return Failure(path.string(), " is cut");
  std::memcpy(&footer, bytes.data() + bytes.size() - sizeof footer,
              sizeof footer);
  const size_t token_bytes = TokenBytes(footer.tokens);
  const size_t notes_start =
      token_bytes + footer.documents * sizeof(ShardDocument);
  if (bytes.size() != notes_start + footer.notes_bytes + sizeof footer ||
      footer.checksum !=
          XXH3_64bits(bytes.data(), bytes.size() - sizeof footer.checksum)) {
    return Failure(path.string(), " is damaged");
  }
  shard.tokens_ =
      std::span(reinterpret_cast<const uint32_t*>(bytes.data()), footer.tokens);
  shard.documents_ = std::span(
      reinterpret_cast<const ShardDocument*>(bytes.data() + token_bytes),
      footer.documents);
  ASSIGN_OR_RETURN(shard.notes_, ShardNotes::Parse(bytes.substr(
                                     notes_start, footer.notes_bytes)));
  return shard;
}

absl::StatusOr<ShardWriter> ShardWriter::Create(const Path& path) {
  ShardWriter writer;
  // Shards hold the user's data, which may be private.
  ASSIGN_OR_RETURN(writer.file_, AtomicFile::Create(path, 0600));
  writer.hash_.reset(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(writer.hash_.get());
  return writer;
}

absl::Status ShardWriter::Append(std::span<const uint32_t> tokens) {
  for (const uint32_t token : tokens) {
    footer_.highest_id =
        std::max<int32_t>(footer_.highest_id, token & ~kUntrainedBit);
  }
  footer_.tokens += tokens.size();
  return Write(tokens.data(), tokens.size_bytes());
}

absl::Status ShardWriter::Finish(ShardKind kind, const ShardNotes& notes) {
  const std::string text = notes.Serialize();
  footer_.documents = documents_.size();
  footer_.notes_bytes = text.size();
  footer_.kind = kind;
  footer_.content_hash = XXH3_64bits_digest(hash_.get());
  const uint32_t padding = 0;
  RETURN_IF_ERROR(Write(&padding, footer_.tokens % 2 * sizeof padding));
  RETURN_IF_ERROR(
      Write(documents_.data(), documents_.size() * sizeof(ShardDocument)));
  RETURN_IF_ERROR(Write(text.data(), text.size()));
  RETURN_IF_ERROR(Write(&footer_, offsetof(ShardFooter, checksum)));
  footer_.checksum = XXH3_64bits_digest(hash_.get());
  RETURN_IF_ERROR(Write(&footer_.checksum, sizeof footer_.checksum));
  return file_->Commit();
}

absl::Status ShardWriter::Write(const void* data, size_t size) {
  XXH3_64bits_update(hash_.get(), data, size);
  return file_->Write({static_cast<const char*>(data), size});
}

}  // namespace traind
