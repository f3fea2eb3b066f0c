#include "worker/doctor/kernels.h"

#include <ATen/ops/empty.h>

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/call_pointers.h"
#include "kernels/conformance.h"
#include "kernels/cpu/bf16_instructions.h"
#include "kernels/mirrors.h"
#include "worker/device/torch_threads.h"

namespace traind {
namespace {

kernels::Mirrors MirrorsOn(Device& device) {
  const auto allocate = [&device](int64_t bytes) {
    const auto tensor = std::make_shared<at::Tensor>(
        at::empty({bytes}, at::device(device.place()).dtype(at::kByte)));
    return std::shared_ptr<void>(tensor, tensor->data_ptr());
  };
  return {allocate, std::bind_front(&Device::Copy, &device)};
}

// Makes each of the call's pointers into `from` point at the same place in
// `to`.
void Repoint(auto& call, const char* from, char* to) {
  const auto repoint = [&]<typename T>(T*& pointer) {
    if (pointer == nullptr) return;
    pointer = reinterpret_cast<T*>(
        to + (reinterpret_cast<const char*>(pointer) - from));
  };
  kernels::ForEachPointer(repoint, call);
}

void CheckUpdate(Device& device) {
  kernels::ExpectUpdateMatchesReference([&](const kernels::UpdateCall& call) {
    kernels::Mirrors mirrors = MirrorsOn(device);
    device.Update(mirrors.Add(call));
    mirrors.CopyBack();
  });
}

void CheckSums(Device& device) {
  kernels::ExpectBlockSquaresMatchesReference(
      [&](const float* values, int64_t blocks, float* sums) {
        kernels::Mirrors mirrors = MirrorsOn(device);
        values = mirrors.Add(values, blocks * kernels::kBlockSize);
        device.BlockSquares(values, blocks, mirrors.Add(sums, blocks));
        mirrors.CopyBack();
      });
  kernels::ExpectSumRunsMatchesReference([&](const kernels::SumRunsCall& call) {
    kernels::Mirrors mirrors = MirrorsOn(device);
    device.SumRuns(mirrors.Add(call));
    mirrors.CopyBack();
  });
}

void CheckDropout(Device& device) {
  kernels::ExpectDropoutMatchesReference([&](const kernels::DropoutCall& call) {
    kernels::Mirrors mirrors = MirrorsOn(device);
    device.Dropout(mirrors.Add(call));
    mirrors.CopyBack();
  });
}

void CheckLayers(Device& device) {
  kernels::ExpectLayersMatchReference(
      [&](kernels::LayerCall call, std::span<char> arrays) {
        kernels::Mirrors mirrors = MirrorsOn(device);
        char* copy = mirrors.Add(arrays.data(), arrays.size());
        std::visit([&](auto& one) { Repoint(one, arrays.data(), copy); }, call);
        device.Run(call);
        mirrors.CopyBack();
      });
}

void CheckGemm(Device& /*device*/) {
  kernels::ExpectGemmMatchesReference(
      [&](const auto& call) { kernels::cpu::Gemm(call, TorchThreads()); });
}

void CheckAttention(Device& /*device*/) {
  const kernels::cpu::Threads threads = TorchThreads();
  kernels::ExpectAttentionMatchesReference(
      [&](const auto& call) { kernels::cpu::Attend(call, threads); },
      [&](const auto& call) { kernels::cpu::AttendBackward(call, threads); },
      /*rounds_weights=*/kernels::cpu::ChosenBf16Instructions() !=
          kernels::cpu::Bf16Instructions::kNone);
}

}  // namespace

absl::StatusOr<std::string> CheckKernels(Device& device) {
  std::vector<std::string> passed, failed;
  const auto run = [&](const char* name, void (*check)(Device&)) {
    try {
      check(device);
      passed.emplace_back(name);
    } catch (const kernels::Mismatch& mismatch) {
      failed.push_back(absl::StrCat(name, ": ", mismatch.what()));
    }
  };
  run("optimizers", CheckUpdate);
  run("sums", CheckSums);
  run("dropout", CheckDropout);
  run("layers", CheckLayers);
  // Elsewhere these are LibTorch's, and the doctor's jobs try them.
  if (device.place().is_cpu()) {
    run("products", CheckGemm);
    run("attention", CheckAttention);
  }
  if (!failed.empty()) return Failure(absl::StrJoin(failed, "; "));
  return absl::StrJoin(passed, ", ") + " agree with the reference";
}

}  // namespace traind
