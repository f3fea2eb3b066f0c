#include "common/spec/resolved_spec.h"
#include "common/base/proto_json.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

ResolvedSpec Resolve(const std::vector<std::string>& overrides = {},
                     int gpus = 0) {
  v1::JobSpec spec = Unwrap(ParseSpec(
      "{name: job, model: {from: org/name}, data: {train: [{path: /a.jsonl}]}}",
      "test", overrides));
  EXPECT_EQ(CompleteSpec(spec), absl::OkStatus());
  return Unwrap(ResolvedSpec::ForMachine(spec, gpus));
}

TEST(ResolvedSpecTest, ResourcesFollowTheMachine) {
  const ResolvedSpec on_gpus = Resolve({}, /*gpus=*/4), on_cpu = Resolve();
  EXPECT_EQ(ToJson(on_gpus.proto().resources()),
            R"({"ranks":4,"device":"cuda"})");
  EXPECT_EQ(ToJson(on_cpu.proto().resources()),
            R"({"ranks":1,"device":"cpu"})");
  EXPECT_EQ(on_gpus.device(), DeviceType::kCuda);
  EXPECT_EQ(on_gpus.precision(), Precision::kBf16Mixed);
  EXPECT_EQ(on_cpu.precision(), Precision::kFp32);
  EXPECT_TRUE(on_gpus.trainer().shard_optimizer());
  EXPECT_FALSE(on_cpu.trainer().shard_optimizer());
  EXPECT_THAT(ResolvedSpec::ForMachine(on_gpus.proto(), 0).status(),
              FailsWith("no GPU is visible"));
}

TEST(ResolvedSpecTest, TheProtoKeepsTheWordsOfTheEnums) {
  const ResolvedSpec spec =
      Resolve({"data.overlong=drop", "trainer.precision=bf16"});
  EXPECT_EQ(spec.overlong(), Overlong::kDrop);
  EXPECT_EQ(spec.precision(), Precision::kBf16);
  EXPECT_EQ(spec.data().overlong(), NameOfChoice(Overlong::kDrop));
  EXPECT_EQ(ParseChoice<Overlong>("cut"), std::nullopt);
}

TEST(ResolvedSpecTest, TheModelLimitsTheRowAndPinsTheRevision) {
  const auto row_for = [](int64_t positions) {
    return Unwrap(Resolve().ForModel({.max_position_embeddings = positions}))
        .data()
        .max_seq_len();
  };
  EXPECT_EQ(row_for(1024), 1024);
  EXPECT_EQ(row_for(131072), 4096);
  const ModelFacts model{.max_position_embeddings = 1024, .commit = "abc"};
  EXPECT_EQ(Unwrap(Resolve().ForModel(model)).model().revision(), "abc");
  EXPECT_THAT(Resolve({"data.max_seq_len=1025"}).ForModel(model).status(),
              FailsWith("at most 1024"));
}

TEST(ResolvedSpecTest, AResumedJobKeepsWhatItDecided) {
  const v1::JobSpec submitted = Resolve({"trainer.micro_batch_size=8"}).proto();
  const v1::JobSpec saved = Resolve({"trainer.micro_batch_size=2",
                                     "model.revision=abc", "output.dtype=fp16"})
                                .proto();
  const ResolvedSpec resumed =
      ResolvedSpec(submitted).ForCheckpoint(saved, submitted);
  EXPECT_EQ(resumed.trainer().micro_batch_size(), 2);
  EXPECT_EQ(resumed.model().revision(), "abc");
  EXPECT_EQ(resumed.output().dtype(), "fp16");
  const ResolvedSpec changed =
      Resolve({"trainer.micro_batch_size=4", "output.dtype=bf16"})
          .ForCheckpoint(saved, submitted);
  EXPECT_EQ(changed.trainer().micro_batch_size(), 4);
  EXPECT_EQ(changed.output().dtype(), "bf16");
}

TEST(ResolvedSpecTest, ASourceGetsOnlyTheDefaultsOfItsKind) {
  v1::SourceSpec chats, text;
  ResolveSource({.chat_template = "chatml"}, chats);
  ResolveSource({}, text);
  EXPECT_EQ(chats.template_(), "chatml");
  EXPECT_EQ(TrainOnOf(chats), TrainOn::kResponse);
  EXPECT_EQ(SampleKindOf(chats), std::nullopt);
  EXPECT_EQ(TrainOnOf(text), std::nullopt);
  EXPECT_EQ(SampleKindOf(text), SampleKind::kWindow);
}

TEST(ResolvedSpecTest, TrainingDecidesTheExportsTypeAndTheEvaluations) {
  const TrainingFacts facts{
      .micro_batch_size = 3, .total_steps = 100, .weight_type = "bf16"};
  const ResolvedSpec plain = Resolve().ForTraining(facts, {});
  EXPECT_EQ(plain.trainer().micro_batch_size(), 3);
  EXPECT_EQ(plain.output().dtype(), "bf16");
  EXPECT_FALSE(plain.eval().has_every_steps());
  EXPECT_EQ(Resolve({"model.lora={}"}).ForTraining(facts, {}).output().dtype(),
            "");

  const ResolvedSpec best = Resolve({"eval.keep_best=true"});
  EXPECT_EQ(best.ForTraining(facts, {}).eval().every_steps(), 5);
  const v1::JobSpec saved = Resolve({"eval.every_steps=7"}).proto();
  EXPECT_EQ(best.ForTraining(facts, saved).eval().every_steps(), 7);
}

}  // namespace

}  // namespace traind
