#include "worker/export/gguf_vocabulary.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "worker/export/gguf_family.h"
#include "worker/export/gguf_splitting.h"
#include "worker/hub/json_file.h"
#include "worker/tokenizer/bpe.h"

namespace traind::gguf {
namespace {

// These are the values of `token_type`.
constexpr int32_t kNormal = 1, kControl = 3, kUserDefined = 4, kUnused = 5,
                  kByte = 6;

// llama.cpp stops at tokens with these texts, whatever the file says.
constexpr std::string_view kKnownStops[] = {
    "<|eot_id|>",    "<|eom_id|>",      "<|im_end|>",
    "<|end|>",       "<|call|>",        "<|return|>",
    "<end_of_turn>", "<|end_of_text|>", "<|endoftext|>"};

bool IsKnownStop(std::string_view text) {
  return std::ranges::count(kKnownStops, text) > 0;
}

std::string Quoted(std::string_view token) {
  return absl::StrCat("'", Printable(token), "'");
}

Merges ReadMerges(const Json& model) {
  Merges merges;
  for (const Json& merge : model.at("merges")) {
    auto& pair = merges.emplace_back();
    if (merge.is_string()) {
      pair = absl::StrSplit(merge.get<std::string>(), ' ');
    } else {
      merge.get_to(pair);
    }
  }
  return merges;
}

class Describer {
 public:
  Describer(const ModelTokenizer& model, const ChatSetup& chat,
            Splitting splitting)
      : model_(model),
        tokenizer_(model.tokenizer),
        chat_(chat),
        splitting_(std::move(splitting)),
        result_{.notices = splitting_.notices} {}

  absl::Status AddTokens(const Json& bpe, int64_t rows);
  absl::Status AddMerges(const Json& bpe);
  absl::Status AddName(std::string name);
  absl::Status AddStart();
  absl::Status AddStops();
  void AddTemplates();
  Vocabulary Take() { return std::move(result_); }

 private:
  bool IsMatchedWhole(int32_t id) const {
    return id < std::ssize(types_) &&
           (types_[id] == kControl || types_[id] == kUserDefined);
  }
  bool IsStop(int32_t id) const {
    return std::ranges::count(chat_.stop_tokens, id) > 0;
  }
  bool StripsLikePhi3() const;
  // Returns true if the sample has the token with white space on that side.
  bool SampleHasSpace(const std::string& token, bool after) const;

  const ModelTokenizer& model_;
  const Tokenizer& tokenizer_;
  const ChatSetup& chat_;
  const Splitting splitting_;
  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
  Vocabulary result_;
  Metadata& keys_ = result_.metadata;
};

absl::Status Describer::AddTokens(const Json& bpe, int64_t rows) {
  tokens_.resize(std::max<int64_t>(rows, tokenizer_.size()));
  types_.resize(tokens_.size(), kUnused);
  for (const auto& [text, id] : bpe.at("vocab").items()) {
    tokens_.at(id) = text;
    types_.at(id) = text.empty() ? kUnused : kNormal;
  }
  for (const AddedToken& token : tokenizer_.added_tokens()) {
    // Gemma lists its runs of spaces as added tokens, in a spelling that no
    // text has. They come about by merging.
    if (splitting_.is_sentence_piece() && !token.special &&
        types_[token.id] == kNormal &&
        absl::StrContains(token.content, kMetaspace))
      continue;
    tokens_[token.id] = token.content;
    types_[token.id] = token.special ? kControl : kUserDefined;
  }
  for (const int32_t id : chat_.stop_tokens) types_[id] = kControl;
  for (int byte = 0; byte < 256 && splitting_.is_sentence_piece(); ++byte) {
    if (const auto id = tokenizer_.IdOfName(absl::StrFormat("<0x%02X>", byte)))
      types_[*id] = kByte;
  }
  for (int64_t id = rows; id < std::ssize(tokens_); ++id) {
    // Gemma 3 has a token for images, for which its text models have no row.
    if (types_[id] == kControl || types_[id] == kUnused) continue;
    return Refusal("vocab_size", "the model has no row for the token ",
                   Quoted(tokens_[id]));
  }
  tokens_.resize(rows);
  types_.resize(rows);
  absl::flat_hash_set<std::string_view> seen;
  for (int64_t id = 0; id < rows; ++id) {
    // llama.cpp would cut a token at a NUL, so it must spell such text in
    // bytes.
    if (tokens_[id].empty() || absl::StrContains(tokens_[id], '\0')) {
      tokens_[id] = absl::StrCat("[PAD", id, "]");
      types_[id] = kUnused;
    }
    if (!seen.insert(tokens_[id]).second) {
      return Refusal("the tokenizer's vocab", "llama.cpp cannot tell ",
                     Quoted(tokens_[id]), " from another token");
    }
  }
  keys_.Texts("tokenizer.ggml.tokens", tokens_);
  keys_.Integers("tokenizer.ggml.token_type", types_);
  return absl::OkStatus();
}

absl::Status Describer::AddMerges(const Json& bpe) {
  const Merges merges = ReadMerges(bpe);
  if (!splitting_.is_sentence_piece()) {
    std::vector<std::string> lines;
    lines.reserve(merges.size());
    for (const auto& [left, right] : merges)
      lines.push_back(absl::StrCat(left, " ", right));
    keys_.Text("tokenizer.ggml.model", "gpt2");
    keys_.Text("tokenizer.ggml.pre", splitting_.pre);
    keys_.Texts("tokenizer.ggml.merges", lines);
    return absl::OkStatus();
  }
  std::vector<std::string> merged(tokens_.size());
  for (size_t id = 0; id < tokens_.size(); ++id) {
    if (types_[id] == kNormal) merged[id] = tokens_[id];
  }
  ASSIGN_OR_RETURN(const std::vector<float> scores, ScoresFor(merged, merges));
  keys_.Text("tokenizer.ggml.model", "llama");
  keys_.Text("tokenizer.ggml.pre", "default");
  keys_.Numbers("tokenizer.ggml.scores", scores);
  // llama.cpp puts a space before every piece or before none. A chat starts
  // with an added token, and so needs none. Plain text is a single piece.
  const bool first_only = splitting_.prefix == Splitting::Prefix::kFirst;
  const bool serves_chats = !model_.chat_template.empty();
  const std::string_view opening = tokenizer_.FirstAddedToken(chat_.sample);
  if (first_only && !chat_.sample.empty() && !chat_.sample.starts_with(' ') &&
      opening.data() != chat_.sample.data()) {
    return Refusal("the tokenizer's Metaspace",
                   "llama.cpp cannot put a space before the start of a chat "
                   "alone; begin the chat template with a special token");
  }
  keys_.Flag("tokenizer.ggml.add_space_prefix",
             first_only ? !serves_chats
                        : splitting_.prefix == Splitting::Prefix::kEach);
  if (!first_only) return absl::OkStatus();
  result_.notices.emplace_back(
      serves_chats
          ? "Notice: to give chats the right ids, llama.cpp will add no space "
            "before a text; begin a prompt that is no chat with a space"
          : "Notice: unlike the tokenizer's Metaspace, llama.cpp also adds a "
            "space after a special token, and before a text that has one");
  return absl::OkStatus();
}

// If a model's name has "phi3" in it, llama.cpp strips the white space after
// all added tokens but these three. It has no other way to strip any.
bool Phi3Strips(std::string_view token) {
  return token != "<unk>" && token != "<s>" && token != "<|endoftext|>";
}

bool Describer::StripsLikePhi3() const {
  for (const char* needed : {"<unk>", "<s>", "</s>", "<|endoftext|>"}) {
    const AddedToken* token = tokenizer_.FindAdded(needed);
    if (token == nullptr || !IsMatchedWhole(token->id)) return false;
  }
  const std::vector<AddedToken>& added = tokenizer_.added_tokens();
  return 2 * std::ranges::count(added, true, &AddedToken::rstrip) >
         std::ssize(added) - 3;
}

bool Describer::SampleHasSpace(const std::string& token, bool after) const {
  return std::ranges::any_of(std::string_view(" \t\r\n"), [&](char space) {
    return absl::StrContains(chat_.sample,
                             after ? token + space : space + token);
  });
}

absl::Status Describer::AddName(std::string name) {
  const bool strips = StripsLikePhi3();
  for (const char* word : {"phi-3", "phi3"}) {
    size_t at;
    while ((at = absl::AsciiStrToLower(name).find(word)) != std::string::npos)
      name.insert(at + 3, " ");
  }
  keys_.Text("general.name", strips ? name + " (phi3)" : name);
  std::string notice;
  for (const AddedToken& token : tokenizer_.added_tokens()) {
    if (!IsMatchedWhole(token.id)) continue;
    const std::string& text = token.content;
    const bool is_in_chats = absl::StrContains(chat_.sample, text);
    const struct {
      const char* name;
      bool differs, matters;
    } options[] = {
        {"lstrip", token.lstrip, SampleHasSpace(text, /*after=*/false)},
        {"rstrip", token.rstrip != (strips && Phi3Strips(text)),
         SampleHasSpace(text, /*after=*/true)},
        {"single_word", token.single_word, is_in_chats},
        {"normalized",
         token.normalized && splitting_.prefix == Splitting::Prefix::kEach,
         is_in_chats}};
    for (const auto& option : options) {
      if (!option.differs) continue;
      const std::string what = absl::StrCat("the option ", option.name,
                                            " of the token ", Quoted(text));
      if (option.matters) {
        return Refusal(what,
                       "llama.cpp does not follow it, and the chat template "
                       "depends on it");
      }
      if (!notice.empty()) continue;
      notice = absl::StrCat("Notice: llama.cpp does not follow ", what,
                            ", so text beside such a token may get other ids");
    }
    if (!token.special && IsKnownStop(text) && !IsStop(token.id)) {
      result_.notices.push_back(
          absl::StrCat("Notice: llama.cpp ends an answer at ", Quoted(text),
                       ", because of its name"));
    }
  }
  if (!notice.empty()) result_.notices.push_back(notice);
  return absl::OkStatus();
}

absl::Status Describer::AddStart() {
  const std::vector<int32_t>& start = tokenizer_.start_ids();
  if (start.size() > 1) {
    return Refusal("the tokenizer's post-processor",
                   "llama.cpp puts at most one token before a text");
  }
  const auto named = [&](const char* name) -> std::optional<int32_t> {
    const auto found = model_.special_tokens.find(name);
    if (found == model_.special_tokens.end()) return std::nullopt;
    const std::optional<int32_t> id = tokenizer_.Find(found->second);
    return id < std::ssize(tokens_) ? id : std::nullopt;
  };
  // Without the key, llama.cpp would take an arbitrary token.
  const int32_t bos =
      start.empty() ? named("bos_token").value_or(model_.end_token) : start[0];
  if (std::max(bos, model_.end_token) >= std::ssize(tokens_))
    return Refusal("vocab_size", "the model has no row for BOS or EOS");
  keys_.Integer("tokenizer.ggml.bos_token_id", bos);
  // llama.cpp would put it before chats too, even if the template has none.
  const bool suits_chats =
      chat_.sample.empty() || chat_.sample.starts_with(tokens_[bos]);
  keys_.Flag("tokenizer.ggml.add_bos_token", !start.empty() && suits_chats);
  keys_.Flag("tokenizer.ggml.add_eos_token", false);
  if (!start.empty() && !suits_chats) {
    result_.notices.push_back(absl::StrCat(
        "Notice: the chat template does not start with ", Quoted(tokens_[bos]),
        ", so llama.cpp will not add it; write it before a prompt that is no "
        "chat"));
  }
  if (const auto id = named("unk_token"))
    keys_.Integer("tokenizer.ggml.unknown_token_id", *id);
  if (const auto id = named("pad_token"))
    keys_.Integer("tokenizer.ggml.padding_token_id", *id);
  return absl::OkStatus();
}

absl::Status Describer::AddStops() {
  // This must be the tokenizer's own, as it is the template's `eos_token`.
  keys_.Integer("tokenizer.ggml.eos_token_id", model_.end_token);
  std::vector<int32_t> others = chat_.stop_tokens;
  std::erase(others, model_.end_token);
  std::ranges::stable_partition(
      others, [&](int32_t id) { return !IsKnownStop(tokens_[id]); });
  if (others.size() > 2 && !IsKnownStop(tokens_[others[2]])) {
    return Refusal("eos_token_id",
                   "a file has room for three stop tokens, so llama.cpp would "
                   "not stop at ",
                   Quoted(tokens_[others[2]]));
  }
  if (!others.empty()) keys_.Integer("tokenizer.ggml.eot_token_id", others[0]);
  if (others.size() > 1)
    keys_.Integer("tokenizer.ggml.eom_token_id", others[1]);
  return absl::OkStatus();
}

void Describer::AddTemplates() {
  if (model_.chat_template.empty()) {
    result_.notices.emplace_back(
        "Notice: the model has no chat template, so give it plain text, as "
        "llama-completion does");
    return;
  }
  keys_.Text("tokenizer.chat_template", model_.chat_template);
  if (model_.tool_use_template.empty()) return;
  keys_.Text("tokenizer.chat_template.tool_use", model_.tool_use_template);
  keys_.Texts("tokenizer.chat_templates", std::vector<std::string>{"tool_use"});
}

}  // namespace

absl::StatusOr<Vocabulary> DescribeVocabulary(const ModelTokenizer& model,
                                              const ChatSetup& chat,
                                              int64_t rows, std::string name) {
  const Json file = Json::parse(model.files.at("tokenizer.json"));
  ASSIGN_OR_RETURN(Splitting splitting, FindSplitting(file));
  Describer describer(model, chat, std::move(splitting));
  RETURN_IF_ERROR(describer.AddTokens(file.at("model"), rows));
  RETURN_IF_ERROR(describer.AddMerges(file.at("model")));
  RETURN_IF_ERROR(describer.AddName(std::move(name)));
  RETURN_IF_ERROR(describer.AddStart());
  RETURN_IF_ERROR(describer.AddStops());
  describer.AddTemplates();
  return describer.Take();
}

}  // namespace traind::gguf
