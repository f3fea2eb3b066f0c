#include "worker/generate/prompt.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/job/output_folder.h"
#include "common/spec/spec.h"
#include "worker/data/templates/chat_template.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

absl::Status AddText(const std::string& text, const Tokenizer& tokenizer,
                     Prompt& prompt) {
  WordCache cache;
  prompt.ids = tokenizer.start_ids();
  return tokenizer.Encode(text, Tokenizer::After::kNothing, cache, prompt.ids);
}

absl::Status AddConversation(const GenerateArguments& arguments,
                             const ModelTokenizer& model, Prompt& prompt) {
  v1::SourceSpec source;
  source.set_template_(arguments.chat_template);
  if (!arguments.chat_template.empty() &&
      std::ranges::count(TemplateNames(), arguments.chat_template) == 0) {
    return BadSpec("--template: unknown value '", arguments.chat_template,
                   "'; ",
                   SuggestFrom(arguments.chat_template, TemplateNames()));
  }
  ASSIGN_OR_RETURN(
      const ChatTemplate chosen,
      Annotate(ChooseTemplate(source, model), "--template or --raw"));
  Record record;
  if (!arguments.system.empty())
    record.turns.push_back({Turn::Role::kSystem, arguments.system});
  record.turns.push_back({Turn::Role::kUser, arguments.prompt});
  record.turns.push_back({Turn::Role::kAssistant, "a"});
  RETURN_IF_ERROR(chosen.form->Check(record));
  // The context's end is tokenised as it is before an answer, whose first token
  // may take a space from it.
  const std::string text =
      chosen.start + chosen.form->Render(record).stretches[0].context + "a";
  WordCache cache;
  prompt.ids = chosen.start_ids;
  RETURN_IF_ERROR(model.tokenizer.Encode(text,
                                         prompt.ids.empty()
                                             ? Tokenizer::After::kNothing
                                             : Tokenizer::After::kAddedToken,
                                         cache, prompt.ids));
  prompt.ids.pop_back();
  prompt.stop_tokens.insert(chosen.stop_token);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Prompt> MakePrompt(const GenerateArguments& arguments,
                                  const ModelSource& model) {
  for (const std::string& text : {arguments.prompt, arguments.system}) {
    if (!IsUtf8(text)) return BadSpec("the prompt is not valid UTF-8");
  }
  Prompt prompt{.stop_tokens = {model.tokenizer.end_token}};
  const bool chats =
      !arguments.raw && !(model.tokenizer.chat_template.empty() &&
                          arguments.chat_template.empty());
  if (!chats && !arguments.system.empty())
    return BadSpec(
        "--system: the model has no chat template; name one with --template");
  RETURN_IF_ERROR(
      chats ? AddConversation(arguments, model.tokenizer, prompt)
            : AddText(arguments.prompt, model.tokenizer.tokenizer, prompt));
  if (prompt.ids.empty()) prompt.ids = {model.tokenizer.end_token};

  const Architecture& architecture = model.architecture;
  if (std::ssize(prompt.ids) >= architecture.max_position_embeddings) {
    return BadSpec("the prompt has ", prompt.ids.size(),
                   " tokens, and the model takes at most ",
                   architecture.max_position_embeddings, " with its answer");
  }
  if (const int32_t highest = std::ranges::max(prompt.ids);
      highest >= architecture.vocab_size) {
    return Failure("the prompt has the token id ", highest,
                   ", and the model's vocab_size is ", architecture.vocab_size);
  }
  for (const char* name : {kConfigFile, kGenerationConfigFile}) {
    if (!model.export_files.contains(name)) continue;
    ASSIGN_OR_RETURN(const Json config,
                     ParseJsonObject(model.export_files.at(name), name));
    for (const Json& id : Member(config, "eos_token_id")) {
      if (id.is_number_integer()) prompt.stop_tokens.insert(id.get<int32_t>());
    }
  }
  return prompt;
}

}  // namespace traind
