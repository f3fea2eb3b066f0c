#include "worker/hub/json_file.h"
#include "worker/job/notices.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The folder `base` has a model without a chat template or a generation config.
// Its end token is 256, and ChatML's two tokens follow that.
class TrainedTokensTest : public JobTest {
 protected:
  TrainedTokensTest() {
    ModelTokenizer tokenizer = Unwrap(LoadTokenizer("bytes", nullptr));
    Unwrap(AddTokens({"<|im_start|>", "<|im_end|>"}, tokenizer));
    for (const auto& [name, text] : tokenizer.files)
      Write("base/" + name, text);
    Write("base/config.json",
          R"({"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 259,
              "bos_token_id": 7, "eos_token_id": 256})");
  }

  static const std::vector<int32_t>& RowsOf(const Job& job) {
    return job.model.architecture.lora.head_rows;
  }

  const std::string lora_ = "model={from: base, lora: {}}";
  const std::string chatml_ = "data.train.0.template=chatml";
};

TEST_F(TrainedTokensTest, OnlyANewTemplatesOwnTokensGetRows) {
  EXPECT_THAT(RowsOf(*Load({lora_})), IsEmpty());
  const auto job = Load({lora_, chatml_});
  EXPECT_THAT(RowsOf(*job), Contains(258));
  EXPECT_THAT(job->spec.model().lora().trainable_token_indices(),
              Contains(258));
  EXPECT_THAT(Notices(*job), Contains(HasSubstr("<|im_end|>")));
  EXPECT_THAT(
      RowsOf(*Load({lora_, chatml_, "model.lora.trainable_token_indices=[5]"})),
      ElementsAre(5));

  Write("base/chat_template.jinja",
        job->model.export_files.at(kChatTemplateFile));
  EXPECT_THAT(RowsOf(*Load({lora_})), IsEmpty());
  EXPECT_THAT(RowsOf(*Load({lora_, "model.tokenizer=base"})), Contains(258));
}

TEST_F(TrainedTokensTest, AResumedJobHasTheRowsOfItsCheckpoint) {
  for (const std::vector<int32_t>& rows : {std::vector<int32_t>{}, {5}}) {
    v1::Manifest checkpoint;
    checkpoint.mutable_spec()
        ->mutable_model()
        ->mutable_lora()
        ->mutable_trainable_token_indices()
        ->Assign(rows.begin(), rows.end());
    Load({lora_, chatml_})->dataset.Record(*checkpoint.mutable_stream());
    const auto job = Unwrap(OpenJob(Spec({lora_, chatml_}), nullptr));
    ASSERT_OK(LoadJobData(*job, nullptr, &checkpoint));
    EXPECT_EQ(RowsOf(*job), rows);
  }
}

TEST_F(TrainedTokensTest, TheGenerationConfigListsWhatWasTrained) {
  const auto config = [&](const std::string& data) {
    return Json::parse(Load({lora_, data})
                           ->model.AdapterCompanions()
                           .at(kGenerationConfigFile));
  };
  EXPECT_EQ(config(chatml_),
            Json({{"bos_token_id", 7}, {"eos_token_id", {256, 258}}}));
  Write("base/tokenizer_config.json", R"({"eos_token": "<|im_start|>"})");
  Write("text.txt", "some text");
  EXPECT_EQ(config("data.train=[{path: text.txt}]")["eos_token_id"],
            Json({256, 257}));
}

TEST_F(TrainedTokensTest, AReplacedTemplateTakesItsNamedOnesAlong) {
  Write("base/chat_template.jinja",
        Load({lora_, chatml_})->model.export_files.at(kChatTemplateFile));
  Write(absl::StrCat("base/", kToolUseTemplateFile), "tools");
  EXPECT_TRUE(Load({lora_})->model.export_files.contains(kToolUseTemplateFile));
  EXPECT_FALSE(Load({lora_, "data.train.0.template=plain"})
                   ->model.export_files.contains(kToolUseTemplateFile));
}

}  // namespace
}  // namespace traind
