#include "kernels/conformance.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "kernels/conformance_trace.h"
#include "kernels/reference.h"
#include "kernels/scalar.h"

namespace traind::kernels {
namespace {

// Values over `octaves` powers of two, padded to blocks. In every other block a
// tenth are zero.
std::vector<float> RandomValues(int64_t count, int octaves, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(BlocksFor(count) * kBlockSize);
  for (int64_t i = 0; i < count; ++i) {
    const float value = std::normal_distribution<float>()(random);
    const int exponent = -static_cast<int>(random() % octaves);
    const bool zero = random() % 10 == 0 && i / kBlockSize % 2 == 0;
    values[i] = zero ? 0 : std::ldexp(value, exponent);
  }
  return values;
}

template <typename T>
bool SameBits(const std::vector<T>& a, const std::vector<T>& b) {
  return std::memcmp(static_cast<const void*>(a.data()), b.data(),
                     a.size() * sizeof(T)) == 0;
}

enum class Precision { kFp32, kMixed, kBf16 };

struct Tensor {
  Tensor(int64_t elements, int octaves, bool quantized,
         Precision precision = Precision::kFp32, int64_t offset = 0)
      : elements(elements),
        octaves(octaves),
        quantized(quantized),
        precision(precision),
        offset(offset) {
    std::ranges::transform(exact, rounded.begin(), scalar::ToNearestBf16);
  }

  Segment AtStep(int step) {
    // Steps 1 and 5 have no gradient at all.
    gradients = RandomValues(elements, octaves, step);
    if (step % 4 == 1) gradients.assign(gradients.size(), 0);
    const bool decays = octaves % 2 == 0;
    // Some tensors skip step 6.
    const float scale = step == 6 && octaves % 3 == 0 ? NAN : 0.7f;
    return {.exact = precision == Precision::kBf16 ? nullptr : exact.data(),
            .rounded = precision == Precision::kFp32 ? nullptr : rounded.data(),
            .gradients = gradients.data(),
            .state = state.data(),
            .old_squares = squares.data(),
            .new_squares = squares.data() + state.size(),
            .offset = offset,
            .blocks = BlocksFor(elements),
            .step = {scale, decays ? 1e-4f : 0, decays ? 0.999f : 1, 1e-2f},
            .quantized = quantized};
  }

  bool operator==(const Tensor& other) const {
    return SameBits(exact, other.exact) && rounded == other.rounded &&
           SameBits(state, other.state) && SameBits(squares, other.squares);
  }

  int64_t elements;
  int octaves;
  bool quantized;
  Precision precision;
  int64_t offset;
  std::vector<float> exact = RandomValues(elements, 4, 1);
  std::vector<uint16_t> rounded = std::vector<uint16_t>(exact.size());
  std::vector<float> gradients;
  // Large enough for any state.
  std::vector<FloatBlock<kMaxStates>> state =
      std::vector<FloatBlock<kMaxStates>>(BlocksFor(elements));
  std::vector<float> squares = std::vector<float>(2 * state.size());
};

Step StepOf(RuleKind rule, uint32_t number) {
  return {.rule = rule,
          .number = number,
          .beta1 = 0.9f,
          .gain1 = 0.1f,
          .beta2 = 0.95f,
          .gain2 = 0.05f,
          .eps = 1e-8f,
          .squares_start = number == 3 ? 1e-6f : 0,
          .nesterov = number % 2 == 0,
          .trial = number == 4};
}

void Run(const std::function<void(const UpdateCall&)>& run, const Step& step,
         std::vector<Tensor>& tensors) {
  std::vector<Segment> segments;
  int64_t blocks = 0;
  for (Tensor& tensor : tensors) {
    Segment& segment = segments.emplace_back(tensor.AtStep(step.number));
    segment.blocks_before = blocks;
    blocks += segment.blocks;
  }
  run({step, segments.data(), static_cast<int>(segments.size()), blocks});
}

// Zeros that take memory only where they are touched.
template <typename T>
std::shared_ptr<T[]> Reserve(int64_t count) {
  const size_t bytes = count * sizeof(T);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<T*>(memory), [bytes](T* start) { munmap(start, bytes); }};
}

}  // namespace

void ExpectUpdateMatchesReference(
    const std::function<void(const UpdateCall&)>& run) {
  const std::vector<Tensor> start = {
      {1100, 1, true},
      {1, 8, false},
      {2500, 15, true},
      {777, 9, false},
      {513, 91, true},
      {700, 7, true, Precision::kMixed},
      {257, 3, false, Precision::kBf16},
      {300, 8, true, Precision::kBf16, int64_t{5} << 31}};
  for (uint32_t rule = 0; rule < kRuleCount; ++rule) {
    std::vector<Tensor> expected = start;
    std::vector<Tensor> actual = start;
    for (int number = 1; number <= 7; ++number) {
      const Step step = StepOf(RuleKind{rule}, number);
      Run(reference::Update, step, expected);
      Run(run, step, actual);
      for (size_t i = 0; i < start.size(); ++i) {
        if (actual[i] != expected[i])
          Trace::Fail("rule ", rule, ", step ", number, ", tensor ", i,
                      " differs");
      }
    }
  }
}

bool TryUpdateOnFarBlocks(const FarUpdate& run) {
  constexpr int64_t kLast = (int64_t{1} << 32) / kBlockSize + 3;
  constexpr int64_t kStart = kLast * kBlockSize;
  const auto exact = Reserve<float>(kStart + kBlockSize);
  const auto gradients = Reserve<float>(kStart + kBlockSize);
  const auto state = Reserve<QuantizedBlock<2>>(kLast + 1);
  if (!exact || !gradients || !state) return false;

  Tensor expected(kBlockSize, 8, true, Precision::kFp32, kStart);
  const Segment near = expected.AtStep(2);
  std::ranges::copy(expected.exact, &exact[kStart]);
  std::ranges::copy(expected.gradients, &gradients[kStart]);
  const Step step = StepOf(*FindRule({.family = "adam"}), 2);
  reference::Update({step, &near, 1, 1});

  const Segment whole{.exact = exact.get(),
                      .gradients = gradients.get(),
                      .state = state.get(),
                      .blocks = kLast + 1,
                      .step = near.step,
                      .quantized = true};
  run({step, &whole, 1, whole.blocks}, kLast);
  if (!std::equal(near.exact, near.exact + kBlockSize, &exact[kStart]) ||
      std::memcmp(&state[kLast], near.state, sizeof state[kLast]) != 0)
    Trace::Fail("the last block differs");
  return true;
}

void ExpectBlockSquaresMatchesReference(
    const std::function<void(const float*, int64_t, float*)>& run) {
  const std::vector<float> values = RandomValues(9999, 12, 2);
  std::vector<float> expected(BlocksFor(values.size()));
  std::vector<float> actual = expected;
  reference::BlockSquares(values.data(), expected.size(), expected.data());
  run(values.data(), actual.size(), actual.data());
  if (actual != expected) Trace::Fail("the blocks' sums of squares differ");
}

void ExpectSumRunsMatchesReference(
    const std::function<void(const SumRunsCall&)>& run) {
  const std::vector<float> values = RandomValues(5000, 40, 4);
  std::vector<int64_t> starts;
  for (int64_t i = 0; i <= 70; ++i) starts.push_back(i * i);
  std::vector<double> expected(70);
  std::vector<double> actual = expected;
  reference::SumRuns({values.data(), starts.data(), 70, expected.data()});
  run({values.data(), starts.data(), 70, actual.data()});
  if (actual != expected) Trace::Fail("the runs' sums differ");
}

void ExpectDropoutMatchesReference(
    const std::function<void(const DropoutCall&)>& run) {
  const uint64_t keys[] = {1, 0xFFFFFFFFFFFFFFFF, 0x0123456789ABCDEF};
  for (const int64_t width : {1, 16, 37, 200}) {
    for (const bool bf16 : {false, true}) {
      std::vector<float> expected(5 * 3 * width);
      const std::vector<float> values = RandomValues(5 * 3 * width, 3, 3);
      DropoutCall call{{expected.data(), bf16}, 5, 3, width, keys, 7, 0.3f};
      for (int i = 0; i < 5 * 3 * width; ++i) call.values.Set(i, values[i]);
      std::vector<float> actual = expected;
      reference::Dropout(call);
      call.values.data = actual.data();
      run(call);
      if (!SameBits(actual, expected))
        Trace::Fail("width ", width, ", bf16 ", bf16, " differs");
    }
  }
}

}  // namespace traind::kernels
