#include "worker/upload/checkpoint_sender.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/fs/disk.h"
#include "common/job/manifest.h"
#include "worker/s3/transfer.h"

namespace traind {
namespace {

// Returns the size of the file's first `count` whole lines.
absl::StatusOr<int64_t> SizeOfLines(const Path& path, int64_t count) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  size_t size = 0;
  for (; count > 0; --count) {
    const size_t end = file.bytes().find('\n', size);
    if (end == std::string_view::npos) break;
    size = end + 1;
  }
  return size;
}

// Returns the steps of the checkpoints that must stay as long as this one.
std::set<int64_t> StepsKeptBy(const v1::Manifest& manifest) {
  return {manifest.summary().best_step(), manifest.summary().pre_anneal_step()};
}

}  // namespace

// Holds a checkpoint's files open, so that the job may prune it meanwhile.
struct CheckpointSender::Parcel {
  static absl::StatusOr<Parcel> Open(const Path& folder) {
    Parcel parcel{.folder = folder};
    ASSIGN_OR_RETURN(parcel.manifest, ReadManifest(folder));
    for (const v1::Manifest::File& file : parcel.manifest.files()) {
      ASSIGN_OR_RETURN(UploadSource source,
                       UploadSource::Open(folder / file.name()));
      source.recorded = file.crc32c();
      parcel.files.push_back(std::move(source));
    }
    ASSIGN_OR_RETURN(UploadSource last,
                     UploadSource::Open(folder / kManifestFile));
    parcel.files.push_back(std::move(last));
    return parcel;
  }

  Path folder;
  v1::Manifest manifest;
  // Holds those that the manifest lists, and then the manifest.
  std::vector<UploadSource> files;
};

CheckpointSender::CheckpointSender(const UploadPrefix& destination,
                                   const Claim& claim, OutputFolder output,
                                   int keep)
    : to_(destination),
      claim_(claim),
      output_(std::move(output)),
      keep_(keep),
      thread_(&CheckpointSender::SendUntilClosed, this) {}

CheckpointSender::~CheckpointSender() {
  if (!thread_.joinable()) return;
  to_.bucket->Cancel();
  Close();
}

void CheckpointSender::Wake() {
  const absl::MutexLock lock(mutex_);
  woken_ = true;
}

absl::Status CheckpointSender::Finish(bool all) {
  Close();
  for (bool more = true; more;) {
    ASSIGN_OR_RETURN(more, SendNext(/*only_newest=*/!all));
  }
  return absl::OkStatus();
}

void CheckpointSender::Close() {
  {
    const absl::MutexLock lock(mutex_);
    closed_ = true;
  }
  if (thread_.joinable()) thread_.join();
}

void CheckpointSender::SendUntilClosed() {
  const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return woken_ || closed_;
  };
  while (true) {
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_news));
      if (closed_) return;
      woken_ = false;
    }
    const absl::StatusOr<bool> sent =
        WatchingDisk([this] { return SendNext(/*only_newest=*/false); });
    if (sent.value_or(false)) Wake();
    if (sent.ok() || absl::IsCancelled(sent.status())) continue;
    to_.bucket->notify()(absl::StrCat("Warning: a checkpoint is not in ",
                                      to_.url, ": ", sent.status().message(),
                                      "; the job goes on, and will try again"));
  }
}

absl::StatusOr<bool> CheckpointSender::SendNext(bool only_newest) {
  const std::vector<Path> own = output_.ListCheckpoints();
  RETURN_IF_ERROR(DiskWatch::Check());
  const auto next = std::ranges::find_if(
      own, [this](const Path& folder) { return !done_.contains(folder); });
  const bool is_newest = next == own.begin();
  if (next == own.end() || (only_newest && !is_newest)) return false;
  const absl::StatusOr<std::vector<Parcel>> parcels = Pack(own, *next);
  // The job may have pruned it in the meantime.
  if (!parcels.ok() && output_.ListCheckpoints() != own) return true;
  absl::Status status = parcels.status();
  if (status.ok()) status = claim_.Verify();
  for (size_t i = 0; status.ok() && i < parcels->size(); ++i)
    status = Send((*parcels)[i], (*parcels)[i].folder == own[0]);
  if (!is_newest &&
      (absl::IsDataLoss(status) || absl::IsNotFound(parcels.status()))) {
    to_.bucket->notify()(absl::StrCat("Warning: not uploading ", next->string(),
                                      ": ", status.message()));
    done_.insert(*next);
    return true;
  }
  RETURN_IF_ERROR(status);
  if (const absl::Status pruned = Prune(OutputFolder::StepOf(own[0]));
      !pruned.ok()) {
    to_.bucket->notify()(absl::StrCat("Warning: old checkpoints stay in ",
                                      to_.url, ": ", pruned.message()));
  }
  return true;
}

// Returns the earlier checkpoints that this one needs, and then this one.
absl::StatusOr<std::vector<CheckpointSender::Parcel>> CheckpointSender::Pack(
    const std::vector<Path>& own, const Path& checkpoint) const {
  ASSIGN_OR_RETURN(Parcel main, Parcel::Open(checkpoint));
  std::set<int64_t> needed = StepsKeptBy(main.manifest);
  needed.erase(main.manifest.step());
  std::vector<Parcel> parcels;
  for (const Path& folder : own) {
    if (needed.erase(OutputFolder::StepOf(folder)) == 0 ||
        done_.contains(folder))
      continue;
    ASSIGN_OR_RETURN(Parcel earlier, Parcel::Open(folder));
    parcels.push_back(std::move(earlier));
  }
  parcels.push_back(std::move(main));
  return parcels;
}

absl::Status CheckpointSender::Send(const Parcel& parcel, bool is_newest) {
  S3Bucket& bucket = *to_.bucket;
  const v1::Manifest& manifest = parcel.manifest;
  const Path folder = to_.keys.Checkpoint(manifest.step(), manifest.attempt());
  const Path last = folder / kManifestFile;
  const UploadSource& source = parcel.files.back();
  ASSIGN_OR_RETURN(const S3Checksum checksum, source.Checksum());
  ASSIGN_OR_RETURN(const Names keys, to_.List(folder, /*deep=*/false));
  // A job on another machine numbers its attempts anew, so the name may be that
  // of a damaged checkpoint which the job has passed over.
  const bool replaces = HasKey(keys, last);
  if (replaces) {
    ASSIGN_OR_RETURN(const bool same,
                     HasObject(bucket, last, source.bytes, checksum));
    if (same) {
      done_.insert(parcel.folder);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(bucket.Delete(last));
  }
  for (int i = 0; i < manifest.files_size(); ++i) {
    RETURN_IF_ERROR(UploadObject(bucket, folder / manifest.files(i).name(),
                                 parcel.files[i], replaces || keys.empty()));
  }
  RETURN_IF_ERROR(claim_.Verify());
  if (is_newest) RETURN_IF_ERROR(SendCompanions(manifest.step()));
  RETURN_IF_ERROR(UploadObject(bucket, last, source, /*always=*/true));
  done_.insert(parcel.folder);
  bucket.notify()(absl::StrCat("Uploaded the checkpoint of step ",
                               manifest.step(), " to ",
                               bucket.Url(folder.native())));
  return absl::OkStatus();
}

// These files serve the earlier checkpoints too.
absl::Status CheckpointSender::SendCompanions(int64_t step) const {
  for (const Path& path : {output_.metrics(), output_.generated_replay(),
                           output_.reference_log_probs(), output_.spec()}) {
    absl::StatusOr<UploadSource> source = UploadSource::Open(path);
    if (absl::IsNotFound(source.status())) continue;
    RETURN_IF_ERROR(source.status());
    if (path == output_.metrics()) {
      // It has a line for each step, and grows meanwhile.
      ASSIGN_OR_RETURN(const int64_t bytes, SizeOfLines(path, step));
      source->bytes = std::min(source->bytes, bytes);
    }
    RETURN_IF_ERROR(
        UploadObject(*to_.bucket, to_.keys.root() / path.filename(), *source));
  }
  return absl::OkStatus();
}

absl::Status CheckpointSender::Prune(int64_t newest_step) const {
  ASSIGN_OR_RETURN(const auto stored, to_.ListCheckpoints());
  int kept = 0;
  std::set<int64_t> needed;
  for (const StoredCheckpoint& checkpoint : stored) {
    // The job has passed over any later one, which must not count as kept.
    if (checkpoint.step > newest_step) continue;
    if (checkpoint.is_whole() && kept < keep_) {
      const absl::StatusOr<v1::Manifest> manifest =
          to_.ReadManifestOf(checkpoint);
      if (absl::IsDataLoss(manifest.status())) continue;
      RETURN_IF_ERROR(manifest.status());
      needed.merge(StepsKeptBy(*manifest));
      ++kept;
    } else if (!checkpoint.is_whole() || !needed.contains(checkpoint.step)) {
      RETURN_IF_ERROR(Delete(checkpoint));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckpointSender::Delete(
    const StoredCheckpoint& checkpoint) const {
  S3Bucket& bucket = *to_.bucket;
  const std::string manifest = checkpoint.folder / kManifestFile;
  if (checkpoint.is_whole()) RETURN_IF_ERROR(bucket.Delete(manifest));
  return InParallel(std::ssize(checkpoint.keys), [&](int64_t index) {
    const std::string& key = checkpoint.keys[index];
    return key == manifest ? absl::OkStatus() : bucket.Delete(key);
  });
}

}  // namespace traind
