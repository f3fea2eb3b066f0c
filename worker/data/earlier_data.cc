#include "worker/data/earlier_data.h"

#include <unistd.h>

#include <algorithm>
#include <memory>

#include "common/fs/data_files.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/kept_inputs.h"
#include "common/job/path_rules.h"
#include "common/spec/spec.h"
#include "worker/data/file_digest.h"

namespace traind {
namespace {

// A file of another name is only a guess, so these bound the work on such
// files.
constexpr int kMostGuesses = 64;
constexpr int64_t kMostGuessedBytes = 16 << 20;

// Returns -1 unless `path` is a regular file.
int64_t SizeOf(const Path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  return error ? -1 : static_cast<int64_t>(size);
}

// Returns where a recorded file is if the source is now at `path`.
Path Counterpart(const v1::SeenSource& seen, const v1::SeenSource::File& file,
                 const Path& path) {
  const Path inner =
      Path(file.name()).lexically_relative(NameOfData(seen.source().path()));
  if (inner == ".") return path;
  return IsSafeRelativeName(inner.native()) ? path / inner
                                            : FixedParent(path) / file.name();
}

// Points those parts of the source at their copies that have one.
v1::SourceSpec InCopy(v1::SourceSpec source, const std::optional<Path>& copy) {
  for (const auto& [part, path] : LocalPartsOf(source)) {
    if (copy && IsFolder(*copy / part))
      *path = (*copy / part / NameOfData(*path)).string();
  }
  return source;
}

absl::StatusOr<LoadedShard> CutToRecord(const v1::SeenSource& seen,
                                        absl::StatusOr<LoadedShard> loaded) {
  RETURN_IF_ERROR(loaded.status());
  std::optional<Shard> prefix =
      loaded->shard.Prefix(seen.content_hash(), seen.documents());
  if (!prefix)
    return Failure(seen.source().path(), ": the data has changed since");
  loaded->shard = *std::move(prefix);
  return loaded;
}

// Such an error says nothing about the data, and may pass.
bool MayPass(const absl::Status& status) {
  return IsIoError(status) || absl::IsUnavailable(status);
}

}  // namespace

bool SearchPlaces::Allows(const Path& path) const {
  return !rules || IsAllowed(*rules, path);
}

std::optional<Path> SearchPlaces::FindCopy(const v1::SeenSource& seen) const {
  if (!IsKeptCopy(seen.copy())) return std::nullopt;
  for (const Path& folder : folders) {
    Path copy = folder / seen.copy();
    if (Allows(copy) && IsFolder(copy)) return copy;
  }
  return std::nullopt;
}

absl::Status RecordFiles(const LoadedShard& loaded, v1::SeenSource& seen) {
  seen.set_documents(loaded.shard.footer().documents);
  seen.clear_files();
  const Path path = Path(seen.source().path()).lexically_normal();
  if (!path.is_absolute() || !seen.source().labels().empty() ||
      std::ssize(loaded.files) > kMostKeptFiles)
    return absl::OkStatus();
  const Path base = FixedParent(path);
  for (const Path& file : loaded.files) {
    const Path name = file.lexically_normal().lexically_relative(base);
    if (!IsSafeRelativeName(name.native())) {
      seen.clear_files();
      break;
    }
    ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(file));
    v1::SeenSource::File& entry = *seen.add_files();
    entry.set_name(name.string());
    entry.set_bytes(std::ssize(mapped.bytes()));
    entry.set_digest(DigestOfFile(file, mapped.bytes()));
  }
  return absl::OkStatus();
}

EarlierData::EarlierData(SearchPlaces places, v1::JobSpec spec,
                         const History& history)
    : places_(std::move(places)) {
  for (const auto& [key, source] : SourcesOf(spec)) own_.push_back(*source);
  for (const v1::SeenSource& seen : history) {
    earlier_.push_back(InCopy(seen.source(), places_.FindCopy(seen)));
    earlier_.push_back(seen.source());
  }
}

bool EarlierData::MayRead(const v1::SourceSpec& source) const {
  v1::JobSpec spec;
  *spec.mutable_data()->add_train() = source;
  return !places_.rules || CheckSpecPaths(*places_.rules, spec).ok();
}

bool EarlierData::BeginsAsRecorded(const v1::SeenSource& seen,
                                   const Path& path) const {
  const auto begins = [&](const v1::SeenSource::File& file) {
    const Path now = Counterpart(seen, file, path);
    if (!IsSafeRelativeName(file.name()) || file.bytes() < 0 ||
        !places_.Allows(now) || SizeOf(now) < file.bytes())
      return false;
    const absl::StatusOr<MappedFile> mapped = MappedFile::Open(now);
    if (!mapped.ok()) return false;
    return DigestOfFile(now, mapped->bytes().substr(0, file.bytes())) ==
           file.digest();
  };
  return !seen.files().empty() && std::ranges::all_of(seen.files(), begins);
}

std::string EarlierData::DescribeFate(const v1::SeenSource& seen) const {
  const Path path = seen.source().path();
  if (!path.is_absolute()) return "";
  if (!places_.Allows(path)) return "is closed to this job";
  if (std::ranges::none_of(FilesBehind(path), Exists)) return "is gone";
  if (seen.files().empty()) return "";
  if (!BeginsAsRecorded(seen, path)) return "has changed";
  const auto has_grown = [&](const v1::SeenSource::File& file) {
    return SizeOf(Counterpart(seen, file, path)) > file.bytes();
  };
  return std::ranges::any_of(seen.files(), has_grown) ? "has grown" : "";
}

absl::StatusOr<LoadedShard> EarlierData::LoadRecordedBytes(
    const v1::SeenSource& seen, Loader load, v1::SourceSpec source) const {
  ASSIGN_OR_RETURN(const std::unique_ptr<TemporaryFolder> scratch,
                   TemporaryFolder::Create());
  std::vector<std::pair<Path, Path>> stand_ins;
  for (const v1::SeenSource::File& file : seen.files()) {
    const auto& [stand_in, now] = stand_ins.emplace_back(
        scratch->path() / file.name(), Counterpart(seen, file, source.path()));
    RETURN_IF_ERROR(MakeFolders(stand_in.parent_path()));
    if (SizeOf(now) == file.bytes()) {
      if (symlink(now.c_str(), stand_in.c_str()) != 0)
        return FileError(stand_in);
      continue;
    }
    ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(now));
    RETURN_IF_ERROR(
        WriteFileAtomically(stand_in, mapped.bytes().substr(0, file.bytes())));
  }
  source.set_path(
      (scratch->path() / NameOfData(seen.source().path())).string());
  ASSIGN_OR_RETURN(LoadedShard loaded, load(source));
  // Messages must name the user's files.
  for (const auto& [stand_in, now] : stand_ins)
    std::ranges::replace(loaded.files, stand_in, now);
  return loaded;
}

absl::StatusOr<LoadedShard> EarlierData::Try(const v1::SeenSource& seen,
                                             Loader load,
                                             v1::SourceSpec& source) const {
  if (!MayRead(source)) {
    return absl::PermissionDeniedError(
        absl::StrCat("it read ", seen.source().path(),
                     ", which lies outside the coordinator's --data-root "
                     "folders and your uploads"));
  }
  absl::StatusOr<LoadedShard> whole = CutToRecord(seen, load(source));
  if (whole.ok() || MayPass(whole.status()) ||
      !BeginsAsRecorded(seen, source.path()))
    return whole;
  // The last text may have grown, or a new file may come before the old ones.
  return CutToRecord(seen, LoadRecordedBytes(seen, load, source));
}

std::vector<v1::SourceSpec> EarlierData::Elsewhere(
    const v1::SeenSource& seen, const v1::SourceSpec& source) const {
  const Path old = seen.source().path();
  std::vector<v1::SourceSpec> found;
  if (own_.empty() || !old.is_absolute()) return found;
  std::set<Path> tried;
  // A file that was written anew has other bytes, and may have the same tokens.
  const auto add = [&](const Path& path, bool by_tokens) {
    const bool worth =
        path.is_absolute() && places_.Allows(path) &&
        tried.insert(path).second && path != old &&
        (by_tokens || seen.files().empty() || BeginsAsRecorded(seen, path));
    if (worth) found.emplace_back(source).set_path(path.string());
    return worth;
  };
  std::vector<Path> folders = {FixedParent(old)};
  for (const v1::SourceSpec& own : own_) {
    if (!add(own.path(), /*by_tokens=*/true) && own.path() != old) continue;
    folders.push_back(FixedParent(own.path()));
    // The labels and the template may have moved with the data.
    v1::SourceSpec moved = source;
    moved.set_path(own.path());
    if (!source.labels().empty()) moved.set_labels(own.labels());
    if (IsTemplateFile(source.template_()))
      moved.set_template_(own.template_());
    if (moved.labels() != source.labels() ||
        moved.template_() != source.template_())
      found.push_back(std::move(moved));
  }
  for (const v1::SourceSpec& other : earlier_)
    add(other.path(), /*by_tokens=*/false);
  for (const Path& folder : places_.folders)
    folders.insert(folders.end(), {folder, folder.parent_path()});
  for (const Path& folder : folders)
    add(folder / NameOfData(old), /*by_tokens=*/false);
  int guesses = 0;
  for (const Path& folder : folders) {
    if (!places_.Allows(folder)) continue;
    for (const Path& file : ListFolder(folder)) {
      if (file.extension() != old.extension() || tried.contains(file) ||
          !places_.Allows(file))
        continue;
      const int64_t size = SizeOf(file);
      const bool same_size =
          seen.files_size() == 1 && size == seen.files(0).bytes();
      const bool is_small = seen.files().empty()
                                ? size >= 0 && size <= kMostGuessedBytes
                                : size <= kMostKeptBytes;
      if (!same_size && is_small) ++guesses;
      if (same_size || (is_small && guesses <= kMostGuesses))
        add(file, /*by_tokens=*/false);
    }
  }
  return found;
}

absl::StatusOr<LoadedShard> EarlierData::Find(const v1::SeenSource& seen,
                                              Loader load, const Notify& notify,
                                              v1::SourceSpec& source) {
  const std::string& old = seen.source().path();
  const std::string fate = DescribeFate(seen);
  const v1::SourceSpec copy = InCopy(source, places_.FindCopy(seen));
  v1::SourceSpec with_kept_template = source;
  with_kept_template.set_template_(copy.template_());
  // While the user's own files serve, messages name those.
  std::vector<v1::SourceSpec> candidates = {source, copy, with_kept_template};
  if (!fate.empty()) std::swap(candidates[0], candidates[1]);
  const std::string as_recorded = source.SerializeAsString();
  std::set<std::string> tried;
  absl::Status error;
  for (size_t i = 0; i < candidates.size(); ++i) {
    v1::SourceSpec& candidate = candidates[i];
    if (const std::string key = candidate.SerializeAsString();
        tried.insert(key).second) {
      absl::StatusOr<LoadedShard> loaded = Try(seen, load, candidate);
      if (MayPass(loaded.status())) return loaded;
      if (key == as_recorded) error = loaded.status();
      if (loaded.ok()) {
        source = candidate;
        const bool moved = old.starts_with('/') && source.path() != old;
        if ((moved || !fate.empty()) && told_.insert(old).second) {
          notify(absl::StrCat(
              "Notice: ", old, " ", fate.empty() ? "has changed" : fate,
              "; what job ", seen.job_id(), " had is read from ",
              moved ? source.path() : "its start"));
        }
        return loaded;
      }
    }
    if (i != 2) continue;
    for (v1::SourceSpec& other : Elsewhere(seen, with_kept_template))
      candidates.push_back(std::move(other));
  }
  return error;
}

}  // namespace traind
