#include "worker/tokenizer/tokenizer.h"

#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "worker/hub/json_file.h"
#include "worker/tokenizer/token_id.h"

namespace traind {
namespace {

// How the ByteLevel pre-tokenizer splits words.
constexpr std::string_view kWordPattern =
    R"('(?:[sdmt]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

absl::Status Unsupported(std::string_view part, const Json& component) {
  return Failure("the ", part, " ", Member(component, "type").dump(),
                 " is not supported");
}

}  // namespace

absl::StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view text,
                                              std::string_view origin) {
  ASSIGN_OR_RETURN(const Json root, ParseJsonObject(text, origin));
  Tokenizer tokenizer;
  try {
    RETURN_IF_ERROR(Annotate(tokenizer.Read(root), origin));
  } catch (const Json::exception& error) {
    return Failure(origin, ": not a tokenizer.json: ", error.what());
  }
  return tokenizer;
}

absl::Status Tokenizer::Read(const Json& root) {
  RETURN_IF_ERROR(normalizer_.Read(Member(root, "normalizer")));
  RETURN_IF_ERROR(ReadPreTokenizer(Member(root, "pre_tokenizer")));
  RETURN_IF_ERROR(ReadPostProcessor(Member(root, "post_processor")));
  ASSIGN_OR_RETURN(bpe_, Bpe::FromJson(root.at("model"), byte_level_));
  for (const auto& [token, id] : bpe_.vocabulary()) {
    RETURN_IF_ERROR(AddToken(bpe_.Spell(token, id), id));
  }
  RETURN_IF_ERROR(ReadAddedTokens(Member(root, "added_tokens")));
  for (const int32_t id : start_ids_) {
    if (id < 0 || id >= size()) return Failure("no token has the id ", id);
  }
  return absl::OkStatus();
}

absl::Status Tokenizer::ReadPreTokenizer(const Json& stage) {
  if (stage.is_null()) return absl::OkStatus();
  const Json& type = stage.at("type");
  if (type == "Sequence") {
    for (const Json& part : stage.at("pretokenizers")) {
      RETURN_IF_ERROR(ReadPreTokenizer(part));
    }
    return absl::OkStatus();
  }
  // A later stage would see ByteLevel's symbols, where ours see the text.
  if (byte_level_) return Unsupported("pre-tokenizer after ByteLevel", stage);
  if (type == "Metaspace") return ReadMetaspace(stage);
  Stage& added = stages_.emplace_back();
  std::string expression;
  if (type == "ByteLevel") {
    byte_level_ = true;
    if (stage.value("add_prefix_space", true))
      added.prefix = Stage::Prefix::kAlways;
    if (!stage.value("use_regex", true)) return absl::OkStatus();
    expression = kWordPattern;
  } else if (type == "Digits") {
    expression = stage.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+";
  } else if (type == "Split" && stage.at("behavior") == "Isolated") {
    const Json& pattern = stage.at("pattern");
    expression = pattern.contains("Regex")
                     ? pattern.at("Regex").get<std::string>()
                     : Pattern::Escape(pattern.at("String").get<std::string>());
  } else {
    return Unsupported("pre-tokenizer", stage);
  }
  ASSIGN_OR_RETURN(added.pattern, Pattern::Compile(expression));
  return absl::OkStatus();
}

absl::Status Tokenizer::ReadMetaspace(const Json& stage) {
  Stage& added = stages_.emplace_back();
  added.space = stage.at("replacement");
  if (added.space != kMetaspace) return Unsupported("replacement of", stage);
  // Older files have only `add_prefix_space`.
  const std::string scheme = stage.value("add_prefix_space", true)
                                 ? stage.value("prepend_scheme", "always")
                                 : "never";
  if (scheme == "always") added.prefix = Stage::Prefix::kAlways;
  if (scheme == "first") added.prefix = Stage::Prefix::kFirst;
  if (!stage.value("split", true)) return absl::OkStatus();
  ASSIGN_OR_RETURN(added.pattern, Pattern::Compile(absl::StrCat(
                                      kMetaspace, "[^", kMetaspace, "]*")));
  return absl::OkStatus();
}

absl::Status Tokenizer::ReadPostProcessor(const Json& processor) {
  if (processor.is_null()) return absl::OkStatus();
  const Json& type = processor.at("type");
  if (type == "Sequence") {
    for (const Json& part : processor.at("processors")) {
      RETURN_IF_ERROR(ReadPostProcessor(part));
    }
  } else if (type == "TemplateProcessing") {
    // What follows the text is left out: the data's template ends each example.
    for (const Json& piece : processor.at("single")) {
      if (piece.contains("Sequence")) break;
      const std::string name = piece.at("SpecialToken").at("id");
      for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
        start_ids_.push_back(TokenIdOf(id));
      }
    }
  } else if (type != "ByteLevel") {
    return Unsupported("post-processor", processor);
  }
  return absl::OkStatus();
}

absl::Status Tokenizer::ReadAddedTokens(const Json& tokens) {
  for (const Json& token : tokens) {
    const std::string content = token.at("content");
    for (const char* option : {"single_word", "lstrip", "rstrip"}) {
      if (token.value(option, false)) {
        return Failure("the option '", option, "' of the added token '",
                       content, "' is not supported");
      }
    }
    const int32_t id = added_tokens_[content] = TokenIdOf(token.at("id"));
    RETURN_IF_ERROR(AddToken(content, id));
    if (token.value("normalized", !token.value("special", false))) {
      ASSIGN_OR_RETURN(const std::string normal,
                       normalizer_.Apply(content, /*continues=*/false));
      normalized_tokens_.ids[normal] = id;
    } else {
      raw_tokens_.ids[content] = id;
    }
  }
  RETURN_IF_ERROR(raw_tokens_.Compile());
  return normalized_tokens_.Compile();
}

absl::Status Tokenizer::AddedTokens::Compile() {
  if (ids.empty()) return absl::OkStatus();
  // In reverse order a token precedes its prefixes, so the longest one matches.
  std::vector<std::string> choices;
  choices.reserve(ids.size());
  for (const auto& [content, id] : std::views::reverse(ids)) {
    choices.push_back(Pattern::Escape(content));
  }
  ASSIGN_OR_RETURN(pattern, Pattern::Compile(absl::StrJoin(choices, "|")));
  return absl::OkStatus();
}

absl::Status Tokenizer::AddToken(const std::string& bytes, int64_t id) {
  if (id < 0)
    return Failure("the id of the token '", bytes, "' is out of range");
  if (id >= size()) token_bytes_.resize(id + 1);
  token_bytes_[id] = bytes;
  return absl::OkStatus();
}

absl::Status Tokenizer::Encode(std::string_view text, After after,
                               WordCache& cache,
                               std::vector<int32_t>& ids) const {
  const Output out{cache, ids};
  const auto cut_up = [&](std::string_view piece, After where) {
    return EncodeFromStage(0, piece, where, out);
  };
  const auto normalize = [&](std::string_view piece, After where) {
    ASSIGN_OR_RETURN(const std::string normal,
                     normalizer_.Apply(piece, where == After::kText));
    return TakeAdded(normalized_tokens_, normal, where, out, cut_up);
  };
  return TakeAdded(raw_tokens_, text, after, out, normalize);
}

// Gives `rest` the text between the tokens.
absl::Status Tokenizer::TakeAdded(const AddedTokens& added,
                                  std::string_view text, After after,
                                  Output out, Rest rest) {
  if (text.empty()) return absl::OkStatus();
  if (!added.pattern) return rest(text, after);
  return added.pattern->Split(text, [&](std::string_view piece, bool is_token) {
    if (!is_token) return rest(piece, after);
    out.ids.push_back(added.ids.find(piece)->second);
    after = After::kAddedToken;
    return absl::OkStatus();
  });
}

absl::Status Tokenizer::EncodeFromStage(size_t stage, std::string_view text,
                                        After after, Output out) const {
  if (stage == stages_.size()) {
    bpe_.Encode(text, out.cache, out.ids);
    return absl::OkStatus();
  }
  const Stage& step = stages_[stage];
  std::string changed;
  if (step.space != " ") {
    text = changed = absl::StrReplaceAll(text, {{" ", step.space}});
  }
  const bool prefixed =
      step.prefix == Stage::Prefix::kAlways ||
      (step.prefix == Stage::Prefix::kFirst && after == After::kNothing);
  if (prefixed && !text.starts_with(step.space)) {
    text = changed = absl::StrCat(step.space, text);
  }
  if (!step.pattern) return EncodeFromStage(stage + 1, text, after, out);
  return step.pattern->Split(text, [&](std::string_view piece, bool) {
    return EncodeFromStage(stage + 1, piece, std::exchange(after, After::kText),
                           out);
  });
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += token_bytes_[id];
  return text;
}

std::string_view Tokenizer::FirstAddedToken(std::string_view text) const {
  std::string_view first;
  size_t first_at = text.size();
  // A token follows its prefixes, so the longest one wins.
  for (const auto& [token, id] : added_tokens_) {
    if (const size_t at = text.find(token); at <= first_at) {
      first_at = at;
      first = text.substr(at, token.size());
    }
  }
  return first;
}

std::optional<int32_t> Tokenizer::Find(std::string_view token) const {
  if (const auto added = added_tokens_.find(token);
      added != added_tokens_.end()) {
    return added->second;
  }
  const auto found = bpe_.vocabulary().find(token);
  if (found == bpe_.vocabulary().end()) return std::nullopt;
  return found->second;
}

}  // namespace traind
