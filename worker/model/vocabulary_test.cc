#include "worker/model/vocabulary.h"

#include "common/spec/yaml.h"
#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kEmbedding[] = "model.embed_tokens.weight";
constexpr char kHead[] = "lm_head.weight";

// The folder `base` has a tied model with a row for each of the 257 tokens of
// `bytes`. Its tensors are stubs, as nothing here loads them.
class VocabularyTest : public FolderTest {
 protected:
  VocabularyTest() { WriteConfig(257, /*tied=*/true); }

  void WriteConfig(int rows, bool tied) {
    Write("base/config.json", Json{{"model_type", "llama"},
                                   {"num_hidden_layers", 1},
                                   {"vocab_size", rows},
                                   {"tie_word_embeddings", tied}}
                                  .dump());
  }

  // Maps each tensor's name to its four bytes.
  Path WriteTensors(const std::string& file,
                    const std::map<std::string, std::string>& tensors) {
    std::vector<TensorEntry> entries;
    std::string data;
    for (const auto& [name, bytes] : tensors) {
      entries.push_back({name, "F32", {1}, bytes.size()});
      data += bytes;
    }
    return Write(file, SafetensorsHeader(entries) + data);
  }

  void WriteAdapter(const std::string& indices) {
    Write("adapter/adapter_config.json",
          Json{{"peft_type", "LORA"},
               {"base_model_name_or_path", folder() / "base"},
               {"trainable_token_indices", Json::parse(indices)}}
              .dump());
    WriteTensors("adapter/adapter_model.safetensors",
                 {{"module.base_model.model.model.layers.0._orig_mod.mlp."
                   "up_proj.lora_A.weight",
                   "aaaa"}});
  }

  absl::StatusOr<ModelSource> Open(const std::string& from,
                                   const std::string& keys = "") const {
    v1::ModelSpec spec =
        Unwrap(ParseSpec("model: {" + keys + "}", "test")).model();
    spec.set_from(folder() / from);
    spec.set_tokenizer("bytes");
    return OpenModel(spec, nullptr);
  }

  static Json Config(const TextFiles& files, const char* name = "config.json") {
    return Json::parse(files.at(name));
  }

  const std::string lora_ = "lora: {r: 8, alpha: 8, target_modules: [up_proj]";
};

TEST_F(VocabularyTest, AddedTokensTakeSpareRowsOrGrowTheTables) {
  const std::string keys = "add_tokens: [<a>, <b>], " + lora_ + "}";
  const ModelSource grown = Unwrap(Open("base", keys));
  EXPECT_EQ(grown.architecture.vocab_size, 259);
  EXPECT_EQ(grown.stored_vocab_size, 257);
  EXPECT_EQ(Config(grown.export_files)["vocab_size"], 259);
  EXPECT_THAT(grown.export_files.at("tokenizer.json"), HasSubstr("<b>"));
  EXPECT_EQ(Config(grown.AdapterCompanions(),
                   "adapter_config.json")["trainable_token_indices"],
            Json({257, 258}));

  WriteConfig(300, /*tied=*/false);
  const ModelSource spare = Unwrap(Open("base", keys));
  EXPECT_EQ(spare.architecture.vocab_size, 300);
  EXPECT_EQ(Config(spare.AdapterCompanions(),
                   "adapter_config.json")["trainable_token_indices"],
            Json({{"embed_tokens", {257, 258}}, {"lm_head", {257, 258}}}));
  EXPECT_THAT(
      Open("base", lora_ + ", trainable_token_indices: [300]}").status(),
      FailsWith("trainable_token_indices: has 300"));
}

TEST_F(VocabularyTest, AnAdapterKeepsItsRowsFirst) {
  WriteConfig(257, /*tied=*/false);
  WriteAdapter("[257, 9]");
  const ModelSource model =
      Unwrap(Open("adapter", lora_ + ", trainable_token_indices: [9, 5]}"));
  EXPECT_EQ(model.architecture.vocab_size, 258);
  EXPECT_THAT(model.architecture.lora.embedding_rows, ElementsAre(257, 9, 5));
  EXPECT_THAT(model.architecture.lora.head_rows, ElementsAre(5, 9));

  WriteConfig(257, /*tied=*/true);
  const std::pair<const char*, const char*> faults[] = {
      {"[1, 1]", "each once"},
      {"[-1]", "each once"},
      {"[258]", "vocab_size is 257"},
      {R"({"wpe": [1]})", "for wpe"},
      {R"({"embed_tokens": [1], "lm_head": [2]})", "which are tied"}};
  for (const auto& [indices, message] : faults) {
    WriteAdapter(indices);
    EXPECT_THAT(Open("adapter").status(), FailsWith(message));
  }
}

TEST_F(VocabularyTest, AStoredHeadThatDiffersIsUntied) {
  WriteTensors("base/model.safetensors",
               {{kEmbedding, "aaaa"}, {kHead, "aaaa"}});
  ModelSource tied = Unwrap(Open("base"));
  EXPECT_TRUE(tied.architecture.tied_head);
  EXPECT_THAT(tied.notices, IsEmpty());

  WriteTensors("base/model.safetensors",
               {{kEmbedding, "aaaa"}, {kHead, "bbbb"}});
  const ModelSource untied = Unwrap(Open("base"));
  EXPECT_FALSE(untied.architecture.tied_head);
  EXPECT_THAT(untied.notices, ElementsAre(HasSubstr("tie_word_embeddings")));
  Write("checkpoint/config.json", untied.export_files.at("config.json"));
  ASSERT_OK(UntieAsInCheckpoint(folder() / "checkpoint", tied));
  EXPECT_FALSE(tied.architecture.tied_head);
}

TEST_F(VocabularyTest, WrappersLeaveNoTraceInTheTensorsNames) {
  for (const char* name :
       {"module.model.embed_tokens.weight",
        "_orig_mod.module.model._orig_mod.embed_tokens.weight",
        "_fsdp_wrapped_module.model.embed_tokens._checkpoint_wrapped_module."
        "weight"}) {
    EXPECT_TRUE(Unwrap(ReadSafetensors(WriteTensors("a", {{name, "aaaa"}})))
                    .contains(kEmbedding));
  }
  EXPECT_THAT(
      ReadSafetensors(WriteTensors("a", {{"x", "aaaa"}, {"module.x", "bbbb"}}))
          .status(),
      FailsWith("under two names"));
}

TEST_F(VocabularyTest, APointerOfGitLfsIsNamed) {
  WriteAdapter("null");
  Write("base/model.safetensors.index.json",
        R"({"weight_map": {"x": "part"}})");
  // Each file is read before those that precede it here.
  for (const char* name :
       {"base/part", "base/model.safetensors.index.json",
        "base/model.safetensors", "base/generation_config.json",
        "base/config.json", "adapter/adapter_model.safetensors",
        "adapter/adapter_config.json"}) {
    Write(name, "version https://git-lfs.github.com/spec/v1\nsize 9\n");
    absl::StatusOr<ModelSource> model = Open("adapter");
    EXPECT_THAT(model.ok() ? model->FetchWeights() : model.status(),
                FailsWith(absl::StrCat(name, " is a Git LFS pointer")));
  }
}

}  // namespace
}  // namespace traind
