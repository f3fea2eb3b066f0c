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
  if (bytes.size() != token_bytes + footer.documents * sizeof(ShardDocument) +
                          sizeof footer ||
      footer.checksum !=
          XXH3_64bits(bytes.data(), bytes.size() - sizeof footer.checksum)) {
    return Failure(path.string(), " is damaged");
  }
  shard.tokens_ =
      std::span(reinterpret_cast<const uint32_t*>(bytes.data()), footer.tokens);
  shard.documents_ = std::span(
      reinterpret_cast<const ShardDocument*>(bytes.data() + token_bytes),
      footer.documents);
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

absl::Status ShardWriter::Append(std::span<const int32_t> ids, bool trained) {
  buffer_.clear();
  for (const int32_t id : ids) {
    footer_.highest_id = std::max(footer_.highest_id, id);
    buffer_.push_back(trained ? id : id | kUntrainedBit);
  }
  footer_.tokens += ids.size();
  return Write(buffer_.data(), buffer_.size() * sizeof(uint32_t));
}

absl::Status ShardWriter::Finish(bool has_prompts, int64_t bad_records) {
  footer_.documents = documents_.size();
  footer_.bad_records = bad_records;
  footer_.has_prompts = has_prompts;
  footer_.content_hash = XXH3_64bits_digest(hash_.get());
  const uint32_t padding = 0;
  RETURN_IF_ERROR(Write(&padding, footer_.tokens % 2 * sizeof padding));
  RETURN_IF_ERROR(
      Write(documents_.data(), documents_.size() * sizeof(ShardDocument)));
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
