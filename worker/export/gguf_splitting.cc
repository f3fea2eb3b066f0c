#include "worker/export/gguf_splitting.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "common/base/text.h"
#include "worker/export/gguf_family.h"
#include "worker/hub/json_file.h"
#include "worker/tokenizer/bpe.h"

namespace traind::gguf {
namespace {

// These two stand for the pre-tokenizers that have a pattern of their own.
constexpr std::string_view kByteLevel = "ByteLevel", kDigits = "Digits";

constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// A name fixes both the patterns and `ignore_merges`.
constexpr struct {
  std::string_view pre, first, second;
  bool ignore_merges = false;
  // Is true if llama.cpp's pattern knows the case of ASCII letters only.
  bool approximate = false;
} kPreTokenizers[] = {{"gpt-2", kByteLevel},
                      {"smollm", kDigits, kByteLevel},
                      {"llama-bpe", kLlama3, "", true},
                      {"dbrx", kLlama3},
                      {"qwen2", kQwen2},
                      {"qwen35", kQwen35},
                      {"tekken", kTekken, "", true, true},
                      {"gpt-4o", kGpt4o, "", false, true}};

void Flatten(const Json& component, const char* list, std::vector<Json>& all) {
  if (Member(component, "type") == "Sequence") {
    for (const Json& part : component.at(list)) Flatten(part, list, all);
  } else if (!component.is_null()) {
    all.push_back(component);
  }
}

absl::Status Lacks(const char* kind, const std::vector<Json>& components) {
  constexpr size_t kMostShown = 600;
  return Refusal(absl::StrCat("the tokenizer's ", kind),
                 "llama.cpp has nothing that works like ",
                 Json(components).dump(-1, ' ', true).substr(0, kMostShown));
}

// Returns nothing for a stage that llama.cpp has in no pre-tokenizer, and an
// empty text for one that does not split.
std::optional<std::string> PatternOf(const Json& stage) {
  const Json& type = stage.at("type");
  if (type == "ByteLevel" && !stage.value("add_prefix_space", true))
    return std::string(stage.value("use_regex", true) ? kByteLevel : "");
  if (type == "Digits" && stage.value("individual_digits", false))
    return std::string(kDigits);
  // The known patterns match all of any text, so nothing between is removed.
  const Json& regex = Member(Member(stage, "pattern"), "Regex");
  if (regex.is_string() &&
      (stage.at("behavior") == "Isolated" || stage.value("invert", false)))
    return regex.get<std::string>();
  return std::nullopt;
}

absl::StatusOr<Splitting> FindByteLevel(const Json& model,
                                        const std::vector<Json>& normalizers,
                                        const std::vector<Json>& stages) {
  Splitting found;
  for (const Json& normalizer : normalizers) {
    if (normalizer.at("type") != "NFC") return Lacks("normalizer", normalizers);
    found.notices = {
        "Notice: llama.cpp leaves out the tokenizer's NFC normalizer, so give "
        "it text with composed accents, as keyboards write them"};
  }
  std::vector<std::string> patterns;
  for (const Json& stage : stages) {
    const std::optional<std::string> pattern = PatternOf(stage);
    if (!pattern) return Lacks("pre-tokenizer", stages);
    if (!pattern->empty()) patterns.push_back(*pattern);
  }
  const bool ignore_merges = Member(model, "ignore_merges") == true;
  // Without merges, each byte is a token, wherever the text is split.
  if (patterns.empty() && model.at("merges").empty())
    patterns.emplace_back(kByteLevel);
  if (patterns.size() < 2) patterns.resize(2);
  for (const auto& known : kPreTokenizers) {
    if (patterns.size() > 2 || known.first != patterns[0] ||
        known.second != patterns[1] || known.ignore_merges != ignore_merges)
      continue;
    found.pre = known.pre;
    if (known.approximate) {
      found.notices.push_back(absl::StrCat(
          "Notice: llama.cpp's pre-tokenizer ", known.pre,
          " may split a word differently if it has combining marks, or "
          "changes case at a letter outside ASCII"));
    }
    return found;
  }
  return Lacks(
      ignore_merges ? "pre-tokenizer with ignore_merges" : "pre-tokenizer",
      stages);
}

absl::StatusOr<Splitting> FindSentencePiece(
    const Json& model, const std::vector<Json>& normalizers,
    const std::vector<Json>& stages) {
  if (Member(model, "byte_fallback") != true)
    return Refusal("the tokenizer's byte_fallback", "llama.cpp needs it");
  if (Member(model, "ignore_merges") == true) {
    return Refusal("the tokenizer's ignore_merges",
                   "llama.cpp has it only for byte-level tokenizers");
  }
  Splitting found;
  bool replaces = false;
  for (const Json& step : normalizers) {
    if (Member(step, "prepend") == Json(kMetaspace) &&
        found.prefix == Splitting::Prefix::kNone) {
      found.prefix = Splitting::Prefix::kEach;
    } else if (Member(Member(step, "pattern"), "String") == " " &&
               Member(step, "content") == Json(kMetaspace)) {
      replaces = true;
    } else {
      return Lacks("normalizer", normalizers);
    }
  }
  for (const Json& stage : stages) {
    // Gemma splits at spaces, of which the normalizer has left none.
    if (replaces && Member(Member(stage, "pattern"), "String") == " " &&
        !stage.value("invert", false))
      continue;
    const std::string scheme = stage.value("add_prefix_space", true)
                                   ? stage.value("prepend_scheme", "always")
                                   : "never";
    if (replaces || stage.at("type") != "Metaspace" || scheme == "always" ||
        stage.value("split", true) || found.prefix != Splitting::Prefix::kNone)
      return Lacks("pre-tokenizer", stages);
    replaces = true;
    if (scheme == "first") found.prefix = Splitting::Prefix::kFirst;
  }
  if (!replaces) return Lacks("pre-tokenizer", stages);
  return found;
}

using Ranks =
    absl::flat_hash_map<std::pair<std::string_view, std::string_view>, int>;

// Merges the characters of `text` until at most two symbols are left, or no
// merge applies.
std::vector<std::string_view> MergeToTwo(std::string_view text,
                                         const Ranks& ranks) {
  std::vector<std::string_view> symbols;
  for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
    while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
    symbols.push_back(text.substr(begin, end - begin));
  }
  while (symbols.size() > 2) {
    int best = std::numeric_limits<int>::max();
    size_t at = 0;
    for (size_t i = 1; i < symbols.size(); ++i) {
      const auto found = ranks.find(std::pair(symbols[i - 1], symbols[i]));
      if (found == ranks.end() || found->second >= best) continue;
      best = found->second;
      at = i;
    }
    if (at == 0) break;
    symbols[at - 1] = {symbols[at - 1].data(),
                       symbols[at - 1].size() + symbols[at].size()};
    symbols.erase(symbols.begin() + at);
  }
  return symbols;
}

}  // namespace

absl::StatusOr<Splitting> FindSplitting(const Json& file) {
  std::vector<Json> normalizers, stages;
  Flatten(Member(file, "normalizer"), "normalizers", normalizers);
  Flatten(Member(file, "pre_tokenizer"), "pretokenizers", stages);
  const bool byte_level =
      !stages.empty() && stages.back()["type"] == "ByteLevel";
  return (byte_level ? FindByteLevel : FindSentencePiece)(file.at("model"),
                                                          normalizers, stages);
}

// SentencePiece joins any two neighbours that spell a token, and the best score
// goes first. Inside any text, the characters of a token merge in the same
// order as they do alone. So only one pair ever forms each token, and that
// pair's rank serves as the token's score.
absl::StatusOr<std::vector<float>> ScoresFor(
    const std::vector<std::string>& tokens, const Merges& merges) {
  // Merging a token takes quadratic time.
  constexpr size_t kLongestToken = 1024;
  Ranks ranks;
  for (int rank = 0; rank < std::ssize(merges); ++rank)
    ranks[{merges[rank].first, merges[rank].second}] = rank;
  std::vector<float> scores(tokens.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (tokens[id].size() > kLongestToken) {
      return Refusal("the tokenizer's vocab", "the token ", id, " has over ",
                     kLongestToken, " bytes");
    }
    const std::vector<std::string_view> last = MergeToTwo(tokens[id], ranks);
    if (last.size() != 2) continue;
    const auto found = ranks.find(std::pair(last[0], last[1]));
    if (found == ranks.end()) {
      return Refusal("the tokenizer's merges", "llama.cpp would join '",
                     Printable(last[0]), "' and '", Printable(last[1]),
                     "', for which there is no merge");
    }
    scores[id] = -1.0f - found->second;
  }
  return scores;
}

}  // namespace traind::gguf
