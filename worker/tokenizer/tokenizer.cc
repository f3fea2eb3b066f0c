#include "worker/tokenizer/tokenizer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/match.h"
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

// Turns offsets in `piece`, which is a part of `text`, into offsets in `text`.
void Widen(std::string_view piece, std::string_view text,
           std::span<size_t> offsets) {
  for (size_t& offset : offsets) offset += piece.data() - text.data();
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
  size_without_added_ = size();
  for (const Json& token : Member(root, "added_tokens")) {
    added_.push_back(AddedToken::FromJson(token));
    added_.back().id = TokenIdOf(token.at("id"));
  }
  RETURN_IF_ERROR(IndexAddedTokens());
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
  } else if (type == "Split") {
    const Json& behavior = stage.at("behavior");
    if (behavior == "Removed")
      added.removes_matched = !stage.value("invert", false);
    if (behavior != "Removed" && behavior != "Isolated")
      return ReadIdleSplit(stage);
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

// Gemma splits at spaces, which its normalizer has already replaced.
absl::Status Tokenizer::ReadIdleSplit(const Json& stage) {
  ASSIGN_OR_RETURN(const std::string space,
                   normalizer_.Apply(" ", /*continues=*/false));
  if (Member(stage.at("pattern"), "String") == " " &&
      !absl::StrContains(space, ' '))
    return absl::OkStatus();
  return Failure(
      "the pre-tokenizer \"Split\" is not supported with the behavior ",
      stage.at("behavior").dump());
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

absl::Status Tokenizer::IndexAddedTokens() {
  added_by_content_.clear();
  raw_tokens_ = normalized_tokens_ = all_tokens_ = {};
  for (size_t i = 0; i < added_.size(); ++i) {
    const AddedToken& token = added_[i];
    RETURN_IF_ERROR(AddToken(token.content, token.id));
    added_by_content_[token.content] = i;
    all_tokens_.Insert(token.content, token);
    if (token.normalized) {
      ASSIGN_OR_RETURN(const std::string normal,
                       normalizer_.Apply(token.content, /*continues=*/false));
      normalized_tokens_.Insert(normal, token);
    } else {
      raw_tokens_.Insert(token.content, token);
    }
  }
  is_added_.assign(size(), false);
  for (const AddedToken& token : added_) is_added_[token.id] = true;
  return absl::OkStatus();
}

absl::Status Tokenizer::Add(std::span<const AddedToken> tokens) {
  int32_t next_id = std::max(size(), bpe_.size());
  for (AddedToken token : tokens) {
    if (token.content.empty()) continue;
    const std::optional<int32_t> known = IdOfName(token.content);
    token.id = known ? *known : next_id++;
    const auto [entry, is_new] =
        added_by_content_.try_emplace(token.content, added_.size());
    (is_new ? added_.emplace_back() : added_[entry->second]) = std::move(token);
  }
  return IndexAddedTokens();
}

absl::Status Tokenizer::Truncate(int32_t size) {
  std::erase_if(added_,
                [&](const AddedToken& token) { return token.id >= size; });
  token_bytes_.resize(size);
  return IndexAddedTokens();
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
  return EncodeText(text, after, {cache, ids});
}

absl::Status Tokenizer::EncodeWithOffsets(std::string_view text, After after,
                                          WordCache& cache,
                                          std::vector<int32_t>& ids,
                                          std::vector<size_t>& ends) const {
  const size_t first = ends.size();
  RETURN_IF_ERROR(EncodeText(text, after, {cache, ids, &ends}));
  // The text may end in bytes that no token stands for.
  if (ends.size() > first) ends.back() = text.size();
  return absl::OkStatus();
}

absl::Status Tokenizer::EncodeText(std::string_view text, After after,
                                   Output out) const {
  const auto normalize = [&](std::string_view piece, After where) {
    if (normalizer_.empty()) return EncodeNormalized(piece, where, out);
    std::vector<Edits> passes;
    const absl::StatusOr<std::string> normal = normalizer_.Apply(
        piece, where == After::kText, out.ends != nullptr ? &passes : nullptr);
    RETURN_IF_ERROR(normal.status());
    const size_t first = out.count();
    RETURN_IF_ERROR(EncodeNormalized(*normal, where, out));
    for (const Edits& edits : std::views::reverse(passes))
      UndoEdits(edits, out.EndsFrom(first));
    return absl::OkStatus();
  };
  return TakeAdded(raw_tokens_, text, after, out, normalize);
}

absl::Status Tokenizer::EncodeNormalized(std::string_view text, After after,
                                         Output out) const {
  return TakeAdded(normalized_tokens_, text, after, out,
                   [&](std::string_view piece, After where) {
                     return EncodeFromStage(0, piece, where, out);
                   });
}

// Gives `rest` the text between the tokens.
absl::Status Tokenizer::TakeAdded(const TokenTrie& added, std::string_view text,
                                  After after, Output out, Rest rest) {
  size_t reached = 0;
  const auto take = [&](std::string_view piece, const AddedToken* token) {
    const size_t first = out.count();
    if (token == nullptr) {
      RETURN_IF_ERROR(rest(piece, after));
    } else {
      out.ids.push_back(token->id);
      if (out.ends != nullptr) out.ends->push_back(piece.size());
      after = After::kAddedToken;
    }
    Widen(piece, text, out.EndsFrom(first));
    // A token of spaces may lie within what the token before it has stripped.
    for (size_t& end : out.EndsFrom(first))
      end = reached = std::max(end, reached);
    return absl::OkStatus();
  };
  return added.Split(text, take);
}

absl::Status Tokenizer::EncodeFromStage(size_t stage, std::string_view text,
                                        After after, Output out) const {
  if (stage == stages_.size()) {
    bpe_.Encode(text, out.cache, out.ids, out.ends);
    return absl::OkStatus();
  }
  const Stage& step = stages_[stage];
  std::string changed;
  Edits edits;
  if (step.space != " ") {
    if (out.ends != nullptr) NoteReplacements(text, " ", step.space, edits);
    text = changed = absl::StrReplaceAll(text, {{" ", step.space}});
  }
  const bool prefixed =
      step.prefix == Stage::Prefix::kAlways ||
      (step.prefix == Stage::Prefix::kFirst && after == After::kNothing);
  if (prefixed && !text.starts_with(step.space)) {
    if (out.ends != nullptr)
      edits.insert(edits.begin(), {0, 0, step.space.size()});
    text = changed = absl::StrCat(step.space, text);
  }
  const auto encode = [&](std::string_view piece, bool matched) {
    if (step.removes_matched == matched) return absl::OkStatus();
    const size_t first = out.count();
    absl::Status status = EncodeFromStage(
        stage + 1, piece, std::exchange(after, After::kText), out);
    Widen(piece, text, out.EndsFrom(first));
    return status;
  };
  const size_t first = out.count();
  RETURN_IF_ERROR(step.pattern ? step.pattern->Split(text, encode)
                               : encode(text, /*matched=*/false));
  if (!edits.empty()) UndoEdits(edits, out.EndsFrom(first));
  return absl::OkStatus();
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += token_bytes_[id];
  return text;
}

std::string_view Tokenizer::FirstAddedToken(std::string_view text) const {
  const std::optional<TokenTrie::Match> match = all_tokens_.Find(text);
  if (!match) return {};
  return text.substr(match->begin, match->end - match->begin);
}

const AddedToken* Tokenizer::FindAdded(std::string_view content) const {
  const auto found = added_by_content_.find(content);
  return found == added_by_content_.end() ? nullptr : &added_[found->second];
}

std::optional<int32_t> Tokenizer::IdOfName(std::string_view name) const {
  if (const AddedToken* added = FindAdded(name)) return added->id;
  return bpe_.IdOfName(name);
}

std::optional<int32_t> Tokenizer::Find(std::string_view token) const {
  if (const AddedToken* added = FindAdded(token)) return added->id;
  const auto found = bpe_.vocabulary().find(token);
  if (found == bpe_.vocabulary().end()) return std::nullopt;
  return found->second;
}

}  // namespace traind
