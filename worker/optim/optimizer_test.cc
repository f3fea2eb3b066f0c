#include "worker/optim/optimizer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>

#include "common/test_util.h"
#include "worker/optim/schedule.h"

namespace traind {
namespace {

class OptimizerTest : public FolderTest {
 protected:
  OptimizerTest() {
    parameters_.Allocate(c10::kCPU);
    spec_.add_betas(0.9);
    spec_.add_betas(0.999);
    spec_.set_eps(1e-8);
  }

  Optimizer Create(const std::string& type) {
    spec_.set_type(type);
    for (const Parameter& parameter : parameters_.all())
      parameter.value.fill_(1);
    return Unwrap(Optimizer::Create(spec_, parameters_, *device_, folder()));
  }

  // All values after a few steps on the same random gradients.
  at::Tensor Run(const std::string& type) {
    Optimizer optimizer = Create(type);
    const at::Generator random = at::detail::createCPUGenerator(1);
    for (int step = 0; step < 5; ++step) {
      for (const Parameter& each : parameters_.all())
        each.gradient.normal_(0, 1, random);
      optimizer.Step(0.01, 1);
    }
    return at::cat({bias_->value, matrix_->value.flatten()});
  }

  Parameters parameters_;
  Parameter* bias_ = parameters_.Declare({.shape = {77}});
  Parameter* matrix_ = parameters_.Declare({.shape = {1001, 301}});
  v1::OptimizerSpec spec_;
  std::unique_ptr<Device> device_ = OpenCpu(2);
};

TEST_F(OptimizerTest, PagingAndThreadsChangeNoBit) {
  const at::Tensor exact = Run("adamw");
  const at::Tensor quantized = Run("adamw_8bit");
  device_ = OpenCpu(1);
  EXPECT_TRUE(Run("paged_adamw").equal(exact));
  EXPECT_TRUE(Run("paged_adamw_8bit").equal(quantized));
  EXPECT_FALSE(quantized.equal(exact));
  // A small tensor keeps fp32 state.
  EXPECT_TRUE(quantized.slice(0, 0, 77).equal(exact.slice(0, 0, 77)));
}

TEST_F(OptimizerTest, PagedStateIsAMappedFileThatLeavesNothingBehind) {
  const auto mapped = [&] {
    return Unwrap(ReadFile("/proc/self/maps")).find(folder()) !=
           std::string::npos;
  };
  {
    const Optimizer paged = Create("paged_adamw");
    EXPECT_TRUE(mapped());
    EXPECT_TRUE(std::filesystem::is_empty(folder()));
  }
  const Optimizer resident = Create("adamw");
  EXPECT_FALSE(mapped());
}

TEST_F(OptimizerTest, EightBitStateIsAQuarterOfTheSize) {
  const double elements = parameters_.CountElements();
  EXPECT_NEAR(Create("adamw").state_bytes() / elements, 8, 0.02);
  EXPECT_NEAR(Create("adamw_8bit").state_bytes() / elements, 2.03, 0.02);
}

TEST_F(OptimizerTest, OnlyMatricesDecay) {
  spec_.set_weight_decay(0.5);
  Create("adamw_8bit").Step(0.5, 1);
  EXPECT_TRUE(matrix_->value.eq(0.75).all().item<bool>());
  EXPECT_TRUE(bias_->value.eq(1).all().item<bool>());
}

TEST_F(OptimizerTest, TheNormCoversEveryGradient) {
  bias_->gradient.fill_(3);
  matrix_->gradient.fill_(-2);
  EXPECT_DOUBLE_EQ(Create("adamw").GradientNorm(),
                   std::sqrt(9 * 77 + 4 * 1001 * 301));
}

TEST(ScheduleTest, WarmsUpAndDecays) {
  v1::TrainerSpec trainer;
  trainer.set_learning_rate(3e-4);
  v1::ScheduleSpec& schedule = *trainer.mutable_schedule();
  schedule.set_warmup_fraction(0.01);
  schedule.set_min_learning_rate(3e-5);
  const auto rate = [&](const char* type, int step) {
    schedule.set_type(type);
    return LearningRate(trainer, step, 1000);
  };
  EXPECT_DOUBLE_EQ(rate("cosine", 1), 3e-5);
  EXPECT_DOUBLE_EQ(rate("cosine", 10), 3e-4);
  EXPECT_NEAR(rate("cosine", 160), 2.849928e-4, 1e-10);
  EXPECT_NEAR(rate("cosine", 930), 3.331698e-5, 1e-11);
  EXPECT_DOUBLE_EQ(rate("cosine", 1000), 3e-5);
  EXPECT_DOUBLE_EQ(rate("linear", 340), 2.1e-4);
  EXPECT_DOUBLE_EQ(rate("constant", 1000), 3e-4);
}

}  // namespace
}  // namespace traind
