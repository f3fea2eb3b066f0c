#include "worker/data/templates/built_in.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "worker/data/templates/form_encoder.h"
#include "worker/data/templates/jinja_text.h"

namespace traind {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Affixes, prefix, suffix)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Style, name, variant, default_system, roles)

namespace {

constexpr char kRolesStyle[] = "roles";
constexpr std::string_view kCommentStart = "{#- traind ";
constexpr std::string_view kCommentEnd = " -#}\n";
constexpr int kAssistant = static_cast<int>(Turn::Role::kAssistant);

// A style's form, and the special tokens that go with it.
struct Recipe {
  std::unique_ptr<ChatForm> form;
  // Empty for the model's end token.
  std::string stop;
  // Precedes the text. Absent, the tokenizer's own start tokens do.
  std::optional<std::string> start;
  std::vector<std::string> others;
};

AffixOptions Plain() {
  return {.roles = {{{"", "\n"}, {"", "\n"}, {"", ""}, {"", "\n"}}}};
}

// The form of Stanford's Alpaca.
AffixOptions Alpaca() {
  constexpr char kTask[] = "Below is an instruction that describes a task";
  constexpr char kRequest[] =
      ". Write a response that appropriately completes the request.";
  return {.roles = {{{"", "\n\n"},
                     {"### Instruction:\n", "\n\n"},
                     {"### Response:\n", ""},
                     {"### Input:\n", "\n\n"}}},
          .before_input = "\n\n### Input:\n",
          .default_system = {
              absl::StrCat(kTask, kRequest),
              absl::StrCat(
                  kTask, ", paired with an input that provides further context",
                  kRequest)}};
}

// Each turn is OPEN, its role, CLOSE, its text, STOP and AFTER.
AffixOptions Headed(std::string_view open, std::string_view close,
                    std::string_view stop, std::string_view after) {
  constexpr const char* kNames[] = {"system", "user", "assistant", "tool"};
  AffixOptions options;
  for (int role = 0; role < 4; ++role) {
    options.roles[role] = {absl::StrCat(open, kNames[role], close),
                           absl::StrCat(role == kAssistant ? "" : stop, after)};
  }
  return options;
}

// All but the assistant speak between [INST] tags.
AffixOptions Instructed(std::string_view before_tag, std::string before_answer,
                        Affixes system) {
  const Affixes asked = {absl::StrCat(before_tag, "[INST] "), " [/INST]"};
  return {.roles = {{asked, asked, {std::move(before_answer), ""}, asked}},
          .merged_system = std::move(system)};
}

Recipe MistralRecipe(const std::string& variant) {
  if (variant == "v0.3" || variant == "nemo") {
    return {MistralToolsForm(variant == "v0.3"), "</s>", "<s>", {"[INST]"}};
  }
  const char* gap = variant == "unspaced" ? "" : " ";
  return {AffixForm(Instructed(gap, gap, {"", "\n\n"})), "</s>", "<s>"};
}

Recipe RolesRecipe(const Style& style, const Tokenizer& tokenizer) {
  AffixOptions options{.roles = style.roles};
  std::string& suffix = options.roles[kAssistant].suffix;
  const std::string_view found = tokenizer.FirstAddedToken(suffix);
  const std::string stop(found);
  const size_t at = stop.empty() ? suffix.size() : found.data() - suffix.data();
  options.before_stop = suffix.substr(0, at);
  suffix.erase(0, at + stop.size());
  return {AffixForm(std::move(options)), stop};
}

Recipe RecipeFor(const Style& style, const Tokenizer& tokenizer) {
  const std::string& name = style.name;
  if (name == kRolesStyle) return RolesRecipe(style, tokenizer);
  if (name == "alpaca") return {AffixForm(Alpaca())};
  if (name == "mistral") return MistralRecipe(style.variant);
  if (name == "chatml") {
    AffixOptions options = Headed("<|im_start|>", "\n", "<|im_end|>", "\n");
    options.default_system.fill(style.default_system);
    return {AffixForm(options), "<|im_end|>", "", {"<|im_start|>"}};
  }
  if (name.starts_with("qwen")) {
    return {QwenForm(style), "<|im_end|>", "", {"<|im_start|>"}};
  }
  if (name == "llama2") {
    AffixOptions options =
        Instructed("<s>", " ", {"<<SYS>>\n", "\n<</SYS>>\n\n"});
    options.before_stop = " ";
    options.trim = true;
    return {AffixForm(options), "</s>", "", {"<s>"}};
  }
  if (name.starts_with("llama3")) {
    AffixOptions options = Headed("<|start_header_id|>",
                                  "<|end_header_id|>\n\n", "<|eot_id|>", "");
    options.trim = true;
    return {name == "llama3" ? AffixForm(options) : Llama31Form(),
            "<|eot_id|>",
            "<|begin_of_text|>",
            {"<|start_header_id|>", "<|end_header_id|>"}};
  }
  return {AffixForm(Plain())};
}

// Returns true if a text that follows a start token loses the prefix space that
// the tokenizer would otherwise add.
absl::StatusOr<bool> LosesSpaceAfterToken(const Tokenizer& tokenizer) {
  WordCache cache;
  std::vector<int32_t> alone, after_token;
  RETURN_IF_ERROR(
      tokenizer.Encode("a", Tokenizer::After::kNothing, cache, alone));
  RETURN_IF_ERROR(
      tokenizer.Encode("a", Tokenizer::After::kAddedToken, cache, after_token));
  return alone != after_token;
}

// A template that traind writes opens with this comment.
std::string StyleComment(const Style& style) {
  // A "#}" would end the comment.
  return absl::StrCat(
      kCommentStart,
      absl::StrReplaceAll(nlohmann::json(style).dump(), {{"#", "\\u0023"}}),
      kCommentEnd);
}

std::optional<Style> ReadStyleComment(std::string_view jinja) {
  if (!absl::ConsumePrefix(&jinja, kCommentStart)) return std::nullopt;
  try {
    return nlohmann::json::parse(jinja.substr(0, jinja.find(kCommentEnd)))
        .get<Style>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

absl::StatusOr<ChatTemplate> BuildTemplate(const Style& style,
                                           const ModelTokenizer& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  Recipe recipe = RecipeFor(style, tokenizer);
  std::vector<std::string> lacking = {recipe.start.value_or(""), recipe.stop};
  lacking.insert(lacking.end(), recipe.others.begin(), recipe.others.end());
  std::erase_if(lacking, [&](const std::string& token) {
    return tokenizer.FirstAddedToken(token) == token;
  });
  if (!lacking.empty()) {
    return BadSpec("the ", style.name, " template needs ",
                   absl::StrJoin(lacking, " and "),
                   ", which the tokenizer lacks; list them under "
                   "model.add_tokens, set `template: plain`, or describe the "
                   "turns under `roles`");
  }
  FormTokens tokens{.start = recipe.start.value_or(""),
                    .stop = recipe.stop.empty() ? model.end_token
                                                : *tokenizer.Find(recipe.stop)};
  if (!recipe.start) tokens.start_ids = tokenizer.start_ids();
  ASSIGN_OR_RETURN(const bool loses_space, LosesSpaceAfterToken(tokenizer));
  if (loses_space && !tokens.start_ids.empty()) tokens.start = " ";
  ChatTemplate built{.name = style.name == kRolesStyle ? "" : style.name,
                     .stop_tokens = {tokens.stop}};
  built.jinja = absl::StrCat(
      StyleComment(style),
      JinjaSet("stop", tokenizer.Decode({&tokens.stop, 1})), "{{- ",
      Quote(tokenizer.Decode(tokens.start_ids) + tokens.start), " }}\n",
      recipe.form->Jinja());
  built.encoder = FormEncoder(std::move(recipe.form), std::move(tokens));
  return built;
}

std::optional<Style> StyleOfExport(const ModelTokenizer& model) {
  // Git or an editor may have changed the line ends, which Jinja ignores.
  const std::string jinja =
      absl::StrReplaceAll(model.chat_template, {{"\r\n", "\n"}});
  std::optional<Style> claimed = ReadStyleComment(jinja);
  if (!claimed) return std::nullopt;
  const absl::StatusOr<ChatTemplate> built = BuildTemplate(*claimed, model);
  const bool same = built.ok() && absl::StripSuffix(built->jinja, "\n") ==
                                      absl::StripSuffix(jinja, "\n");
  return same ? claimed : std::nullopt;
}

Style StyleOfRoles(const v1::Roles& roles) {
  Style style{.name = kRolesStyle, .roles = Plain().roles};
  const auto take = [&](Turn::Role role, bool given,
                        const v1::Roles::Affixes& affixes) {
    if (!given) return;
    style.roles[static_cast<int>(role)] = {affixes.prefix(), affixes.suffix()};
  };
  take(Turn::Role::kSystem, roles.has_system(), roles.system());
  take(Turn::Role::kUser, roles.has_user(), roles.user());
  take(Turn::Role::kAssistant, roles.has_assistant(), roles.assistant());
  take(Turn::Role::kTool, roles.has_tool(), roles.tool());
  return style;
}

Style UsualStyle(const std::string& name, const Tokenizer& tokenizer) {
  Style style{.name = name};
  if (name == "qwen2.5") {
    style.default_system =
        "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.";
  }
  if (name == "mistral" && tokenizer.Find("[TOOL_CALLS]")) {
    // NeMo's tokenizer is byte-level, and has no sign for a space.
    style.variant = tokenizer.Find(kMetaspace) ? "v0.3" : "nemo";
  }
  return style;
}

}  // namespace traind
