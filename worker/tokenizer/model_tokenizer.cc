#include "worker/tokenizer/model_tokenizer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/fs/git_lfs.h"
#include "common/spec/spec.h"
#include "worker/hub/json_file.h"
#include "worker/s3/inputs.h"
#include "worker/tokenizer/special_tokens.h"

namespace traind {
namespace {

using Files = std::map<std::string, std::string>;

constexpr char kTokenizer[] = "tokenizer.json";
constexpr char kSpecialTokens[] = "special_tokens_map.json";
constexpr char kAddedTokens[] = "added_tokens.json";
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

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

absl::Status ReadTemplates(const Json& config, const std::string& origin,
                           bool first_reader, ModelTokenizer& model) {
  Files& files = model.files;
  Json templates = Member(config, "chat_template");
  if (files.contains(kChatTemplateFile)) {
    templates = {{"default", files.at(kChatTemplateFile)}};
    if (files.contains(kToolUseTemplateFile))
      templates["tool_use"] = files.at(kToolUseTemplateFile);
  } else if (templates.is_null() && !first_reader) {
    ASSIGN_OR_RETURN(const Json file,
                     ParseIfPresent(files, kChatTemplateJsonFile, origin));
    templates = Member(file, "chat_template");
    // Only Transformers' processors read that file, and its tokenizers do not.
    if (templates.is_string()) files[kChatTemplateFile] = templates;
  }
  if (templates.empty()) return absl::OkStatus();
  model.chat_template =
      TemplateNamed(templates, "default")
          .value_or(
              "{{ raise_exception('none of the chat templates of the model is "
              "named default') }}");
  if (!first_reader)
    model.tool_use_template = TemplateNamed(templates, "tool_use").value_or("");
  return absl::OkStatus();
}

// Writes the tokenizer's added tokens from `first_new_id` on into its files,
// and the `promoted` ones, which have lower ids. Every reader of those files
// then gives them the same ids.
void WriteAddedTokens(int32_t first_new_id,
                      const std::vector<int32_t>& promoted,
                      ModelTokenizer& model) {
  std::vector<AddedToken> tokens = model.tokenizer.added_tokens();
  std::ranges::stable_sort(tokens, {}, &AddedToken::id);
  Json file = Json::parse(model.files.at(kTokenizer));
  Json decoder = Json::object();
  for (const AddedToken& token : tokens) {
    Json entry = decoder[absl::StrCat(token.id)] = token.ToJson();
    entry["id"] = token.id;
    if (token.id >= first_new_id || std::ranges::count(promoted, token.id) > 0)
      file["added_tokens"].push_back(std::move(entry));
  }
  model.files[kTokenizer] = Dump(file, /*indent=*/-1);
  Json config = Json::parse(model.files.at(kTokenizerConfigFile));
  // The tokenizer classes of most families read only this list, if it exists.
  if (!config.contains(kDecoderKey)) return;
  config[kDecoderKey] = std::move(decoder);
  model.files[kTokenizerConfigFile] = Dump(config, /*indent=*/2);
}

// `names` are the values that may name the end token, the best one first.
std::optional<int32_t> FindEndToken(const Tokenizer& tokenizer,
                                    const std::vector<Json>& names,
                                    std::optional<int32_t> model_end) {
  std::optional<int32_t> end;
  for (const Json& name : names) {
    if (!end) end = FindToken(tokenizer, name);
  }
  if (!end && model_end >= 0 && model_end < tokenizer.size()) end = model_end;
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (!end) end = tokenizer.Find(usual);
  }
  return end;
}

// Applies what the files say about tokens, and completes `config` for an
// export.
absl::Status ReadTokens(const std::string& origin,
                        std::optional<int32_t> model_end, bool first_reader,
                        Json& config, ModelTokenizer& model) {
  Tokenizer& tokenizer = model.tokenizer;
  ASSIGN_OR_RETURN(const Json special,
                   ParseIfPresent(model.files, kSpecialTokens, origin));
  ASSIGN_OR_RETURN(const Json added,
                   ParseIfPresent(model.files, kAddedTokens, origin));
  DeclaredTokens declared;
  try {
    declared = ReadDeclaredTokens({config, special, added}, tokenizer);
  } catch (const Json::exception& error) {
    if (!first_reader) {
      return Failure(origin, ": a token is malformed in ", kTokenizerConfigFile,
                     ", ", kSpecialTokens, " or ", kAddedTokens, ": ",
                     error.what());
    }
  }
  std::vector<Json> names = {Member(config, "eos_token"),
                             Member(special, "eos_token")};
  if (!first_reader) {
    RETURN_IF_ERROR(Annotate(tokenizer.Add(declared.to_add), origin));
    if (declared.named.contains("eos_token"))
      names.insert(names.begin(), declared.named.at("eos_token"));
  }
  const std::optional<int32_t> end = FindEndToken(tokenizer, names, model_end);
  if (!end) {
    return Failure(origin, ": found no end token; name one as `eos_token` in ",
                   kTokenizerConfigFile);
  }
  model.end_token = *end;
  model.special_tokens = std::move(declared.named);
  const std::string text = model.special_tokens["eos_token"] =
      tokenizer.Decode({&model.end_token, 1});
  config.emplace("tokenizer_class", kGenericClass);
  if (!Member(config, "eos_token").is_null() || tokenizer.IdOfName(text) != end)
    return absl::OkStatus();
  // Whoever loads the export makes this an added token, so it is one here too.
  config["eos_token"] = text;
  if (first_reader || tokenizer.IsAdded(*end) ||
      Member(config, "split_special_tokens") == true)
    return absl::OkStatus();
  return tokenizer.Add({{{.content = text, .special = true}}});
}

// Returns a warning if the config makes Transformers depart from tokenizer.json
// around a chat's special tokens.
std::string CaveatOf(const Json& config, const ModelTokenizer& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  if (!tokenizer.IsAdded(model.end_token)) return "";
  if (Member(config, "split_special_tokens") == true) {
    return "Warning: `split_special_tokens` in tokenizer_config.json makes "
           "Transformers spell out a chat's special tokens, but traind trains "
           "on the tokens; remove the key from the export";
  }
  const Json& name = Member(config, "tokenizer_class");
  if ((name != "LlamaTokenizer" && name != "LlamaTokenizerFast") ||
      !tokenizer.IdOfName("▁") || Member(config, "add_prefix_space") == false) {
    return "";
  }
  WordCache cache;
  std::vector<int32_t> alone, after;
  using After = Tokenizer::After;
  if (!tokenizer.Encode("a", After::kNothing, cache, alone).ok() ||
      !tokenizer
           .Encode(model.special_tokens.at("eos_token") + "a", After::kNothing,
                   cache, after)
           .ok()) {
    return "";
  }
  const bool adds_space =
      std::ranges::equal(alone, std::span(after).subspan(1));
  if (adds_space == (Member(config, "legacy") == true)) return "";
  return absl::StrCat(
      "Warning: tokenizer.json puts ", adds_space ? "a" : "no",
      " space after a special token, and traind follows it, but Transformers 5 "
      "does not; to get the same ids there, set `legacy` to ",
      adds_space ? "true" : "false", " in the export's tokenizer_config.json");
}

absl::StatusOr<ModelTokenizer> Assemble(Files files, const std::string& origin,
                                        std::optional<int32_t> model_end,
                                        bool first_reader) {
  ModelTokenizer model{.files = std::move(files)};
  ASSIGN_OR_RETURN(model.tokenizer,
                   Tokenizer::FromJson(model.files.at(kTokenizer), origin));
  ASSIGN_OR_RETURN(Json config,
                   ParseIfPresent(model.files, kTokenizerConfigFile, origin));
  const int32_t listed = model.tokenizer.size();
  RETURN_IF_ERROR(ReadTokens(origin, model_end, first_reader, config, model));
  RETURN_IF_ERROR(ReadTemplates(config, origin, first_reader, model));
  model.caveat = CaveatOf(config, model);
  model.files[kTokenizerConfigFile] = Dump(config, /*indent=*/2);
  if (model.tokenizer.size() > listed) WriteAddedTokens(listed, {}, model);
  return model;
}

absl::StatusOr<Files> ReadCompanions(ModelFiles& model, bool first_reader) {
  Files files;
  const auto read = [&](const char* name) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Path> path, model.Find(name));
    if (!path) return absl::OkStatus();
    ASSIGN_OR_RETURN(files[name], ReadUnlessLfsPointer(*path));
    return absl::OkStatus();
  };
  for (const char* name :
       {kTokenizerConfigFile, kSpecialTokens, kChatTemplateFile})
    RETURN_IF_ERROR(read(name));
  if (first_reader) return files;
  // Each file may cost a request to the hub, so only those that count are read.
  ASSIGN_OR_RETURN(
      const Json config,
      ParseIfPresent(files, kTokenizerConfigFile, model.reference()));
  if (!config.contains(kDecoderKey)) RETURN_IF_ERROR(read(kAddedTokens));
  if (files.contains(kChatTemplateFile)) {
    RETURN_IF_ERROR(read(kToolUseTemplateFile));
  } else if (Member(config, "chat_template").is_null()) {
    RETURN_IF_ERROR(read(kChatTemplateJsonFile));
  }
  return files;
}

}  // namespace

std::optional<std::string> TemplateNamed(const Json& templates,
                                         const std::string& name) {
  if (templates.is_string() && name == "default") return templates;
  if (Member(templates, name).is_string()) return templates.at(name);
  for (const Json& entry : templates) {
    const Json& jinja = Member(entry, "template");
    if (Member(entry, "name") == name && jinja.is_string()) return jinja;
  }
  return std::nullopt;
}

absl::StatusOr<ModelTokenizer> LoadTokenizer(
    ModelFiles& files, std::optional<int32_t> model_end_token,
    bool first_reader) {
  ASSIGN_OR_RETURN(const Path path, files.Require(kTokenizer));
  ASSIGN_OR_RETURN(Files contents, ReadCompanions(files, first_reader));
  ASSIGN_OR_RETURN(contents[kTokenizer], ReadUnlessLfsPointer(path));
  ASSIGN_OR_RETURN(
      ModelTokenizer result,
      Assemble(std::move(contents), path, model_end_token, first_reader));
  result.commit = files.commit();
  return result;
}

absl::StatusOr<ModelTokenizer> LoadTokenizer(const std::string& reference,
                                             const Notify& notify,
                                             const std::string& revision,
                                             bool first_reader) {
  if (reference == kBytesTokenizer) {
    return Assemble(BytesTokenizerFiles(), reference, std::nullopt,
                    first_reader);
  }
  const Path path = reference;
  if (path.extension() == ".json" && path.filename() != kTokenizer) {
    ASSIGN_OR_RETURN(const Path file, LocalFileFor(reference, notify));
    ASSIGN_OR_RETURN(const std::string text, ReadUnlessLfsPointer(file));
    return Assemble({{kTokenizer, text}}, reference, std::nullopt,
                    first_reader);
  }
  ASSIGN_OR_RETURN(
      const auto files,
      ModelFiles::Open(
          path.filename() == kTokenizer ? path.parent_path() : path, notify,
          revision));
  return LoadTokenizer(*files, std::nullopt, first_reader);
}

absl::StatusOr<std::vector<int32_t>> AddTokens(
    const std::vector<std::string>& texts, ModelTokenizer& model) {
  Tokenizer& tokenizer = model.tokenizer;
  const int32_t size = tokenizer.size();
  std::vector<AddedToken> tokens;
  std::vector<int32_t> promoted;
  for (const std::string& text : texts) {
    if (text.empty()) return BadSpec("a token is empty");
    if (tokenizer.FindAdded(text) != nullptr) continue;
    tokens.push_back({.content = text});
    const std::optional<int32_t> id = tokenizer.IdOfName(text);
    if (!id || *id >= size) continue;
    const std::string meaning = tokenizer.Decode({&*id, 1});
    if (!meaning.empty() && meaning != text) {
      return BadSpec("'", Printable(text), "' is how the vocabulary writes '",
                     Printable(meaning),
                     "', whose id Transformers would give it; leave it out");
    }
    promoted.push_back(*id);
  }
  if (!tokens.empty()) {
    RETURN_IF_ERROR(tokenizer.Add(tokens));
    WriteAddedTokens(size, promoted, model);
  }
  std::vector<int32_t> ids(texts.size());
  std::ranges::transform(texts, ids.begin(), [&](const std::string& text) {
    return tokenizer.FindAdded(text)->id;
  });
  return ids;
}

absl::StatusOr<ModelTokenizer> EarlierTokenizer(const ModelTokenizer& model,
                                                int32_t size,
                                                bool first_reader) {
  absl::StatusOr<ModelTokenizer> earlier =
      first_reader
          ? Assemble(model.files, kTokenizer, model.end_token, first_reader)
          : model;
  if (!earlier.ok() || size >= earlier->tokenizer.size()) return earlier;
  RETURN_IF_ERROR(earlier->tokenizer.Truncate(size));
  earlier->files["size"] = absl::StrCat(size);
  return earlier;
}

}  // namespace traind
