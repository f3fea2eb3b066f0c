#include "worker/export/export_command.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/system/hardware.h"
#include "common/system/interrupts.h"
#include "worker/device/torch_threads.h"
#include "worker/export/chat_setup.h"
#include "worker/export/destination.h"
#include "worker/export/folder_writer.h"
#include "worker/export/gguf_vocabulary.h"
#include "worker/export/gguf_writer.h"
#include "worker/export/model_card.h"
#include "worker/hub/json_file.h"
#include "worker/job/named_model.h"
#include "worker/job/remembered_prompt.h"

namespace traind {
namespace {

// Holds the model and what is known of its training.
struct Subject {
  ModelSource source;
  // For a model that traind did not train, it names only the base.
  v1::Manifest manifest;
  v1::Summary summary;
  // Is the card of an earlier export, which has no manifest.
  std::string card;
  // Lists the local folders that the model is read from, or was trained from.
  std::vector<Path> folders;
};

bool WantsGguf(const ExportArguments& arguments) {
  if (!arguments.format.empty()) return arguments.format == "gguf";
  return !arguments.quantize.empty() ||
         absl::EndsWithIgnoreCase(arguments.out, ".gguf");
}

absl::Status CheckFlags(const ExportArguments& arguments) {
  if (!arguments.quantize.empty() && !arguments.dtype.empty())
    return BadSpec("--dtype: --quantize chooses the type already");
  if (WantsGguf(arguments)) {
    if (arguments.max_shard_size.empty()) return absl::OkStatus();
    return BadSpec("--max-shard-size: applies only to --format hf");
  }
  if (!arguments.quantize.empty() || arguments.context_length) {
    return BadSpec(arguments.context_length ? "--context-length" : "--quantize",
                   ": applies only to --format gguf");
  }
  if (!arguments.max_shard_size.empty() &&
      ParseBytes(arguments.max_shard_size) <= 0)
    return BadSpec("--max-shard-size: expected a size such as 5GB");
  return absl::OkStatus();
}

absl::StatusOr<Subject> OpenSubject(const ModelArguments& arguments,
                                    const Notify& notify) {
  ASSIGN_OR_RETURN(const std::optional<Ancestor> found,
                   FindNamedModel(arguments.name, arguments.checkpoint));
  // A running job may have a newer checkpoint by now, which the manifest would
  // not describe.
  ModelArguments fixed = arguments;
  if (found) fixed.name = found->model;
  fixed.checkpoint.clear();
  Subject subject;
  ASSIGN_OR_RETURN(subject.source, OpenNamedModel(fixed, notify));
  const ModelFiles& base = *subject.source.files;
  if (base.commit().empty()) subject.folders.emplace_back(base.reference());
  if (found) subject.folders.push_back(found->model);
  if (found && !found->manifest_folder.empty()) {
    subject.manifest = found->manifest;
    subject.summary = ReadSummary(OutputFolder(found->manifest_folder));
    if (const Path start = subject.manifest.spec().model().from();
        start.is_absolute())
      subject.folders.push_back(start);
  } else if (found) {
    subject.card = ReadFile(found->model / kModelCardFile).value_or("");
    if (!IsTraindCard(subject.card)) subject.card.clear();
  }
  if (!subject.manifest.has_spec() || !arguments.base.empty()) {
    v1::ModelSpec& model = *subject.manifest.mutable_spec()->mutable_model();
    model.set_from(base.reference());
    model.set_revision(base.commit());
  }
  return subject;
}

// Returns a valid `output.dtype`. The default is what the job's own export has.
std::string ChooseDtype(const ExportArguments& arguments,
                        const Subject& subject) {
  if (!arguments.dtype.empty())
    return absl::StrReplaceAll(
        arguments.dtype, {{"bf16", "bf16"}, {"f16", "fp16"}, {"f32", "fp32"}});
  const std::string& recorded = subject.manifest.spec().output().dtype();
  if (recorded == "fp32" || recorded == "bf16" || recorded == "fp16")
    return recorded;
  const ModelSource& source = subject.source;
  return source.architecture.quantization && source.weight_type == "fp32"
             ? "bf16"
             : source.weight_type;
}

gguf::Type ChooseType(const ExportArguments& arguments,
                      const Subject& subject) {
  if (!arguments.quantize.empty())
    return arguments.quantize == "q8_0" ? gguf::Type::kQ8 : gguf::Type::kQ4;
  const std::string dtype = ChooseDtype(arguments, subject);
  if (dtype == "bf16") return gguf::Type::kBf16;
  return dtype == "fp32" && !arguments.dtype.empty() ? gguf::Type::kF32
                                                     : gguf::Type::kF16;
}

bool IsMerged(const Subject& subject) {
  return subject.source.adapter || subject.manifest.spec().model().has_lora();
}

absl::Status FetchWeights(ModelSource& source, const Notify& notify) {
  RETURN_IF_ERROR(source.FetchWeights());
  source.FreezeIfQuantized();
  for (const std::string& line : source.notices) notify(line);
  return absl::OkStatus();
}

absl::Status ExportFolder(const ExportArguments& arguments, Subject& subject,
                          const Destination& destination,
                          const Notify& notify) {
  ModelSource& source = subject.source;
  RETURN_IF_ERROR(FetchWeights(source, notify));
  RETURN_IF_ERROR(ExportStopTokens(FindChatSetup(source).stop_tokens, source));
  const std::string dtype = ChooseDtype(arguments, subject);
  source.export_files[kModelCardFile] =
      ModelCard(subject.manifest, subject.summary,
                {.title = destination.path().filename(),
                 .weight_type = dtype,
                 .merged = IsMerged(subject),
                 .earlier_card = subject.card});
  constexpr int64_t kDefaultShardBytes = 5'000'000'000;
  RETURN_IF_ERROR(WriteFolder(
      source, dtype,
      ParseBytes(arguments.max_shard_size).value_or(kDefaultShardBytes), notify,
      destination.staged()));
  return destination.Publish();
}

// Adds the keys from which llama.cpp takes its defaults for sampling.
void AddSampling(const TextFiles& files, gguf::Metadata& keys) {
  if (!files.contains(kGenerationConfigFile)) return;
  const Json config = Json::parse(files.at(kGenerationConfigFile), nullptr,
                                  /*allow_exceptions=*/false);
  for (const auto& [ours, theirs] :
       {std::pair("temperature", "temp"),
        {"top_p", "top_p"},
        {"min_p", "min_p"},
        {"repetition_penalty", "penalty_repeat"}}) {
    if (const Json& value = Member(config, ours); value.is_number())
      keys.Number(absl::StrCat("general.sampling.", theirs), value);
  }
  if (const Json& value = Member(config, "top_k"); value.is_number_unsigned())
    keys.SignedInteger("general.sampling.top_k", value);
}

void AddOrigin(const v1::JobSpec& spec, gguf::Metadata& keys) {
  keys.Text("general.type", "model");
  if (!spec.model().from().empty()) {
    keys.Integer("general.base_model.count", 1);
    keys.Text("general.base_model.0.name", PublicName(spec.model().from()));
  }
  if (!spec.has_data()) return;
  keys.Integer("general.dataset.count", spec.data().train_size());
  for (int i = 0; i < spec.data().train_size(); ++i) {
    keys.Text(absl::StrCat("general.dataset.", i, ".name"),
              PublicName(spec.data().train(i).path()));
  }
}

// The card lies beside the file, where an edited one may be already.
absl::Status WriteCardBeside(const Path& file, const std::string& card,
                             bool overwrite, const Notify& notify) {
  const Path path = file.string() + ".md";
  if (overwrite || !Exists(path)) return WriteFileAtomically(path, card);
  if (ReadFile(path).value_or("") != card) {
    notify(absl::StrCat("Warning: ", path.string(),
                        " is kept, and is not this model's card; --overwrite "
                        "replaces it"));
  }
  return absl::OkStatus();
}

absl::Status ExportGguf(const ExportArguments& arguments, Subject& subject,
                        const Destination& destination, const Notify& notify) {
  ModelSource& source = subject.source;
  const auto lay_out = [&] {
    return gguf::LayOut(source.architecture,
                        Json::parse(source.export_files.at(kConfigFile)),
                        arguments.context_length);
  };
  // Refusals come before the download, though the weights may untie the head.
  RETURN_IF_ERROR(lay_out().status());
  const std::string title = Printable(destination.path().stem().string());
  ASSIGN_OR_RETURN(
      const gguf::Vocabulary vocabulary,
      gguf::DescribeVocabulary(source.tokenizer, FindChatSetup(source),
                               source.architecture.vocab_size, title));
  RETURN_IF_ERROR(FetchWeights(source, notify));
  ASSIGN_OR_RETURN(gguf::Layout layout, lay_out());
  const gguf::Type type = ChooseType(arguments, subject);
  std::ranges::for_each(vocabulary.notices, notify);
  ASSIGN_OR_RETURN(const v1::SourceSpec remembered, RememberedPrompt(source));
  if (!remembered.system().empty())
    notify(
        "Notice: the file does not apply the system prompt of the training, so "
        "give it to the program that runs the file");
  if (source.architecture.multimodal)
    notify(
        "Notice: the file has only the text model, without the vision tower");
  if (type == gguf::Type::kQ4 && IsMerged(subject)) {
    notify(
        "Notice: 4 bits are coarse beside an adapter's update; check the "
        "answers, or take q8_0");
  }
  const std::string card = ModelCard(subject.manifest, subject.summary,
                                     {.library = "gguf",
                                      .title = title,
                                      .weight_type = gguf::NameOf(type),
                                      .merged = IsMerged(subject),
                                      .earlier_card = subject.card});
  gguf::DescribeFileType(type, layout.metadata);
  AddOrigin(subject.manifest.spec(), layout.metadata);
  AddSampling(source.export_files, layout.metadata);
  layout.metadata.Text("traind.model_card", card);
  layout.metadata.Append(vocabulary.metadata);
  RETURN_IF_ERROR(
      gguf::WriteFile(source, layout, type, notify, destination.staged()));
  RETURN_IF_ERROR(destination.Publish());
  return WriteCardBeside(destination.path(), card, arguments.overwrite, notify);
}

int64_t BytesAt(const Path& path) {
  std::error_code ignored;
  if (!IsFolder(path)) return std::filesystem::file_size(path, ignored);
  int64_t bytes = 0;
  for (const Path& entry : ListFolder(path)) bytes += BytesAt(entry);
  return bytes;
}

}  // namespace

absl::Status ExportCommand(const ExportArguments& arguments,
                           const Notify& notify, bool json, std::ostream& out) {
  RETURN_IF_ERROR(CheckFlags(arguments));
  ASSIGN_OR_RETURN(Subject subject, OpenSubject(arguments.model, notify));
  const bool as_gguf = WantsGguf(arguments);
  HoldInterrupts();
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Destination> destination,
      Destination::Claim(arguments.out, {.is_folder = !as_gguf,
                                         .overwrite = arguments.overwrite,
                                         .inputs = subject.folders}));
  const InterruptWatcher watcher([] { return false; },
                                 [&] { destination->Discard(); });
  SetTorchThreads(CountCores());
  RETURN_IF_ERROR((as_gguf ? ExportGguf : ExportFolder)(arguments, subject,
                                                        *destination, notify));
  const std::string path = destination->path();
  const int64_t bytes = BytesAt(path);
  if (json) {
    out << Json{{"path", path}, {"bytes", bytes}}.dump(
               -1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace)
        << "\n";
  } else {
    out << "Wrote " << EscapeLine(path) << " (" << FormatBytes(bytes) << ")\n";
  }
  return absl::OkStatus();
}

}  // namespace traind
