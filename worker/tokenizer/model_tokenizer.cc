#include "worker/tokenizer/model_tokenizer.h"

#include <utility>
#include <vector>

#include "common/spec/spec.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using Files = std::map<std::string, std::string>;

constexpr char kTokenizer[] = "tokenizer.json";
constexpr char kSpecialTokens[] = "special_tokens_map.json";
// The class that takes tokenizer.json as it is, whatever the model's family.
constexpr char kGenericClass[] = "PreTrainedTokenizerFast";

// Ids 0 to 255 are the bytes, and 256 ends a text. That one is no added token,
// so no text can give it.
Files BytesTokenizerFiles() {
  Json vocabulary = {{"<|endoftext|>", 256}};
  for (int byte = 0; byte < 256; ++byte) vocabulary[ByteSymbol(byte)] = byte;
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", false},
                           {"use_regex", false}};
  const Json tokenizer = {
      {"version", "1.0"},
      {"added_tokens", Json::array()},
      {"pre_tokenizer", byte_level},
      {"decoder", byte_level},
      {"model",
       {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
  const Json config = {{"tokenizer_class", kGenericClass},
                       {"eos_token", "<|endoftext|>"},
                       {"split_special_tokens", true}};
  return {{kTokenizer, tokenizer.dump()},
          {kTokenizerConfigFile, config.dump(2)}};
}

absl::StatusOr<Json> ParseIfPresent(const Files& files, const char* name,
                                    const std::string& origin) {
  if (!files.contains(name)) return Json::object();
  return ParseJsonObject(files.at(name), absl::StrCat(origin, ": ", name));
}

// A special token is written as its text, or as an object that holds it.
std::optional<int32_t> FindToken(const Tokenizer& tokenizer,
                                 const Json& token) {
  const Json& text = token.is_object() ? Member(token, "content") : token;
  if (!text.is_string()) return std::nullopt;
  return tokenizer.Find(text.get<std::string>());
}

// A config has one template, or a list of named ones.
std::string DefaultTemplate(const Json& templates) {
  if (templates.is_string()) return templates;
  for (const Json& entry : templates) {
    const Json& jinja = Member(entry, "template");
    if (Member(entry, "name") == "default" && jinja.is_string()) return jinja;
  }
  return templates.dump();
}

absl::StatusOr<ModelTokenizer> Assemble(Files files, const std::string& origin,
                                        std::optional<int32_t> model_end) {
  ModelTokenizer result;
  ASSIGN_OR_RETURN(result.tokenizer,
                   Tokenizer::FromJson(files.at(kTokenizer), origin));
  ASSIGN_OR_RETURN(Json config,
                   ParseIfPresent(files, kTokenizerConfigFile, origin));
  ASSIGN_OR_RETURN(const Json special,
                   ParseIfPresent(files, kSpecialTokens, origin));

  const Tokenizer& tokenizer = result.tokenizer;
  std::optional<int32_t> end =
      FindToken(tokenizer, Member(config, "eos_token"));
  if (!end) end = FindToken(tokenizer, Member(special, "eos_token"));
  if (!end && model_end >= 0 && model_end < tokenizer.size()) end = model_end;
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (!end) end = tokenizer.Find(usual);
  }
  if (!end) {
    return Failure(origin, ": found no end token; name one as `eos_token` in ",
                   kTokenizerConfigFile);
  }
  result.end_token = *end;

  const Json& chat_template = Member(config, "chat_template");
  if (files.contains(kChatTemplateFile)) {
    result.chat_template = files.at(kChatTemplateFile);
  } else if (!chat_template.is_null()) {
    result.chat_template = DefaultTemplate(chat_template);
  }

  config.emplace("tokenizer_class", kGenericClass);
  config.emplace("eos_token", tokenizer.Decode({&result.end_token, 1}));
  files[kTokenizerConfigFile] =
      config.dump(2, ' ', false, Json::error_handler_t::replace);
  result.files = std::move(files);
  return result;
}

absl::StatusOr<Files> ReadCompanions(ModelFiles& model) {
  Files files;
  for (const char* name :
       {kTokenizerConfigFile, kSpecialTokens, kChatTemplateFile}) {
    ASSIGN_OR_RETURN(const std::optional<Path> path, model.Find(name));
    if (!path) continue;
    ASSIGN_OR_RETURN(files[name], ReadFile(*path));
  }
  return files;
}

}  // namespace

absl::StatusOr<ModelTokenizer> LoadTokenizer(
    ModelFiles& files, std::optional<int32_t> model_end_token) {
  ASSIGN_OR_RETURN(const Path path, files.Require(kTokenizer));
  ASSIGN_OR_RETURN(Files contents, ReadCompanions(files));
  ASSIGN_OR_RETURN(contents[kTokenizer], ReadFile(path));
  ASSIGN_OR_RETURN(ModelTokenizer result,
                   Assemble(std::move(contents), path, model_end_token));
  result.commit = files.commit();
  return result;
}

absl::StatusOr<ModelTokenizer> LoadTokenizer(const std::string& reference,
                                             const Notify& notify,
                                             const std::string& revision) {
  if (reference == kBytesTokenizer) {
    return Assemble(BytesTokenizerFiles(), reference, std::nullopt);
  }
  const Path path = reference;
  if (path.extension() == ".json" && path.filename() != kTokenizer) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    return Assemble({{kTokenizer, text}}, reference, std::nullopt);
  }
  ASSIGN_OR_RETURN(
      const auto files,
      ModelFiles::Open(
          path.filename() == kTokenizer ? path.parent_path() : path, notify,
          revision));
  return LoadTokenizer(*files);
}

}  // namespace traind
