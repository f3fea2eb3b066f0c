#include "common/job/input_files.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "absl/strings/match.h"
#include "common/fs/data_files.h"
#include "common/fs/data_names.h"
#include "common/fs/folders.h"
#include "common/job/chosen_ancestor.h"
#include "common/job/output_folder.h"
#include "common/spec/step_keys.h"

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

absl::StatusOr<InputFiles> SelectModel(const Path& path,
                                       const v1::JobSpec& spec,
                                       SpecPath::Kind kind) {
  if (!Exists(path)) return FileError(path);
  if (!IsFolder(path) && path.filename() != "tokenizer.json")
    return InputFiles{path.parent_path(), {path}};
  const Path folder = IsFolder(path) ? path : path.parent_path();
  const bool with_weights = kind == SpecPath::Kind::kModel;
  const bool is_start = kind != SpecPath::Kind::kTokenizer &&
                        path == Path(spec.model().from()).lexically_normal();
  const std::string choice = is_start ? spec.model().checkpoint() : "";
  ASSIGN_OR_RETURN(const Ancestor ancestor, FindChosenAncestor(folder, choice));
  InputFiles selection{.base = folder};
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

}  // namespace

absl::StatusOr<InputFiles> ListInputFiles(const Path& path,
                                          const v1::JobSpec& spec,
                                          SpecPath::Kind kind) {
  if (kind != SpecPath::Kind::kData) return SelectModel(path, spec, kind);
  ASSIGN_OR_RETURN(std::vector<Path> files, ListFilesBehind(path));
  // Only a card that lists subsets is read. Any other would needlessly change
  // the upload's path, on which the resuming of a job depends.
  if (const Path card = path / kDataCardFile;
      !absl::StrContains(ReadFile(card).value_or(""), "\nconfigs:"))
    std::erase(files, card);
  return InputFiles{FixedParent(path), std::move(files)};
}

}  // namespace traind
