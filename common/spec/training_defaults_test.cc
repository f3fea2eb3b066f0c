#include "common/spec/training_defaults.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/proto_json.h"
#include "common/spec/changes.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/validate.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

using Overrides = std::vector<std::string>;
using ::testing::Contains;
using ::testing::IsEmpty;

constexpr int kRow = 4096;
constexpr char kFull[] = "model={from: org/name}";
constexpr char kLora[] = "model={from: org/name, lora: {}}";
constexpr char kFresh[] = "model={config: {model_type: llama}}";

absl::StatusOr<v1::JobSpec> Submit(const Overrides& overrides) {
  ASSIGN_OR_RETURN(
      v1::JobSpec spec,
      ParseSpec("{model: {from: org/name}, data: {train: [{path: /a.jsonl}]}}",
                "test", overrides));
  RETURN_IF_ERROR(CompleteSpec(spec));
  return spec;
}

v1::JobSpec Choose(const SizeFacts& facts, const Overrides& overrides = {}) {
  const ResolvedSpec placed =
      Unwrap(ResolvedSpec::ForMachine(Unwrap(Submit(overrides)), /*gpus=*/0));
  v1::JobSpec spec =
      Unwrap(placed.ForModel({.max_position_embeddings = kRow})).proto();
  ChooseDefaults(facts, spec);
  EXPECT_EQ(ValidateSpec(spec), absl::OkStatus()) << ToJson(spec);
  return spec;
}

double SamplesPerStep(const SizeFacts& facts, const v1::JobSpec& spec) {
  const google::protobuf::Value& ratio = spec.data().packing_ratio();
  return spec.trainer().batch_size() * (ratio.has_number_value()
                                            ? ratio.number_value()
                                            : kRow / facts.mean_length);
}

double Steps(const SizeFacts& facts, const v1::JobSpec& spec) {
  return spec.trainer().epochs() * facts.samples / SamplesPerStep(facts, spec);
}

SizeFacts Few() {
  return {.samples = 90, .mean_length = 25, .hidden_size = 768};
}

std::vector<SizeFacts> AllSizes() {
  std::vector<SizeFacts> all;
  for (int64_t samples = 50; samples < 70'000'000; samples = samples * 7 / 4) {
    for (const double length : {12.0, 200.0, 1500.0, 4095.5})
      all.push_back({samples, length, /*hidden_size=*/2048});
  }
  return all;
}

TEST(TrainingDefaultsTest, EverySizeOfDataGetsAJobThatCanLearn) {
  for (const std::string model : {kFull, kLora, kFresh}) {
    for (const SizeFacts& facts : AllSizes()) {
      const v1::JobSpec spec = Choose(facts, {model});
      const v1::TrainerSpec& trainer = spec.trainer();
      SCOPED_TRACE(absl::StrCat(model, " on ", facts.samples, " of ",
                                facts.mean_length, ": ", ToJson(trainer)));
      const double steps = Steps(facts, spec);
      const double samples = SamplesPerStep(facts, spec);
      EXPECT_GE(steps, facts.samples < 10'000 ? 24 : 300);
      EXPECT_LE(steps, 100'000);
      EXPECT_GE(samples, 4);
      EXPECT_LE(samples * facts.mean_length, 6 << 20);
      EXPECT_LE(samples * facts.mean_length,
                1.001 * trainer.batch_size() * kRow);
      EXPECT_LE(trainer.epochs(), facts.samples > 1'000'000 ? 1
                                  : model == kFresh         ? 10
                                                            : 2);
      EXPECT_GE(trainer.schedule().warmup_fraction() * steps, 2);
      EXPECT_LE(trainer.schedule().warmup_fraction(), 0.1);
      EXPECT_EQ(trainer.schedule().min_learning_rate(),
                trainer.learning_rate() / 10);
    }
  }
}

TEST(TrainingDefaultsTest, MuchDataFillsItsRows) {
  const v1::JobSpec spec = Choose({50'000'000, 200, 4096});
  EXPECT_TRUE(IsAuto(spec.data().packing_ratio()));
  EXPECT_EQ(spec.trainer().batch_size(), 128);
}

TEST(TrainingDefaultsTest, AFewWindowsOfTextStillGiveEnoughSteps) {
  for (int windows = 1; windows < 50; ++windows) {
    const SizeFacts facts{windows, kRow, 768};
    EXPECT_GE(Steps(facts, Choose(facts)), 15) << windows;
  }
}

TEST(TrainingDefaultsTest, AWideModelGetsALowRate) {
  struct Case {
    const char* model;
    int64_t width;
    double least, most;
  };
  for (const Case& each : {Case{kFull, 768, 5e-5, 1.1e-4},
                           {kFull, 4096, 5e-6, 2e-5},
                           {kFull, 8192, 2e-6, 1e-5},
                           {kLora, 768, 5e-4, 1e-3},
                           {kLora, 4096, 5e-5, 2e-4},
                           {kLora, 8192, 4e-5, 1e-4},
                           {kFresh, 16, 1e-3, 3e-3},
                           {kFresh, 4096, 1e-4, 3e-4}}) {
    for (const int64_t samples : {50, 5000, 50'000'000}) {
      const double rate = Choose({samples, 200, each.width}, {each.model})
                              .trainer()
                              .learning_rate();
      EXPECT_GE(rate, each.least) << each.model << each.width;
      EXPECT_LE(rate, each.most) << each.model << each.width;
    }
  }
}

TEST(TrainingDefaultsTest, LargerUpdatesGetALowerRate) {
  const auto rate = [](const Overrides& overrides) {
    return Choose(Few(), overrides).trainer().learning_rate();
  };
  EXPECT_LT(rate({kLora, "model.lora.r=256"}), rate({kLora}) / 3);
  EXPECT_EQ(rate({kLora, "model.lora.use_rslora=true"}),
            rate({kLora, "model.lora.alpha=128"}));
  EXPECT_EQ(rate({"trainer.optimizer.type=lion"}), 2e-5);
}

TEST(TrainingDefaultsTest, RanksMatterOnlyIfTheyOutnumberTheRows) {
  for (const SizeFacts& facts : AllSizes()) {
    const v1::JobSpec alone = Choose(facts);
    for (const int ranks : {3, 8, 64}) {
      const v1::JobSpec spec =
          Choose(facts, {absl::StrCat("resources.ranks=", ranks)});
      if (ranks <= alone.trainer().batch_size()) {
        EXPECT_THAT(TrainingChanges(alone, spec), IsEmpty());
      } else {
        EXPECT_EQ(spec.trainer().batch_size(), ranks);
        EXPECT_LE(SamplesPerStep(facts, spec),
                  std::max(1.5 * ranks, 2.2 * SamplesPerStep(facts, alone)));
      }
    }
  }
  EXPECT_THAT(Submit({"resources.ranks=3", "trainer.batch_size=2"}).status(),
              FailsWith("trainer.batch_size: must be at least"));
}

TEST(TrainingDefaultsTest, EveryMixOfGivenValuesIsValidAndKeepsThem) {
  const Overrides given = {
      "trainer.schedule={type: constant}",
      "trainer.schedule={type: wsd, decay_fraction: 1}",
      "trainer.schedule={type: infinite_cosine}",
      "trainer.schedule={type: infinite_cosine, constant_fraction: 0.74}",
      "trainer.schedule={type: infinite_cosine, constant_learning_rate: 3e-6}",
      "trainer.schedule={type: infinite_cosine, constant_learning_rate: 2e-5}",
      "trainer.schedule={min_learning_rate: 1.5e-5, warmup_fraction: 0}",
      "trainer.batch_size=3",
      "trainer.learning_rate=2.5e-5",
      "data.packing_ratio=dense",
      "data.packing_ratio=2.5",
      "data.max_packing_ratio=3",
      "trainer.epochs=0.5",
      "trainer.train_steps=7",
      "trainer.train_tokens=1e9"};
  for (size_t i = 0; i < given.size(); ++i) {
    for (size_t j = i; j < given.size(); ++j) {
      const Overrides pair = {given[i], given[j]};
      SCOPED_TRACE(absl::StrJoin(pair, " "));
      const absl::StatusOr<v1::JobSpec> submitted = Submit(pair);
      // Only two lengths, or two kinds of packing, contradict each other.
      if (!submitted.ok()) {
        EXPECT_TRUE(i != j && i >= 9) << submitted.status();
        continue;
      }
      for (const SizeFacts& facts : {Few(), SizeFacts{50'000'000, 900, 8192}}) {
        const v1::JobSpec spec = Choose(facts, pair);
        v1::JobSpec kept = spec, filled = spec;
        kept.mutable_trainer()->clear_optimizer();
        kept.mutable_trainer()->MergeFrom(submitted->trainer());
        if (submitted->data().has_packing_ratio()) {
          *kept.mutable_data()->mutable_packing_ratio() =
              submitted->data().packing_ratio();
        }
        EXPECT_EQ(ToJson(kept), ToJson(spec));
        FillFixedDefaults(filled);
        EXPECT_EQ(ToJson(filled), ToJson(spec)) << "a key is still open";
      }
    }
  }
}

TEST(TrainingDefaultsTest, TheOpenKeysMakeUpForAGivenOne) {
  for (const std::string given :
       {"trainer.batch_size=1", "trainer.batch_size=8", "trainer.batch_size=32",
        "trainer={batch_size: 8, learning_rate: 1e-4}", "trainer.epochs=1",
        "data.packing_ratio=16", "resources.ranks=16"}) {
    EXPECT_GE(Steps(Few(), Choose(Few(), {given})), 15) << given;
  }
}

TEST(TrainingDefaultsTest, TheRateRisesToAGivenLeastRate) {
  EXPECT_EQ(Choose(Few(), {"trainer.schedule.min_learning_rate=0.01"})
                .trainer()
                .learning_rate(),
            0.01);
}

TEST(TrainingDefaultsTest, AGivenBatchKeepsTheFixedValuesThatServe) {
  const Overrides given = {"trainer={batch_size: 8, epochs: 2}"};
  v1::JobSpec fixed = Unwrap(Submit(given));
  FillFixedDefaults(fixed);
  const SizeFacts facts{100'000, 200, 768};
  EXPECT_THAT(
      TrainingChanges(fixed, Choose(facts, given)),
      testing::UnorderedElementsAre("data.max_seq_len", "data.reader_version",
                                    "trainer.precision"));
  EXPECT_EQ(Choose(facts, {"trainer.batch_size=8"}).trainer().epochs(), 1);
}

TEST(TrainingDefaultsTest, ASpecThatPlansItsStepsLeavesNothingToChoose) {
  for (const Overrides& plan :
       {Overrides{"data.max_seq_len=64",
                  "trainer={batch_size: 2, learning_rate: 0.1}"},
        Overrides{kFresh, "data.max_seq_len=64", "trainer.train_steps=9"}}) {
    v1::JobSpec spec = Unwrap(Submit(plan));
    EXPECT_THAT(ChooseDefaults(Few(), spec), IsEmpty());
    EXPECT_EQ(spec.trainer().schedule().warmup_fraction(), 0.01);
  }
}

TEST(TrainingDefaultsTest, AnInfiniteScheduleGoesOnAtTheEarlierJobsRate) {
  const std::string infinite = "trainer.schedule.type=infinite_cosine";
  const SizeFacts more{1'000'000, 300, 768,
                       Choose(Few(), {infinite}).trainer()};
  const v1::ScheduleSpec schedule =
      Choose(more, {infinite, "model={from: /a, checkpoint: pre_anneal}"})
          .trainer()
          .schedule();
  EXPECT_EQ(schedule.constant_learning_rate(),
            more.earlier.schedule().constant_learning_rate());
  EXPECT_EQ(schedule.warmup_fraction(), 0);
}

TEST(TrainingDefaultsTest, AnOpenKeyMatchesOnlyTheFirstReleasesValue) {
  const v1::JobSpec open = Unwrap(Submit({kLora}));
  const Overrides released = {
      kLora, "data.packing_ratio=auto",
      "trainer={batch_size: 32, epochs: 1, learning_rate: 2e-4}"};
  v1::JobSpec stored = Unwrap(Submit(released));
  EXPECT_THAT(TrainingChanges(stored, open), IsEmpty());
  stored.mutable_trainer()->set_batch_size(8);
  EXPECT_THAT(TrainingChanges(stored, open),
              testing::ElementsAre("trainer.batch_size"));
  EXPECT_THAT(TrainingChanges(open, Unwrap(Submit(released))),
              Contains("trainer.batch_size"));
}

TEST(TrainingDefaultsTest, AJobTrainsAsOneThatRecordedItsValues) {
  const v1::JobSpec open = Unwrap(Submit({}));
  v1::JobSpec recorded = open;
  FillSavedDefaults(Choose(Few()), recorded);
  EXPECT_TRUE(TrainAlike(open, recorded));
  EXPECT_TRUE(TrainAlike(recorded, open));
  EXPECT_FALSE(TrainAlike(recorded, Unwrap(Submit({"trainer.epochs=7"}))));
}

}  // namespace
}  // namespace traind
