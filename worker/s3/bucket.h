#ifndef WORKER_S3_BUCKET_H_
#define WORKER_S3_BUCKET_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "common/fs/file.h"

namespace traind {

// Describes the checksum of a whole object.
struct S3Checksum {
  // An ETag is the MD5 of most objects that were sent in one piece.
  enum class Kind { kNone, kCrc32c, kCrc32, kCrc64, kSha256, kEtag };

  static S3Checksum OfCrc32c(uint32_t crc32c);
  bool operator==(const S3Checksum&) const = default;

  Kind kind = Kind::kNone;
  // Is spelt as in S3's headers.
  std::string value;
};

// Describes one version of an object.
struct S3Object {
  std::string key;
  // Is empty if the bucket keeps no versions.
  std::string version_id;
  // Has no quotes.
  std::string etag;
  int64_t bytes = 0;
  S3Checksum checksum;
};

// Sends the requests to one bucket, with the credentials, the region and the
// endpoint that the AWS SDK finds. Each is retried, and is UNAVAILABLE if a
// passing fault persists. An object that is missing is NOT_FOUND, and a refusal
// is PERMISSION_DENIED. This class is thread-safe if `notify` is.
class S3Bucket {
 public:
  using Notify = std::function<void(const std::string&)>;

  // Starts the SDK at the first call, and sends no request. It fails in a build
  // without the SDK.
  static absl::StatusOr<std::unique_ptr<S3Bucket>> Open(std::string name,
                                                        Notify notify);
  virtual ~S3Bucket() = default;

  std::string Url(std::string_view key) const {
    return absl::StrCat("s3://", name_, "/", key);
  }
  const std::string& name() const { return name_; }
  const Notify& notify() const { return notify_; }

  // An empty `version_id` means the current version.
  virtual absl::StatusOr<S3Object> Head(const std::string& key,
                                        const std::string& version_id) = 0;
  // Returns the keys that start with `prefix`, but not those that only mark a
  // folder. Unless `deep`, it leaves out those with a further slash.
  virtual absl::StatusOr<Names> List(const std::string& prefix, bool deep) = 0;
  // Returns exactly these bytes of this version. It is NOT_FOUND if the object
  // has changed.
  virtual absl::StatusOr<std::string> Read(const S3Object& object,
                                           int64_t offset, int64_t count) = 0;
  // The server checks the bytes that it gets, here and in PutPart. `crc32c` is
  // that of the whole object, and Head returns it later.
  virtual absl::Status Put(const std::string& key, std::string_view bytes,
                           const S3Checksum& crc32c) = 0;
  virtual absl::Status Delete(const std::string& key) = 0;

  // These make a multipart upload. BeginParts returns its id, and PutPart the
  // ETag of the part, whose `index` counts from 0.
  virtual absl::StatusOr<std::string> BeginParts(const std::string& key,
                                                 const S3Checksum& crc32c) = 0;
  virtual absl::StatusOr<std::string> PutPart(const std::string& key,
                                              const std::string& upload_id,
                                              int index,
                                              std::string_view bytes) = 0;
  virtual absl::Status FinishParts(const std::string& key,
                                   const std::string& upload_id,
                                   const std::vector<std::string>& etags) = 0;
  // Tries once to drop the unfinished uploads to keys with this prefix, whose
  // parts would be stored and billed for ever.
  virtual void AbortParts(const std::string& prefix) = 0;

  // Computes the checksum of a local file as S3 would.
  virtual absl::StatusOr<S3Checksum> ChecksumOf(const Path& path,
                                                S3Checksum::Kind kind) = 0;

  // Makes the requests under way, and all later ones, fail with CANCELLED.
  virtual void Cancel() = 0;

 protected:
  S3Bucket(std::string name, Notify notify)
      : name_(std::move(name)), notify_(std::move(notify)) {}

 private:
  const std::string name_;
  const Notify notify_;
};

}  // namespace traind

#endif  // WORKER_S3_BUCKET_H_
