#include "worker/generate/prompt.h"

#include <algorithm>
#include <stdexcept>

#include "common/base/proto_json.h"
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

absl::StatusOr<std::vector<std::string>> ReadTools(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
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

absl::StatusOr<v1::SourceSpec> TemplateKeys(
    const GenerateArguments& arguments) {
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

absl::Status AddConversation(const GenerateArguments& arguments,
                             const ModelTokenizer& model, const Notify& notify,
                             Prompt& prompt) {
  ASSIGN_OR_RETURN(const v1::SourceSpec source, TemplateKeys(arguments));
  ASSIGN_OR_RETURN(
      const ChatTemplate chosen,
      Annotate(ChooseTemplate(source, model), "--template or --raw"));
  Record chat;
  if (!arguments.tools.empty()) {
    ASSIGN_OR_RETURN(chat.tools,
                     Annotate(ReadTools(arguments.tools), "--tools"));
  }
  if (!arguments.system.empty())
    chat.turns.push_back({Turn::Role::kSystem, arguments.system});
  chat.turns.push_back({Turn::Role::kUser, arguments.prompt});
  ASSIGN_OR_RETURN(prompt.ids,
                   chosen.encoder->EncodePrompt(chat, model.tokenizer));
  prompt.stop_tokens.insert(chosen.stop_tokens.begin(),
                            chosen.stop_tokens.end());

  for (const std::string& notice : chosen.notices) {
    if (notice.starts_with("Notice")) notify(notice);
  }
  WordCache cache;
  const auto encoded = chosen.encoder->Encode(chat, model.tokenizer, cache);
  for (const Omission omission : encoded.value_or(EncodedChat()).omissions) {
    if (omission != Omission::kTools && omission != Omission::kSystemPrompt)
      continue;
    notify(NoEffectNotice(omission == Omission::kTools ? "--tools" : "--system",
                          "the chat template leaves it out"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Prompt> MakePrompt(const GenerateArguments& arguments,
                                  const ModelSource& model,
                                  const Notify& notify) {
  for (const std::string& text : {arguments.prompt, arguments.system}) {
    if (!IsUtf8(text)) return BadSpec("the prompt is not valid UTF-8");
  }
  Prompt prompt{.stop_tokens = {model.tokenizer.end_token}};
  const bool chats =
      !arguments.raw && !(model.tokenizer.chat_template.empty() &&
                          arguments.chat_template.empty());
  for (const auto& [flag, value] :
       {std::pair("--system", arguments.system),
        {"--tools", arguments.tools},
        {"--chat-template-kwargs", arguments.chat_template_kwargs}}) {
    if (chats || value.empty()) continue;
    return BadSpec(
        flag, ": the model has no chat template; name one with --template");
  }
  RETURN_IF_ERROR(
      chats ? AddConversation(arguments, model.tokenizer, notify, prompt)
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
