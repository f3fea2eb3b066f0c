// What the optimizers compute, from a spec's keys to the parameters.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <iostream>

#include "absl/strings/str_replace.h"
#include "common/spec/optimizer_spec.h"
#include "worker/hub/json_file.h"
#include "worker/optim/test_rig.h"

namespace traind {
namespace {

constexpr int64_t kCount = 4400;

Json Peers() {
  return Unwrap(ReadJsonObject("worker/optim/testdata/peers.json"));
}

std::string InFp32(const std::string& trainer) {
  return absl::StrReplaceAll(trainer, {{"_8bit", ""}});
}

// After 20 steps, relative to how far fp32 moved.
double ErrorOf8Bits(const std::string& trainer, int spread) {
  const at::Tensor exact = Rig(InFp32(trainer)).Steps(1, 20, spread).Weights();
  const double error =
      Length(Rig(trainer).Steps(1, 20, spread).Weights().sub(exact)) /
      Length(exact.sub(StartValues(kCount)));
  std::cout << trainer << " at spread " << spread << ": " << error << "\n";
  EXPECT_GT(error, 0);
  return error;
}

at::Tensor Moved(Rig& rig) {
  return rig.Weights().sub(StartValues(CountElements(rig.parameters().all())));
}

TEST(RulesTest, ThereAre22Types) { EXPECT_EQ(OptimizerTypes().size(), 22); }

TEST(RulesTest, Fp32MatchesThePeers) {
  const Json peers = Peers();
  ASSERT_EQ(peers["fp32"].size(), 14);
  for (const Json& recorded : peers["fp32"]) {
    const std::vector<float> expected = recorded["final"];
    const at::Tensor actual = Rig(recorded["trainer"].dump())
                                  .Steps(1, 20)
                                  .Weights()
                                  .slice(0, 0, kCount, peers["stride"]);
    const double gap =
        actual.sub(at::tensor(expected)).abs().max().item<double>();
    std::cout << recorded["trainer"] << ": " << gap << "\n";
    EXPECT_LT(gap, 1e-5);
  }
}

TEST(RulesTest, EightBitsAreCloserToFp32ThanThoseOfBitsandbytes) {
  const Json peers = Peers();
  ASSERT_EQ(peers["bitsandbytes"].size(), 8);
  for (const Json& recorded : peers["bitsandbytes"]) {
    const std::string trainer = recorded["trainer"].dump();
    const bool adam = trainer.find("adam") != std::string::npos;
    for (const int spread : {1, 8, 16}) {
      const double error = ErrorOf8Bits(trainer, spread);
      EXPECT_LT(error, recorded["errors"][absl::StrCat(spread)].get<double>());
      if (adam) {
        EXPECT_LT(error, 0.02);
      }
    }
  }
}

TEST(RulesTest, WhatBitsandbytesLacksIsWithinThreePercent) {
  for (const std::string& trainer :
       {TrainerOf("lamb_8bit", "weight_decay: 0.1,"),
        std::string("{learning_rate: 1, optimizer: {type: lars_8bit, "
                    "weight_decay: 0.01}}"),
        TrainerOf("sgd_8bit", "nesterov: true,"),
        TrainerOf("adam_8bit", "amsgrad: true, betas: [0.9, 0.9],"),
        TrainerOf("adagrad_8bit", "initial_accumulator_value: 1e-4,"),
        TrainerOf("rmsprop_8bit", "centered: true,")}) {
    for (const int spread : {1, 8, 16}) {
      EXPECT_LT(ErrorOf8Bits(trainer, spread), 0.03);
    }
  }
}

// At beta2 = 0.999, a step moves the second moment by less than half a code.
TEST(RulesTest, TheSecondMomentFollowsAGradientThatFallsTenfold) {
  Rig exact(TrainerOf("adamw"));
  Rig quantized(TrainerOf("adamw_8bit"));
  const auto run = [&](int first, int last, double size) {
    for (int step = first; step <= last; ++step) {
      const at::Tensor gradient = GradientAt(step, kCount).mul(size);
      exact.Step(gradient);
      quantized.Step(gradient);
    }
  };
  run(1, 200, 1);
  run(201, 2900, 0.1);
  for (Rig* rig : {&exact, &quantized}) rig->Assign(StartValues(kCount));
  run(2901, 3000, 0.1);
  EXPECT_NEAR(Length(Moved(quantized)) / Length(Moved(exact)), 1, 0.03);
  EXPECT_LT(Length(Moved(quantized).sub(Moved(exact))) / Length(Moved(exact)),
            0.1);
}

TEST(RulesTest, EightBitsConvergeAsFp32DoesOnANoisyBowl) {
  const at::Tensor curvature = GradientAt(1, kCount, 4).abs().add(0.01);
  const auto final_loss = [&](const std::string& trainer) {
    const at::Generator random = at::detail::createCPUGenerator(1);
    Rig rig(trainer);
    for (int step = 0; step < 2000; ++step) {
      const at::Tensor noise = at::empty({kCount}).normal_(0, 0.05, random);
      rig.Step(rig.Values().add(noise).mul(curvature));
    }
    return rig.Values().square().dot(curvature).item<double>();
  };
  for (const std::string& type : OptimizerTypes()) {
    if (type.starts_with("paged_") || !type.ends_with("_8bit")) continue;
    const std::string trainer =
        TrainerOf(type, type == "lars_8bit" ? "trust_coefficient: 0.1," : "");
    EXPECT_NEAR(final_loss(trainer) / final_loss(InFp32(trainer)), 1, 0.1)
        << type;
  }
}

TEST(RulesTest, EveryTypeStepsWithItsDefaultsAboveAndBelow4096Elements) {
  for (const std::string& type : OptimizerTypes()) {
    const std::string trainer =
        "{learning_rate: 0.1, optimizer: {type: " + type + "}}";
    const Rig::Options options{{{4095}, {64, 64}}};
    const at::Tensor moved = Moved(Rig(trainer, options).Steps(1, 3));
    const at::Tensor exact = Moved(Rig(InFp32(trainer), options).Steps(1, 3));
    EXPECT_TRUE(moved.isfinite().all().item<bool>()) << type;
    EXPECT_GT(Length(moved.slice(0, 0, 4095)), 0) << type;
    EXPECT_GT(Length(moved.slice(0, 4095)), 0) << type;
    EXPECT_TRUE(moved.slice(0, 0, 4095).equal(exact.slice(0, 0, 4095))) << type;
  }
}

TEST(RulesTest, EveryKeyChangesTheResultOrIsRefusedOrGivesANotice) {
  const char* const keys[] = {"betas: [0.8, 0.999],",
                              "betas: [0.9, 0.9],",
                              "eps: 1e-3,",
                              "decay_norms_and_biases: true,",
                              "percentile_clipping: 0,",
                              "block_wise: false,",
                              "momentum: 0.5,",
                              "dampening: 0.5,",
                              "nesterov: true,",
                              "amsgrad: true,",
                              "lr_decay: 0.1,",
                              "initial_accumulator_value: 0.1,",
                              "alpha: 0.9,",
                              "centered: true,",
                              "bias_correction: false,",
                              "adam_w_mode: false,",
                              "max_unorm: 1e-4,",
                              "trust_coefficient: 0.1,"};
  // With those below, they are all of the message's fields.
  ASSERT_EQ(std::size(keys) - 1 + 2,
            v1::OptimizerSpec::descriptor()->field_count());
  const auto result = [](const std::string& trainer) {
    Rig rig(trainer, {{{77}, {4400, 1}}});
    for (const double size : {1.0, 4.0, 1e-3, 2.0}) {
      rig.Step(GradientAt(size * 10, 4477).mul(size));
    }
    return rig.Weights();
  };
  int taken = 0;
  for (const std::string& type : OptimizerTypes()) {
    const std::string decay = "weight_decay: 0.1, ";
    const at::Tensor plain = result(TrainerOf(type, decay));
    EXPECT_FALSE(result(TrainerOf(type)).equal(plain)) << type;
    for (const std::string key : keys) {
      const std::string trainer = TrainerOf(type, decay + key);
      const absl::StatusOr<v1::TrainerSpec> spec = ParseTrainer(trainer);
      if (!spec.ok()) {
        EXPECT_THAT(spec.status(), FailsWith(key.substr(0, key.find(':')) +
                                             ": does not apply to " + type));
        continue;
      }
      ++taken;
      EXPECT_EQ(result(trainer).equal(plain),
                !OptimizerNotices(spec->optimizer()).empty())
          << trainer;
    }
  }
  // Three for all types, and then by family.
  EXPECT_EQ(taken,
            22 * 3 + 2 * 3 + 8 * 4 + 2 * 3 + 2 * 4 + 2 * 7 + 2 * 5 + 4 * 2);
}

TEST(RulesTest, KeysThatOtherValuesLeaveIdleGiveANotice) {
  const at::Tensor plain = Rig(TrainerOf("lamb")).Steps(1, 2).Weights();
  for (const char* key : {"adam_w_mode: false,", "max_unorm: 5,",
                          "decay_norms_and_biases: true,"}) {
    const std::string trainer = TrainerOf("lamb", key);
    EXPECT_TRUE(Rig(trainer).Steps(1, 2).Weights().equal(plain));
    EXPECT_EQ(
        OptimizerNotices(Unwrap(ParseTrainer(trainer)).optimizer()).size(), 1);
  }
}

TEST(RulesTest, IdleParametersFollowFp32AtAnyBetasThatAreAccepted) {
  const at::Tensor active = at::tensor({0, 1}).repeat({kCount / 2});
  for (const char* betas :
       {"[0.9, 0.82]", "[0.5, 0.3]", "[0, 0]", "[0.9, 0.95]"}) {
    const auto moved = [&](const char* type) {
      Rig rig(TrainerOf(type, absl::StrCat("betas: ", betas, ",")));
      rig.Steps(1, 1);
      for (int step = 2; step <= 400; ++step) {
        rig.Step(GradientAt(step, kCount).mul(active));
      }
      return Length(Moved(rig).slice(0, 0, kCount, 2));
    };
    EXPECT_LT(moved("adamw_8bit") / moved("adamw"), 1.5) << betas;
  }
}

TEST(RulesTest, WithoutAGradientMatricesShrinkByExactlyTheDecay) {
  for (const char* type : {"adamw", "adamw_8bit", "lion", "lion_8bit"}) {
    Rig rig(TrainerOf(type, "weight_decay: 250,"), {{{77}, {4400, 1}}});
    at::Tensor expected = rig.Weights();
    expected.slice(0, 77).mul_(0.75);
    EXPECT_TRUE(rig.Step(at::zeros({4477})).Weights().equal(expected)) << type;
  }
}

TEST(RulesTest, AdamWDecaysBeforeItsUpdate) {
  // Its first update is the rate times the gradient's sign.
  for (const char* type : {"adamw", "adamw_8bit"}) {
    Rig rig(
        absl::StrCat("{learning_rate: 0.5, optimizer: {weight_decay: 1, "
                     "type: ",
                     type, "}}"));
    EXPECT_TRUE(rig.Step(at::ones({kCount}))
                    .Weights()
                    .allclose(StartValues(kCount).mul(0.5).sub(0.5)));
  }
}

TEST(RulesTest, ParametersWithoutAGradientStayPutAndIdleOnesStop) {
  const at::Tensor never = at::tensor({0, 1, 1, 1}).repeat({kCount / 4});
  const at::Tensor idle = at::tensor({0, 0, 1, 1}).repeat({kCount / 4});
  for (const std::string& type : OptimizerTypes()) {
    if (type.starts_with("paged_")) continue;
    // Lion moves by the sign of its momentum, until that is 0.
    Rig rig(
        TrainerOf(type, type.starts_with("lion") ? "betas: [0.9, 0.4]," : ""));
    for (int step = 1; step <= 300; ++step) {
      rig.Step(GradientAt(step, kCount).mul(step <= 20 ? never : idle));
    }
    EXPECT_EQ(Length(Moved(rig).slice(0, 0, kCount, 4)), 0) << type;
    const at::Tensor before = rig.Weights();
    rig.Step(GradientAt(301, kCount).mul(idle));
    EXPECT_LT(Length(rig.Weights().sub(before).slice(0, 1, kCount, 4)), 1e-9)
        << type;
    EXPECT_EQ(Length(rig.parameters().buckets()[0].values.slice(0, kCount)), 0);
  }
}

TEST(RulesTest, TransposedAndSlicedInputsMatchContiguousOnes) {
  const at::Tensor values = StartValues(kCount).view({100, 44});
  const at::Tensor gradients = GradientAt(1, kCount);
  const at::Tensor strided =
      at::cat({gradients.unsqueeze(1), at::ones({kCount, 1})}, 1).select(1, 0);
  for (const char* precision : {"precision: fp32,", "precision: bf16_mixed,"}) {
    const std::string trainer = TrainerOf("adamw_8bit", "", precision);
    Rig rig(trainer, {{{100, 44}}});
    rig.parameters().all()[0].Assign(values.t().contiguous().t());
    EXPECT_TRUE(rig.Step(strided).Steps(2, 3).Weights().equal(
        Rig(trainer, {{{100, 44}}}).Steps(1, 3).Weights()));
  }
}

TEST(RulesTest, PercentileClippingHoldsEachTensorToItsHistory) {
  Rig rig("{learning_rate: 1, optimizer: {type: sgd, percentile_clipping: 2}}",
          {{{1}, {1}}});
  rig.Assign(at::zeros({2}));
  // The history fills with 8, and the third least is 8 until three are less.
  for (const float gradient : {8, 20, 1, 2, 9, 3, 9}) {
    rig.Step(at::tensor({gradient, 0.5f}));
  }
  EXPECT_TRUE(rig.Weights().allclose(
      at::tensor({-(8.0f + 8 + 1 + 2 + 8 + 3 + 3), -3.5f})));
}

TEST(RulesTest, TrustRatiosAreEachTensorsOwnAndMaxUnormCapsThem) {
  const at::Tensor start = at::cat(
      {StartValues(kCount), StartValues(kCount).mul(50), at::zeros({kCount})});
  const auto steps_over_norms = [&](const std::string& type,
                                    const std::string& keys) {
    Rig rig(TrainerOf(type, keys), {Shapes(3, {kCount})});
    const at::Tensor moved =
        rig.Assign(start).Steps(1, 1).Weights().sub(start).view({3, -1});
    // A tensor of zeros takes an ordinary step.
    EXPECT_GT(Length(moved[2]), 0);
    return std::vector{
        Length(moved[0]) / Length(start.view({3, -1})[0]) / 1e-3,
        Length(moved[1]) / Length(start.view({3, -1})[1]) / 1e-3};
  };
  const auto both = [](double value) {
    return testing::Each(testing::DoubleNear(value, value * 1e-3));
  };
  for (const std::string suffix : {"", "_8bit"}) {
    EXPECT_THAT(steps_over_norms("lamb" + suffix, ""), both(1));
    EXPECT_THAT(steps_over_norms("lamb" + suffix, "max_unorm: 0.5,"),
                both(0.5));
    const std::string lars =
        "trust_coefficient: 2, nesterov: true, max_unorm: ";
    EXPECT_THAT(steps_over_norms("lars" + suffix, lars + "0,"), both(3.8));
    EXPECT_THAT(steps_over_norms("lars" + suffix, lars + "3,"), both(3));
  }
}

TEST(RulesTest, MasterWeightsFollowFp32AndTheValuesAreTheirRounding) {
  for (const std::string& type : OptimizerTypes()) {
    Rig mixed(TrainerOf(type, "weight_decay: 0.1,", "precision: bf16_mixed,"));
    const at::Tensor exact =
        Rig(TrainerOf(type, "weight_decay: 0.1,")).Steps(1, 3).Weights();
    EXPECT_TRUE(mixed.Steps(1, 3).Weights().equal(exact)) << type;
    EXPECT_TRUE(mixed.Values().equal(exact.to(at::kBFloat16).to(at::kFloat)));
  }
}

TEST(RulesTest, Bf16ParametersDecayAtTheExpectedMeanRate) {
  // A step takes a hundredth of the gap between two bf16 values.
  Rig rig(TrainerOf("adamw_8bit", "weight_decay: 0.04,", "precision: bf16,"));
  rig.Assign(at::ones({kCount}));
  for (int step = 0; step < 500; ++step) rig.Step(at::zeros({kCount}));
  EXPECT_NEAR(rig.Weights().mean().item<double>(), std::pow(1 - 4e-5, 500),
              2e-4);
}

TEST(RulesTest, AScaleThatIsNotANumberLeavesNoTrace) {
  std::vector<std::string> trainers = {
      TrainerOf("adam", "percentile_clipping: 5,")};
  for (const std::string& type : OptimizerTypes())
    trainers.push_back(TrainerOf(type));
  const at::Tensor bad = GradientAt(2, kCount);
  bad[77] = INFINITY;
  for (const std::string& trainer : trainers) {
    EXPECT_TRUE(Rig(trainer).Steps(1, 2).Step(bad).Steps(3, 4).Weights().equal(
        Rig(trainer).Steps(1, 4).Weights()))
        << trainer;
  }
}

TEST(RulesTest, TheNormCoversEveryGradient) {
  Rig rig(TrainerOf("adamw"), {{{77}, {1001, 301}}});
  const auto& all = rig.parameters().all();
  all[0].gradient.fill_(3);
  all[1].gradient.fill_(-2);
  EXPECT_DOUBLE_EQ(Unwrap(rig.optimizer().MeasureGradients()).item<double>(),
                   std::sqrt(9 * 77 + 4 * 1001 * 301));
  for (const float bad : {NAN, -INFINITY, 1e30f}) {
    all[1].gradient[1000][300] = bad;
    EXPECT_FALSE(std::isfinite(
        Unwrap(rig.optimizer().MeasureGradients()).item<double>()));
  }
}

}  // namespace
}  // namespace traind
