#include "worker/generate/generate.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/job/ancestor.h"
#include "common/job/output_folder.h"
#include "common/spec/checker.h"
#include "common/spec/choices.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"
#include "common/system/hardware.h"
#include "worker/generate/prompt.h"
#include "worker/generate/sampler.h"
#include "worker/hub/json_file.h"
#include "worker/model/config/config_reader.h"
#include "worker/model/decoder.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

// A folder wins over a hub model of the same name.
absl::StatusOr<std::string> Locate(const std::string& reference) {
  const Location location = Location::Parse(reference);
  if (location.is_supported_url() ||
      (location.is_hub_id() && !Exists(reference)))
    return reference;
  if (reference.empty()) return BadSpec("the model's name is empty");
  ASSIGN_OR_RETURN(
      const Ancestor found,
      FindAncestor(std::filesystem::absolute(reference).lexically_normal(),
                   /*pre_anneal=*/false));
  return found.model.string();
}

absl::StatusOr<ModelSource> OpenSource(const GenerateArguments& arguments,
                                       const Notify& notify) {
  v1::ModelSpec spec;
  ASSIGN_OR_RETURN(*spec.mutable_from(), Locate(arguments.model));
  spec.set_revision(arguments.revision);
  if (!spec.revision().empty() && !(Location::Parse(spec.from()).is_hub_id() &&
                                    IsRevision(spec.revision()))) {
    return BadSpec(
        "--revision: expected a branch, a tag or a commit of a hub model");
  }
  BaseOptions base;
  if (!arguments.base.empty()) {
    ASSIGN_OR_RETURN(base.reference,
                     Annotate(Locate(arguments.base), "--base"));
  }
  absl::StatusOr<ModelSource> source = OpenModel(spec, notify, base);
  if (!source.ok())
    return absl::Status(
        source.status().code(),
        absl::StripPrefix(source.status().message(), "model.from: "));
  if (!arguments.base.empty() && !source->adapter)
    return BadSpec("--base: ", arguments.model, " is no adapter");
  source->architecture.frozen = true;
  if (source->adapter) source->architecture.lora = source->adapter->lora;
  return source;
}

// What the flags leave open is as the model's generation config has it.
absl::StatusOr<SamplerOptions> ChooseSampling(
    const GenerateArguments& arguments, const TextFiles& files) {
  Json config = Json::object();
  if (files.contains(kGenerationConfigFile)) {
    ASSIGN_OR_RETURN(config, ParseJsonObject(files.at(kGenerationConfigFile),
                                             kGenerationConfigFile));
  }
  ConfigReader defaults(config);
  SamplerOptions options{.repetition_penalty =
                             arguments.repetition_penalty.value_or(
                                 defaults.Number("repetition_penalty", 1))};
  if (arguments.temperature || arguments.top_k || arguments.top_p) {
    options.temperature =
        arguments.temperature.value_or(defaults.Number("temperature", 1));
    options.top_k =
        arguments.top_k.value_or(defaults.Size("top_k", 50, /*least=*/0));
    options.top_p = arguments.top_p.value_or(defaults.Number("top_p", 1));
    options.seed = arguments.seed.value_or(std::random_device()());
  }
  RETURN_IF_ERROR(Annotate(defaults.status(), kGenerationConfigFile));
  Checker check;
  check.Between("--repetition-penalty", options.repetition_penalty, 0.01, 100);
  check.Between("--temperature", options.temperature, 0, 1e6);
  check.Between("--top-p", options.top_p, 0, 1);
  check.Require(options.temperature > 0 ||
                    !(arguments.seed || arguments.top_k || arguments.top_p),
                "--temperature",
                "must be above 0 for --seed, --top-k and --top-p");
  RETURN_IF_ERROR(check.status());
  return options;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& name) {
  const std::optional<DeviceType> type = ParseChoice<DeviceType>(name);
  if (type == DeviceType::kCuda ||
      (type == DeviceType::kAuto && CountGpus() > 0))
    return OpenGpu(0);
  return OpenCpu(CountCores());
}

// Prints text as it grows, in whole characters, and safely for a terminal.
class Printer {
 public:
  explicit Printer(std::ostream& out) : out_(out) {}

  void Add(std::string_view bytes) {
    waiting_ += bytes;
    if (IsUtf8(waiting_) || waiting_.size() > 16) Flush();
  }

  void Flush() {
    const auto printable = [](std::string* text, std::string_view part) {
      *text += Printable(part);
    };
    out_ << absl::StrJoin(absl::StrSplit(waiting_, '\t'), "\t", printable)
         << std::flush;
    waiting_.clear();
  }

 private:
  std::ostream& out_;
  std::string waiting_;
};

struct Answer {
  // With the stop token, which the text lacks.
  std::vector<int32_t> ids;
  std::string text;
  bool stopped = false;
};

absl::StatusOr<Answer> Continue(const Decoder& model,
                                const Tokenizer& tokenizer,
                                const Prompt& prompt, int64_t most,
                                Sampler sampler, Printer* printer) {
  Answer answer;
  std::vector<int32_t> history = prompt.ids;
  GenerationCache cache;
  while (std::ssize(answer.ids) < most) {
    const at::Tensor logits =
        model.NextLogits(std::span(history).subspan(cache.tokens), cache);
    const std::span<const float> values(logits.const_data_ptr<float>(),
                                        logits.numel());
    if (!std::ranges::all_of(values,
                             [](float value) { return std::isfinite(value); }))
      return Failure("the model's logits are not finite");
    const int32_t id = sampler.Next({values.begin(), values.end()}, history);
    history.push_back(id);
    answer.ids.push_back(id);
    answer.stopped = prompt.stop_tokens.contains(id);
    if (answer.stopped) break;
    // A model may have more rows than its tokenizer has tokens.
    const std::string piece =
        id < tokenizer.size() ? tokenizer.Decode({&id, 1}) : "";
    answer.text += piece;
    if (printer != nullptr) printer->Add(piece);
  }
  return answer;
}

}  // namespace

absl::Status Generate(const GenerateArguments& arguments, const Notify& notify,
                      bool json, std::ostream& out) {
  ASSIGN_OR_RETURN(ModelSource source, OpenSource(arguments, notify));
  ASSIGN_OR_RETURN(const SamplerOptions sampling,
                   ChooseSampling(arguments, source.export_files));
  ASSIGN_OR_RETURN(const Prompt prompt, MakePrompt(arguments, source, notify));
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                   OpenDevice(arguments.device));
  RETURN_IF_ERROR(source.FetchWeights());
  source.FreezeIfQuantized();
  for (const std::string& line : source.notices) notify(line);
  const bool on_cpu = device->place().is_cpu();
  const bool in_bf16 =
      !on_cpu && source.weight_type != "fp32" && device->SupportsBf16();
  const Decoder model(
      source.architecture, *device,
      {.precision = in_bf16 ? Precision::kBf16 : Precision::kFp32,
       .frozen_in_bf16 = on_cpu && source.weight_type == "bf16"});
  RETURN_IF_ERROR(LoadSource(source, model.parameters()));

  Printer printer(out);
  const int64_t most = std::min<int64_t>(
      arguments.max_tokens,
      source.architecture.max_position_embeddings - prompt.ids.size());
  ASSIGN_OR_RETURN(const Answer answer,
                   Continue(model, source.tokenizer.tokenizer, prompt, most,
                            Sampler(sampling), json ? nullptr : &printer));
  if (json) {
    const Json result = {{"text", answer.text},
                         {"prompt_ids", prompt.ids},
                         {"ids", answer.ids},
                         {"finish_reason", answer.stopped ? "stop" : "length"}};
    out << result.dump(-1, ' ', /*ensure_ascii=*/true,
                       Json::error_handler_t::replace);
  }
  printer.Flush();
  out << "\n";
  return absl::OkStatus();
}

}  // namespace traind
