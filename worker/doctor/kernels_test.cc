#include "worker/doctor/kernels.h"

#include <variant>

#include "common/testing/test_util.h"

namespace traind {
namespace {

using testing::HasSubstr;

// A CPU whose dropout has the wrong masks, and whose rotation turns backwards.
class FaultyDevice : public Device {
 public:
  void Dropout(const kernels::DropoutCall& call) override {
    kernels::DropoutCall wrong = call;
    ++wrong.site;
    cpu_->Dropout(wrong);
  }

  void Run(const kernels::LayerCall& call) override {
    kernels::LayerCall wrong = call;
    if (auto* rotation = std::get_if<kernels::RopeCall>(&wrong))
      rotation->direction *= -1;
    cpu_->Run(wrong);
  }

  c10::Device place() const override { return cpu_->place(); }
  std::string Describe() const override { return cpu_->Describe(); }
  bool SupportsBf16() const override { return true; }
  void Update(const kernels::UpdateCall& call) override { cpu_->Update(call); }
  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    cpu_->BlockSquares(values, blocks, sums);
  }
  void SumRuns(const kernels::SumRunsCall& call) override {
    cpu_->SumRuns(call);
  }
  std::unique_ptr<Timeline> OpenTimeline() override { return nullptr; }
  void Copy(const void* from, int64_t bytes, void* to) override {
    cpu_->Copy(from, bytes, to);
  }
  std::unique_ptr<Pager> OpenPager(const Path& /*folder*/) override {
    return nullptr;
  }
  void ReleaseCachedMemory() override {}
  int64_t PeakMemoryBytes() const override { return 0; }

 private:
  std::unique_ptr<Device> cpu_ = OpenCpu(1);
};

TEST(CheckKernelsTest, RightKernelsPassOnCopiesOfTheirArrays) {
  EXPECT_EQ(CheckKernels(*OpenCpu(1)).status(), absl::OkStatus());
}

TEST(CheckKernelsTest, ItNamesEachWrongKernelAndItsCase) {
  FaultyDevice device;
  const std::string message(CheckKernels(device).status().message());
  EXPECT_THAT(message, testing::StartsWith("dropout: width "));
  EXPECT_THAT(message, HasSubstr("; layers: width 3, bf16 0, the array of "));
  EXPECT_THAT(message, HasSubstr(", element "));
}

}  // namespace
}  // namespace traind
