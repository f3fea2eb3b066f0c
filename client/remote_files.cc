#include "client/remote_files.h"

#include <algorithm>
#include <iostream>
#include <vector>
#include "client/kept_spec.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/job/input_files.h"
#include "common/job/kept_inputs.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/job/path_rules.h"
#include "common/job/spec_changes.h"
#include "common/spec/spec.h"
#include "common/system/hardware.h"

namespace traind {
namespace {

// An earlier job's folder brings its copies of the data and of the base.
absl::StatusOr<InputFiles> Select(const Path& path, const v1::JobSpec& spec,
                                  SpecPath::Kind kind) {
  ASSIGN_OR_RETURN(InputFiles input, ListInputFiles(path, spec, kind));
  if (kind != SpecPath::Kind::kModel && kind != SpecPath::Kind::kHistory)
    return input;
  const OutputFolder keeper = KeeperOf(path);
  const std::vector<Path> copies = ListFilesBelow(keeper.kept_inputs());
  if (copies.empty()) return input;
  std::set<Path> files(input.files.begin(), input.files.end());
  files.insert(copies.begin(), copies.end());
  return InputFiles{keeper.root(), {files.begin(), files.end()}};
}

absl::Status UploadPath(const Client& client,
                        const v1::GetServerResponse& server,
                        const v1::JobSpec& spec, const SpecPath& reference,
                        UploadedPaths& uploaded) {
  const Path path = Path(*reference.value).lexically_normal();
  const auto shared = [&](const Path& file) { return IsShared(server, file); };
  const absl::StatusOr<InputFiles> selection =
      Select(path, spec, reference.kind);
  // The job will say what is wrong with a path that it can see for itself.
  if (shared(path) &&
      (!selection.ok() || std::ranges::all_of(selection->files, shared)))
    return absl::OkStatus();
  RETURN_IF_ERROR(selection.status());
  std::vector<Client::LocalFile> files;
  for (const Path& file : selection->files)
    files.push_back({file.lexically_relative(selection->base), file});
  const auto announce = [](const Client::LocalFile& file, int64_t bytes) {
    std::cerr << EscapeLine(absl::StrCat("Uploading ", file.path.string(), " (",
                                         FormatBytes(bytes), ")")) +
                     "\n";
  };
  std::vector<Path> key = selection->files;
  key.push_back(selection->base);
  Path& folder = uploaded[key];
  if (folder.empty()) {
    ASSIGN_OR_RETURN(folder, client.Upload(files, announce));
  }
  const Path inner = path.lexically_relative(selection->base);
  *reference.value = inner == "." ? folder : folder / inner;
  return absl::OkStatus();
}

absl::Status MakeSelfContained(const Path& download) {
  ASSIGN_OR_RETURN(const std::vector<std::string> notices,
                   PointSpecAtCopies(OutputFolder(download)));
  for (const std::string& line : notices) std::cerr << EscapeLine(line) + "\n";
  return absl::OkStatus();
}

// Empty if the folder has no model.
std::string MakerOfModel(const OutputFolder& output) {
  return Exists(output.result()) ? ReadSummary(output).job_id() : "";
}

}  // namespace

bool IsShared(const v1::GetServerResponse& server, const Path& path) {
  static const std::string& own_id = *new std::string(FileSystemId());
  v1::PathRules rules;
  *rules.mutable_allowed() = server.allowed();
  *rules.mutable_denied() = server.denied();
  return server.file_system_id() == own_id && IsAllowed(rules, path);
}

absl::Status UploadInputs(const Client& client,
                          const v1::GetServerResponse& server,
                          const std::set<std::string>& server_keys,
                          v1::JobSpec& spec, UploadedPaths* uploaded) {
  // A job that can never run is refused before any upload. Its paths are
  // checked last, and may be denied for now.
  v1::SubmitJobRequest trial;
  *trial.mutable_spec() = spec;
  trial.set_validate_only(true);
  if (absl::Status tried = client.Submit(trial).status();
      absl::IsInvalidArgument(tried))
    return tried;
  UploadedPaths own;
  for (const SpecPath& reference : PathsOf(spec)) {
    if (server_keys.contains(reference.key)) continue;
    RETURN_IF_ERROR(Annotate(UploadPath(client, server, trial.spec(), reference,
                                        uploaded != nullptr ? *uploaded : own),
                             reference.key));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Mirror::Origin() const {
  if (Exists(origin_file())) return ReadFile(origin_file());
  const OutputFolder output(folder_);
  for (const Path& path : output.Contents()) {
    if (Exists(path))
      return BadSpec(path.string(),
                     " exists and would be overwritten; choose another folder");
  }
  return "";
}

absl::Status Mirror::Occupied() const {
  return BadSpec(folder_.string(),
                 " holds another job's results; choose another folder");
}

absl::StatusOr<std::string> Mirror::FolderToResume(const Client& client) const {
  const std::string maker = MakerOfModel(OutputFolder(folder_));
  if (!maker.empty() && absl::IsNotFound(client.Get(maker).status()))
    return Occupied();
  return Origin();
}

absl::Status Mirror::SetOrigin(const std::string& output_dir) const {
  ASSIGN_OR_RETURN(const std::string origin, Origin());
  if (!origin.empty() && origin != output_dir) return Occupied();
  RETURN_IF_ERROR(MakeFolders(folder_));
  return WriteFileAtomically(origin_file(), output_dir);
}

absl::Status Mirror::Fetch(const Client& client, const v1::Job& job,
                           bool with_checkpoints) const {
  RETURN_IF_ERROR(SetOrigin(job.output_dir()));
  ASSIGN_OR_RETURN(const File lock,
                   File::Lock(origin_file().concat(".lock"), /*wait=*/false));
  const Path partial = folder_ / ".download";
  RemoveAll(partial);
  v1::DownloadJobRequest request;
  request.set_id(job.id());
  request.set_with_checkpoints(with_checkpoints);
  absl::Status status = client.Download(request, partial);
  const OutputFolder output(folder_);
  // A job that goes on with changes replaces the result of the one before it.
  const auto count_changes = [](const Path& folder) {
    return ReadChanges(OutputFolder(folder)).value_or(ChangeList()).size();
  };
  if (Exists(output.result()) &&
      MakerOfModel(output) != MakerOfModel(OutputFolder(partial)) &&
      count_changes(partial) <= count_changes(folder_))
    status.Update(Occupied());
  if (status.ok()) status = MakeSelfContained(partial);
  // The summary says whose the model is, so a crash must not leave the model
  // without it.
  std::vector<Path> entries = output.Contents();
  std::iter_swap(entries.begin(), std::ranges::find(entries, output.summary()));
  for (const Path& entry : entries) {
    const Path fetched = partial / entry.filename();
    if (!status.ok() || !Exists(fetched)) continue;
    if (IsFolder(entry) || (IsFolder(fetched) && Exists(entry)))
      status = RenameDurably(entry, Path(fetched).concat(".old"));
    if (status.ok()) status = RenameDurably(fetched, entry);
  }
  RemoveAll(partial);
  return status;
}

}  // namespace traind
