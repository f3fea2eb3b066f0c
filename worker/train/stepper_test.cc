#include "worker/train/stepper.h"

#include <ATen/ops/tensor.h>

#include <cmath>

#include "worker/dist/test_ranks.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

// Runs no model. Each micro-batch adds `loss` to the loss, and 6 to the
// gradient of the first weight. The divisor is the number of samples.
class FakeObjective : public Objective {
 public:
  FakeObjective(const Decoder& model, double loss)
      : model_(model), loss_(loss) {}

  at::Tensor ForwardBackward(const MicroBatch& /*micro_batch*/,
                             TrainOptions options) const override {
    const at::Tensor& gradients = model_.parameters().buckets()[0].gradients;
    if (!options.accumulate) gradients.zero_();
    gradients[0].add_(6);
    return at::tensor({loss_, 0.5}, at::kDouble);
  }
  int64_t sum_count() const override { return 2; }
  double Divisor(const StepBatch& batch) const override {
    return batch.samples;
  }
  void WriteMetrics(std::span<const double> sums,
                    v1::StepMetrics& metrics) const override {
    metrics.set_new_loss(sums[1]);
  }

 private:
  const Decoder& model_;
  const double loss_;
};

class StepperTest : public JobTest {
 protected:
  // Rank 0 has three micro-batches and four samples. Rank 1 has none, and is
  // told to stop. `check` gets each rank's result and its first weight.
  void Step(double loss, double max_grad_norm,
            const std::function<void(const StepResult&, double)>& check) {
    const auto job =
        Load({"trainer.optimizer={type: sgd, momentum: 0, weight_decay: 0}"});
    OnEachRank({.ranks = 2}, [&](ProcessGroup& group) {
      const auto device = OpenCpu(1);
      const Decoder model(job->model.architecture, *device,
                          CreateWeightStore({}, {&group}));
      const auto optimizer = Unwrap(Optimizer::Create(
          job->spec.trainer(), {model.parameters(), *device}, folder()));
      FakeObjective objective(model, loss);
      PhaseClock clock(*device);
      Stepper stepper({.max_grad_norm = max_grad_norm}, model, objective,
                      *optimizer, group, clock);
      StepBatch batch;
      if (group.rank() == 0)
        batch = {.micro_batches = std::vector<MicroBatch>(3), .samples = 4};
      const StepResult result =
          Unwrap(stepper.Step(batch, /*learning_rate=*/2, [&] {
            return ControlFlags{.stop = group.rank() == 1};
          }));
      check(result, model.parameters().buckets()[0].values[0].item<double>());
    });
  }
};

TEST_F(StepperTest, AllRanksDivideByTheObjectivesDivisorAndShareTheirFlags) {
  Step(/*loss=*/8, /*max_grad_norm=*/0,
       [](const StepResult& result, double weight) {
         EXPECT_EQ(result.metrics.loss(), 3 * 8 / 4.0);
         EXPECT_EQ(result.metrics.new_loss(), 3 * 0.5);
         EXPECT_EQ(result.metrics.grad_norm(), 3 * 6 / 4.0);
         EXPECT_EQ(weight, -2 * 3 * 6 / 4.0);
         EXPECT_TRUE(result.flags.stop);
         EXPECT_FALSE(result.flags.save);
       });
}

TEST_F(StepperTest, TheMeanGradientIsClipped) {
  Step(/*loss=*/8, /*max_grad_norm=*/1,
       [](const StepResult& /*result*/, double weight) {
         EXPECT_NEAR(weight, -2, 1e-5);
       });
}

TEST_F(StepperTest, ALossThatIsNotFiniteChangesNoWeight) {
  Step(INFINITY, /*max_grad_norm=*/1,
       [](const StepResult& result, double weight) {
         EXPECT_TRUE(result.metrics.skipped());
         EXPECT_EQ(weight, 0);
       });
}

}  // namespace
}  // namespace traind
