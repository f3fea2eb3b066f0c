#include "worker/generate/generate.h"

#include <algorithm>
#include <random>

#include "worker/generate/answer_printer.h"
#include "worker/generate/batch_generator.h"
#include "worker/generate/local_model.h"
#include "worker/generate/sampling_options.h"
#include "worker/job/named_model.h"
#include "worker/job/prompter.h"
#include "worker/job/remembered_prompt.h"

namespace traind {
namespace {

absl::StatusOr<std::vector<std::vector<int32_t>>> EncodePrompts(
    const GenerateArguments& arguments, const ModelSource& model,
    Prompter& prompter, const Notify& notify) {
  std::vector<std::vector<int32_t>> prompts;
  if (arguments.prompt) {
    ASSIGN_OR_RETURN(prompts.emplace_back(),
                     prompter.Encode(*arguments.prompt));
    return prompts;
  }
  ASSIGN_OR_RETURN(
      std::vector<PromptRow> rows,
      ReadPromptsFor(model, arguments.prompts, arguments.prompt_template,
                     "--prompt-template", notify));
  for (PromptRow& row : rows) {
    ASSIGN_OR_RETURN(
        prompts.emplace_back(),
        Annotate(prompter.Encode(std::move(row.record)), row.place));
  }
  return prompts;
}

}  // namespace

absl::Status Generate(const GenerateArguments& arguments, const Notify& notify,
                      bool json, std::ostream& out) {
  if (!arguments.prompt && arguments.prompts.empty())
    return BadSpec(
        "give a prompt, or a file of them with --prompts; see --help");
  ASSIGN_OR_RETURN(ModelSource source, OpenNamedModel(arguments.model, notify));
  ASSIGN_OR_RETURN(SamplerOptions sampling,
                   ChooseSampling(arguments.sampling, source.export_files));
  ASSIGN_OR_RETURN(Prompter prompter,
                   Prompter::Create(arguments.prompting, source, notify));
  ASSIGN_OR_RETURN(const std::vector<std::vector<int32_t>> prompts,
                   EncodePrompts(arguments, source, prompter, notify));
  ASSIGN_OR_RETURN(const LocalDevice device,
                   LocalDevice::Open(arguments.device));
  ASSIGN_OR_RETURN(const std::unique_ptr<Decoder> model,
                   device.Load(source, notify));

  const int64_t most_tokens = std::min<int64_t>(
      source.architecture.max_position_embeddings,
      std::ssize(std::ranges::max(prompts, {}, &std::vector<int32_t>::size)) +
          arguments.max_tokens);
  const int wanted = std::min<int64_t>(
      arguments.batch_size.value_or(kDefaultBatchSize), std::ssize(prompts));
  const int fitting =
      PrepareToGenerate(*model, wanted, most_tokens, device.memory_bytes());
  BatchGenerator generator(*model, arguments.batch_size ? wanted : fitting,
                           most_tokens);
  AnswerPrinter answers(json               ? AnswerPrinter::Form::kJson
                        : arguments.prompt ? AnswerPrinter::Form::kStream
                                           : AnswerPrinter::Form::kLines,
                        source.tokenizer.tokenizer, out);
  const auto ends = [&](std::span<const int32_t> answer) {
    if (prompter.stop_tokens().contains(answer.back())) return true;
    answers.AddToken(answer.back());
    return false;
  };
  std::random_device seeds;
  for (size_t i = 0; i < prompts.size(); ++i) {
    sampling.seed = arguments.sampling.seed.value_or(seeds());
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
