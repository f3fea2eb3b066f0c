#include "worker/data/templates/chat_template.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/fs/file.h"
#include "common/spec/spec.h"
#include "google/protobuf/util/json_util.h"
#include "worker/data/templates/built_in.h"
#include "worker/data/templates/jinja_encoder.h"
#include "worker/data/templates/jinja_text.h"
#include "worker/data/templates/sample_chats.h"
#include "worker/hub/json_file.h"
#include "worker/s3/inputs.h"

namespace traind {
namespace {

// Llama 3.1's template has this date, and Llama 3.2's writes the day's.
constexpr absl::CivilDay kLlamaDate(2024, 7, 26);
// A tokenizer's config may list many thousands of tokens beside its template.
constexpr size_t kMaxConfigBytes = 64 << 20;

// Returns every style of a built-in name that has been published. Some take
// their default system prompt from `own`, a text by the model's template.
std::vector<Style> VariantsOf(const std::string& name, std::string_view own) {
  std::string system;
  if (absl::ConsumePrefix(&own, "<|im_start|>system\n"))
    system = own.substr(0, own.find("<|im_end|>"));
  if (name == "chatml") return {{name, "", system}};
  if (name == "qwen2.5" && !system.empty())
    return {{name, "", system}, {name, "doubled braces", system}};
  if (name == "qwen3") return {{name}, {name, "instruct"}};
  if (name == "mistral")
    return {{name}, {name, "unspaced"}, {name, "v0.3"}, {name, "nemo"}};
  if (name.starts_with("llama")) return {{name}};
  return {};
}

// Returns the variant of a built-in template that writes the same texts as the
// model's own template, if there is one.
std::optional<Style> VariantOfModel(const std::string& name,
                                    const ModelTokenizer& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  const auto own = JinjaEncoder::Create(
      model.chat_template, /*tool_use=*/"",
      {.special_tokens = model.special_tokens, .today = kLlamaDate}, tokenizer);
  if (!own.ok()) return std::nullopt;
  std::vector<Record> chats = {SampleChat("uaua")};
  if ((*own)->Reads("tools")) chats.push_back(SampleChat("ucta"));
  const auto text = [&](const ChatEncoder& encoder, const Record& chat) {
    return encoder.Render(chat, tokenizer).value_or("");
  };
  for (const Style& style : VariantsOf(name, text(**own, chats[0]))) {
    const absl::StatusOr<ChatTemplate> built = BuildTemplate(style, model);
    if (built.ok() && std::ranges::all_of(chats, [&](const Record& chat) {
          return text(**own, chat) == text(*built->encoder, chat);
        })) {
      return style;
    }
  }
  return std::nullopt;
}

absl::StatusOr<ChatTemplate> BuiltInTemplate(const v1::SourceSpec& source,
                                             const ModelTokenizer& model,
                                             std::optional<Style> own) {
  const std::string& name = source.template_();
  Style style{.name = "plain"};
  if (source.has_roles()) {
    style = StyleOfRoles(source.roles());
  } else if (own && (name.empty() || name == own->name)) {
    style = *own;
  } else if (!name.empty()) {
    own = VariantOfModel(name, model);
    style = own.value_or(UsualStyle(name, model.tokenizer));
  }
  ASSIGN_OR_RETURN(ChatTemplate chosen, BuildTemplate(style, model));
  if (style == own) chosen.jinja = model.chat_template;
  return chosen;
}

struct Sources {
  std::string usual, tool_use;
};

absl::StatusOr<Sources> ReadTemplateFile(const std::string& reference) {
  const bool is_json = absl::EndsWithIgnoreCase(reference, ".json");
  const size_t limit = is_json ? kMaxConfigBytes : jinja::kMaxTemplateBytes;
  ASSIGN_OR_RETURN(const Path path,
                   LocalFileFor(reference, /*notify=*/nullptr, limit));
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error);
      !error && size > limit) {
    return Failure(path.string(), ": a template may have at most ", limit >> 10,
                   " KiB");
  }
  ASSIGN_OR_RETURN(const std::string contents, ReadFile(path));
  // An editor's byte-order mark must not begin every example.
  const std::string_view text = absl::StripPrefix(contents, "\uFEFF");
  if (!is_json) return Sources{std::string(text)};
  ASSIGN_OR_RETURN(const Json config, ParseJsonObject(text, path.string()));
  const Json& templates = Member(config, "chat_template");
  const std::optional<std::string> usual = TemplateNamed(templates, "default");
  if (!usual) {
    return Failure(path.string(),
                   ": 'chat_template' is missing, or has no default template");
  }
  return Sources{*usual, TemplateNamed(templates, "tool_use").value_or("")};
}

absl::StatusOr<TemplateSettings> SettingsOf(const v1::SourceSpec& source,
                                            const ModelTokenizer& model) {
  TemplateSettings settings{.special_tokens = model.special_tokens};
  if (!absl::ParseCivilTime(source.template_date(), &settings.today))
    settings.today = absl::ToCivilDay(absl::Now(), absl::LocalTimeZone());
  if (source.has_chat_template_kwargs()) {
    RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(
        source.chat_template_kwargs(), &settings.kwargs));
    // A Struct has its keys in no fixed order, and this sorts them.
    settings.kwargs = Json::parse(settings.kwargs).dump();
  }
  return settings;
}

void AddStopTokens(const TurnLayout& layout, const Tokenizer& tokenizer,
                   ChatTemplate& chosen) {
  if (!layout.stops_last_answer()) {
    chosen.notices.emplace_back(
        "Warning: the chat template writes no stop token after a "
        "conversation's last answer, so that answer does not teach the model "
        "to stop; to change that, give an edited copy as `template`");
  }
  for (const std::string& marker : layout.final_stops()) {
    if (const AddedToken* token = tokenizer.FindAdded(marker)) {
      chosen.stop_tokens.push_back(token->id);
    } else {
      chosen.notices.push_back(absl::StrCat(
          "Warning: the chat template ends a turn with ", Printable(marker),
          ", which is no token of the tokenizer, so generation cannot stop at "
          "it; list it under model.add_tokens"));
    }
  }
}

absl::StatusOr<ChatTemplate> JinjaTemplate(const v1::SourceSpec& source,
                                           const ModelTokenizer& model) {
  const bool is_own = source.template_().empty();
  Sources sources = {model.chat_template, model.tool_use_template};
  if (!is_own) {
    ASSIGN_OR_RETURN(sources, ReadTemplateFile(source.template_()));
  }
  ChatTemplate chosen{.name = source.template_(), .jinja = sources.usual};
  chosen.tool_use = sources.tool_use;
  ASSIGN_OR_RETURN(const TemplateSettings settings, SettingsOf(source, model));
  auto encoder = JinjaEncoder::Create(sources.usual, sources.tool_use, settings,
                                      model.tokenizer);
  if (!encoder.ok()) {
    return BadSpec(
        is_own ? "the model's chat template" : chosen.name,
        " cannot be used: ", encoder.status().message(),
        is_own ? "; set `template` to a built-in one or to a file" : "");
  }
  AddStopTokens((*encoder)->layout(), model.tokenizer, chosen);
  if ((*encoder)->Reads("strftime_now"))
    chosen.date = absl::FormatCivilTime(settings.today);
  for (const auto& [name, value] : source.chat_template_kwargs().fields()) {
    if ((*encoder)->Reads(name)) continue;
    chosen.notices.push_back(
        NoEffectNotice(absl::StrCat("chat_template_kwargs.", Printable(name)),
                       "the chat template has no such variable"));
  }
  chosen.kwargs = settings.kwargs;
  chosen.encoder = *std::move(encoder);
  return chosen;
}

absl::Status FindSpecialTokens(const Tokenizer& tokenizer,
                               ChatTemplate& chosen) {
  std::set<int32_t> found(chosen.stop_tokens.begin(), chosen.stop_tokens.end());
  WordCache cache;
  for (const char* turns : {"uaua", "suaua", "ur", "ucta"}) {
    const auto chat =
        chosen.encoder->Encode(SampleChat(turns), tokenizer, cache);
    if (absl::IsResourceExhausted(chat.status())) return chat.status();
    if (!chat.ok()) continue;
    for (const int32_t id : chat->ids) {
      if (tokenizer.IsAdded(id) && !Trim(tokenizer.Decode({&id, 1})).empty())
        found.insert(id);
    }
  }
  chosen.special_tokens.assign(found.begin(), found.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ChatTemplate> ChooseTemplate(const v1::SourceSpec& source,
                                            const ModelTokenizer& model) {
  const std::optional<Style> exported = StyleOfExport(model);
  const bool runs_jinja = IsTemplateFile(source.template_()) ||
                          (source.template_().empty() && !source.has_roles() &&
                           !model.chat_template.empty() && !exported);
  ASSIGN_OR_RETURN(ChatTemplate chosen,
                   runs_jinja ? JinjaTemplate(source, model)
                              : BuiltInTemplate(source, model, exported));
  if (!runs_jinja && source.has_chat_template_kwargs()) {
    chosen.notices.push_back(NoEffectNotice(
        "chat_template_kwargs", "a built-in template has no variables"));
  }
  if (chosen.date.empty() && !source.template_date().empty()) {
    chosen.notices.push_back(NoEffectNotice(
        "template_date", "the chat template does not ask for the date"));
  }
  if (!model.caveat.empty()) chosen.notices.push_back(model.caveat);
  RETURN_IF_ERROR(FindSpecialTokens(model.tokenizer, chosen));
  return chosen;
}

std::string_view DescribeOmission(Omission omission) {
  switch (omission) {
    case Omission::kSystemPrompt:
      return "has system prompts that the chat template leaves out; move them "
             "into the user's turn, or set another `template`";
    case Omission::kTools:
      return "has `tools` that the chat template leaves out; set `template` "
             "to a built-in one, such as chatml, as each of those writes them";
    case Omission::kToolCalls:
      return "has `tool_calls` that the chat template leaves out, so they are "
             "not trained; set `template` to a built-in one, such as chatml, "
             "as each of those writes them";
    case Omission::kToolResults:
      return "has results of tools that the chat template leaves out; set "
             "`template` to a built-in one, such as chatml";
    case Omission::kReasoning:
      return "has reasoning (`reasoning_content`, `thinking`, `reasoning` or "
             "<think>) for which the chat template has no place, so it is not "
             "trained; set a `template` that writes it, such as qwen3, or move "
             "it into the answer";
    case Omission::kEarlierReasoning:
      return "has reasoning (`reasoning_content`, `thinking`, `reasoning` or "
             "<think>) before the user's last turn, which the chat template "
             "leaves out; to train it, end a conversation at each such answer";
    case Omission::kUserText:
      return "has turns of the user that the chat template leaves out, in "
             "whole or in part; set another `template`";
    case Omission::kAnswerText:
      return "has answers that the chat template leaves out, in whole or in "
             "part; set another `template`";
    case Omission::kVariables:
      return "has `documents` or `chat_template_kwargs` that the chat template "
             "does not read; set another `template`, or list them under "
             "columns.ignore";
  }
  return "";
}

}  // namespace traind
