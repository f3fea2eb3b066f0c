// Defines S3Bucket::Open for a test that links this file, in place of the
// SDK's. Each bucket is a folder below the one that TRAIND_FAKE_S3 names, and
// cannot be written. tests/s3 has the tests against a real store.

#include <cstdlib>

#include "common/base/sha256.h"
#include "worker/s3/bucket.h"

namespace traind {
namespace {

class FakeBucket : public S3Bucket {
 public:
  FakeBucket(std::string bucket, Notify notify, const Path& root)
      : S3Bucket(std::move(bucket), std::move(notify)),
        folder_(root / name()) {}

  absl::StatusOr<S3Object> Head(const std::string& key,
                                const std::string& /*version_id*/) override {
    if (IsFolder(folder_ / key)) return absl::NotFoundError(Url(key));
    ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_ / key));
    return S3Object{
        .key = key, .etag = Sha256::Of(text), .bytes = std::ssize(text)};
  }
  absl::StatusOr<Names> List(const std::string& prefix, bool deep) override {
    Names keys;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(folder_)) {
      const std::string key = entry.path().lexically_relative(folder_);
      if (entry.is_regular_file() && key.starts_with(prefix) &&
          (deep || key.find('/', prefix.size()) == std::string::npos))
        keys.push_back(key);
    }
    return keys;
  }
  absl::StatusOr<std::string> Read(const S3Object& object, int64_t offset,
                                   int64_t count) override {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_ / object.key));
    return text.substr(offset, count);
  }
  absl::StatusOr<S3Checksum> ChecksumOf(const Path&,
                                        S3Checksum::Kind) override {
    return S3Checksum{};
  }

  absl::Status Put(const std::string&, std::string_view,
                   const S3Checksum&) override {
    return read_only_;
  }
  absl::Status Delete(const std::string&) override { return read_only_; }
  absl::StatusOr<std::string> BeginParts(const std::string&,
                                         const S3Checksum&) override {
    return read_only_;
  }
  absl::StatusOr<std::string> PutPart(const std::string&, const std::string&,
                                      int, std::string_view) override {
    return read_only_;
  }
  absl::Status FinishParts(const std::string&, const std::string&,
                           const std::vector<std::string>&) override {
    return read_only_;
  }
  void AbortParts(const std::string&) override {}
  void Cancel() override {}

 private:
  const Path folder_;
  const absl::Status read_only_ = absl::PermissionDeniedError("it is a fake");
};

}  // namespace

absl::StatusOr<std::unique_ptr<S3Bucket>> S3Bucket::Open(std::string name,
                                                         Notify notify) {
  const char* root = std::getenv("TRAIND_FAKE_S3");
  if (root == nullptr) return Failure("TRAIND_FAKE_S3 is not set");
  return std::make_unique<FakeBucket>(std::move(name), std::move(notify), root);
}

}  // namespace traind
