// Every objective must pass the suite in this file.

#include "worker/objective/objective.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "worker/job/test_job.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

// The parameter is the override that selects the objective.
class ObjectiveTest : public JobTest,
                      public testing::WithParamInterface<const char*> {
 protected:
  ObjectiveTest() { InitializeWeights(model_.parameters(), /*seed=*/1); }

  // Returns the samples from `begin` to `end`, `at_once` in each micro-batch.
  StepBatch Batch(int begin, int end, int at_once) const {
    StepBatch batch;
    for (int i = begin; i < end; ++i) {
      if (batch.samples++ % at_once == 0) batch.micro_batches.emplace_back();
      const Example example = job_->dataset.At(i).Read();
      batch.micro_batches.back().Append(example, /*key=*/i);
      batch.trained_tokens += example.TrainedTokens();
      batch.replayed.resize(batch.trained_tokens, i % 3 == 0);
    }
    return batch;
  }

  // Returns the sums, the divisor and the gradients, end to end.
  at::Tensor Run(const StepBatch& batch) const {
    const at::Tensor& gradients =
        model_.parameters().buckets()[0].gradients.zero_();
    std::vector<at::Tensor> outputs;
    outputs.reserve(batch.micro_batches.size());
    for (const TokenBatch& micro_batch : batch.micro_batches)
      outputs.push_back(objective_->ForwardBackward(model_, micro_batch, {}));
    return at::cat({objective_->Sums(batch, outputs, c10::kCPU),
                    at::tensor(objective_->Divisor(batch), at::kDouble),
                    gradients});
  }

  const std::unique_ptr<Job> job_ = Load({GetParam()});
  const std::unique_ptr<Device> device_ = OpenCpu(1);
  const Decoder model_{job_->model.architecture, *device_};
  const std::unique_ptr<Objective> objective_ = CreateObjective(job_->spec);
};

TEST_P(ObjectiveTest, TheResultsOfRanksAndMicroBatchesAddUp) {
  const at::Tensor parts =
      Run(Batch(0, 2, 2)).add(Run(Batch(2, 8, 2))).add(Run(Batch(8, 8, 2)));
  EXPECT_TRUE(parts.allclose(Run(Batch(0, 8, 8)), 1e-4, 1e-4));
}

TEST_P(ObjectiveTest, TheGradientIsThatOfTheFirstSum) {
  const StepBatch batch = Batch(0, 4, 2);
  Run(batch);
  const Bucket& bucket = model_.parameters().buckets()[0];
  const double slope = bucket.gradients.norm().item<double>();
  const at::Tensor step = bucket.gradients.mul(1e-3 / slope);
  bucket.values.add_(step);
  const double above = Run(batch)[0].item<double>();
  bucket.values.add_(step, -2);
  EXPECT_NEAR((above - Run(batch)[0].item<double>()) / 2e-3, slope,
              0.01 * slope);
}

INSTANTIATE_TEST_SUITE_P(CrossEntropy, ObjectiveTest,
                         testing::Values("name=default"));

TEST(CrossEntropyTest, ItReportsNewAndReplayedTokensApart) {
  const auto objective = CreateObjective(ResolvedSpec({}));
  const at::Tensor sums = objective->Sums(
      {.replayed = {false, true, false}},
      {at::tensor({1.0f, 8.0f}), at::tensor({3.0f})}, c10::kCPU);
  v1::StepMetrics metrics;
  metrics.set_trained_tokens(3);
  metrics.set_replay_trained_tokens(1);
  objective->WriteMetrics({sums.const_data_ptr<double>(), 2}, metrics);
  EXPECT_EQ(sums[0].item<double>(), 12);
  EXPECT_EQ(metrics.new_loss(), 2);
  EXPECT_EQ(metrics.replay_loss(), 8);
}

}  // namespace
}  // namespace traind
