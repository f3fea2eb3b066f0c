#include "worker/doctor/kernels.h"

#include <ATen/ops/empty.h>

#include <cstring>
#include <functional>
#include <span>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/conformance.h"
#include "kernels/cpu/bf16_instructions.h"
#include "kernels/scalar.h"

namespace traind {
namespace {

// The device's copies of a call's arrays.
class Mirrors {
 public:
  explicit Mirrors(Device& device) : device_(device) {}

  template <typename T>
  T* Add(T* host, int64_t count) {
    if (host == nullptr || count == 0) return nullptr;
    const int64_t bytes = count * sizeof(T);
    Mirror& mirror = mirrors_.emplace_back(
        at::empty({bytes}, at::device(device_.place()).dtype(at::kByte)));
    if constexpr (!std::is_const_v<T>) mirror.host = host;
    device_.Copy(host, bytes, mirror.bytes.data_ptr());
    return static_cast<T*>(mirror.bytes.data_ptr());
  }

  // Waits for the device, and copies back the arrays that are not const.
  void CopyBack() const {
    for (const auto& [bytes, host] : mirrors_) {
      if (host != nullptr) device_.Copy(bytes.data_ptr(), bytes.numel(), host);
    }
  }

 private:
  struct Mirror {
    at::Tensor bytes;
    void* host = nullptr;
  };

  Device& device_;
  std::vector<Mirror> mirrors_;
};

// Makes each pointer into `from` point at the same place in `to`. A call has
// only pointers, sizes and flags, and no size is as large as an address. So
// this needs no list of every call's fields, in which a gap would show only on
// a GPU.
template <typename Call>
void Repoint(Call& call, std::span<const char> from, const char* to) {
  static_assert(std::is_trivially_copyable_v<Call> &&
                sizeof(Call) % sizeof(uintptr_t) == 0);
  uintptr_t words[sizeof(Call) / sizeof(uintptr_t)];
  std::memcpy(words, &call, sizeof call);
  for (uintptr_t& word : words) {
    const uintptr_t offset = word - reinterpret_cast<uintptr_t>(from.data());
    if (offset < from.size()) word = reinterpret_cast<uintptr_t>(to) + offset;
  }
  std::memcpy(static_cast<void*>(&call), words, sizeof call);
}

void CheckUpdate(Device& device) {
  kernels::ExpectUpdateMatchesReference([&](kernels::UpdateCall call) {
    Mirrors mirrors(device);
    std::vector<kernels::Segment> table(call.segments,
                                        call.segments + call.count);
    for (kernels::Segment& segment : table) {
      const int64_t blocks = segment.blocks;
      const int64_t elements = blocks * kernels::kBlockSize;
      segment.exact = mirrors.Add(segment.exact, elements);
      segment.rounded = mirrors.Add(segment.rounded, elements);
      segment.gradients = mirrors.Add(segment.gradients, elements);
      segment.old_squares = mirrors.Add(segment.old_squares, blocks);
      segment.new_squares = mirrors.Add(segment.new_squares, blocks);
      segment.state = mirrors.Add(
          static_cast<char*>(segment.state),
          blocks * kernels::BlockBytes(kernels::LayoutOf(call.step.rule),
                                       segment.quantized));
    }
    call.segments =
        mirrors.Add<const kernels::Segment>(table.data(), call.count);
    device.Update(call);
    mirrors.CopyBack();
  });
}

void CheckSums(Device& device) {
  kernels::ExpectBlockSquaresMatchesReference(
      [&](const float* values, int64_t blocks, float* sums) {
        Mirrors mirrors(device);
        values = mirrors.Add(values, blocks * kernels::kBlockSize);
        device.BlockSquares(values, blocks, mirrors.Add(sums, blocks));
        mirrors.CopyBack();
      });
  kernels::ExpectSumRunsMatchesReference([&](kernels::SumRunsCall call) {
    Mirrors mirrors(device);
    call.values = mirrors.Add(call.values, call.starts[call.runs]);
    call.starts = mirrors.Add(call.starts, call.runs + 1);
    call.sums = mirrors.Add(call.sums, call.runs);
    device.SumRuns(call);
    mirrors.CopyBack();
  });
}

void CheckDropout(Device& device) {
  kernels::ExpectDropoutMatchesReference([&](kernels::DropoutCall call) {
    Mirrors mirrors(device);
    call.values.data = mirrors.Add(
        static_cast<char*>(call.values.data),
        call.groups * call.tokens * call.width * (call.values.bf16 ? 2 : 4));
    call.token_keys = mirrors.Add(call.token_keys, call.tokens);
    device.Dropout(call);
    mirrors.CopyBack();
  });
}

void CheckLayers(Device& device) {
  kernels::ExpectLayersMatchReference(
      [&](kernels::LayerCall call, std::span<char> arrays) {
        Mirrors mirrors(device);
        const char* copy = mirrors.Add(arrays.data(), arrays.size());
        std::visit([&](auto& one) { Repoint(one, arrays, copy); }, call);
        device.Run(call);
        mirrors.CopyBack();
      });
}

void CheckGemm(Device& device) {
  kernels::ExpectGemmMatchesReference([&](const auto& call) {
    kernels::cpu::Gemm(call, *device.host_threads());
  });
}

void CheckAttention(Device& device) {
  const kernels::cpu::Threads& threads = *device.host_threads();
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
  if (device.host_threads() != nullptr) {
    run("products", CheckGemm);
    run("attention", CheckAttention);
  }
  if (!failed.empty()) return Failure(absl::StrJoin(failed, "; "));
  return absl::StrJoin(passed, ", ") + " agree with the reference";
}

}  // namespace traind
