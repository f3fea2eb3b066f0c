// Implements S3Bucket with the AWS SDK for C++.

#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/synchronization/notification.h"
#include "common/base/text.h"
#include "worker/s3/aws_clients.h"
#include "worker/s3/bucket.h"

namespace traind {
namespace {

namespace model = Aws::S3::Model;
using Aws::S3::S3Client;
using Aws::S3::S3Error;
using Hashing = Aws::Utils::HashingUtils;
using Kind = S3Checksum::Kind;

constexpr char kCrc32cMetadata[] = "crc32c";
constexpr char kBinary[] = "application/octet-stream";
// One or two faults in a row are usual, and not worth a line.
constexpr int kQuietFailures = 2;

int HttpStatus(const S3Error& error) {
  return static_cast<int>(error.GetResponseCode());
}

bool MayPass(const S3Error& error) {
  const int status = HttpStatus(error);
  return error.ShouldRetry() || (status >= 500 && status != 501) ||
         status == 429 || status == 408 ||
         error.GetExceptionName() == "BadDigest";
}

absl::Status StatusOf(const S3Error& error) {
  const int status = HttpStatus(error);
  const std::string& name = error.GetExceptionName();
  std::string said = status >= 300 ? absl::StrCat("HTTP ", status) : "";
  // An error without a name had no body, and the SDK's words add nothing.
  if (said.empty() || !name.empty()) {
    absl::StrAppend(&said, said.empty() ? "" : " ", name,
                    name.empty() ? "" : ": ",
                    error.GetMessage().substr(0, 300));
  }
  said = Printable(said);
  if (MayPass(error)) return absl::UnavailableError(said);
  if (status == 404 || status == 412) return absl::NotFoundError(said);
  if (status != 401 && status != 403) return Failure(said);
  return absl::PermissionDeniedError(
      said + "; check the AWS credentials and what they may do");
}

S3Checksum BestChecksum(const model::HeadObjectResult& head,
                        const std::string& etag) {
  if (const auto own = head.GetMetadata().find(kCrc32cMetadata);
      own != head.GetMetadata().end() && own->second.size() == 8 &&
      own->second.ends_with("=="))
    return {Kind::kCrc32c, own->second};
  for (const S3Checksum& stored :
       {S3Checksum{Kind::kCrc64, head.GetChecksumCRC64NVME()},
        {Kind::kCrc32c, head.GetChecksumCRC32C()},
        {Kind::kCrc32, head.GetChecksumCRC32()},
        {Kind::kSha256, head.GetChecksumSHA256()}}) {
    // A composite one is of the parts' checksums, and may end in their number.
    if (!stored.value.empty() && !absl::StrContains(stored.value, '-') &&
        head.GetChecksumType() != model::ChecksumType::COMPOSITE)
      return stored;
  }
  const model::ServerSideEncryption cipher = head.GetServerSideEncryption();
  const bool is_md5 = etag.size() == 32 &&
                      std::ranges::all_of(etag, absl::ascii_isxdigit) &&
                      (cipher == model::ServerSideEncryption::NOT_SET ||
                       cipher == model::ServerSideEncryption::AES256);
  return is_md5 ? S3Checksum{Kind::kEtag, absl::AsciiStrToLower(etag)}
                : S3Checksum{};
}

// Lends bytes to the SDK as the body of a request.
class Body {
 public:
  // The SDK's buffer asks for mutable bytes, and only reads them.
  explicit Body(std::string_view bytes)
      : buffer_(reinterpret_cast<unsigned char*>(
                    const_cast<char*>(&*bytes.begin())),
                bytes.size()),
        size_(bytes.size()),
        md5_(Hashing::Base64Encode(Hashing::CalculateMD5(*stream_))) {}

  // Starts from the first byte again.
  template <typename Request>
  void AttachTo(Request& request) {
    stream_->clear();
    stream_->seekg(0);
    request.SetBody(stream_);
    request.SetContentLength(size_);
    request.SetContentMD5(md5_);
  }

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
  const std::shared_ptr<std::iostream> stream_ =
      std::make_shared<std::iostream>(&buffer_);
  const int64_t size_;
  const std::string md5_;
};

class AwsBucket : public S3Bucket {
 public:
  AwsBucket(std::string name, Notify notify)
      : S3Bucket(std::move(name), std::move(notify)) {}

  absl::StatusOr<S3Object> Head(const std::string& key,
                                const std::string& version_id) override {
    auto request = New<model::HeadObjectRequest>();
    request.WithKey(key).SetChecksumMode(model::ChecksumMode::ENABLED);
    if (!version_id.empty()) request.SetVersionId(version_id);
    ASSIGN_OR_RETURN(const model::HeadObjectResult head,
                     Send("read", key, [&](const S3Client& client) {
                       return client.HeadObject(request);
                     }));
    S3Object object{key, head.GetVersionId(), head.GetETag(),
                    head.GetContentLength()};
    // The version of that name is replaced by the next write.
    if (object.version_id == "null") object.version_id.clear();
    std::erase(object.etag, '"');
    object.checksum = BestChecksum(head, object.etag);
    return object;
  }

  absl::StatusOr<Names> List(const std::string& prefix, bool deep) override {
    auto request = New<model::ListObjectsV2Request>();
    request.SetPrefix(prefix);
    if (!deep) request.SetDelimiter("/");
    for (Names keys;;) {
      ASSIGN_OR_RETURN(const model::ListObjectsV2Result page,
                       Send("list", prefix, [&](const S3Client& client) {
                         return client.ListObjectsV2(request);
                       }));
      for (const model::Object& object : page.GetContents()) {
        const std::string& key = object.GetKey();
        if (key.starts_with(prefix) && !key.ends_with('/')) keys.push_back(key);
      }
      if (!page.GetIsTruncated()) return keys;
      const std::string& next = page.GetNextContinuationToken();
      if (next.empty() || next == request.GetContinuationToken())
        return Failure("cannot list ", Url(prefix), ": its pages form a loop");
      request.SetContinuationToken(next);
    }
  }

  absl::StatusOr<std::string> Read(const S3Object& object, int64_t offset,
                                   int64_t count) override {
    if (count == 0) return "";
    auto request = New<model::GetObjectRequest>();
    request.WithKey(object.key)
        .SetRange(absl::StrCat("bytes=", offset, "-", offset + count - 1));
    if (!object.version_id.empty()) {
      request.SetVersionId(object.version_id);
    } else if (!object.etag.empty()) {
      request.SetIfMatch(absl::StrCat("\"", object.etag, "\""));
    }
    std::string bytes(count, '\0');
    const auto get = [&](const S3Client& client) -> model::GetObjectOutcome {
      model::GetObjectOutcome outcome = client.GetObject(request);
      if (!outcome.IsSuccess()) return outcome;
      std::iostream& body = outcome.GetResult().GetBody();
      if (body.read(bytes.data(), count) && body.peek() == EOF) return outcome;
      return S3Error(Aws::Client::AWSError(
          Aws::S3::S3Errors::NETWORK_CONNECTION, "",
          "the reply has another length than was asked for", true));
    };
    RETURN_IF_ERROR(Send("read", object.key, get).status());
    return bytes;
  }

  absl::Status Put(const std::string& key, std::string_view bytes,
                   const S3Checksum& crc32c) override {
    auto request = New<model::PutObjectRequest>();
    request.WithKey(key).AddMetadata(kCrc32cMetadata, crc32c.value);
    request.SetContentType(kBinary);
    Body body(bytes);
    const auto put = [&](const S3Client& client) {
      body.AttachTo(request);
      return client.PutObject(request);
    };
    return Send("write", key, put).status();
  }

  absl::Status Delete(const std::string& key) override {
    auto request = New<model::DeleteObjectRequest>();
    request.SetKey(key);
    const auto remove = [&](const S3Client& client) {
      return client.DeleteObject(request);
    };
    const absl::Status status = Send("delete", key, remove).status();
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  absl::StatusOr<std::string> BeginParts(const std::string& key,
                                         const S3Checksum& crc32c) override {
    auto request = New<model::CreateMultipartUploadRequest>();
    request.WithKey(key).AddMetadata(kCrc32cMetadata, crc32c.value);
    request.SetContentType(kBinary);
    ASSIGN_OR_RETURN(const model::CreateMultipartUploadResult begun,
                     Send("write", key, [&](const S3Client& client) {
                       return client.CreateMultipartUpload(request);
                     }));
    return begun.GetUploadId();
  }

  absl::StatusOr<std::string> PutPart(const std::string& key,
                                      const std::string& upload_id, int index,
                                      std::string_view bytes) override {
    auto request = New<model::UploadPartRequest>();
    request.WithKey(key).WithUploadId(upload_id).SetPartNumber(index + 1);
    Body body(bytes);
    ASSIGN_OR_RETURN(const model::UploadPartResult part,
                     Send("write", key, [&](const S3Client& client) {
                       body.AttachTo(request);
                       return client.UploadPart(request);
                     }));
    return part.GetETag();
  }

  absl::Status FinishParts(const std::string& key, const std::string& upload_id,
                           const std::vector<std::string>& etags) override {
    model::CompletedMultipartUpload parts;
    int number = 0;
    for (const std::string& etag : etags)
      parts.AddParts(
          model::CompletedPart().WithETag(etag).WithPartNumber(++number));
    auto request = New<model::CompleteMultipartUploadRequest>();
    request.WithKey(key).WithUploadId(upload_id).SetMultipartUpload(parts);
    const auto finish = [&](const S3Client& client) {
      return client.CompleteMultipartUpload(request);
    };
    return Send("write", key, finish).status();
  }

  void AbortParts(const std::string& prefix) override {
    const S3Client& client = *client_;
    auto request = New<model::ListMultipartUploadsRequest>();
    const auto listed = client.ListMultipartUploads(request.WithPrefix(prefix));
    if (!listed.IsSuccess()) return;
    for (const model::MultipartUpload& upload :
         listed.GetResult().GetUploads()) {
      if (!upload.GetKey().starts_with(prefix)) continue;
      client.AbortMultipartUpload(New<model::AbortMultipartUploadRequest>()
                                      .WithKey(upload.GetKey())
                                      .WithUploadId(upload.GetUploadId()));
    }
  }

  absl::StatusOr<S3Checksum> ChecksumOf(const Path& path, Kind kind) override {
    std::fstream file(path, std::ios::in | std::ios::binary);
    if (!file) return FileError(path);
    switch (kind) {
      case Kind::kNone:
        return S3Checksum{};
      case Kind::kCrc32c:
        return InBase64(kind, Hashing::CalculateCRC32C(file));
      case Kind::kCrc32:
        return InBase64(kind, Hashing::CalculateCRC32(file));
      case Kind::kCrc64:
        return InBase64(kind, Hashing::CalculateCRC64(file));
      case Kind::kSha256:
        return InBase64(kind, Hashing::CalculateSHA256(file));
      case Kind::kEtag:
        break;
    }
    return S3Checksum{kind, Hashing::HexEncode(Hashing::CalculateMD5(file))};
  }

  void Cancel() override {
    if (!cancelled_.HasBeenNotified()) cancelled_.Notify();
  }

 private:
  static S3Checksum InBase64(Kind kind, const Aws::Utils::ByteBuffer& digest) {
    return {kind, Hashing::Base64Encode(digest)};
  }

  template <typename Request>
  Request New() const {
    Request request;
    request.SetBucket(name());
    request.SetContinueRequestHandler([this](const Aws::Http::HttpRequest*) {
      return !cancelled_.HasBeenNotified();
    });
    return request;
  }

  // Returns the result of `call`, which sends one request with a client.
  template <typename Call,
            typename Outcome = std::invoke_result_t<Call, const S3Client&>,
            typename Result = std::decay_t<decltype(Outcome().GetResult())>>
  absl::StatusOr<Result> Send(std::string_view verb, const std::string& key,
                              const Call& call) {
    for (int failures = 1; !cancelled_.HasBeenNotified(); ++failures) {
      const S3Client& client = *client_;
      Outcome outcome = call(client);
      if (outcome.IsSuccess()) return outcome.GetResultWithOwnership();
      if (failures <= kQuietFailures &&
          FollowRegion(client, outcome.GetError()))
        continue;
      RETURN_IF_ERROR(Await(
          Annotate(StatusOf(outcome.GetError()),
                   absl::StrCat("cannot ", verb, " ", Printable(Url(key)))),
          failures));
    }
    return absl::CancelledError("the transfer was stopped");
  }

  // A bucket in another region than the client's answers with its own.
  bool FollowRegion(const S3Client& used, const S3Error& error) {
    const auto& headers = error.GetResponseHeaders();
    const auto region = headers.find("x-amz-bucket-region");
    if (region == headers.end() ||
        (HttpStatus(error) != 301 && HttpStatus(error) != 400))
      return false;
    client_ = &AwsClientFor(region->second);
    return client_ != &used;
  }

  // Returns the error to give up with, or OK once it is time for another try.
  absl::Status Await(const absl::Status& fault, int failures) {
    if (cancelled_.HasBeenNotified()) return absl::OkStatus();
    if (!absl::IsUnavailable(fault) || failures >= attempts_) return fault;
    if (failures == kQuietFailures + 1)
      notify()(absl::StrCat("Notice: ", fault.message(), "; trying again"));
    const absl::Duration most = std::min(
        absl::Milliseconds(100 << std::min(failures, 10)), absl::Seconds(20));
    cancelled_.WaitForNotificationWithTimeout(
        most * absl::Uniform(absl::BitGen(), 0.5, 1.0));
    return absl::OkStatus();
  }

  const int attempts_ = AwsMaxAttempts();
  std::atomic<const S3Client*> client_ = &AwsClientFor("");
  absl::Notification cancelled_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<S3Bucket>> S3Bucket::Open(std::string name,
                                                         Notify notify) {
  return std::make_unique<AwsBucket>(std::move(name), std::move(notify));
}

}  // namespace traind
