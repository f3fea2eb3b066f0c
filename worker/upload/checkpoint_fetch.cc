#include "worker/upload/checkpoint_fetch.h"

#include <algorithm>
#include <functional>
#include <system_error>
#include <utility>
#include <vector>

#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/checkpoint_sizes.h"
#include "common/job/manifest.h"
#include "common/job/spec_changes.h"
#include "worker/s3/transfer.h"

namespace traind {
namespace {

// No attempt has this number, so none saves a checkpoint of the same name.
constexpr int kFetchedAttempt = 0;

// A manifest that cannot be read now may yet be sound.
bool MayBeWhole(const Path& checkpoint) {
  const absl::StatusOr<v1::Manifest> manifest = ReadManifest(checkpoint);
  return manifest.ok() ? HasAllFiles(checkpoint, *manifest)
                       : !absl::IsDataLoss(manifest.status());
}

class Fetch {
 public:
  Fetch(const UploadPrefix& from, const v1::RegisterResponse& assignment)
      : from_(from),
        assignment_(assignment),
        output_(assignment.output_dir()) {}

  absl::Status Run(int64_t whole_step) {
    ASSIGN_OR_RETURN(stored_, from_.ListCheckpoints());
    std::erase_if(stored_, std::not_fn(&StoredCheckpoint::is_whole));
    own_ = output_.ListCheckpoints();
    std::erase_if(own_, [&](const Path& checkpoint) {
      return OutputFolder::StepOf(checkpoint) > whole_step ||
             !MayBeWhole(checkpoint);
    });
    RETURN_IF_ERROR(DiskWatch::Check());
    for (const StoredCheckpoint& checkpoint : stored_) {
      if (!own_.empty() && checkpoint.step <= OutputFolder::StepOf(own_[0]))
        break;
      const absl::StatusOr<v1::Manifest> manifest =
          Stage(checkpoint, /*resumes=*/true);
      if (PassOver(checkpoint, manifest.status())) continue;
      RETURN_IF_ERROR(manifest.status());
      // The checkpoint comes last, so that a crash leaves all or repeats all.
      RETURN_IF_ERROR(FetchKept(manifest->summary().best_step(), checkpoint));
      RETURN_IF_ERROR(
          FetchKept(manifest->summary().pre_anneal_step(), checkpoint));
      RETURN_IF_ERROR(FetchCompanions());
      return Publish(checkpoint);
    }
    if (stored_.empty() || !own_.empty() || assignment_.start_over())
      return absl::OkStatus();
    return Failure(
        "every checkpoint in ", from_.url,
        " is damaged; give --start-over to train from the beginning");
  }

 private:
  Path Staged(const StoredCheckpoint& checkpoint) const {
    return from_.scratch / checkpoint.folder.filename();
  }

  bool PassOver(const StoredCheckpoint& checkpoint,
                const absl::Status& status) const {
    if (!absl::IsDataLoss(status)) return false;
    RemoveAll(Staged(checkpoint));
    from_.bucket->notify()(absl::StrCat(
        "Warning: passing over the damaged checkpoint ",
        from_.bucket->Url(checkpoint.folder.native()), ": ", status.message()));
    return true;
  }

  absl::StatusOr<v1::Manifest> Stage(const StoredCheckpoint& checkpoint,
                                     bool resumes) const {
    S3Bucket& bucket = *from_.bucket;
    ASSIGN_OR_RETURN(v1::Manifest manifest, from_.ReadManifestOf(checkpoint));
    if (resumes) {
      const ChangeList& changes = assignment_.changes();
      RETURN_IF_ERROR(CheckResumable(
          assignment_.spec(), WithChanges(manifest, changes, changes.size())));
    }
    bucket.notify()("Fetching the checkpoint " +
                    bucket.Url(checkpoint.folder.native()));
    const Path folder = Staged(checkpoint);
    RETURN_IF_ERROR(MakeOneFolder(folder));
    for (const v1::Manifest::File& file : manifest.files()) {
      const Path key = checkpoint.folder / file.name();
      if (!HasKey(checkpoint.keys, key))
        return absl::DataLossError(file.name() + " is missing");
      ASSIGN_OR_RETURN(S3Object object, bucket.Head(key, ""));
      if (object.bytes != file.bytes())
        return absl::DataLossError(file.name() + " has the wrong size");
      object.version_id.clear();
      object.checksum = S3Checksum::OfCrc32c(file.crc32c());
      const Path path = folder / file.name();
      RETURN_IF_ERROR(MakeOneFolder(path.parent_path()));
      RETURN_IF_ERROR(Download(object, path));
    }
    RETURN_IF_ERROR(
        RenameDurably(from_.scratch / kManifestFile, folder / kManifestFile));
    return manifest;
  }

  absl::Status Download(const S3Object& object, const Path& path) const {
    const Path partial = from_.scratch / "partial";
    RETURN_IF_ERROR(DownloadObject(*from_.bucket, object, partial));
    return RenameDurably(partial, path);
  }

  absl::Status Publish(const StoredCheckpoint& checkpoint) const {
    const Path folder = output_.Checkpoint(checkpoint.step, kFetchedAttempt);
    // An earlier copy has lost files.
    RemoveAll(folder);
    return RenameDurably(Staged(checkpoint), folder);
  }

  // Fetches the earlier checkpoint of this step, if `newest` names one.
  absl::Status FetchKept(int64_t step, const StoredCheckpoint& newest) const {
    if (step == newest.step ||
        std::ranges::count(own_, step, OutputFolder::StepOf) > 0)
      return absl::OkStatus();
    for (const StoredCheckpoint& checkpoint : stored_) {
      if (checkpoint.step != step) continue;
      const absl::Status staged = Stage(checkpoint, /*resumes=*/false).status();
      if (PassOver(checkpoint, staged)) continue;
      RETURN_IF_ERROR(staged);
      return Publish(checkpoint);
    }
    return absl::OkStatus();
  }

  absl::Status FetchCompanions() const {
    const OutputFolder& keys = from_.keys;
    ASSIGN_OR_RETURN(const Names top, from_.List(keys.root(), /*deep=*/false));
    for (const Path& key : {keys.metrics(), keys.generated_replay(),
                            keys.reference_log_probs()}) {
      if (!HasKey(top, key)) continue;
      ASSIGN_OR_RETURN(S3Object object, from_.bucket->Head(key, ""));
      object.version_id.clear();
      RETURN_IF_ERROR(Download(object, output_.root() / key.filename()));
    }
    return absl::OkStatus();
  }

  const UploadPrefix& from_;
  const v1::RegisterResponse& assignment_;
  const OutputFolder output_;
  // Holds the whole checkpoints, newest first.
  std::vector<StoredCheckpoint> stored_;
  // Holds those of the output folder that look whole, newest first.
  std::vector<Path> own_;
};

}  // namespace

absl::Status FetchNewestCheckpoint(const UploadPrefix& destination,
                                   const v1::RegisterResponse& assignment,
                                   int64_t whole_step) {
  return Fetch(destination, assignment).Run(whole_step);
}

}  // namespace traind
