#include "worker/tokenizer/tokenizer.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

constexpr int64_t kMaxTokenId = 1 << 24;

// How the ByteLevel pre-tokenizer splits words.
constexpr std::string_view kWordPattern =
    R"('(?:[sdmt]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

absl::Status Unsupported(std::string_view part, const Json& component) {
  return Failure("the ", part, " ", Member(component, "type").dump(),
                 " is not supported; only byte-level BPE is");
}

std::string EscapeLiteral(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_ispunct(c)) escaped += '\\';
    escaped += c;
  }
  return escaped;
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
  RETURN_IF_ERROR(ReadNormalizer(Member(root, "normalizer")));
  RETURN_IF_ERROR(ReadPreTokenizer(Member(root, "pre_tokenizer")));
  RETURN_IF_ERROR(ReadPostProcessor(Member(root, "post_processor")));
  ASSIGN_OR_RETURN(bpe_, Bpe::FromJson(root.at("model")));
  if (!byte_level_) return Failure("the ByteLevel pre-tokenizer is required");
  for (const auto& [bytes, id] : bpe_.vocabulary()) {
    RETURN_IF_ERROR(AddToken(bytes, id));
  }
  RETURN_IF_ERROR(ReadAddedTokens(Member(root, "added_tokens")));
  for (const int32_t id : start_ids_) {
    if (id < 0 || id >= size()) return Failure("no token has the id ", id);
  }
  return absl::OkStatus();
}

absl::Status Tokenizer::ReadNormalizer(const Json& normalizer) {
  if (normalizer.is_null()) return absl::OkStatus();
  if (normalizer.at("type") == "Sequence") {
    for (const Json& part : normalizer.at("normalizers")) {
      RETURN_IF_ERROR(ReadNormalizer(part));
    }
    return absl::OkStatus();
  }
  normalize_ = normalizer.at("type") == "NFC";
  return normalize_ ? absl::OkStatus() : Unsupported("normalizer", normalizer);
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
  Stage& added = stages_.emplace_back();
  std::string expression;
  if (type == "ByteLevel") {
    byte_level_ = true;
    added.add_prefix_space = stage.value("add_prefix_space", true);
    if (!stage.value("use_regex", true)) return absl::OkStatus();
    expression = kWordPattern;
  } else if (type == "Digits") {
    expression = stage.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+";
  } else if (type == "Split" && stage.at("behavior") == "Isolated") {
    const Json& pattern = stage.at("pattern");
    expression = pattern.contains("Regex")
                     ? pattern.at("Regex").get<std::string>()
                     : EscapeLiteral(pattern.at("String").get<std::string>());
  } else {
    return Unsupported("pre-tokenizer", stage);
  }
  ASSIGN_OR_RETURN(added.pattern, Pattern::Compile(expression));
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
        start_ids_.push_back(id);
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
    RETURN_IF_ERROR(AddToken(content, token.at("id")));
    added_tokens_[content] = token.at("id");
  }
  if (added_tokens_.empty()) return absl::OkStatus();
  // In reverse order a token precedes its prefixes, so the longest one matches.
  std::vector<std::string> choices;
  choices.reserve(added_tokens_.size());
  for (const auto& [content, id] : std::views::reverse(added_tokens_)) {
    choices.push_back(EscapeLiteral(content));
  }
  ASSIGN_OR_RETURN(added_pattern_,
                   Pattern::Compile(absl::StrJoin(choices, "|")));
  return absl::OkStatus();
}

absl::Status Tokenizer::AddToken(const std::string& bytes, int64_t id) {
  if (id < 0 || id > kMaxTokenId) {
    return Failure("the token id ", id, " is out of range");
  }
  if (id >= size()) token_bytes_.resize(id + 1);
  token_bytes_[id] = bytes;
  return absl::OkStatus();
}

absl::Status Tokenizer::Encode(std::string_view text,
                               std::vector<int32_t>& ids) {
  if (!added_pattern_) return EncodeOrdinary(text, ids);
  return added_pattern_->Split(text, [&](std::string_view piece, bool added) {
    if (!added) return EncodeOrdinary(piece, ids);
    ids.push_back(added_tokens_.find(piece)->second);
    return absl::OkStatus();
  });
}

absl::Status Tokenizer::EncodeOrdinary(std::string_view text,
                                       std::vector<int32_t>& ids) {
  if (text.empty()) return absl::OkStatus();
  if (!normalize_) return EncodeFromStage(0, text, ids);
  uint8_t* composed = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const uint8_t*>(text.data()), text.size(), &composed,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  if (size < 0) return Failure("cannot normalise: ", utf8proc_errmsg(size));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(composed, std::free);
  return EncodeFromStage(
      0, std::string_view(reinterpret_cast<char*>(composed), size), ids);
}

absl::Status Tokenizer::EncodeFromStage(size_t stage, std::string_view text,
                                        std::vector<int32_t>& ids) {
  if (stage == stages_.size()) {
    bpe_.Encode(text, ids);
    return absl::OkStatus();
  }
  if (stages_[stage].add_prefix_space && !text.starts_with(' ')) {
    return EncodeFromStage(stage, absl::StrCat(" ", text), ids);
  }
  if (!stages_[stage].pattern) return EncodeFromStage(stage + 1, text, ids);
  return stages_[stage].pattern->Split(
      text, [&](std::string_view piece, bool /*matched*/) {
        return EncodeFromStage(stage + 1, piece, ids);
      });
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += token_bytes_[id];
  return text;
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
