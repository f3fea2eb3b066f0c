#include "worker/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "worker/hub/json_file.h"
#include "worker/tokenizer/characters.h"

namespace traind {
namespace {

// Follows Unicode's White_Space.
bool IsSpace(int32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

// Follows \w as Unicode defines it for regular expressions.
bool IsWordCharacter(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  // The range has the letters, the marks, the digits and the Roman numerals.
  if ((category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
      category == UTF8PROC_CATEGORY_PC)
    return true;
  // These are the two joiners, and the letters in circles and squares.
  constexpr std::pair<int32_t, int32_t> kOthers[] = {{0x200C, 0x200D},
                                                     {0x24B6, 0x24E9},
                                                     {0x1F130, 0x1F149},
                                                     {0x1F150, 0x1F169},
                                                     {0x1F170, 0x1F189}};
  return std::ranges::any_of(kOthers, [&](const auto& range) {
    return code >= range.first && code <= range.second;
  });
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 &&
          IsWordCharacter(CodeAt(text, StartOfCharacter(text, begin - 1)))) ||
         (end < text.size() && IsWordCharacter(CodeAt(text, end)));
}

// Returns where the white space that ends at `at` starts, but at least `least`.
size_t StartOfSpace(std::string_view text, size_t at, size_t least) {
  while (at > least) {
    const size_t previous = StartOfCharacter(text, at - 1);
    if (!IsSpace(CodeAt(text, previous))) break;
    at = previous;
  }
  return at;
}

size_t EndOfSpace(std::string_view text, size_t at) {
  while (at < text.size() && IsSpace(CodeAt(text, at)))
    at = EndOfCharacter(text, at);
  return at;
}

}  // namespace

AddedToken AddedToken::FromJson(const Json& token) {
  const bool special = token.value("special", false);
  return {.content = token.at("content"),
          .single_word = token.value("single_word", false),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false),
          .normalized = token.value("normalized", !special),
          .special = special};
}

Json AddedToken::ToJson() const {
  return {{"content", content},       {"single_word", single_word},
          {"lstrip", lstrip},         {"rstrip", rstrip},
          {"normalized", normalized}, {"special", special}};
}

void TokenTrie::Insert(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  starts_token_[static_cast<uint8_t>(spelling[0])] = true;
  int32_t node = 0;
  for (const char byte : spelling) {
    int32_t child = Child(node, byte);
    if (child == 0) {
      child = nodes_.size();
      nodes_[node].bytes += byte;
      nodes_[node].children.push_back(child);
      nodes_.emplace_back();
    }
    node = child;
  }
  nodes_[node].token = tokens_.size();
  tokens_.push_back(token);
}

int32_t TokenTrie::Child(int32_t node, char byte) const {
  // Most nodes have one child, for which a loop is quicker than memchr.
  const Node& parent = nodes_[node];
  for (size_t i = 0; i < parent.bytes.size(); ++i) {
    if (parent.bytes[i] == byte) return parent.children[i];
  }
  return 0;
}

size_t TokenTrie::NextStart(std::string_view text, size_t from) const {
  const std::string& firsts = nodes_[0].bytes;
  if (firsts.empty()) return text.size();
  if (firsts.size() == 1) return text.find(firsts[0], from);
  while (from < text.size() && !starts_token_[static_cast<uint8_t>(text[from])])
    ++from;
  return from;
}

std::optional<TokenTrie::Match> TokenTrie::Find(std::string_view text,
                                                size_t from) const {
  for (size_t begin = NextStart(text, from); begin < text.size();
       begin = NextStart(text, begin + 1)) {
    std::optional<Match> longest;
    int32_t node = 0;
    for (size_t at = begin; at < text.size(); ++at) {
      node = Child(node, text[at]);
      if (node == 0) break;
      if (nodes_[node].token >= 0)
        longest = Match{begin, at + 1, &tokens_[nodes_[node].token]};
    }
    if (longest) return longest;
  }
  return std::nullopt;
}

absl::Status TokenTrie::Split(std::string_view text, Visitor visit) const {
  size_t done = 0;
  // As in `tokenizers`, the search goes on where a token's own text ends, even
  // if the token was passed over or has stripped the space after it.
  for (auto match = Find(text); match; match = Find(text, match->end)) {
    auto [begin, end, token] = *match;
    if (token->single_word && TouchesWord(text, begin, end)) continue;
    if (token->lstrip) begin = StartOfSpace(text, begin, done);
    if (token->rstrip) end = EndOfSpace(text, end);
    if (begin > done)
      RETURN_IF_ERROR(visit(text.substr(done, begin - done), nullptr));
    RETURN_IF_ERROR(visit(text.substr(begin, end - begin), token));
    done = end;
  }
  if (done == text.size()) return absl::OkStatus();
  return visit(text.substr(done), nullptr);
}

}  // namespace traind
