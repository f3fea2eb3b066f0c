#include "common/spec/spec.h"

#include "common/base/proto_json.h"
#include "common/spec/changes.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

constexpr char kMinimal[] =
    "model: {from: org/name}\ndata: {train: [{path: a.jsonl}]}\n";

class SpecTest : public FolderTest {
 protected:
  absl::StatusOr<v1::JobSpec> Load(
      const std::string& text, const std::vector<std::string>& overrides = {}) {
    return LoadSpec(Write("job.yaml", text), overrides);
  }
};

TEST_F(SpecTest, FillsInTheDefaults) {
  const v1::JobSpec spec = Unwrap(Load(kMinimal));
  EXPECT_EQ(spec.name(), "job");
  EXPECT_EQ(spec.model().from(), "org/name");
  EXPECT_EQ(spec.data().train(0).path(), folder() / "a.jsonl");
  EXPECT_EQ(spec.data().train(0).name(), "a");
  EXPECT_EQ(spec.trainer().optimizer().type(), "adamw_8bit");
  EXPECT_EQ(spec.trainer().schedule().type(), "cosine");
  EXPECT_FALSE(spec.has_replay());
}

TEST_F(SpecTest, LoraHasItsOwnDefaults) {
  const v1::JobSpec spec = Unwrap(Load(kMinimal, {"model.lora={r: 4}"}));
  EXPECT_EQ(spec.model().lora().alpha(), 8);
  EXPECT_THAT(spec.model().lora().target_modules(),
              testing::ElementsAre("all-linear"));
  EXPECT_EQ(Unwrap(Load(kMinimal, {"model.lora={}"})).model().lora().r(), 16);
}

TEST_F(SpecTest, AnObjectiveGetsOnlyItsOwnKeysAndNoDropout) {
  const v1::JobSpec spec =
      Unwrap(Load(kMinimal, {"trainer.objective.type=kto"}));
  EXPECT_EQ(spec.trainer().objective().beta(), 0.1);
  EXPECT_EQ(spec.trainer().objective().loss_type(), "kto");
  EXPECT_FALSE(spec.trainer().objective().has_simpo_gamma());
  EXPECT_TRUE(spec.model().has_dropout());
  EXPECT_FALSE(
      Unwrap(Load(kMinimal, {"trainer.objective={}"})).model().has_dropout());
  EXPECT_EQ(Unwrap(Load(kMinimal, {"replay.generate={}"})).replay().loss(),
            "kl");
}

TEST_F(SpecTest, BadKeysOfObjectivesAndOfGeneratedReplayAreNamed) {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"trainer.objective.type=dp0"}, "did you mean 'dpo'"},
      {{"trainer.objective.beta=0.1"}, "objective.beta: does not apply to sft"},
      {{"trainer.objective={type: dpo, teacher: a/b}"},
       "teacher: does not apply"},
      {{"trainer.objective={type: dpo, beta: 0}"}, "beta: must be above 0"},
      {{"trainer.objective={type: dpo, label_smoothing: 0.1}"},
       "loss_type: robust"},
      {{"trainer.objective={type: dpo, loss_type: ipo}"}, "set `type: ipo`"},
      {{"trainer.objective={type: simpo, label_smoothing: 0.5}"}, "below 0.5"},
      {{"trainer.objective={type: distill}"}, "teacher: is required"},
      {{"trainer.objective={type: distill, teacher: a/b, alpha: 2}"},
       "alpha: must"},
      {{"data.train.0.columns={chosen: a, rejected: b}"}, "type to dpo"},
      {{"trainer.objective.type=dpo", "data.train.0.columns={chosen: a}"},
       "a pair needs"},
      {{"trainer.objective.type=dpo", "data.train.0.columns={label: a}"},
       "type: kto"},
      {{"trainer.objective.type=dpo", "data.train.0.train_on=all"},
       "train_on: suits"},
      {{"replay={generate: {samples: 0}}"}, "generate.samples: must"},
      {{"replay={generate: {temperature: 0}}"}, "all samples are the same"},
      {{"replay={generate: {}, loss: js}"}, "replay.loss: unknown"},
      {{"replay={generate: {}, sources: [{path: b, weight: 1}]}"}, "weights"},
      {{"replay.generate={}", "data.train.0.name=generated"}, "another name"}};
  for (const auto& [overrides, message] : cases)
    EXPECT_THAT(Load(kMinimal, overrides).status(), FailsWith(message));
}

TEST_F(SpecTest, ListsOfTextAreReadAndWritten) {
  const v1::JobSpec spec = Unwrap(
      Load(kMinimal,
           {"model.lora.target_modules=q_proj",
            "data.train.0.columns={messages: m, ignore: [system, tools]}"}));
  EXPECT_THAT(spec.model().lora().target_modules(),
              testing::ElementsAre("q_proj"));
  EXPECT_THAT(spec.data().train(0).columns().ignore(),
              testing::ElementsAre("system", "tools"));
  EXPECT_EQ(ToJson(Unwrap(Load(FormatSpec(spec)))), ToJson(spec));
}

TEST_F(SpecTest, BadModelOptionsNameTheirKey) {
  const std::pair<const char*, const char*> cases[] = {
      {"model.lora.r=0", "model.lora.r"},
      {"model.lora.trainable_token_indices=[-1]",
       "model.lora.trainable_token_indices"},
      {"model.add_tokens=['']", "model.add_tokens"},
      {"model.lora.dropout=1", "model.lora.dropout"},
      {"model={config: {model_type: gpt2}, lora: {}}",
       "model.lora: needs model.from"},
      {"model.revision=../a", "model.revision: expected"},
      {"model={from: /a, revision: b}", "model.revision: applies only"},
      {"model.tokenizer_revision=a", "model.tokenizer_revision"},
      {"output.dtype=int8", "output.dtype"},
      {"output.max_shard_size=large", "output.max_shard_size"}};
  for (const auto& [assignment, message] : cases)
    EXPECT_THAT(Load(kMinimal, {assignment}).status(), FailsWith(message));
}

TEST_F(SpecTest, AFolderWinsOverAHubId) {
  Write("org/name/config.json", "{}");
  EXPECT_EQ(Unwrap(Load(kMinimal)).model().from(), folder() / "org/name");
}

TEST_F(SpecTest, TheKeyDecidesWhatAReferenceCanName) {
  std::set<std::string> server_keys;
  v1::JobSpec spec = Unwrap(LoadSpec(
      Write("job.yaml", kMinimal),
      {"model={from: 'job:a', tokenizer: bytes}", "replay.from=server:/old",
       "data.train=[{path: 'job:b'}, {path: 'unlisted://c/d'}]"},
      &server_keys));
  EXPECT_EQ(spec.model().from(), "job:a");
  EXPECT_EQ(spec.model().tokenizer(), "bytes");
  EXPECT_EQ(spec.replay().from(), "/old");
  EXPECT_EQ(spec.data().train(0).path(), folder() / "job:b");
  EXPECT_EQ(spec.data().train(1).path(), folder() / "unlisted:/c/d");
  EXPECT_THAT(server_keys, testing::ElementsAre("replay.from"));
  EXPECT_THAT(JobsNamedIn(spec), testing::ElementsAre(testing::Field(
                                     &SpecPath::key, "model.from")));
  EXPECT_EQ(PathsOf(spec).size(), 3);
}

// A spec that comes through the API has not been through LoadSpec.
TEST_F(SpecTest, AReferenceThatNoWorkerCouldReadIsRefused) {
  const v1::JobSpec valid = Unwrap(Load(kMinimal));
  for (const char* reference : {"a/b/c", "server:/a", "unlisted://a"}) {
    v1::JobSpec model = valid, data = valid, replay = valid;
    model.mutable_model()->set_from(reference);
    EXPECT_THAT(CompleteSpec(model), FailsWith("model.from: must be a hub id"));
    data.mutable_data()->mutable_train(0)->set_path(reference);
    EXPECT_THAT(CompleteSpec(data), FailsWith("[0].path: must be absolute"));
    replay.mutable_replay()->set_from(reference);
    EXPECT_THAT(CompleteSpec(replay), FailsWith("replay.from: must be an"));
  }
}

TEST_F(SpecTest, OverridesReachEveryKindOfKey) {
  const v1::JobSpec spec = Unwrap(
      Load(kMinimal,
           {"data.train.0.path=server:/b.txt", "data.train[1].path=b.txt",
            "trainer.train_tokens=1e6", "trainer.optimizer.betas=[0.5, 0.6]",
            "data.shuffle=false", "data.packing_ratio=2.5"}));
  EXPECT_EQ(spec.data().train(0).path(), "/b.txt");
  EXPECT_EQ(spec.data().train(1).name(), "b-2");
  EXPECT_EQ(spec.trainer().train_tokens(), 1000000);
  EXPECT_EQ(spec.trainer().optimizer().betas(1), 0.6);
  EXPECT_FALSE(spec.data().shuffle());
  EXPECT_EQ(spec.data().packing_ratio().number_value(), 2.5);
}

TEST_F(SpecTest, AWrittenSpecReadsBackTheSame) {
  const v1::JobSpec spec = Unwrap(Load(
      kMinimal, {"name='true'", "model={config: {a: [1, '2', null, {b: ''}]}}",
                 "replay.sources=[{path: 'x: #y.txt'}]"}));
  EXPECT_EQ(ToJson(Unwrap(Load(FormatSpec(spec)))), ToJson(spec));
  EXPECT_EQ(ToJson(Unwrap(Load(ToJson(spec)))), ToJson(spec));
}

TEST_F(SpecTest, AnEncodingIsWrittenOnlyIfItIsSet) {
  const v1::JobSpec plain = Unwrap(Load(kMinimal));
  EXPECT_THAT(FormatSpec(plain) + ToJson(plain),
              testing::Not(testing::HasSubstr("encoding")));
  const v1::JobSpec named =
      Unwrap(Load(kMinimal, {"data.train.0.encoding=cp1250"}));
  EXPECT_EQ(Unwrap(Load(FormatSpec(named))).data().train(0).encoding(),
            "cp1250");
}

TEST_F(SpecTest, AnEncodingMustBeANameThatIconvKnows) {
  const auto load = [&](const std::string& name) {
    return Load(kMinimal, {"data.train.0.encoding='" + name + "'"}).status();
  };
  for (const char* name : {"utf-8", "utf-16", "latin1", "cp1250", "shift_jis",
                           "Windows-1252", "UTF-16LE", "GB18030"})
    EXPECT_EQ(load(name), absl::OkStatus());
  for (const std::string name : {"klingon", "", "utf-8//IGNORE"}) {
    EXPECT_THAT(load(name), FailsWith("data.train[0].encoding: unknown "
                                      "encoding '" +
                                      name + "'"));
  }
}

TEST_F(SpecTest, AnotherEncodingIsAChangeOfTraining) {
  const v1::JobSpec plain = Unwrap(Load(kMinimal));
  const v1::JobSpec polish =
      Unwrap(Load(kMinimal, {"data.train.0.encoding=cp1250"}));
  const v1::JobSpec russian =
      Unwrap(Load(kMinimal, {"data.train.0.encoding=cp1251"}));
  const auto is_the_key = testing::ElementsAre("data.train[0].encoding");
  EXPECT_THAT(TrainingChanges(plain, polish), is_the_key);
  EXPECT_THAT(TrainingChanges(polish, plain), is_the_key);
  EXPECT_THAT(TrainingChanges(polish, russian), is_the_key);
  EXPECT_THAT(TrainingChanges(polish, polish), testing::IsEmpty());
}

TEST_F(SpecTest, FaultsInTheFileGiveTheLineAndTheKey) {
  const std::pair<std::string, std::string> cases[] = {
      {"trainer:\n  learning_rat: 1",
       "job.yaml:4: trainer.learning_rat: unknown key; did you mean "
       "'learning_rate'?"},
      {"trainer: {batch_size: 2.5}",
       ":3: trainer.batch_size: expected a whole number"},
      {"trainer: {learning_rate: .nan}",
       "trainer.learning_rate: expected a number"},
      {"replay: {sources: a.txt}", "replay.sources: expected a list"},
      {"model: {from: other}", ":3: model: the key is given twice"},
      {"trainer: {epochs: [1}", "job.yaml:3: "},
      {"trainer:\n\tepochs: 1", "not tabs"},
      {"```", "Markdown fence"},
      {"trainer:\r  epoch: 1\r", ":4: trainer.epoch: unknown key"},
      {"---\nname: second", "expected one YAML document"},
      {"replay: &loop {fraction: *loop}", "nested too deeply"},
  };
  for (const auto& [text, message] : cases) {
    const absl::Status status = Load(kMinimal + text).status();
    EXPECT_THAT(status, FailsWith(message));
    EXPECT_EQ(ExitCodeFor(status), kExitBadUsage);
  }
}

TEST_F(SpecTest, BadValuesNameTheirKey) {
  const std::pair<std::string, std::string> cases[] = {
      {"trainer.optimizer.type=adamw8bit",
       "trainer.optimizer.type: unknown value 'adamw8bit'; did you mean "
       "'adamw_8bit'?"},
      {"trainer.optimizer={type: lion, eps: 1}",
       "trainer.optimizer.eps: does not apply to lion"},
      {"trainer.optimizer.betas=[0.9, 0.7]", "betas: with 8-bit state"},
      {"trainer.optimizer.betas=[0.9]", "betas: expected two numbers"},
      {"trainer.optimizer={type: sgd, nesterov: true}",
       "nesterov: needs a momentum"},
      {"trainer.optimizer={type: sgd, dampening: 0.1}",
       "dampening: needs a momentum"},
      {"trainer.optimizer={type: lars, momentum: 0}",
       "momentum: must be above 0"},
      {"trainer.optimizer.percentile_clipping=101",
       "percentile_clipping: must be"},
      {"trainer.optimizer.type=paged_sgd", "type: unknown value"},
      {"trainer.paging.resident_limit=1GiB",
       "resident_limit: applies only to the paged_"},
      {"trainer={optimizer: {type: paged_lion}, paging: {resident_limit: 64}}",
       "resident_limit: expected a size"},
      {"trainer.precision=fp16", "trainer.precision: unknown value"},
      {"trainer.epoch=1", "--set trainer.epoch: unknown key"},
      {"data.packing_ratio=0.5", "data.packing_ratio: must be from 1"},
      {"data.packing_ratio=tight", "data.packing_ratio: expected auto"},
      {"data.train=[]", "data.train: needs at least one"},
      {"data.train.path=x", "data.train is a list"},
      {"data.train[1]={path: b, weight: 2}",
       "data.train[1].weight: give a weight"},
      {"data.train[0].columns.prompt=q", "data.train[0].columns: needs"},
      {"data.train[0].columns={text: t, input_ids: i}",
       "data.train[0].columns: needs"},
      {"data.train[0].columns={text: t, labels: l}",
       "data.train[0].columns.labels: needs"},
      {"data.max_skipped_fraction=0.5",
       "applies only to `on_bad_record: skip`"},
      {"replay.fraction=1", "replay.fraction: must be"},
      {"replay.fraction=0.1", "replay.sources: needs"},
      {"model.config.model_type=llama", "model: needs exactly one"},
      {"trainer.batch_size=0", "trainer.batch_size: must be from 1"},
      {"trainer={epochs: 1, train_steps: 1}", "trainer: takes only one of"},
      {"seed", "expected dotted.key=value"},
  };
  for (const auto& [assignment, message] : cases) {
    EXPECT_THAT(Load(kMinimal, {assignment}).status(), FailsWith(message));
  }
}

}  // namespace
}  // namespace traind
