#include "worker/tokenizer/tokenizer.h"

#include <algorithm>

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
  ASSERT_EQ(expected.size(), 12);
  for (const auto& [structure, cases] : expected.items()) {
    Tokenizer tokenizer = Load(TestData(structure)).tokenizer;
    for (const Json& one : cases) {
      EXPECT_EQ(Encode(tokenizer, one["text"]), one["ids"].get<Ids>())
          << structure << ": " << one["text"];
    }
  }
}

TEST(TokenizerTest, ASplitThatWouldMergeIsRefused) {
  Json file = Unwrap(ReadJsonObject(TestData("gemma")));
  file["normalizer"] = nullptr;
  EXPECT_THAT(Tokenizer::FromJson(file.dump(), "file").status(),
              FailsWith("MergedWithPrevious"));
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

using Texts = std::vector<std::string>;

// Returns the part of `text` that each of its tokens stands for.
Texts Parts(const Tokenizer& tokenizer, const std::string& text) {
  Ids ids = tokenizer.start_ids();
  std::vector<size_t> ends = {0};
  WordCache cache;
  EXPECT_EQ(tokenizer.EncodeWithOffsets(text, Tokenizer::After::kNothing, cache,
                                        ids, ends),
            absl::OkStatus());
  EXPECT_EQ(ids, Encode(tokenizer, text));
  EXPECT_EQ(ends.size() - 1, ids.size() - tokenizer.start_ids().size());
  EXPECT_TRUE(std::ranges::is_sorted(ends)) << text;
  EXPECT_TRUE(ends.size() == 1 || ends.back() == text.size()) << text;
  Texts parts;
  for (size_t i = 1; i < ends.size(); ++i)
    parts.push_back(text.substr(ends[i - 1], ends[i] - ends[i - 1]));
  return parts;
}

// Returns a tokenizer without merges, so that each symbol is a token.
Tokenizer Unmerged(const std::string& structure,
                   const std::vector<AddedToken>& added = {},
                   const std::string& patch = "{}") {
  Json file = Unwrap(ReadJsonObject(TestData(structure)));
  file["model"]["merges"] = Json::array();
  file.merge_patch(Json::parse(patch));
  Tokenizer tokenizer = Unwrap(Tokenizer::FromJson(file.dump(), "file"));
  EXPECT_EQ(tokenizer.Add(added), absl::OkStatus());
  return tokenizer;
}

TEST(TokenizerTest, OffsetsCutATextWhereItsTokensDo) {
  const Json expected = Unwrap(ReadJsonObject(TestData("expected")));
  for (const auto& [structure, cases] : expected.items()) {
    const Tokenizer tokenizer = Load(TestData(structure)).tokenizer;
    for (const Json& one : cases) Parts(tokenizer, one["text"]);
    // What this one removes goes to the token after it.
    if (structure == "removing") continue;
    const std::string text = "and the  other one is 12 in all";
    const Ids ids = Encode(tokenizer, text);
    const Texts parts = Parts(tokenizer, text);
    // The first token may have a prefix space.
    for (size_t i = 1; i < parts.size(); ++i) {
      const int32_t id = ids[i + tokenizer.start_ids().size()];
      if (tokenizer.IsAdded(id)) continue;
      EXPECT_EQ(parts[i], tokenizer.Decode({&id, 1})) << structure;
    }
  }
}

TEST(TokenizerTest, OffsetsSurviveEachChangeOfLength) {
  for (const char* structure : {"llama2", "mistral"}) {
    EXPECT_EQ(Parts(Unmerged(structure), "a \u0416t"),
              (Texts{"", "a", " ", "\xD0", "\x96", "t"}));
  }
  EXPECT_EQ(Parts(Unmerged("llama2"), "a<s>t a"),
            (Texts{"", "a", "<s>", "", "t", " ", "a"}));
  EXPECT_EQ(Parts(Unmerged("prefix_space"), "a<|im_end|>t"),
            (Texts{"", "a", "<|im_end|>", "", "t"}));
  // NFC shortens the first two, and lengthens the third.
  EXPECT_EQ(Parts(Unmerged("qwen"), "e\u0301a\u1100\u1161\u11A8t\u0344a"),
            (Texts{"", "e\u0301", "a", "", "", "\u1100\u1161\u11A8", "", "", "",
                   "", "t\u0344", "a"}));
  EXPECT_EQ(Parts(Unmerged("metaspace", {}, R"({"model": {"unk_token": "<unk>",
                                                "fuse_unk": true}})"),
                  "a\u0416\u0416t"),
            (Texts{"", "a", "\u0416\u0416", "t"}));
  EXPECT_EQ(Parts(Unmerged("gpt2", {}, R"({"model": {"vocab": {"q": null}}})"),
                  "aqta"),
            (Texts{"a", "qt", "a"}));
}

TEST(TokenizerTest, AddedTokensStripSpaceAndKeepToWords) {
  const Tokenizer tokenizer =
      Unmerged("gpt2", {{.content = "<l>", .lstrip = true},
                        {.content = "<r>", .rstrip = true},
                        {.content = "ab", .single_word = true}});
  EXPECT_EQ(Parts(tokenizer, "x \n\u3000<l> y <r>\t\u00A0z<r> <l>"),
            (Texts{"x", " \n\u3000<l>", " ", "y", " ", "<r>\t\u00A0", "z",
                   "<r> ", "<l>"}));
  EXPECT_EQ(Parts(tokenizer, "ab ab_ 1ab (ab)"),
            (Texts{"ab", " ", "a", "b", "_", " ", "1", "a", "b", " ", "(", "ab",
                   ")"}));
  EXPECT_EQ(Parts(tokenizer, "\u00E9ab").size(), 4);
}

TEST(TokenizerTest, ThousandsOfAddedTokensAreMatchedLongestFirst) {
  std::vector<AddedToken> added(20000);
  for (size_t i = 0; i < added.size(); ++i)
    added[i].content = absl::StrCat("<|reserved_special_token_", i);
  const Tokenizer tokenizer = Unmerged("gpt2", added);
  const std::string text =
      "<<|reserved_special_token_19999<|reserved_special_token_20000";
  EXPECT_EQ(Encode(tokenizer, text), (Ids{*tokenizer.Find("<"), 400 + 19999,
                                          400 + 2000, *tokenizer.Find("0")}));
  EXPECT_EQ(tokenizer.FirstAddedToken(text), added[19999].content);
  EXPECT_EQ(tokenizer.FirstAddedToken("<|reserved_special_token_"), "");
  EXPECT_TRUE(tokenizer.IsAdded(400));
  EXPECT_FALSE(tokenizer.IsAdded(399));
  EXPECT_FALSE(tokenizer.IsAdded(tokenizer.size()));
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
