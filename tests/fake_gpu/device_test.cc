// The fake must fail what a GPU fails, or the jobs on it show nothing.
#include "worker/device/device.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>

#include <cmath>
#include <csignal>

#include "common/testing/test_util.h"
#include "tests/fake_gpu/memory.h"
#include "tests/fake_gpu/settings.h"
#include "tests/fake_gpu/trace.h"
#include "worker/device/memory.h"

namespace traind::fake_gpu {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

auto IsRefused(const std::string& text) {
  return testing::ThrowsMessage<c10::Error>(testing::HasSubstr(text));
}

class FakeGpuTest : public testing::Test {
 protected:
  FakeGpuTest() { TakeTrace(); }
  ~FakeGpuTest() override { ProcessSettings() = {}; }

  at::Tensor Ones(at::IntArrayRef sizes,
                  at::ScalarType type = at::kFloat) const {
    return at::ones(sizes, at::device(gpu_->place()).dtype(type));
  }
  static std::vector<std::string> TakeWaits() {
    return NamesOf(TakeTrace(), "wait");
  }

  const std::unique_ptr<Device> gpu_ = Unwrap(OpenGpu(1));
};

using FakeGpuDeathTest = FakeGpuTest;

TEST_F(FakeGpuDeathTest, TheHostDiesIfItTouchesTheMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const at::Tensor tensor = Ones({4});
  volatile float* const values = tensor.data_ptr<float>();
  EXPECT_EXIT(std::_Exit(values[0]), testing::KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT(values[3] = 2, testing::KilledBySignal(SIGSEGV), "");
  EXPECT_EQ(tensor.sum().item<float>(), 4);
}

TEST_F(FakeGpuTest, OperatorsRefuseMixedDevicesButTakeNumbers) {
  const at::Tensor gpu = Ones({2, 2}), cpu = at::ones({2, 2});
  const auto refused = IsRefused("same device");
  EXPECT_THAT([&] { gpu.add(cpu); }, refused);
  EXPECT_THAT([&] { cpu.add_(gpu); }, refused);
  EXPECT_THAT([&] { gpu.mm(cpu); }, refused);
  EXPECT_THAT([&] { gpu.index_select(0, at::arange(1)); }, refused);
  EXPECT_THAT([&] { gpu.clone().index_add_(0, at::arange(2), gpu); }, refused);
  EXPECT_EQ(gpu.mul(at::ones({}).mul(3)).add(1).sum().item<float>(), 16);
  EXPECT_THAT([&] { at::empty({1}, c10::Device(gpu.device().type(), 0)); },
              IsRefused("GPU 0"));
}

TEST_F(FakeGpuTest, OperatorsWorkOnViewsAndRefuseOverlap) {
  const at::Tensor numbers = at::arange(6, gpu_->place());
  numbers.view({2, 3}).t()[1].mul_(10);
  EXPECT_EQ(numbers.sum().item<int64_t>(), 10 + 2 + 3 + 40 + 5);
  EXPECT_THAT([&] { numbers.slice(0, 1).copy_(numbers.slice(0, 0, 5)); },
              IsRefused("single memory location"));
}

TEST_F(FakeGpuTest, KernelsRefuseTheHostsPointersAndFreedOnes) {
  const at::Tensor values = Ones({kernels::kBlockSize}), sum = Ones({1});
  const auto square = [&](const float* input) {
    gpu_->BlockSquares(input, 1, sum.data_ptr<float>());
  };
  square(values.data_ptr<float>());
  EXPECT_EQ(sum.item<float>(), kernels::kBlockSize);
  const at::Tensor host = values.cpu();
  EXPECT_THAT([&] { square(host.data_ptr<float>()); },
              IsRefused("host pointer"));
  const float* freed = values.clone().data_ptr<float>();
  EXPECT_THAT([&] { square(freed); }, IsRefused("not allocated"));
  const kernels::ActivateCall call{.tokens = 1,
                                   .width = 8,
                                   .input = {values.data_ptr()},
                                   .output = {host.data_ptr()}};
  EXPECT_THAT([&] { gpu_->Run(call); }, IsRefused("host pointer"));
}

TEST_F(FakeGpuTest, FreshMemoryHoldsNaNs) {
  for (const at::ScalarType type : {at::kBFloat16, at::kFloat, at::kDouble}) {
    const at::Tensor fresh = at::empty({9}, Ones({9}, type).options());
    EXPECT_TRUE(fresh.isnan().all().item<bool>());
  }
}

TEST_F(FakeGpuTest, EveryWaitOfTheHostIsRecorded) {
  const at::Tensor tensor = Upload(at::ones({1}), gpu_->place()).mul_(2);
  EXPECT_THAT(TakeWaits(), IsEmpty());
  EXPECT_EQ(tensor.item<float>(), 2);
  tensor.copy_(tensor.cpu());
  // The host's side is not pinned.
  tensor.copy_(at::ones({1}), /*non_blocking=*/true);
  float value = 0;
  gpu_->Copy(tensor.data_ptr(), sizeof value, &value);
  EXPECT_EQ(value, 1);
  tensor.nonzero();
  gpu_->OpenTimeline()->TakeIntervals();
  EXPECT_THAT(TakeWaits(),
              ElementsAre("item", "to_host", "from_host", "from_host", "Copy",
                          "aten::nonzero", "TakeIntervals"));
}

TEST_F(FakeGpuTest, AQueuedCopyToTheHostShowsOnlyAfterAWaitForIt) {
  const at::Tensor tensor = Ones({1});
  const std::unique_ptr<Timeline> timeline = gpu_->OpenTimeline();
  const at::Tensor early = tensor.to(at::kCPU, at::kFloat, true);
  timeline->Mark();
  const at::Tensor late = tensor.add_(1).to(at::kCPU, at::kFloat, true);
  EXPECT_TRUE(early.is_pinned());
  EXPECT_TRUE(std::isnan(early.item<float>()));
  EXPECT_THAT(TakeWaits(), IsEmpty());
  timeline->TakeIntervals();
  EXPECT_EQ(early.item<float>(), 1);
  EXPECT_TRUE(std::isnan(late.item<float>()));
  tensor.cpu();
  EXPECT_EQ(late.item<float>(), 2);
}

TEST_F(FakeGpuTest, TheSourceOfAQueuedCopyMustStayAsItIs) {
  const at::Tensor pinned = at::ones({1}).pin_memory();
  const at::Tensor tensor = Ones({1}).copy_(pinned, /*non_blocking=*/true);
  pinned.zero_();
  EXPECT_THAT([&] { tensor.cpu(); }, IsRefused("changed pinned memory"));
}

TEST_F(FakeGpuTest, ProductsOfBf16GoIntoFp32AndAreRecorded) {
  // bf16 has no 257.
  const at::Tensor a = Ones({2, 257}, at::kBFloat16);
  const at::Tensor b = Ones({257, 3}, at::kBFloat16);
  at::Tensor sums = at::mm(a, b, at::kFloat);
  const auto add = [&] { at::addmm_out(sums, sums, a, b, at::kFloat, 1, 1); };
  add();
  EXPECT_EQ(sums[1][2].item<float>(), 514);
  const Event product{"product", "BFloat16", {2, 257, 3}};
  EXPECT_THAT(OfKind(TakeTrace(), "product"), ElementsAre(product, product));
  EXPECT_THAT([&] { sums.addmm_(a, b); }, IsRefused("dtype"));
  ProcessSettings().old_addmm = true;
  EXPECT_THAT(add, IsRefused("same dtype"));
}

TEST_F(FakeGpuTest, MemoryIsCountedAndRunsOut) {
  const int64_t before = AllocatedBytes();
  TakeRecentPeakBytes();
  ProcessSettings().capacity = before + 8192;
  const at::Tensor kept = Ones({1024});
  EXPECT_THROW(Ones({1025}), c10::OutOfMemoryError);
  Ones({1024});
  EXPECT_EQ(AllocatedBytes(), before + 4096);
  EXPECT_EQ(TakeRecentPeakBytes(), before + 8192);
  EXPECT_EQ(TakeRecentPeakBytes(), before + 4096);
}

}  // namespace
}  // namespace traind::fake_gpu
