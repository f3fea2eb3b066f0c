// Every objective must pass the suite in this file.

#include "worker/objective/objective.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <tuple>

#include "common/spec/objective_spec.h"
#include "worker/dist/test_ranks.h"
#include "worker/job/test_job.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

// The parameters are `trainer.objective` and `replay.loss`.
class ObjectiveTest
    : public JobTest,
      public testing::WithParamInterface<std::tuple<std::string, std::string>> {
 protected:
  static constexpr int kSamples = 9;

  ObjectiveTest() {
    InitializeWeights(model_.parameters(), /*seed=*/1);
    for (int i = 0; i < kSamples; ++i) {
      const Sample sample = job_->dataset.At(i);
      examples_.push_back(
          {sample.Read(), static_cast<uint64_t>(i), sample.replay});
      (sample.replay ? whole_.all_replayed : whole_.all_preferences)
          .push_back(sample.Read());
    }
  }

  // No teacher's folder exists, so the job itself has no objective then.
  std::vector<std::string> Overrides(bool with_teacher) const {
    const auto& [objective, loss] = GetParam();
    const bool distils = absl::StrContains(objective, "distill");
    const bool pairs = !distils && objective != "{}";
    return {
        "trainer.objective=" + (distils && !with_teacher ? "{}" : objective),
        pairs ? "data.train.0.path=pairs.jsonl" : "name=plain",
        "replay={fraction: 0.34, sources: [{path: old.jsonl}], loss: " + loss +
            "}"};
  }

  FrozenModel Frozen(uint64_t seed) const {
    return FrozenModel(Unwrap(LoadFrozen(
        job_->model, FrozenShape::Of(job_->model, {}), seed, *device_)));
  }

  // Gives `check` the objective, at the start of a step with all the samples.
  void InAStep(const std::function<void(const Objective&)>& check) {
    OnEachRank({}, [&](ProcessGroup& group) {
      const auto objective = CreateObjective(
          {.spec = spec_,
           .model = model_,
           .scorer = {group, c10::kCPU, /*tokens_per_batch=*/64,
                      /*in_lockstep=*/false, /*shares_prompts=*/true},
           .reference = reference_,
           .starting_model =
               RunsStartingModel(spec_.proto()) ? &start_ : nullptr,
           .teacher = spec_.objective() == ObjectiveType::kDistill ? &teacher_
                                                                   : nullptr});
      // These are near the model's own, so that no loss is saturated.
      for (const Example& example :
           objective->NeedsReferenceFor(whole_.all_preferences)) {
        reference_.Add(ReferenceLogProbs::KeyOf(example),
                       {-5.8 * example.Chosen().TrainedTokens(),
                        -5.4 * example.Rejected().TrainedTokens()});
      }
      ASSERT_OK(objective->BeginStep(whole_));
      check(*objective);
    });
  }

  // Returns the sums, the divisor and the gradients of the samples from `begin`
  // to `end`, with `at_once` in each micro-batch.
  at::Tensor Run(const Objective& objective, int begin, int end,
                 int at_once) const {
    StepBatch batch;
    for (int i = begin; i < end; ++i) {
      if (batch.samples++ % at_once == 0) batch.micro_batches.emplace_back();
      batch.micro_batches.back().push_back(examples_[i]);
      batch.trained_tokens += examples_[i].example.TrainedTokens();
    }
    const at::Tensor& gradients = bucket().gradients.zero_();
    const at::Tensor sums = at::zeros({objective.sum_count()}, at::kDouble);
    for (const MicroBatch& micro_batch : batch.micro_batches)
      sums.add_(objective.ForwardBackward(micro_batch, {}));
    return at::cat(
        {sums, at::tensor(objective.Divisor(batch), at::kDouble), gradients});
  }

  const Bucket& bucket() const { return model_.parameters().buckets()[0]; }

  const std::unique_ptr<Job> job_ = Load(Overrides(/*with_teacher=*/false));
  const ResolvedSpec spec_ = Spec([&] {
    std::vector<std::string> overrides = Overrides(/*with_teacher=*/true);
    overrides.emplace_back("data.max_seq_len=128");
    return overrides;
  }());
  const std::unique_ptr<Device> device_ = OpenCpu(1);
  const Decoder model_{job_->model.architecture, *device_};
  const FrozenModel start_ = Frozen(2), teacher_ = Frozen(3);
  ReferenceLogProbs reference_;
  std::vector<StepExample> examples_;
  StepBatch whole_;
};

TEST_P(ObjectiveTest, TheResultsOfRanksAndMicroBatchesAddUp) {
  InAStep([&](const Objective& objective) {
    const at::Tensor parts = Run(objective, 0, 2, 2)
                                 .add(Run(objective, 2, 3, 1))
                                 .add(Run(objective, 3, kSamples, 2));
    EXPECT_TRUE(
        parts.allclose(Run(objective, 0, kSamples, kSamples), 1e-4, 1e-4));
  });
}

TEST_P(ObjectiveTest, TheGradientIsThatOfTheFirstSum) {
  InAStep([&](const Objective& objective) {
    const auto loss = [&] {
      return Run(objective, 0, kSamples, 4)[0].item<double>();
    };
    loss();
    const double slope = bucket().gradients.norm().item<double>();
    const at::Tensor step = bucket().gradients.mul(1e-3 / slope);
    bucket().values.add_(step);
    const double above = loss();
    bucket().values.add_(step, -2);
    EXPECT_NEAR((above - loss()) / 2e-3, slope, 0.01 * slope);
  });
}

TEST_P(ObjectiveTest, AnEmptyMicroBatchLeavesZeros) {
  InAStep([&](const Objective& objective) {
    Run(objective, 0, 3, 3);
    const at::Tensor sums =
        objective.ForwardBackward({}, {.accumulate = false});
    EXPECT_EQ(at::cat({sums, bucket().gradients}).count_nonzero().item<int>(),
              0);
  });
}

TEST_P(ObjectiveTest, ItReportsNewAndReplayedSamplesApart) {
  InAStep([&](const Objective& objective) {
    const auto metrics_of = [&](int begin, int end) {
      v1::StepMetrics metrics;
      for (const StepExample& one :
           std::span(examples_).subspan(begin, end - begin)) {
        const int64_t tokens = one.example.TrainedTokens();
        metrics.set_trained_tokens(metrics.trained_tokens() + tokens);
        if (!one.replayed) continue;
        metrics.set_replay_samples(metrics.replay_samples() + 1);
        metrics.set_replay_trained_tokens(metrics.replay_trained_tokens() +
                                          tokens);
      }
      const at::Tensor all = Run(objective, begin, end, 3);
      const std::span sums(all.const_data_ptr<double>(),
                           objective.sum_count() + 1);
      metrics.set_loss(sums.front() / sums.back());
      objective.WriteMetrics(sums.first(sums.size() - 1), metrics);
      return metrics;
    };
    ASSERT_TRUE(examples_[2].replayed);
    const v1::StepMetrics fresh = metrics_of(0, 2), replayed = metrics_of(2, 3);
    EXPECT_FALSE(fresh.has_replay_loss() || replayed.has_new_loss());
    EXPECT_NEAR(metrics_of(0, 3).new_loss(), fresh.loss(), 1e-6);
    EXPECT_NEAR(metrics_of(0, 3).replay_loss(), replayed.loss(), 1e-6);
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, ObjectiveTest,
    testing::Combine(
        testing::Values("{}", "{type: dpo}", "{type: dpo, loss_type: hinge}",
                        "{type: dpo, loss_type: robust, label_smoothing: 0.2}",
                        "{type: ipo}", "{type: orpo, beta: 2}",
                        "{type: simpo, cpo_alpha: 0.5, label_smoothing: 0.1}",
                        "{type: kto, desirable_weight: 2}",
                        "{type: distill, teacher: a/b}",
                        "{type: distill, teacher: a/b, beta: 0.5, alpha: 0.9, "
                        "temperature: 0.2}"),
        testing::Values("cross_entropy", "kl")));

TEST(ReferenceLogProbsTest, OnlyAWholeFileOfTheSameModelIsRead) {
  const Example half{{5, 6}, {kNoLabel, 6}, {0}};
  const Example desirable = Example::Preference(half, {});
  const Example undesirable = Example::Preference({}, half);
  ReferenceLogProbs table(/*model=*/7);
  table.Add(ReferenceLogProbs::KeyOf(desirable), {-1.5, 0});
  table.Add(ReferenceLogProbs::KeyOf(undesirable), {0, -2.5});
  const std::string bytes = table.Serialize();
  EXPECT_EQ(ReferenceLogProbs::Parse(bytes, 7).Of(desirable).chosen, -1.5);
  EXPECT_EQ(ReferenceLogProbs::Parse(bytes, 7).Of(undesirable).rejected, -2.5);
  EXPECT_EQ(ReferenceLogProbs::Parse(bytes, 8).size(), 0);
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 1;
    EXPECT_EQ(ReferenceLogProbs::Parse(flipped, 7).size(), 0) << i;
    EXPECT_EQ(ReferenceLogProbs::Parse(bytes.substr(0, i), 7).size(), 0) << i;
  }
}

}  // namespace
}  // namespace traind
