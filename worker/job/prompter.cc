#include "worker/job/prompter.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "absl/strings/cord.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/job/output_folder.h"
#include "common/spec/spec.h"
#include "worker/hub/json_file.h"
#include "worker/job/remembered_prompt.h"
#include "worker/s3/inputs.h"

namespace traind {
namespace {

constexpr char kTooLong[] = "traind/prompt_too_long";

absl::StatusOr<std::vector<std::string>> ReadTools(const Path& path) {
  ASSIGN_OR_RETURN(const Path file, LocalFileFor(path));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  const auto too_deep = [](int depth, auto&&...) {
    if (depth > static_cast<int>(kMaxRecordDepth))
      throw std::invalid_argument("it is nested too deeply");
    return true;
  };
  std::vector<std::string> tools;
  try {
    const auto list = nlohmann::ordered_json::parse(text, too_deep);
    for (const auto& tool : list) {
      if (!list.is_array() || !tool.is_object())
        return BadSpec(path.string(), ": expected a list of JSON objects");
      tools.push_back(tool.dump());
    }
  } catch (const std::exception& error) {
    return BadSpec(path.string(), ": ", error.what());
  }
  return tools;
}

}  // namespace

absl::StatusOr<v1::SourceSpec> TemplateKeys(const PromptArguments& arguments) {
  v1::SourceSpec source;
  const std::string& name = arguments.chat_template;
  source.set_template_(name);
  if (!name.empty() && !IsTemplateFile(name) &&
      std::ranges::count(TemplateNames(), name) == 0) {
    return BadSpec("--template: unknown value '", name, "'; ",
                   SuggestFrom(name, TemplateNames()));
  }
  if (!arguments.chat_template_kwargs.empty() &&
      !FromJson(arguments.chat_template_kwargs,
                *source.mutable_chat_template_kwargs())
           .ok()) {
    return BadSpec("--chat-template-kwargs: expected a JSON object");
  }
  return source;
}

bool IsPromptTooLong(const absl::Status& status) {
  return status.GetPayload(kTooLong).has_value();
}

absl::StatusOr<Prompter> Prompter::Create(const PromptArguments& arguments,
                                          const ModelSource& model,
                                          Notify notify,
                                          const ChatTemplate* trained) {
  Prompter prompter(model, std::move(notify));
  RETURN_IF_ERROR(prompter.FindStopTokens());
  if (!arguments.raw && trained != nullptr) {
    RETURN_IF_ERROR(prompter.TakeTemplate(*trained, arguments));
    return prompter;
  }
  if (!arguments.raw && !(model.tokenizer.chat_template.empty() &&
                          arguments.chat_template.empty())) {
    ASSIGN_OR_RETURN(const v1::SourceSpec source, TemplateKeys(arguments));
    ASSIGN_OR_RETURN(const ChatTemplate chosen,
                     Annotate(ChooseTemplate(source, model.tokenizer),
                              "--template or --raw"));
    for (const std::string& notice : chosen.notices) {
      if (notice.starts_with("Notice")) prompter.notify_(notice);
    }
    RETURN_IF_ERROR(prompter.TakeTemplate(chosen, arguments));
    return prompter;
  }
  for (const auto& [flag, value] :
       {std::pair("--system", arguments.system.value_or("")),
        {"--tools", arguments.tools},
        {"--chat-template-kwargs", arguments.chat_template_kwargs}}) {
    if (value.empty()) continue;
    return BadSpec(
        flag, ": the model has no chat template; name one with --template");
  }
  return prompter;
}

absl::Status Prompter::FindStopTokens() {
  stop_tokens_.insert(model_.tokenizer.end_token);
  for (const char* name : {kConfigFile, kGenerationConfigFile}) {
    if (!model_.export_files.contains(name)) continue;
    ASSIGN_OR_RETURN(const Json config,
                     ParseJsonObject(model_.export_files.at(name), name));
    for (const Json& id : Member(config, "eos_token_id")) {
      if (id.is_number_integer()) stop_tokens_.insert(id.get<int32_t>());
    }
  }
  return absl::OkStatus();
}

absl::Status Prompter::TakeTemplate(const ChatTemplate& chosen,
                                    const PromptArguments& arguments) {
  if (!arguments.tools.empty()) {
    ASSIGN_OR_RETURN(tools_, Annotate(ReadTools(arguments.tools), "--tools"));
  }
  if (arguments.system) {
    system_ = *arguments.system;
  } else {
    ASSIGN_OR_RETURN(const v1::SourceSpec remembered, RememberedPrompt(model_));
    BorrowSystem(remembered.system());
  }
  stop_tokens_.insert(chosen.stop_tokens.begin(), chosen.stop_tokens.end());
  template_ = chosen;
  return absl::OkStatus();
}

void Prompter::BorrowSystem(const std::string& system) {
  if (!system_.empty()) return;
  system_ = system;
  system_is_untold_ = true;
}

absl::StatusOr<std::vector<int32_t>> Prompter::EncodeText(
    const Record& chat, std::string_view answer) const {
  if (chat.turns.size() > 1 || !chat.tools.empty())
    return BadSpec("the prompt is a conversation, which needs a chat template");
  const Tokenizer& tokenizer = model_.tokenizer.tokenizer;
  const Turn& turn = chat.turns[0];
  WordCache cache;
  std::vector<int32_t> ids = tokenizer.start_ids();
  RETURN_IF_ERROR(tokenizer.Encode(
      absl::StrCat(turn.content, turn.input.empty() ? "" : "\n\n", turn.input,
                   answer.empty() ? "" : " ", answer),
      Tokenizer::After::kNothing, cache, ids));
  return ids;
}

absl::StatusOr<std::vector<int32_t>> Prompter::EncodeChat(
    const ChatEncoder& encoder, Record chat, std::string_view answer) {
  const bool takes_system =
      !system_.empty() && chat.turns[0].role != Turn::Role::kSystem;
  if (takes_system)
    chat.turns.insert(chat.turns.begin(), {Turn::Role::kSystem, system_});
  if (takes_system && std::exchange(system_is_untold_, false))
    notify_(RememberedSystemNotice(system_));
  const bool takes_tools = chat.tools.empty();
  if (takes_tools) chat.tools = tools_;
  const Tokenizer& tokenizer = model_.tokenizer.tokenizer;
  if (!answer.empty()) return encoder.EncodeContinued(chat, answer, tokenizer);
  WordCache cache;
  const auto encoded = encoder.Encode(chat, tokenizer, cache);
  for (const Omission omission : encoded.value_or(EncodedChat()).omissions) {
    const bool of_tools = omission == Omission::kTools;
    if ((!of_tools && omission != Omission::kSystemPrompt) ||
        !told_.insert(omission).second)
      continue;
    const char* what = of_tools
                           ? (takes_tools ? "--tools" : "a list of tools")
                           : (takes_system ? "--system" : "a system prompt");
    notify_(NoEffectNotice(what, "the chat template leaves it out"));
  }
  return encoder.EncodePrompt(chat, tokenizer);
}

absl::StatusOr<std::vector<int32_t>> Prompter::EncodeContinued(
    Record chat, std::string_view answer) {
  if (!IsUtf8(chat.turns.back().content) || !IsUtf8(system_))
    return BadSpec("the prompt is not valid UTF-8");
  ASSIGN_OR_RETURN(
      std::vector<int32_t> ids,
      template_ ? EncodeChat(*template_->encoder, std::move(chat), answer)
                : EncodeText(chat, answer));
  if (ids.empty()) ids = {model_.tokenizer.end_token};
  const Architecture& architecture = model_.architecture;
  if (std::ssize(ids) >= architecture.max_position_embeddings) {
    absl::Status status = BadSpec(
        "the prompt has ", ids.size(), " tokens, and the model takes at most ",
        architecture.max_position_embeddings, " with its answer");
    status.SetPayload(kTooLong, absl::Cord());
    return status;
  }
  if (const int32_t highest = std::ranges::max(ids);
      highest >= architecture.vocab_size) {
    return Failure("the prompt has the token id ", highest,
                   ", and the model's vocab_size is ", architecture.vocab_size);
  }
  return ids;
}

}  // namespace traind
