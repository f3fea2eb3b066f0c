#include "worker/upload/result_sender.h"

#include <algorithm>
#include <vector>

#include "common/base/proto_json.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "worker/push/selection.h"
#include "worker/s3/transfer.h"

namespace traind {
namespace {

// It follows no link.
void AddFiles(const Path& folder, std::vector<Path>& files) {
  for (const Path& entry : ListFolder(folder)) {
    std::error_code error;
    if (IsFolder(entry) && !std::filesystem::is_symlink(entry, error)) {
      AddFiles(entry, files);
    } else {
      files.push_back(entry);
    }
  }
}

absl::Status CheckUnchanged(S3Bucket& bucket, const Path& key,
                            const UploadSource& source) {
  ASSIGN_OR_RETURN(const S3Checksum checksum, source.Checksum());
  ASSIGN_OR_RETURN(const bool same,
                   HasObject(bucket, key, source.bytes, checksum));
  if (same) return absl::OkStatus();
  return Failure(bucket.Url(key.native()),
                 " is part of an earlier result, and differs from this one; "
                 "choose another prefix");
}

absl::Status SendFolder(const Path& folder, bool is_final,
                        const UploadPrefix& to) {
  const DiskWatch watch;
  if (!Exists(folder)) return DiskWatch::Check();
  S3Bucket& bucket = *to.bucket;
  const Path prefix = to.keys.root() / folder.filename();
  std::vector<Path> files;
  AddFiles(folder, files);
  RETURN_IF_ERROR(DiskWatch::Check());
  const auto configs =
      std::ranges::stable_partition(files, [&](const Path& file) {
        return file != folder / kConfigFile &&
               file != folder / kAdapterConfigFile;
      });
  if (configs.empty()) return Failure(folder.string(), " has no config");
  ASSIGN_OR_RETURN(const Names stored, to.List(prefix, /*deep=*/true));
  // Transformers could take those of an upload that broke off for the new ones.
  for (const std::string& key : stored) {
    const Path name = Path(key).lexically_relative(prefix);
    if (!is_final && IsModelWeights(name) &&
        std::ranges::count(files, folder / name) == 0)
      RETURN_IF_ERROR(bucket.Delete(key));
  }
  for (const Path& file : files) {
    const Path key = prefix / file.lexically_relative(folder);
    ASSIGN_OR_RETURN(const UploadSource source, UploadSource::Open(file));
    const bool is_new = !HasKey(stored, key);
    RETURN_IF_ERROR(is_final && !is_new
                        ? CheckUnchanged(bucket, key, source)
                        : UploadObject(bucket, key, source, is_new));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SendResult(const OutputFolder& output, v1::Summary summary,
                        const UploadPrefix& destination) {
  const OutputFolder& keys = destination.keys;
  ASSIGN_OR_RETURN(const Names top,
                   destination.List(keys.root(), /*deep=*/false));
  const bool is_final = HasKey(top, keys.summary());
  for (const Path& folder : {output.adapter(), output.model()})
    RETURN_IF_ERROR(SendFolder(folder, is_final, destination));
  for (const Path& file :
       {output.manifest(), output.spec(), output.metrics()}) {
    if (is_final && HasKey(top, keys.root() / file.filename())) continue;
    ASSIGN_OR_RETURN(const UploadSource source, UploadSource::Open(file));
    RETURN_IF_ERROR(UploadObject(*destination.bucket,
                                 keys.root() / file.filename(), source));
  }
  if (is_final) return absl::OkStatus();
  summary.set_state(v1::Job::SUCCEEDED);
  return WriteObject(*destination.bucket, keys.summary(),
                     ToJson(summary, /*indent=*/true) + "\n");
}

}  // namespace traind
