#include "worker/tokenizer/model_tokenizer.h"

#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::Pair;

// The folder has a byte-level tokenizer of 400 tokens.
class ModelTokenizerTest : public FolderTest {
 protected:
  ModelTokenizerTest() {
    Write("tokenizer.json",
          Unwrap(ReadFile("worker/tokenizer/testdata/gpt2.json")));
  }

  absl::StatusOr<ModelTokenizer> Load(bool first_reader = false) const {
    return LoadTokenizer(folder(), nullptr, "", first_reader);
  }

  // Loads what an export of `model` would hold.
  ModelTokenizer Reload(const ModelTokenizer& model) const {
    for (const auto& [name, text] : model.files) Write("export/" + name, text);
    return Unwrap(LoadTokenizer(folder() / "export", nullptr));
  }

  static std::vector<int32_t> Encode(const ModelTokenizer& model,
                                     std::string_view text) {
    std::vector<int32_t> ids;
    WordCache cache;
    EXPECT_EQ(
        model.tokenizer.Encode(text, Tokenizer::After::kNothing, cache, ids),
        absl::OkStatus());
    return ids;
  }
};

TEST_F(ModelTokenizerTest, TheConfigAddsTokensAndChangesTheirOptions) {
  Write("tokenizer_config.json", R"({
    "added_tokens_decoder": {"1000": {"content": "<b>"},
                             "400": {"content": "<a>"},
                             "3": {"content": "<|im_end|>", "rstrip": true}},
    "additional_special_tokens": ["<extra>", "<a>"], "image_token": "<image>",
    "pad_token": {"__type": "AddedToken", "content": "<pad>", "lstrip": true},
    "eos_token": "<end>", "bos_token": null, "add_bos_token": false})");
  // Beside `added_tokens_decoder`, Transformers reads neither of these.
  Write("added_tokens.json", R"({"<old>": 400})");
  Write("special_tokens_map.json", R"({"unk_token": "<unk>"})");
  const ModelTokenizer loaded = Unwrap(Load());
  for (const ModelTokenizer& model : {loaded, Reload(loaded)}) {
    EXPECT_THAT(Encode(model, "<|im_end|> <a><b><end> <pad><image><extra>"),
                ElementsAre(3, 400, 401, 402, 403, 404, 405));
    EXPECT_EQ(model.tokenizer.size(), 406);
    EXPECT_EQ(model.end_token, 402);
    EXPECT_THAT(
        model.special_tokens,
        ElementsAre(Pair("eos_token", "<end>"), Pair("image_token", "<image>"),
                    Pair("pad_token", "<pad>")));
  }
  const ModelTokenizer first = Unwrap(Load(/*first_reader=*/true));
  EXPECT_EQ(first.tokenizer.size(), 400);
  EXPECT_EQ(first.end_token, 0);
  EXPECT_EQ(Encode(first, "<|im_end|> ").size(), 2);
}

TEST_F(ModelTokenizerTest, SoDoTheOlderFiles) {
  Write("tokenizer_config.json", R"({"eos_token": "<|endoftext|>",
                                     "tokenizer_class": "GPT2TokenizerFast"})");
  Write("added_tokens.json", R"({"<b>": 401, "<z>": 400})");
  Write("special_tokens_map.json", R"({"eos_token": {"content": "<|im_end|>"},
      "unk_token": null, "additional_special_tokens": ["<c>"]})");
  const ModelTokenizer model = Unwrap(Load());
  EXPECT_THAT(Encode(model, "<z><b><c>"), ElementsAre(400, 401, 402));
  EXPECT_THAT(model.special_tokens,
              ElementsAre(Pair("bos_token", "<|endoftext|>"),
                          Pair("eos_token", "<|im_end|>")));
  EXPECT_EQ(Unwrap(Load(/*first_reader=*/true)).end_token, 0);
  Write("added_tokens.json", R"({"<b>": "x"})");
  EXPECT_THAT(Load().status(), FailsWith("malformed"));
}

TEST_F(ModelTokenizerTest, AddedTokensReachTheFiles) {
  for (const char* config : {"{}", R"({"added_tokens_decoder": {}})"}) {
    Write("tokenizer_config.json", config);
    ModelTokenizer model = Unwrap(Load());
    const int32_t letter = *model.tokenizer.Find("h");
    EXPECT_THAT(
        Unwrap(AddTokens({"<|call|>", "<|im_end|>", "h", " the"}, model)),
        ElementsAre(400, 3, letter, 401));
    EXPECT_THAT(Encode(Reload(model), " the<|call|>"), ElementsAre(401, 400));
    EXPECT_TRUE(Reload(model).tokenizer.IsAdded(letter));
    EXPECT_THAT(AddTokens({"\u00E9"}, model).status(),
                FailsWith("how the vocabulary writes"));
  }
  ModelTokenizer bytes = Unwrap(LoadTokenizer("bytes", nullptr));
  EXPECT_THAT(Unwrap(AddTokens({"<a>"}, bytes)), ElementsAre(257));
  EXPECT_EQ(Encode(Reload(bytes), "<a><|endoftext|>").size(), 14);
}

TEST_F(ModelTokenizerTest, TemplatesComeFromWhereTransformersFindsThem) {
  const auto templates = [&](bool first_reader = false) {
    const ModelTokenizer model = Unwrap(Load(first_reader));
    return std::pair(model.chat_template, model.tool_use_template);
  };
  Write("chat_template.json", R"({"chat_template": "last"})");
  EXPECT_THAT(templates(), Pair("last", ""));
  EXPECT_THAT(templates(/*first_reader=*/true), Pair("", ""));
  Write("tokenizer_config.json", R"({"chat_template": [
      {"name": "tool_use", "template": "t"},
      {"name": "default", "template": "d"}]})");
  EXPECT_THAT(templates(), Pair("d", "t"));
  EXPECT_THAT(templates(/*first_reader=*/true), Pair("d", ""));
  Write("tokenizer_config.json", R"({"chat_template": {"tool_use": "t"}})");
  EXPECT_THAT(templates(), Pair(testing::HasSubstr("raise_exception"), "t"));
  Write(kChatTemplateFile, "file");
  EXPECT_THAT(templates(), Pair("file", ""));
  Write(kToolUseTemplateFile, "tools");
  EXPECT_EQ(Reload(Unwrap(Load())).tool_use_template, "tools");
}

TEST_F(ModelTokenizerTest, AConfigThatTransformersReadsOtherwiseGivesAWarning) {
  for (const auto& [file, legacy] :
       {std::pair("llama2.json", true), {"mistral.json", false}}) {
    Write("tokenizer.json",
          Unwrap(ReadFile(Path("worker/tokenizer/testdata") / file)));
    for (const bool given : {false, true}) {
      const Json config = {{"tokenizer_class", "LlamaTokenizer"},
                           {"eos_token", "</s>"},
                           {"legacy", given}};
      Write("tokenizer_config.json", config.dump());
      EXPECT_EQ(Unwrap(Load()).caveat.empty(), given == legacy) << file;
    }
  }
  Write("tokenizer_config.json",
        R"({"split_special_tokens": true, "eos_token": "</s>"})");
  EXPECT_THAT(Unwrap(Load()).caveat, testing::HasSubstr("spell out"));
}

TEST_F(ModelTokenizerTest, APointerOfGitLfsIsNamed) {
  for (const char* name :
       {"chat_template.json", "added_tokens.json", "chat_template.jinja",
        "tokenizer_config.json", "tokenizer.json"}) {
    const Path path =
        Write(name, "version https://git-lfs.github.com/spec/v1\nsize 9\n");
    EXPECT_THAT(Load().status(),
                FailsWith(absl::StrCat(name, " is a Git LFS pointer")));
    std::filesystem::remove(path);
  }
}

}  // namespace
}  // namespace traind
