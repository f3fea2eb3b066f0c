#include "client/remote_files.h"

#include <algorithm>
#include <iostream>
#include <vector>
#include "absl/strings/match.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/fs/data_files.h"
#include "common/fs/data_names.h"
#include "common/fs/folders.h"
#include "common/job/chosen_ancestor.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/job/path_rules.h"
#include "common/spec/spec.h"
#include "common/spec/step_keys.h"
#include "common/system/hardware.h"

namespace traind {
namespace {

// Not a model's pickles or other formats, which may be as large again.
bool IsReadFromModel(const Path& file, bool with_weights) {
  const std::string name = file.filename();
  if (name.ends_with(".safetensors") ||
      name.ends_with(".safetensors.index.json"))
    return with_weights;
  return name == kConfigFile || name == kAdapterConfigFile ||
         name == "generation_config.json" || name == "tokenizer.json" ||
         name == "tokenizer_config.json" || name == "special_tokens_map.json" ||
         name == "added_tokens.json" || name == "chat_template.jinja" ||
         name == "chat_template.json";
}

// What a path stands for, and the folder that the upload is to be a copy of.
struct Selection {
  Path base;
  std::vector<Path> files;
};

absl::StatusOr<Selection> SelectModel(const Path& path, const v1::JobSpec& spec,
                                      SpecPath::Kind kind) {
  if (!Exists(path)) return FileError(path);
  if (!IsFolder(path) && path.filename() != "tokenizer.json")
    return Selection{path.parent_path(), {path}};
  const Path folder = IsFolder(path) ? path : path.parent_path();
  const bool with_weights = kind == SpecPath::Kind::kModel;
  const bool is_start = kind != SpecPath::Kind::kTokenizer &&
                        path == Path(spec.model().from()).lexically_normal();
  const std::string choice = is_start ? spec.model().checkpoint() : "";
  ASSIGN_OR_RETURN(const Ancestor ancestor, FindChosenAncestor(folder, choice));
  Selection selection{.base = folder};
  if (!IsUnder(ancestor.manifest_folder, folder) &&
      !ancestor.manifest_folder.empty())
    selection.base = ancestor.manifest_folder;
  for (const Path& file : ListFolder(ancestor.model)) {
    if (kind != SpecPath::Kind::kHistory && IsReadFromModel(file, with_weights))
      selection.files.push_back(file);
  }
  const Path tools =
      ancestor.model / "additional_chat_templates/tool_use.jinja";
  if (kind != SpecPath::Kind::kHistory && Exists(tools))
    selection.files.push_back(tools);
  if (!ancestor.manifest_folder.empty())
    selection.files.push_back(ancestor.manifest_folder / kManifestFile);
  // Without eval.keep_best, only the metrics tell which step was the best.
  if (choice == kBestCheckpoint && ancestor.manifest.summary().best_step() == 0)
    selection.files.push_back(OutputFolder(folder).metrics());
  if (with_weights && (ancestor.model == ancestor.checkpoint ||
                       spec.trainer().keep_optimizer_state())) {
    std::ranges::copy(ListFolder(ancestor.checkpoint),
                      std::back_inserter(selection.files));
  }
  std::ranges::sort(selection.files);
  selection.files.erase(std::ranges::unique(selection.files).begin(),
                        selection.files.end());
  if (selection.files.empty())
    return Failure(path.string(), " has no model, tokenizer or manifest");
  return selection;
}

absl::StatusOr<Selection> Select(const Path& path, const v1::JobSpec& spec,
                                 SpecPath::Kind kind) {
  if (kind != SpecPath::Kind::kData) return SelectModel(path, spec, kind);
  ASSIGN_OR_RETURN(std::vector<Path> files, ListFilesBehind(path));
  // Only a card that lists subsets is read. Any other would needlessly change
  // the upload's path, on which the resuming of a job depends.
  if (const Path card = path / kDataCardFile;
      !absl::StrContains(ReadFile(card).value_or(""), "\nconfigs:"))
    std::erase(files, card);
  return Selection{FixedParent(path), std::move(files)};
}

absl::Status UploadPath(const Client& client,
                        const v1::GetServerResponse& server,
                        const v1::JobSpec& spec, const SpecPath& reference,
                        UploadedPaths& uploaded) {
  const Path path = Path(*reference.value).lexically_normal();
  const auto shared = [&](const Path& file) { return IsShared(server, file); };
  const absl::StatusOr<Selection> selection =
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
  if (Exists(output.result()) &&
      MakerOfModel(output) != MakerOfModel(OutputFolder(partial)))
    status.Update(Occupied());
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
