// Tests the errors of a spec that has several, their hints, and that a written
// spec reads back the same.

#include "common/base/errors.h"

#include "common/spec/foreign_keys.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"
#include "google/protobuf/util/message_differencer.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

constexpr char kMinimal[] =
    "model: {from: org/name}\ndata: {train: [{path: a.jsonl}]}\n";

class SpecErrorsTest : public FolderTest {
 protected:
  std::vector<std::string> Errors(
      const std::string& text, const std::vector<std::string>& overrides = {}) {
    return SplitErrors(LoadSpec(Write("job.yaml", text), overrides).status());
  }
};

TEST(ErrorsTest, NoTextCanPassForASecondError) {
  const std::vector<std::string> errors = {"a: x; also, b: y\nc", "", "d: z"};
  EXPECT_EQ(SplitErrors(JoinErrors(errors)), errors);
  EXPECT_THAT(SplitErrors(JoinErrors({errors[0]})), ElementsAre(errors[0]));
  EXPECT_THAT(SplitErrors(AnnotateEach(JoinErrors({"a", "b"}), "in c")),
              ElementsAre("in c: a", "in c: b"));
  EXPECT_EQ(SplitErrors(Annotate(JoinErrors(errors), "c")).size(), 1);
  EXPECT_EQ(JoinErrors({}), absl::OkStatus());
}

TEST_F(SpecErrorsTest, AllKindsComeAtOnceWithTheirPlaces) {
  EXPECT_THAT(
      Errors(absl::StrCat(kMinimal,
                          "bf16: true\n"
                          "trainer:\n"
                          "  batch_size: many\n"
                          "  max_grad_norm: -1\n"
                          "  optimizer: {eps: 7}\n"
                          "  objective: {type: dpo, beta: 0}\n"
                          "output: {upload: nowhere}\n"),
             {"checkpoint.keep=0", "nme=a", "seed"}),
      ElementsAre("--set seed: expected dotted.key=value",
                  HasSubstr("job.yaml:3: bf16: unknown key"),
                  HasSubstr("job.yaml:5: trainer.batch_size: expected"),
                  "--set nme: unknown key; did you mean 'name'?",
                  HasSubstr("job.yaml:9: output.upload: "),
                  "--set checkpoint.keep: must be above 0, not 0",
                  HasSubstr("job.yaml:6: trainer.max_grad_norm: must"),
                  HasSubstr("job.yaml:8: trainer.objective.beta: must"),
                  HasSubstr("job.yaml:7: trainer.optimizer.eps: must")));
}

TEST_F(SpecErrorsTest, OneMistakeGivesOneError) {
  for (const char* mistake :
       {"model={form: a/b}",
        "model=a/b",
        "model.from=[a]",
        "model={from: a/b, lroa: {}, quantize: nf4}",
        "model={from: a/b/c/.., revision: 'a b'}",
        "model.lora.r=0",
        "data=null",
        "data.train=a.jsonl",
        "data.train=[a.jsonl]",
        "data.train=[{pth: a}]",
        "data.train=[{}]",
        "data.train=[{path: a, weight: x}, {path: b, weight: 1}]",
        "data.train=[{path: a, weight: 1}, {path: b}, {path: c}]",
        "data.train.0.columns={promt: a, response: b}",
        "data={train: [{path: a}],on_bad_record: skp,max_skipped_fraction: 1}",
        "replay={fraction: atuo, max_forgetting: 1, from: old}",
        "replay={sorces: [{path: b}]}",
        "resources={ranks: 0, ranks_per_node: 2}",
        "trainer.learning_rate=-1",
        "trainer.optimizer={type: sgdd, momentum: 0.9}",
        "trainer.optimizer={type: adamw_torch, betas: [0.9, 0.99], eps: 1e-8}",
        "trainer.optimizer={tpye: sgd, momentum: 0.9}",
        "trainer.optimizer.betas=[0.9, x]",
        "trainer.optimizer.betas=0.9",
        "trainer.objective={type: dp0, beta: 0.1}",
        "trainer.schedule={type: wds, decay_fraction: 0.1}",
        "trainer.schedule={type: wsd, warmup_fraction: 2}",
        "output={upload: nowhere, upload_checkpoints: true}"}) {
    EXPECT_THAT(Errors(kMinimal, {mistake}), testing::SizeIs(1)) << mistake;
  }
  EXPECT_THAT(Errors("base_model: a/b\ndatasets: [{path: a}]"),
              testing::SizeIs(2));
  EXPECT_THAT(Errors("just words"), testing::SizeIs(1));
}

TEST_F(SpecErrorsTest, AMistakeHidesNoOtherBesideIt) {
  for (const char* mistakes :
       {"trainer={bf16: true, epochs: 1, train_steps: 1}",
        "trainer={num_train_epochs: 1, learning_rate: -1}",
        "trainer.optimizer={type: adamw_torch, weight_decay: -1}",
        "trainer.optimizer={type: lion, eps: 1, momentum: 0.5}",
        "data.train=[{path: a, train_on: x}, {path: b, train_on: y}]",
        "data.train=[{path: a, type: alpaca, offset: -1}]"}) {
    EXPECT_THAT(Errors(kMinimal, {mistakes}), testing::SizeIs(2)) << mistakes;
  }
}

TEST_F(SpecErrorsTest, TheListHasAnEnd) {
  std::string text = kMinimal;
  for (int i = 0; i < 5000; ++i) absl::StrAppend(&text, "key", i, ": 1\n");
  const std::vector<std::string> errors = Errors(text);
  EXPECT_EQ(errors.size(), kMostErrors + 1);
  EXPECT_EQ(errors.back(), "further errors are not shown");
}

TEST_F(SpecErrorsTest, HintsNameOurKeyOrSayThatThereIsNone) {
  const std::pair<const char*, const char*> cases[] = {
      {"num_train_epochs=3", "in traind it is trainer.epochs"},
      {"trainer.bf16=true", "in traind it is trainer.precision"},
      {"model.lora.lora_alpha=8", "in traind it is model.lora.alpha"},
      {"data.eval=[{path: b, field_messages: m}]",
       "in traind it is data.eval[0].columns.messages"},
      {"weight_decay=0.1", "did you mean 'trainer.optimizer.weight_decay'?"},
      {"data.seed=1", "in traind it is trainer.seed"},
      {"trainer.shuffle=true", "did you mean 'data.shuffle'?"},
      {"epochs=1", "did you mean 'trainer.epochs'?"},
      {"model.lora.use_dora=true",
       "not supported; an adapter is plain LoRA or rsLoRA"},
      {"trainer.precision=fp16", "not supported; use bf16_mixed"},
      {"trainer.optimizer=adamw_torch", "write it as `{type: adamw}`"},
      {"trainer.optimizer.type=adamw_torch", "in traind it is 'adamw'"},
      {"model.lora=true", "`{}` turns it on with its defaults"}};
  for (const auto& [assignment, hint] : cases)
    EXPECT_THAT(Errors(kMinimal, {assignment}), ElementsAre(EndsWith(hint)));
  EXPECT_THAT(Errors(kMinimal, {"trainer.objective.type=grpo"}),
              ElementsAre(Not(HasSubstr("did you mean"))));
}

TEST_F(SpecErrorsTest, EveryKeyThatAHintNamesExists) {
  for (const ForeignKey& row : ForeignKeys()) {
    if (row.kind != ForeignKey::kSame && row.kind != ForeignKey::kRenamed)
      continue;
    const std::string_view key =
        row.text.substr(0, row.text.find_first_of(" ,:"));
    EXPECT_EQ(ParseSpec("name: a", "", {absl::StrCat(key, "=null")}).status(),
              absl::OkStatus());
  }
}

TEST_F(SpecErrorsTest, AClashWithTheFileNamesTheWayToRemoveItsKey) {
  const char* cases[][3] = {
      {"trainer: {train_steps: 5}", "trainer.epochs=1", "trainer.train_steps"},
      {"trainer: {epochs: 5}", "trainer.train_tokens=1", "trainer.epochs"},
      {"", "model.config.model_type=gpt2", "model.from"},
      {"trainer: {optimizer: {eps: 1e-6}}", "trainer.optimizer.type=lion",
       "trainer.optimizer.eps"}};
  for (const auto& [file, assignment, stale] : cases) {
    const std::string text = absl::StrCat(kMinimal, file);
    const std::string removal = absl::StrCat(stale, "=null");
    EXPECT_THAT(Errors(text, {assignment}), ElementsAre(HasSubstr(removal)));
    EXPECT_THAT(Errors(text, {assignment, removal}), testing::IsEmpty());
  }
}

TEST(FormatSpecTest, EveryTextAndEveryEmptyValueReadsBack) {
  for (const char* text :
       {"", " ", "null", "~", "no", "1e3", "a: b #c", "- a", "'\"\\", "\ta\r\n",
        "{% if a %}\n  {{ b }}\n\n{% endif %}\n\n", "\n a", "---",
        "\u00a0\u2028\ufeff\U000e0001"}) {
    v1::JobSpec spec = Unwrap(ParseSpec(
        "model: {config: {}, lora: {}}\neval: {early_stopping: {}}", ""));
    v1::SourceSpec& source = *spec.mutable_data()->add_train();
    source.set_system(text);
    source.set_prompt(text);
    auto& variables = *source.mutable_chat_template_kwargs()->mutable_fields();
    variables[text].set_string_value(text);
    variables["list"].mutable_list_value();
    variables["object"].mutable_struct_value();
    variables["none"].set_null_value(google::protobuf::NULL_VALUE);
    variables["number"].set_number_value(0.1 + 0.2);
    const std::string yaml = FormatSpec(spec);
    EXPECT_TRUE(google::protobuf::util::MessageDifferencer::Equals(
        Unwrap(ParseSpec(yaml, "")), spec))
        << yaml;
  }
}

TEST(FormatSpecTest, TheKeysOfAnObjectAreSorted) {
  EXPECT_EQ(
      FormatSpec(Unwrap(ParseSpec(
          "model: {config: {e: 1, b: {z: 2, y: 3}, d: 4, a: 5, c: 6}}", ""))),
      "model:\n  config:\n    a: 5\n    b:\n      y: 3\n      z: 2\n    c: 6\n"
      "    d: 4\n    e: 1\n");
}

}  // namespace
}  // namespace traind
