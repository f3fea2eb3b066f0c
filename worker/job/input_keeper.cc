#include "worker/job/input_keeper.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/input_files.h"
#include "common/job/kept_inputs.h"
#include "common/job/kept_models.h"
#include "common/spec/objective_spec.h"
#include "common/spec/spec.h"
#include "worker/data/file_digest.h"

namespace traind {
namespace {

struct Original {
  MappedFile file;
  mode_t mode;
};

// Maps each name in a copy's folder to the file that goes there.
using Contents = std::map<std::string, Original>;

class Keeper {
 public:
  Keeper(Job& job, const OutputFolder& output, const Path& staging)
      : job_(job),
        spec_(job.spec.proto()),
        output_(output),
        staging_(staging) {}

  // The data comes first, so that it has room.
  absl::Status KeepAll(bool resumes) {
    ASSIGN_OR_RETURN(const KeptIndex before, ReadKeptIndex(output_));
    RETURN_IF_ERROR(KeepSources());
    const std::vector<SpecPath> paths = PathsOf(spec_);
    for (const SpecPath& path : paths) {
      if (path.kind == SpecPath::Kind::kData && !of_sources_.contains(path.key))
        RETURN_IF_ERROR(KeepPath(path.key, *path.value, path.kind));
    }
    RETURN_IF_ERROR(CarryOn(job_.lineage.inherited));
    RETURN_IF_ERROR(CarryOn(job_.lineage.seen_before));
    RETURN_IF_ERROR(KeepBase());
    for (const SpecPath& path : paths) {
      if (path.kind == SpecPath::Kind::kData) continue;
      // An earlier job may have trained on since this one started.
      if (const auto old = before.find(path.key);
          resumes && old != before.end()) {
        index_.insert(*old);
      } else {
        RETURN_IF_ERROR(KeepPath(path.key, *path.value, path.kind));
      }
    }
    if (resumes) {
      for (const auto& entry : before) {
        if (entry.first.starts_with('/')) index_.insert(entry);
      }
    }
    if (index_ != before) RETURN_IF_ERROR(WriteIndex());
    return resumes ? absl::OkStatus() : RemoveOthers(paths);
  }

 private:
  // Adds the files to `contents` below `folder`. It adds none if they are too
  // large, or if the job may not or cannot read one of them.
  absl::StatusOr<bool> Add(const InputFiles& input, const Path& folder,
                           Contents& contents) const {
    if (std::ssize(input.files) > kMostKeptFiles) return false;
    Contents more;
    int64_t bytes = 0;
    for (const Path& path : input.files) {
      const Path name = folder / path.lexically_relative(input.base);
      if (!IsSafeRelativeName(name.native()) ||
          !job_.lineage.places.Allows(path))
        return false;
      absl::StatusOr<MappedFile> file = MappedFile::Open(path);
      if (IsIoError(file.status())) return file.status();
      struct stat info;
      if (!file.ok() || stat(path.c_str(), &info) != 0) return false;
      bytes += std::ssize(file->bytes());
      if (bytes > kMostKeptBytes) return false;
      // A private file stays private.
      more[name.string()] = {*std::move(file), (info.st_mode & 0666) | 0600};
    }
    contents.merge(more);
    return !input.files.empty();
  }

  // Returns the path of the input within the copy, or nothing if it has none.
  absl::StatusOr<std::optional<Path>> Add(const std::string& reference,
                                          SpecPath::Kind kind,
                                          const Path& folder,
                                          Contents& contents) const {
    const Path path = Path(reference).lexically_normal();
    const absl::StatusOr<InputFiles> input = ListInputFiles(path, spec_, kind);
    if (IsIoError(input.status())) return input.status();
    if (!input.ok()) return std::nullopt;
    ASSIGN_OR_RETURN(const bool added, Add(*input, folder, contents));
    if (!added) return std::nullopt;
    return folder / path.lexically_relative(input->base);
  }

  // Returns the copy's folder, relative to the output folder. It is empty if
  // there is nothing to copy, or no room. Without a `name`, it makes one.
  absl::StatusOr<Path> Publish(const Contents& contents,
                               std::string name = "") {
    if (contents.empty()) return Path();
    int64_t bytes = 0;
    std::string listing;
    for (const auto& [inner, original] : contents) {
      bytes += std::ssize(original.file.bytes());
      if (name.empty())
        absl::StrAppend(&listing, inner, "\n", Digest(original.file.bytes()));
    }
    if (name.empty()) name = Digest(listing).substr(0, 16);
    const Path folder = output_.kept_inputs() / name;
    if (!kept_.contains(folder)) {
      if (bytes_ + bytes > kMostKeptBytesInAll) return Path();
      bytes_ += bytes;
      kept_.insert(folder);
    }
    if (!IsFolder(folder)) {
      // The staging folder must not be made again once the attempt has ended.
      const Path staged = staging_ / ("kept-" + name);
      for (const auto& [inner, original] : contents) {
        Path parent = staging_;
        for (const Path& part : staged.filename() / Path(inner).parent_path()) {
          if (!part.empty()) RETURN_IF_ERROR(MakeOneFolder(parent /= part));
        }
        RETURN_IF_ERROR(WriteFileAtomically(
            staged / inner, original.file.bytes(), original.mode));
      }
      RETURN_IF_ERROR(MakeOneFolder(output_.kept_inputs()));
      RETURN_IF_ERROR(RenameDurably(staged, folder));
    }
    return folder.lexically_relative(output_.root());
  }

  void Note(const std::string& key, const Path& copy, const Path& inner) {
    if (copy.empty()) return;
    const Path path = (copy / inner).lexically_normal();
    index_[key] = (path.has_filename() ? path : path.parent_path()).string();
  }

  absl::Status KeepPath(const std::string& key, const std::string& path,
                        SpecPath::Kind kind) {
    Contents contents;
    ASSIGN_OR_RETURN(const std::optional<Path> inner,
                     Add(path, kind, "", contents));
    ASSIGN_OR_RETURN(const Path copy, Publish(contents));
    Note(key, copy, inner.value_or(""));
    return absl::OkStatus();
  }

  absl::Status KeepSources() {
    std::map<std::string, std::string> keys, copies;
    for (const auto& [key, source] : SourcesOf(spec_))
      keys[source->name()] = key;
    for (v1::SeenSource* recipe : job_.dataset.OwnRecipes()) {
      v1::SourceSpec source = recipe->source();
      // A source and its held-out part share a name.
      const auto [known, is_new] = copies.try_emplace(source.name());
      if (is_new) {
        ASSIGN_OR_RETURN(known->second,
                         KeepSource(keys[source.name()], source));
      }
      recipe->set_copy(known->second);
    }
    return absl::OkStatus();
  }

  // `key` is empty for the samples of `replay.generate`.
  absl::StatusOr<std::string> KeepSource(const std::string& key,
                                         v1::SourceSpec& source) {
    Contents contents;
    std::map<std::string, Path> parts;
    for (const auto& [part, path] : LocalPartsOf(source)) {
      const std::string whole_key = absl::StrCat(key, ".", part);
      of_sources_.insert(whole_key);
      ASSIGN_OR_RETURN(const std::optional<Path> inner,
                       Add(*path, SpecPath::Kind::kData, part, contents));
      if (inner && !key.empty()) parts[whole_key] = *inner;
    }
    ASSIGN_OR_RETURN(const Path copy, Publish(contents));
    for (const auto& [whole_key, inner] : parts) Note(whole_key, copy, inner);
    return copy.string();
  }

  absl::Status CarryOn(const History& history) {
    for (const v1::SeenSource& seen : history) {
      const std::optional<Path> copy = job_.lineage.places.FindCopy(seen);
      if (!copy) continue;
      Contents contents;
      for (const Path& part : ListFolder(*copy)) {
        RETURN_IF_ERROR(
            Add({*copy, ListFilesBelow(part)}, "", contents).status());
      }
      RETURN_IF_ERROR(Publish(contents, copy->filename()).status());
    }
    return absl::OkStatus();
  }

  // The job's own adapter names the base as it was opened. The one that it
  // started from may name a path that is gone.
  absl::Status KeepBase() {
    const ModelSource& model = job_.model;
    if (model.files == nullptr || !(model.adapter || spec_.model().has_lora()))
      return absl::OkStatus();
    const std::string base = model.files->reference();
    if (!base.starts_with('/')) return absl::OkStatus();
    RETURN_IF_ERROR(KeepPath(base, base, SpecPath::Kind::kModel));
    if (model.adapter && index_.contains(base) &&
        model.adapter->base.starts_with('/'))
      index_[model.adapter->base] = index_[base];
    return absl::OkStatus();
  }

  absl::Status WriteIndex() const {
    const Path staged = staging_ / "kept-index";
    RETURN_IF_ERROR(WriteFileAtomically(staged, FormatKeptIndex(index_)));
    RETURN_IF_ERROR(MakeOneFolder(output_.kept_inputs()));
    return RenameDurably(staged, KeptIndexFile(output_));
  }

  // A job that failed in this folder may have left copies of other files.
  absl::Status RemoveOthers(const std::vector<SpecPath>& paths) const {
    for (const Path& folder : ListFolder(output_.kept_inputs())) {
      const auto is_inside = [&](const SpecPath& path) {
        return IsUnder(*path.value, folder);
      };
      if (!IsFolder(folder) || kept_.contains(folder) ||
          std::ranges::any_of(paths, is_inside))
        continue;
      const Path doomed = (staging_ / folder.filename()).concat(".old");
      RETURN_IF_ERROR(RenameDurably(folder, doomed));
      RemoveAll(doomed);
    }
    return absl::OkStatus();
  }

  Job& job_;
  v1::JobSpec spec_;
  const OutputFolder& output_;
  const Path& staging_;
  KeptIndex index_;
  // Lists the keys that KeepSources has dealt with.
  std::set<std::string> of_sources_;
  // These are the copies' folders so far, and their size.
  std::set<Path> kept_;
  int64_t bytes_ = 0;
};

}  // namespace

absl::Status KeepInputs(Job& job, const OutputFolder& output,
                        const Path& staging, bool resumes) {
  return WatchingDisk(
      [&] { return Keeper(job, output, staging).KeepAll(resumes); });
}

absl::Status KeepModelsOf(const Job& job, const OutputFolder& output,
                          const Path& staging, const Notify& notify) {
  std::map<std::string, Path> models;
  const auto add_base = [&](const ModelSource& model) {
    if (model.files == nullptr) return;
    const std::string base = model.files->reference();
    models[NameOfKeptBase(base)] = base;
    if (model.adapter) models[NameOfKeptBase(model.adapter->base)] = base;
  };
  const bool trains_adapter = job.spec.model().has_lora();
  if (trains_adapter || RunsStartingModel(job.spec.proto()) ||
      HasReference(job.spec.objective())) {
    models[kKeptStart] = job.lineage.parent.model;
    if (trains_adapter || job.model.adapter) add_base(job.model);
  }
  if (const Path teacher = job.spec.trainer().objective().teacher();
      job.teacher && teacher.is_absolute()) {
    ASSIGN_OR_RETURN(const Ancestor found,
                     FindAncestor(teacher, /*pre_anneal=*/false));
    models[kKeptTeacher] = found.model;
    if (job.teacher->adapter) add_base(*job.teacher);
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> warnings,
                   KeepModels(models, output, staging));
  for (const std::string& line : warnings) notify(line);
  return absl::OkStatus();
}

}  // namespace traind
