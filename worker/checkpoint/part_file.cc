#include "worker/checkpoint/part_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/crc/crc32c.h"
#include "common/fs/disk.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

constexpr int64_t kChunkBytes = 1 << 20;

uint32_t Extend(uint32_t crc, std::string_view bytes) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc}, bytes));
}

}  // namespace

absl::StatusOr<PartFile> PartFile::Create(const Path& path, bool buffered) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  return PartFile(std::move(file), buffered);
}

absl::Status PartFile::Write(std::string_view bytes) {
  if (!buffered_) return WriteOut(bytes);
  buffers_.emplace_back(bytes);
  return absl::OkStatus();
}

absl::Status PartFile::WriteOut(std::string_view bytes) {
  entry_.set_bytes(entry_.bytes() + std::ssize(bytes));
  entry_.set_crc32c(Extend(entry_.crc32c(), bytes));
  NoteProgress();
  return file_.Write(bytes);
}

absl::Status PartFile::Finish() {
  for (; !buffers_.empty(); buffers_.pop_front()) {
    RETURN_IF_ERROR(WriteOut(buffers_.front()));
  }
  entry_.set_name(file_.path().filename().string());
  return file_.Sync();
}

absl::Status VerifyPart(const Path& checkpoint,
                        const v1::Manifest::File& entry) {
  const auto damaged = [&](std::string_view why) {
    return absl::DataLossError(absl::StrCat(entry.name(), " ", why));
  };
  const absl::StatusOr<File> file =
      File::Open(checkpoint / entry.name(), O_RDONLY);
  if (absl::IsNotFound(file.status())) return damaged("is missing");
  RETURN_IF_ERROR(file.status());
  const off_t bytes = lseek(file->descriptor(), 0, SEEK_END);
  if (bytes < 0) return ReadError(file->path(), errno);
  if (bytes != entry.bytes()) return damaged("has the wrong size");
  std::string chunk;
  uint32_t crc = 0;
  for (int64_t done = 0; done < entry.bytes(); done += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes, entry.bytes() - done));
    // A failed read says nothing about the file, so it is not damage.
    RETURN_IF_ERROR(file->ReadAt(done, chunk.size(), chunk.data()));
    crc = Extend(crc, chunk);
    NoteProgress();
  }
  return crc == entry.crc32c() ? absl::OkStatus()
                               : damaged("fails its checksum");
}

}  // namespace traind
