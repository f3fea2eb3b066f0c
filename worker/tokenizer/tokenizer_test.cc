#include "worker/tokenizer/tokenizer.h"

#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {
namespace {

using Ids = std::vector<int32_t>;

Path TestData(const std::string& name) {
  return std::filesystem::absolute("worker/tokenizer/testdata/" + name +
                                   ".json");
}

ModelTokenizer Load(const std::string& reference) {
  return Unwrap(LoadTokenizer(reference, [](const std::string&) {}));
}

Ids Encode(const Tokenizer& tokenizer, const std::string& text) {
  Ids ids = tokenizer.start_ids();
  WordCache cache;
  EXPECT_EQ(tokenizer.Encode(text, Tokenizer::After::kNothing, cache, ids),
            absl::OkStatus());
  return ids;
}

TEST(TokenizerTest, GivesTheIdsOfHuggingFace) {
  const Json expected = Unwrap(ReadJsonObject(TestData("expected")));
  ASSERT_EQ(expected.size(), 9);
  for (const auto& [structure, cases] : expected.items()) {
    Tokenizer tokenizer = Load(TestData(structure)).tokenizer;
    for (const Json& one : cases) {
      EXPECT_EQ(Encode(tokenizer, one["text"]), one["ids"].get<Ids>())
          << structure << ": " << one["text"];
    }
  }
}

TEST(TokenizerTest, ATextInPiecesGivesTheIdsOfTheWhole) {
  const Json expected = Unwrap(ReadJsonObject(TestData("expected")));
  for (const auto& [structure, cases] : expected.items()) {
    const Tokenizer tokenizer = Load(TestData(structure)).tokenizer;
    Ids ids = Encode(tokenizer, "The first");
    WordCache cache;
    ASSERT_OK(
        tokenizer.Encode(" and the next", Tokenizer::After::kText, cache, ids));
    EXPECT_EQ(ids, Encode(tokenizer, "The first and the next")) << structure;
  }
}

TEST(TokenizerTest, MetaspacesAndFallbackBytesDecode) {
  const Tokenizer tokenizer = Load(TestData("llama2")).tokenizer;
  EXPECT_EQ(tokenizer.Decode(Encode(tokenizer, "a \u0416\n")),
            "<s> a \u0416\n");
}

TEST(TokenizerTest, CountsABookAsGpt2Does) {
  const Path book = PublicData("text_en_austen.txt");
  if (book.empty()) GTEST_SKIP() << "TRAIND_TEST_DATA is absent";
  ModelTokenizer gpt2 = Load(PublicData("gpt2_tokenizer"));
  const std::string text = Unwrap(ReadFile(book));
  const Ids ids = Encode(gpt2.tokenizer, text);
  EXPECT_EQ(ids.size(), 160921);
  EXPECT_TRUE(gpt2.tokenizer.Decode(ids) == text);
  EXPECT_EQ(gpt2.end_token, 50256);
}

TEST(TokenizerTest, BytesAreTheirOwnIds) {
  ModelTokenizer bytes = Load("bytes");
  EXPECT_EQ(Encode(bytes.tokenizer, "a é\n"), (Ids{97, 32, 0xC3, 0xA9, 10}));
  EXPECT_EQ(Encode(bytes.tokenizer, "<|endoftext|>").size(), 13);
  EXPECT_EQ(bytes.end_token, 256);
  EXPECT_EQ(bytes.tokenizer.size(), 257);
}

TEST(TokenizerTest, RefusesByNameWhatItDoesNotImplement) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"pre_tokenizer": null, "model": {"byte_fallback": true}})",
       "byte_fallback"},
      {R"({"model": {"merges": ["no such"]}})", "no such"},
      {R"({"model": {"vocab": {"a": -1}, "merges": []}})", "out of range"},
      {R"({"model": {"vocab": {"a": 3e10}, "merges": []}})", "out of range"},
      {R"({"model": {"vocab": {"a": 4294967297}, "merges": []}})",
       "out of range"},
      {R"({"added_tokens": [{"content": "x", "id": 1.5}]})", "out of range"},
      {R"({"model": {"vocab": {"a": "b"}}})", "not a tokenizer.json"},
  };
  for (const auto& [patch, message] : cases) {
    Json file = Unwrap(ReadJsonObject(TestData("gpt2")));
    file.merge_patch(Json::parse(patch));
    EXPECT_THAT(Tokenizer::FromJson(file.dump(), "file").status(),
                FailsWith(message));
  }
}

}  // namespace
}  // namespace traind
