#include "worker/s3/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/escaping.h"
#include "absl/synchronization/mutex.h"
#include "common/base/byte_progress.h"
#include "common/base/text.h"
#include "worker/dist/progress_counters.h"
#include "worker/s3/bucket.h"

namespace traind {
namespace {

constexpr int64_t kThreads = 16;
constexpr int64_t kPartBytes = 8 << 20;
// S3 takes no more for one object.
constexpr int64_t kMostParts = 10'000;
constexpr int64_t kMostBytesInMemory = int64_t{1} << 30;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

absl::Status FetchParts(S3Bucket& bucket, const S3Object& object,
                        const File& file) {
  ByteProgress progress("Downloading " + bucket.Url(object.key), object.bytes,
                        bucket.notify());
  return InParallel(DivideUp(object.bytes, kPartBytes), [&](int64_t index) {
    const int64_t offset = index * kPartBytes;
    const int64_t count = std::min(kPartBytes, object.bytes - offset);
    ASSIGN_OR_RETURN(const std::string part,
                     bucket.Read(object, offset, count));
    progress.Add(count);
    return file.WriteAt(offset, part);
  });
}

absl::StatusOr<std::string> ReadPart(const UploadSource& source, int64_t offset,
                                     int64_t most) {
  std::string part(std::min(most, source.bytes - offset), '\0');
  RETURN_IF_ERROR(source.file.ReadAt(offset, std::ssize(part), part.data()));
  return part;
}

absl::Status SendParts(S3Bucket& bucket, const std::string& key,
                       const UploadSource& source, const S3Checksum& checksum) {
  const int64_t size = std::max(kPartBytes, DivideUp(source.bytes, kMostParts));
  std::vector<std::string> etags(DivideUp(source.bytes, size));
  ByteProgress progress("Uploading " + bucket.Url(key), source.bytes,
                        bucket.notify());
  ASSIGN_OR_RETURN(const std::string id, bucket.BeginParts(key, checksum));
  RETURN_IF_ERROR(InParallel(std::ssize(etags), [&](int64_t index) {
    ASSIGN_OR_RETURN(const std::string part,
                     ReadPart(source, index * size, size));
    ASSIGN_OR_RETURN(etags[index], bucket.PutPart(key, id, index, part));
    progress.Add(std::ssize(part));
    return absl::OkStatus();
  }));
  absl::Status finished = bucket.FinishParts(key, id, etags);
  // If only the reply was lost, the next try finds the upload gone.
  if (!finished.ok() &&
      HasObject(bucket, key, source.bytes, checksum).value_or(false))
    return absl::OkStatus();
  return finished;
}

}  // namespace

S3Checksum S3Checksum::OfCrc32c(uint32_t crc32c) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0})
    bytes += static_cast<char>(crc32c >> shift);
  return {Kind::kCrc32c, absl::Base64Escape(bytes)};
}

absl::Status InParallel(int64_t count,
                        absl::FunctionRef<absl::Status(int64_t)> work) {
  std::atomic<int64_t> next = 0;
  absl::Mutex mutex;
  absl::Status first;
  const auto take_turns = [&] {
    for (int64_t index; (index = next++) < count;) {
      const absl::Status status = work(index);
      NoteProgress();
      if (status.ok()) continue;
      next = count;
      const absl::MutexLock lock(mutex);
      first.Update(status);
    }
  };
  std::vector<std::thread> threads;
  while (std::ssize(threads) + 1 < std::min(count, kThreads))
    threads.emplace_back(take_turns);
  take_turns();
  for (std::thread& thread : threads) thread.join();
  return first;
}

absl::Status DownloadObject(S3Bucket& bucket, const S3Object& object,
                            const Path& path) {
  ASSIGN_OR_RETURN(const File file,
                   File::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  const auto fetch = [&]() -> absl::StatusOr<S3Checksum> {
    RETURN_IF_ERROR(FetchParts(bucket, object, file));
    RETURN_IF_ERROR(file.Sync());
    // The SDK would take a failed read for the end of the file, and a whole
    // checkpoint must never pass for a damaged one.
    if (object.checksum.kind == S3Checksum::Kind::kCrc32c) {
      ASSIGN_OR_RETURN(const UploadSource written, UploadSource::Open(path));
      return written.Checksum();
    }
    return bucket.ChecksumOf(path, object.checksum.kind);
  };
  ASSIGN_OR_RETURN(const S3Checksum first, fetch());
  if (first == object.checksum) return absl::OkStatus();
  ASSIGN_OR_RETURN(const S3Checksum second, fetch());
  if (second == object.checksum) return absl::OkStatus();
  const std::string url = bucket.Url(object.key);
  // No store promises that an ETag is an MD5.
  if (second == first && first.kind == S3Checksum::Kind::kEtag) {
    bucket.notify()("Warning: the ETag of " + url +
                    " is not its MD5; taking it, as two downloads agree");
    return absl::OkStatus();
  }
  return absl::DataLossError(url + " fails its checksum");
}

absl::StatusOr<std::string> ReadObject(S3Bucket& bucket,
                                       const std::string& key) {
  ASSIGN_OR_RETURN(const S3Object object, bucket.Head(key, ""));
  if (object.bytes > kMostBytesInMemory)
    return absl::DataLossError(bucket.Url(key) + " is too large");
  return bucket.Read({.key = key, .etag = object.etag}, 0, object.bytes);
}

absl::Status WriteObject(S3Bucket& bucket, const std::string& key,
                         std::string_view text) {
  return bucket.Put(
      key, text,
      S3Checksum::OfCrc32c(static_cast<uint32_t>(absl::ComputeCrc32c(text))));
}

absl::StatusOr<UploadSource> UploadSource::Open(const Path& path) {
  // A link could lead to a file that the job's owner may not read, and
  // O_NONBLOCK keeps a named pipe from hanging the call.
  ASSIGN_OR_RETURN(File file,
                   File::Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  struct stat info;
  if (fstat(file.descriptor(), &info) != 0) return FileError(path);
  if (!S_ISREG(info.st_mode))
    return Failure(path.string(), ": expected a regular file");
  return UploadSource{std::move(file), info.st_size};
}

absl::StatusOr<S3Checksum> UploadSource::Checksum() const {
  absl::crc32c_t sum{0};
  for (int64_t offset = 0; offset < bytes; offset += kPartBytes) {
    ASSIGN_OR_RETURN(const std::string part,
                     ReadPart(*this, offset, kPartBytes));
    sum = absl::ExtendCrc32c(sum, part);
    NoteProgress();
  }
  const auto crc32c = static_cast<uint32_t>(sum);
  if (recorded.value_or(crc32c) != crc32c)
    return absl::DataLossError(file.path().string() + " fails its checksum");
  return S3Checksum::OfCrc32c(crc32c);
}

absl::StatusOr<bool> HasObject(S3Bucket& bucket, const std::string& key,
                               int64_t bytes, const S3Checksum& checksum) {
  const absl::StatusOr<S3Object> object = bucket.Head(key, "");
  // S3 tells that a key is missing only to those who may list the whole bucket.
  if (absl::IsNotFound(object.status()) ||
      absl::IsPermissionDenied(object.status()))
    return false;
  RETURN_IF_ERROR(object.status());
  return object->bytes == bytes && object->checksum == checksum;
}

absl::Status UploadObject(S3Bucket& bucket, const std::string& key,
                          const UploadSource& source, bool always) {
  ASSIGN_OR_RETURN(const S3Checksum checksum, source.Checksum());
  if (!always) {
    ASSIGN_OR_RETURN(const bool has,
                     HasObject(bucket, key, source.bytes, checksum));
    if (has) return absl::OkStatus();
  }
  if (source.bytes <= kPartBytes) {
    ASSIGN_OR_RETURN(const std::string all, ReadPart(source, 0, kPartBytes));
    return bucket.Put(key, all, checksum);
  }
  absl::Status sent = SendParts(bucket, key, source, checksum);
  if (!sent.ok()) bucket.AbortParts(key);
  return sent;
}

}  // namespace traind
