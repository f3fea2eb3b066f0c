#include "worker/tokenizer/special_tokens.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>
#include <utility>

namespace traind {
namespace {

// Transformers adds the tokens in this order, and then those of other names.
constexpr std::string_view kUsualNames[] = {
    "bos_token", "eos_token", "unk_token", "sep_token",
    "pad_token", "cls_token", "mask_token"};

// These tokenizer classes name a token even if the config does not.
constexpr struct {
  std::string_view tokenizer_class, name, token;
} kClassDefaults[] = {{"GPT2Tokenizer", "bos_token", "<|endoftext|>"},
                      {"GPT2Tokenizer", "unk_token", "<|endoftext|>"},
                      {"GPTNeoXTokenizer", "bos_token", "<|endoftext|>"},
                      {"GPTNeoXTokenizer", "unk_token", "<|endoftext|>"},
                      {"GPTNeoXTokenizer", "pad_token", "<|padding|>"},
                      {"Qwen2Tokenizer", "unk_token", "<|endoftext|>"},
                      {"Qwen2Tokenizer", "pad_token", "<|endoftext|>"},
                      {"LlamaTokenizer", "bos_token", "<s>"},
                      {"LlamaTokenizer", "unk_token", "<unk>"}};

// A special token is written as its text, or as an object that holds it.
std::optional<AddedToken> SpecialToken(Json token) {
  if (token.is_string()) token = {{"content", token}};
  if (!Member(token, "content").is_string()) return std::nullopt;
  token["special"] = true;
  return AddedToken::FromJson(token);
}

// Returns the config's keys, with those that override them or stand in.
Json Settings(const TokenFiles& files, const Tokenizer& tokenizer) {
  Json settings = files.config;
  settings.erase(kDecoderKey);
  if (!files.config.contains(kDecoderKey)) {
    for (const auto& [key, value] : files.special_tokens_map.items()) {
      if (key != "additional_special_tokens" || !settings.contains(key))
        settings[key] = value;
    }
  }
  if (const Json extra = Member(settings, "extra_special_tokens");
      extra.is_object())
    settings.update(extra);
  const Json& named_class = Member(files.config, "tokenizer_class");
  if (!named_class.is_string()) return settings;
  for (const auto& [tokenizer_class, name, token] : kClassDefaults) {
    if (named_class.get<std::string>().starts_with(tokenizer_class) &&
        tokenizer.FindAdded(token) != nullptr)
      settings.emplace(name, token);
  }
  return settings;
}

std::vector<std::string> TokenNames(const Json& settings) {
  std::vector<std::string> names(std::begin(kUsualNames),
                                 std::end(kUsualNames));
  const Json& extra = Member(settings, "extra_special_tokens");
  for (const auto& [key, value] : settings.items()) {
    if ((key.ends_with("_token") || extra.contains(key)) &&
        std::ranges::count(kUsualNames, key) == 0)
      names.push_back(key);
  }
  return names;
}

// Returns the tokens that the files list by id. The ids give only their order.
std::map<int64_t, AddedToken> NumberedTokens(
    const TokenFiles& files, const std::vector<AddedToken>& special,
    const Tokenizer& tokenizer) {
  std::map<int64_t, AddedToken> tokens;
  if (files.config.contains(kDecoderKey)) {
    for (const auto& [id, token] : files.config.at(kDecoderKey).items())
      tokens[std::strtoll(id.c_str(), nullptr, 10)] =
          AddedToken::FromJson(token);
    return tokens;
  }
  for (const auto& [content, id] : files.added_tokens.items()) {
    const bool is_special =
        std::ranges::count(special, content, &AddedToken::content) > 0;
    tokens[id.get<int64_t>()] = {
        .content = content, .normalized = !is_special, .special = is_special};
  }
  for (const AddedToken& token : tokenizer.added_tokens())
    tokens.erase(token.id);
  return tokens;
}

}  // namespace

DeclaredTokens ReadDeclaredTokens(const TokenFiles& files,
                                  const Tokenizer& tokenizer) {
  const Json settings = Settings(files, tokenizer);
  DeclaredTokens declared;
  std::vector<AddedToken> special;
  for (const std::string& name : TokenNames(settings)) {
    if (const auto token = SpecialToken(Member(settings, name))) {
      declared.named[name] = token->content;
      special.push_back(*token);
    }
  }
  const Json& extra = Member(settings, "extra_special_tokens");
  for (const Json& entry :
       extra.empty() ? Member(settings, "additional_special_tokens") : extra) {
    if (const auto token = SpecialToken(entry)) special.push_back(*token);
  }

  std::set<std::string> taken;
  for (auto& [id, token] : NumberedTokens(files, special, tokenizer)) {
    taken.insert(token.content);
    declared.to_add.push_back(std::move(token));
  }
  for (const AddedToken& token : special) {
    if (tokenizer.FindAdded(token.content) == nullptr &&
        taken.insert(token.content).second)
      declared.to_add.push_back(token);
  }
  // With this key, Transformers spells out special tokens. Those that are new
  // still need their ids.
  if (Member(settings, "split_special_tokens") == true) {
    std::erase_if(declared.to_add, [&](const AddedToken& token) {
      return token.special && tokenizer.IdOfName(token.content);
    });
  }
  return declared;
}

}  // namespace traind
