#include "server/files/uploads.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <set>
#include "absl/cleanup/cleanup.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/net/endpoint.h"

namespace traind {
namespace {

constexpr int kMaxFilesInATree = 20'000;

// A file counts as at least a block, so that the quota bounds their number too.
int64_t ChargeFor(int64_t bytes) { return std::max<int64_t>(bytes, 4096); }

struct stat Examine(const Path& path) {
  struct stat info{};
  lstat(path.c_str(), &info);
  return info;
}

absl::Status CheckEntry(const v1::UploadEntry& file, std::string_view key) {
  if (file.sha256().size() != 64 ||
      file.sha256().find_first_not_of("0123456789abcdef") !=
          std::string::npos) {
    return BadSpec(key, ".sha256: must be 64 lower-case hexadecimal digits");
  }
  return file.bytes() < 0 ? BadSpec(key, ".bytes: is negative")
                          : absl::OkStatus();
}

absl::Status WriteChecked(const Path& path, const v1::UploadEntry& entry,
                          absl::FunctionRef<bool(std::string&)> read) {
  ASSIGN_OR_RETURN(File file,
                   File::Open(path, O_WRONLY | O_CREAT | O_EXCL, 0400));
  Sha256 digest;
  int64_t bytes = 0;
  for (std::string part;
       read(part) && (bytes += std::ssize(part)) <= entry.bytes();) {
    digest.Add(part);
    RETURN_IF_ERROR(file.Write(part));
  }
  if (bytes != entry.bytes() || digest.Finish() != entry.sha256()) {
    return absl::DataLossError(
        "the upload does not have the size and checksum that were given for "
        "it");
  }
  return file.Sync();
}

}  // namespace

int64_t& Uploads::UsedBy(const std::string& user) {
  const auto [used, first] = used_.try_emplace(user);
  if (first) {
    for (const Path& blob : ListFolder(state_.BlobsOf(user)))
      used->second += ChargeFor(Examine(blob).st_size);
  }
  return used->second;
}

bool Uploads::HasRoom(const std::string& user, int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  return ChargeFor(bytes) <= quota_ - UsedBy(user);
}

absl::Status Uploads::Reserve(const std::string& user, int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (bytes > quota_ - UsedBy(user)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "your uploads would exceed the coordinator's --upload-quota of ",
        FormatBytes(quota_), " (", quota_,
        " bytes); delete old jobs, or use a --data-root. Uploads that no job "
        "uses "
        "make way after an hour."));
  }
  UsedBy(user) += bytes;
  return absl::OkStatus();
}

absl::Status Uploads::Receive(const std::string& user,
                              const v1::UploadEntry& file,
                              absl::FunctionRef<bool(std::string&)> read) {
  RETURN_IF_ERROR(CheckEntry(file, "file"));
  RETURN_IF_ERROR(Reserve(user, ChargeFor(file.bytes())));
  const Path partial = state_.scratch() / RandomHex(16);
  const Path blob = state_.BlobsOf(user) / file.sha256();
  absl::Status status = WriteChecked(partial, file, read);
  status.Update(MakeFolders(blob.parent_path()));

  const absl::MutexLock lock(mutex_);
  const DiskWatch watch;
  const bool is_new = status.ok() && !Exists(blob);
  status.Update(DiskWatch::Check());
  if (is_new) status = RenameDurably(partial, blob);
  if (!is_new || !status.ok()) used_[user] -= ChargeFor(file.bytes());
  RemoveAll(partial);
  return status;
}

absl::StatusOr<v1::StageUploadResponse> Uploads::Stage(
    const std::string& user, const v1::StageUploadRequest& request) {
  if (request.files().empty() || request.files_size() > kMaxFilesInATree) {
    return BadSpec("files: must be 1 to ", kMaxFilesInATree);
  }
  const absl::MutexLock lock(mutex_);
  const DiskWatch watch;
  std::set<std::string> missing;
  Sha256 listing;
  for (int i = 0; i < request.files_size(); ++i) {
    const v1::UploadEntry& file = request.files(i);
    const std::string key = absl::StrCat("files[", i, "]");
    RETURN_IF_ERROR(CheckEntry(file, key));
    if (!IsSafeRelativeName(file.name())) {
      return BadSpec(
          key, ".name: '", file.name(),
          "' must be a relative path of plain text, without . or ..");
    }
    listing.Add(absl::StrCat(file.sha256(), " ", file.name(), "\n"));
    if (!Exists(state_.BlobsOf(user) / file.sha256()))
      missing.insert(file.sha256());
  }
  v1::StageUploadResponse response;
  response.mutable_missing()->Add(missing.begin(), missing.end());
  if (!missing.empty()) return response;

  const Path tree = state_.TreesOf(user) / listing.Finish().substr(0, 32);
  if (!Exists(tree)) RETURN_IF_ERROR(Plant(user, request, tree));
  RETURN_IF_ERROR(DiskWatch::Check());
  // An earlier call may have planted the tree, and failed to sync it.
  RETURN_IF_ERROR(SyncFolder(tree.parent_path()));
  // For Sweep. The kernel's own idea of now is too coarse.
  const timespec now = absl::ToTimespec(absl::Now());
  const timespec times[] = {now, now};
  if (utimensat(AT_FDCWD, tree.c_str(), times, 0) != 0) return FileError(tree);
  response.set_folder(tree.string());
  return response;
}

absl::Status Uploads::Plant(const std::string& user,
                            const v1::StageUploadRequest& request,
                            const Path& tree) const {
  const Path partial = state_.scratch() / RandomHex(16);
  const absl::Cleanup discard = [&] { RemoveAll(partial); };
  std::set<Path> folders;
  for (const v1::UploadEntry& file : request.files()) {
    const Path name = partial / file.name();
    if (!folders.contains(name.parent_path()))
      RETURN_IF_ERROR(Annotate(MakeFolders(name.parent_path()), file.name()));
    if (link((state_.BlobsOf(user) / file.sha256()).c_str(), name.c_str()) != 0)
      return FileError(file.name());
    for (Path folder = name; folder != partial;)
      folders.insert(folder = folder.parent_path());
  }
  for (const Path& folder : folders) RETURN_IF_ERROR(SyncFolder(folder));
  RETURN_IF_ERROR(MakeFolders(tree.parent_path()));
  return RenameDurably(partial, tree);
}

void Uploads::Sweep(const std::string& user, absl::Time time,
                    absl::FunctionRef<bool(const Path&)> in_use) {
  const absl::MutexLock lock(mutex_);
  const auto is_old = [&](const struct stat& info) {
    // A file that could not be examined has no links.
    return info.st_nlink > 0 && absl::TimeFromTimespec(info.st_mtim) < time;
  };
  for (const Path& tree : ListFolder(state_.TreesOf(user))) {
    if (!is_old(Examine(tree)) || in_use(tree)) continue;
    // A crash must not leave half a tree under its name.
    const Path doomed = state_.scratch() / RandomHex(16);
    if (RenameDurably(tree, doomed).ok()) RemoveAll(doomed);
  }
  for (const Path& blob : ListFolder(state_.BlobsOf(user))) {
    const struct stat info = Examine(blob);
    if (info.st_nlink > 1 || !is_old(info) || unlink(blob.c_str()) != 0)
      continue;
    if (used_.contains(user)) used_[user] -= ChargeFor(info.st_size);
  }
}

}  // namespace traind
