#include "worker/job/remembered_prompt.h"

#include <algorithm>
#include <iterator>

#include "common/base/proto_json.h"
#include "common/spec/prompt_keys.h"
#include "worker/data/formats/files.h"
#include "worker/data/formats/json_string.h"
#include "worker/hub/json_file.h"
#include "worker/s3/inputs.h"

namespace traind {
namespace {

constexpr char kKey[] = "traind_prompt";
constexpr size_t kMostQuotedBytes = 60;

// Returns the start of a prompt, in quotes and on one line.
std::string QuoteStart(std::string_view prompt) {
  size_t size = std::min(prompt.size(), kMostQuotedBytes);
  while (size < prompt.size() && size > 0 && (prompt[size] & 0xC0) == 0x80)
    --size;
  return Quote(
      absl::StrCat(prompt.substr(0, size), size < prompt.size() ? "..." : ""));
}

bool HasTemplate(const v1::SourceSpec& source) {
  return !source.prompt().empty() || !source.response().empty();
}

// Columns need remembering only if a later reader would not find them.
void AddUnusualColumns(const std::vector<v1::SourceSpec>& chats,
                       v1::SourceSpec& keys) {
  if (std::ranges::any_of(chats, HasTemplate)) return;
  for (const v1::SourceSpec& chat : chats) {
    if (!chat.has_columns() || AreUsualColumns(chat.columns())) continue;
    *keys.mutable_columns() = chat.columns();
    return;
  }
}

}  // namespace

absl::StatusOr<v1::SourceSpec> RememberedPrompt(const ModelSource& model) {
  v1::SourceSpec keys;
  const auto file = model.export_files.find(kGenerationConfigFile);
  if (file == model.export_files.end()) return keys;
  ASSIGN_OR_RETURN(const Json config,
                   ParseJsonObject(file->second, kGenerationConfigFile));
  if (!config.contains(kKey)) return keys;
  if (!config[kKey].is_object() || !FromJson(config[kKey].dump(), keys).ok()) {
    return Failure(kGenerationConfigFile, ": ", kKey,
                   " must be an object with a source's `system`, `prompt`, "
                   "`response` and `columns`; mend it, or remove it");
  }
  return keys;
}

absl::Status ExportPrompt(const v1::DataSpec& loaded, ModelSource& model) {
  std::vector<v1::SourceSpec> chats;
  std::ranges::copy_if(loaded.train(), std::back_inserter(chats), Converses);
  if (chats.empty()) return absl::OkStatus();
  v1::SourceSpec keys = SharedPromptKeys(loaded);
  AddUnusualColumns(chats, keys);
  ASSIGN_OR_RETURN(const v1::SourceSpec earlier,
                   Annotate(RememberedPrompt(model), "model.from"));
  const auto sets_system = [](const v1::SourceSpec& chat) {
    return !chat.system().empty();
  };
  if (keys.system().empty() && std::ranges::any_of(chats, sets_system)) {
    model.notices.emplace_back(
        "Notice: the sources differ in `system`, so the export remembers no "
        "system prompt; give one at inference, as with `trainctl chat "
        "--system`");
  }
  if (!HasTemplate(keys) && std::ranges::any_of(chats, HasTemplate)) {
    model.notices.emplace_back(
        "Notice: the sources differ in `prompt` or `response`, so the export "
        "remembers neither");
  }
  if (!earlier.system().empty() &&
      std::ranges::none_of(chats, &v1::SourceSpec::has_system)) {
    model.notices.push_back(absl::StrCat(
        "Notice: model.from was trained with the system prompt ",
        QuoteStart(earlier.system()),
        ", which this job neither uses nor remembers; to keep it, set `system` "
        "on the sources, or set it to \"\" to be rid of this notice"));
  }
  std::string& text = model.export_files[kGenerationConfigFile];
  ASSIGN_OR_RETURN(Json config, ParseJsonObject(text, kGenerationConfigFile));
  config.erase(kKey);
  if (keys.ByteSizeLong() > 0) {
    Json& remembered = config[kKey] = Json::parse(ToJson(keys));
    const auto is_unset = [](const Json& value) {
      return value.is_string() ? value.get_ref<const std::string&>().empty()
                               : value.empty();
    };
    for (Json* object : {&remembered["columns"], &remembered}) {
      for (auto entry = object->begin(); entry != object->end();)
        entry = is_unset(*entry) ? object->erase(entry) : std::next(entry);
    }
  }
  text = config.dump(2) + "\n";
  return absl::OkStatus();
}

void RecallShape(const v1::SourceSpec& remembered, const RecordProbe& file,
                 std::string_view flag, const Notify& notify,
                 v1::SourceSpec& keys) {
  const v1::SourceSpec own = keys;
  const absl::StatusOr<std::string> fits = InheritShape(remembered, file, keys);
  if (fits.ok() && !fits->empty())
    notify(
        absl::StrCat("Warning: the file ", *fits, "; see --response-template"));
  if (!fits.ok()) {
    if (HasTemplate(remembered) || !file.Try(keys).ok()) {
      notify(absl::StrCat(
          "Notice: the file is not read as the model's training data was: ",
          fits.status().message()));
    }
  } else if (keys.prompt() != own.prompt()) {
    notify(absl::StrCat("Notice: the prompts are made as in training, by ",
                        QuoteStart(keys.prompt()), flag.empty() ? "" : "; see ",
                        flag));
  } else if (keys.SerializeAsString() != own.SerializeAsString()) {
    notify("Notice: the file's columns are read as in the model's training");
  }
}

absl::StatusOr<std::vector<PromptRow>> ReadPromptsFor(
    const ModelSource& model, const Path& path,
    const std::optional<std::string>& given, std::string_view flag,
    const Notify& notify) {
  ASSIGN_OR_RETURN(const Path file, LocalFileFor(path, notify));
  ASSIGN_OR_RETURN(const v1::SourceSpec remembered, RememberedPrompt(model));
  v1::SourceSpec keys;
  keys.set_prompt(given.value_or(""));
  RETURN_IF_ERROR(Annotate(CheckRowTemplates(keys), flag));
  if (given != "" && (HasTemplate(remembered) || remembered.has_columns())) {
    RETURN_IF_ERROR(CheckExtension(file));
    ASSIGN_OR_RETURN(const RecordProbe probe,
                     RecordProbe::OfFile(file, keys, Purpose::kPrompts));
    RecallShape(remembered, probe, flag, notify, keys);
  }
  return ReadPromptFile(file, notify, keys);
}

std::string RememberedSystemNotice(std::string_view system) {
  return absl::StrCat("Notice: the system prompt is that of the training, ",
                      QuoteStart(system),
                      "; --system gives another, and --system '' none");
}

}  // namespace traind
