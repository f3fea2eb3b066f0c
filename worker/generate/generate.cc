#include "worker/generate/generate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/job/output_folder.h"
#include "common/spec/checker.h"
#include "common/spec/choices.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"
#include "common/system/hardware.h"
#include "worker/data/prompt_file.h"
#include "worker/generate/batch_generator.h"
#include "worker/generate/prompt.h"
#include "worker/hub/json_file.h"
#include "worker/job/named_model.h"
#include "worker/model/config/config_reader.h"
#include "worker/model/decoder.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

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

absl::StatusOr<std::vector<std::vector<int32_t>>> EncodePrompts(
    const GenerateArguments& arguments, Prompter& prompter,
    const Notify& notify) {
  std::vector<std::vector<int32_t>> prompts;
  if (arguments.prompt) {
    ASSIGN_OR_RETURN(prompts.emplace_back(),
                     prompter.Encode(*arguments.prompt));
    return prompts;
  }
  ASSIGN_OR_RETURN(std::vector<PromptRow> rows,
                   ReadPromptFile(arguments.prompts, notify));
  for (PromptRow& row : rows) {
    ASSIGN_OR_RETURN(
        prompts.emplace_back(),
        Annotate(prompter.Encode(std::move(row.record)), row.place));
  }
  return prompts;
}

absl::StatusOr<std::unique_ptr<Decoder>> LoadModel(
    const GenerateArguments& arguments, const Notify& notify,
    ModelSource& source, Device& device) {
  RETURN_IF_ERROR(source.FetchWeights());
  source.FreezeIfQuantized();
  for (const std::string& line : source.notices) notify(line);
  const bool on_cpu = device.place().is_cpu();
  if (arguments.precision == "bf16" && !device.SupportsBf16())
    return BadSpec(
        "--precision: bf16 needs a GPU of compute capability 8.0 or later");
  const bool in_bf16 = arguments.precision == "bf16" ||
                       (arguments.precision == "auto" && !on_cpu &&
                        source.weight_type != "fp32" && device.SupportsBf16());
  auto model = std::make_unique<Decoder>(
      source.architecture, device,
      Parameters::Layout{
          .precision = in_bf16 ? Precision::kBf16 : Precision::kFp32,
          .frozen_in_bf16 = on_cpu && source.weight_type == "bf16"});
  RETURN_IF_ERROR(LoadSource(source, model->parameters()));
  return model;
}

// Prints the answers in the order of their prompts, each as soon as it can.
class Answers {
 public:
  enum class Form {
    kJson,
    // Prints the text of the only answer as it grows.
    kStream,
    // Prints each answer as one line, with its line ends escaped.
    kLines,
  };

  Answers(Form form, const Tokenizer& tokenizer, std::ostream& out)
      : form_(form), tokenizer_(tokenizer), out_(out), printer_(out) {}

  void AddToken(int32_t id) {
    if (form_ == Form::kStream) printer_.Add(TextOf({&id, 1}));
  }

  // `ids` end with a stop token if the answer has `stopped`.
  void Finish(size_t index, const std::vector<int32_t>& prompt,
              std::span<const int32_t> ids, bool stopped) {
    const std::string text = TextOf(ids.first(ids.size() - stopped));
    std::string& line = waiting_[index];
    if (form_ == Form::kJson) {
      const Json result = {{"text", text},
                           {"prompt_ids", prompt},
                           {"ids", std::vector(ids.begin(), ids.end())},
                           {"finish_reason", stopped ? "stop" : "length"}};
      line = result.dump(-1, ' ', /*ensure_ascii=*/true,
                         Json::error_handler_t::replace);
    } else if (form_ == Form::kLines) {
      line = Printable(absl::StrReplaceAll(
          text, {{"\\", "\\\\"}, {"\n", "\\n"}, {"\t", "\\t"}}));
    }
    printer_.Flush();
    for (; waiting_.contains(printed_); ++printed_)
      out_ << waiting_.extract(printed_).mapped() << "\n" << std::flush;
  }

 private:
  std::string TextOf(std::span<const int32_t> ids) const {
    std::string text;
    for (const int32_t id : ids) {
      // A model may have more rows than its tokenizer has tokens.
      if (id < tokenizer_.size()) text += tokenizer_.Decode({&id, 1});
    }
    return text;
  }

  const Form form_;
  const Tokenizer& tokenizer_;
  std::ostream& out_;
  Printer printer_;
  std::map<size_t, std::string> waiting_;
  size_t printed_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenLocalDevice(DeviceType type) {
  if (type == DeviceType::kCuda ||
      (type == DeviceType::kAuto && CountGpus() > 0))
    return OpenGpu(0);
  return OpenCpu(CountCores());
}

int64_t LocalMemoryBytes(const Device& device) {
  return device.place().is_cpu() ? AvailableMemoryBytes()
                                 : GpuMemoryBytes(0).value_or(0);
}

absl::Status Generate(const GenerateArguments& arguments, const Notify& notify,
                      bool json, std::ostream& out) {
  if (!arguments.prompt && arguments.prompts.empty())
    return BadSpec(
        "give a prompt, or a file of them with --prompts; see --help");
  ASSIGN_OR_RETURN(ModelSource source, OpenNamedModel(arguments.model, notify));
  ASSIGN_OR_RETURN(SamplerOptions sampling,
                   ChooseSampling(arguments, source.export_files));
  ASSIGN_OR_RETURN(Prompter prompter,
                   Prompter::Create(arguments, source, notify));
  ASSIGN_OR_RETURN(const std::vector<std::vector<int32_t>> prompts,
                   EncodePrompts(arguments, prompter, notify));
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                   OpenLocalDevice(ParseChoice<DeviceType>(arguments.device)
                                       .value_or(DeviceType::kAuto)));
  const int64_t memory_bytes = LocalMemoryBytes(*device);
  ASSIGN_OR_RETURN(const std::unique_ptr<Decoder> model,
                   LoadModel(arguments, notify, source, *device));

  const int64_t most_tokens = std::min<int64_t>(
      source.architecture.max_position_embeddings,
      std::ssize(std::ranges::max(prompts, {}, &std::vector<int32_t>::size)) +
          arguments.max_tokens);
  const int wanted = std::min<int64_t>(
      arguments.batch_size.value_or(kDefaultBatchSize), std::ssize(prompts));
  const int fitting =
      PrepareToGenerate(*model, wanted, most_tokens, memory_bytes);
  BatchGenerator generator(*model, arguments.batch_size ? wanted : fitting,
                           most_tokens);
  Answers answers(json               ? Answers::Form::kJson
                  : arguments.prompt ? Answers::Form::kStream
                                     : Answers::Form::kLines,
                  source.tokenizer.tokenizer, out);
  const auto ends = [&](std::span<const int32_t> answer) {
    if (prompter.stop_tokens().contains(answer.back())) return true;
    answers.AddToken(answer.back());
    return false;
  };
  std::random_device seeds;
  for (size_t i = 0; i < prompts.size(); ++i) {
    sampling.seed = arguments.seed.value_or(seeds());
    generator.Add(
        {.prompt = prompts[i],
         .max_tokens = std::min<int64_t>(arguments.max_tokens,
                                         most_tokens - std::ssize(prompts[i])),
         .sampling = sampling,
         .ends = ends,
         .done = [&, i](std::span<const int32_t> answer, bool stopped) {
           answers.Finish(i, prompts[i], answer, stopped);
         }});
  }
  while (!generator.idle() && out) RETURN_IF_ERROR(generator.Step());
  return absl::OkStatus();
}

}  // namespace traind
