#include "worker/data/templates/recognition.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace traind {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Affixes, prefix, suffix)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Style, name, variant, default_system, roles)

namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kCommentStart = "{#- traind ";
constexpr std::string_view kCommentEnd = " -#}\n";

// `make parity` checks those that TRL ships. The refusal of a template gives
// its digest.
constexpr struct {
  uint32_t digest;
  const char* name;
  const char* variant;
} kPublished[] = {
    {0x881e6340, "chatml", ""},
    {0x32525585, "chatml", ""},  // With a default for add_generation_prompt.
    {0xb1baa82d, "chatml", ""},  // SmolLM2 and Qwen 2.
    {0x397d2a87, "qwen2.5", ""},
    {0xb8ddf946, "qwen2.5", "doubled braces"},
    {0x2d61eecb, "qwen3", ""},
    {0x0fd60640, "qwen3", ""},  // The first release, and the base models.
    {0xe767fb49, "qwen3", "instruct"},
    {0xf0ae1525, "llama2", ""},
    {0x43b066f6, "llama3", ""},
    {0x25f5ef11, "llama3.1", ""},
    {0x9df76f4b, "llama3.1", ""},  // Llama 3.2.
    {0x0adf3f68, "mistral", ""},
    {0x8786fa53, "mistral", ""},  // Its later, longer spelling.
    {0xd50f803a, "mistral", "unspaced"},
    {0xdfff2415, "mistral", "v0.3"},
    {0x3dc5777a, "mistral", "nemo"},
};

// Templates compare with these, or look them up.
constexpr std::string_view kKeys[] = {"role", "content",   "system",
                                      "user", "assistant", "tool"};
constexpr std::string_view kTellingNames[] = {"bos_token", "eos_token",
                                              "add_generation_prompt"};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Lists what decides a template's output. It reads as Transformers does, with
// trim_blocks and lstrip_blocks.
class Skeleton {
 public:
  explicit Skeleton(std::string_view jinja)
      : rest_(absl::StripSuffix(jinja, "\n")) {
    while (!rest_.empty()) {
      const size_t open = std::min(
          {rest_.find("{{"), rest_.find("{%"), rest_.find("{#"), rest_.size()});
      const std::string_view raw = rest_.substr(0, open);
      rest_.remove_prefix(open);
      AddRaw(raw);
      if (!rest_.empty()) ReadTag();
    }
  }

  std::vector<std::string> parts;

 private:
  void AddRaw(std::string_view raw) {
    if (rest_.size() > 2 && rest_[2] == '-') {
      raw = absl::StripTrailingAsciiWhitespace(raw);
    } else if (!rest_.empty() && rest_[1] != '{') {
      const size_t end = raw.find_last_not_of(" \t");
      if (end == kNone ? at_line_start_ : raw[end] == '\n') {
        raw = raw.substr(0, end + 1);
      }
    }
    if (!raw.empty()) parts.emplace_back(raw);
  }

  void ReadTag() {
    const char kind = rest_[1];
    const std::string close = {kind == '{' ? '}' : kind, '}'};
    rest_.remove_prefix(2);
    const size_t before = parts.size();
    bool raises = false;
    char last = 0;
    while (!rest_.empty() && !absl::ConsumePrefix(&rest_, close)) {
      const char c = rest_[0];
      if (kind != '#' && (c == '\'' || c == '"')) {
        ReadString();
      } else if (kind != '#' && IsWordCharacter(c)) {
        raises |= ReadWord(last) == "raise_exception";
      } else {
        rest_.remove_prefix(1);
      }
      if (!absl::ascii_isspace(c)) last = c;
    }
    if (raises) parts.resize(before);
    if (last == '-') rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    at_line_start_ = kind != '{' && absl::ConsumePrefix(&rest_, "\n");
  }

  void ReadString() {
    std::string text;
    size_t at = 1;
    for (; at < rest_.size() && rest_[at] != rest_[0]; ++at) {
      const bool escaped = rest_[at] == '\\' && at + 1 < rest_.size();
      const char c = rest_[at += escaped];
      if (escaped && !absl::StrContains("n\\'\"", c)) text += '\\';
      text += escaped && c == 'n' ? '\n' : c;
    }
    rest_.remove_prefix(std::min(at + 1, rest_.size()));
    if (std::ranges::count(kKeys, text) == 0) parts.push_back(text);
  }

  std::string_view ReadWord(char before) {
    const std::string_view word(
        rest_.begin(), std::ranges::find_if_not(rest_, IsWordCharacter));
    rest_.remove_prefix(word.size());
    if (before == '|' || (before == '.' && rest_.starts_with('(')) ||
        std::ranges::count(kTellingNames, word) > 0) {
      parts.push_back(absl::StrCat("\1", word == "strip" ? "trim" : word));
    }
    return word;
  }

  std::string_view rest_;
  bool at_line_start_ = true;
};

}  // namespace

Fingerprint FingerprintOf(std::string_view jinja) {
  const std::string unix_text = absl::StrReplaceAll(jinja, {{"\r\n", "\n"}});
  std::vector<std::string> parts = Skeleton(unix_text).parts;
  std::string prompt;
  for (std::string& part : parts) {
    std::string_view inside = part;
    // An escape that we do not decode must keep the template from matching.
    if (absl::ConsumePrefix(&inside, "<|im_start|>system\n") &&
        absl::ConsumeSuffix(&inside, "<|im_end|>\n") && prompt.empty() &&
        !absl::StrContains(inside, '\\')) {
      prompt = inside;
      part = "\2";
    }
  }
  if (!prompt.empty()) std::ranges::replace(parts, prompt, "\2");
  return {
      static_cast<uint32_t>(absl::ComputeCrc32c(absl::StrJoin(parts, "\3"))),
      prompt};
}

std::optional<Style> RecogniseTemplate(std::string_view jinja) {
  const Fingerprint print = FingerprintOf(jinja);
  for (const auto& [digest, name, variant] : kPublished) {
    if (digest == print.digest)
      return Style{name, variant, print.default_system};
  }
  return std::nullopt;
}

std::string_view NearestTemplate(std::string_view jinja) {
  const auto has = [&](const char* text) {
    return absl::StrContains(jinja, text);
  };
  if (has("<|im_start|>")) {
    if (!has("<tool_call>")) return "chatml";
    return has("<think>") ? "qwen3" : "qwen2.5";
  }
  if (has("<|start_header_id|>"))
    return has("Today Date") ? "llama3.1" : "llama3";
  if (has("[INST]")) return has("<<SYS>>") ? "llama2" : "mistral";
  return has("### Instruction") ? "alpaca" : "";
}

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

}  // namespace traind
