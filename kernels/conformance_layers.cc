#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "kernels/conformance.h"
#include "kernels/conformance_trace.h"
#include "kernels/reference.h"

namespace traind::kernels {
namespace {

// A call's arrays, with gaps between them.
class Arrays {
 public:
  explicit Arrays(void* memory = nullptr)
      : own_(memory == nullptr ? new char[kConformanceBytes] : nullptr),
        memory_(memory == nullptr ? own_.get() : static_cast<char*>(memory)) {}

  Values Add(int64_t count, bool bf16 = false, float deviation = 1,
             float mean = 0) {
    const int64_t with_gap = RoundUp(count, 64) + 64;
    const Values values{Take(with_gap * (bf16 ? 2 : 4)), bf16};
    std::uniform_real_distribution<float> draw(-2 * deviation, 2 * deviation);
    for (int64_t i = 0; i < with_gap; ++i)
      values.Set(i, i < count ? mean + draw(random_) : 1.0f / 3);
    checked_.push_back({values, with_gap});
    return values;
  }

  float* Floats(int64_t count, float deviation = 1, float mean = 0) {
    return static_cast<float*>(Add(count, false, deviation, mean).data);
  }

  template <typename T>
  T* Unchecked(const std::vector<T>& values) {
    T* copy = static_cast<T*>(Take(RoundUp(values.size() * sizeof(T), 64)));
    std::ranges::copy(values, copy);
    return copy;
  }

  // Returns blocks for `count` elements, with random codes.
  const FourBitBlock* FourBit(int64_t count) {
    std::vector<FourBitBlock> blocks(DivideUp(count, kFourBitBlockSize));
    for (FourBitBlock& block : blocks) {
      block.absmax = std::uniform_real_distribution<float>(1, 3)(random_);
      for (uint8_t& byte : block.codes) byte = random_();
    }
    return Unchecked(blocks);
  }

  // Lets a bf16 result be a sum of terms that were each rounded to bf16.
  void AllowRoundedTerms() { bf16_share_of_largest_ = 1.0f / 256; }

  // Sets the error that any result may have, as a share of its array's largest.
  void AllowError(float share) { share_of_largest_ = share; }

  std::span<char> used() const { return {memory_, memory_ + used_}; }

  // Runs both from the same start, and leaves what `tried` gave.
  template <typename Call, typename Tried>
  void Compare(const Call& call, void (*reference)(const Call&),
               const Tried& tried) {
    const std::vector<char> before(memory_, memory_ + used_);
    reference(call);
    std::vector<char> after(memory_, memory_ + used_);
    std::ranges::copy(before, memory_);
    tried(call);
    for (const auto& [actual, count] : checked_) {
      const Trace trace("the array of ", count);
      const int64_t offset = static_cast<char*>(actual.data) - memory_;
      ExpectClose(actual, {after.data() + offset, actual.bf16}, count);
    }
  }

 private:
  void ExpectClose(Values actual, Values expected, int64_t count) const {
    float largest = 0;
    for (int64_t i = 0; i < count; ++i)
      largest = std::fmax(largest, std::abs(expected.Get(i)));
    for (int64_t i = 0; i < count; ++i) {
      const float want = expected.Get(i);
      const float tolerance =
          share_of_largest_ * largest +
          (actual.bf16 ? std::abs(want) / 128 + bf16_share_of_largest_ * largest
                       : 0);
      const bool close = std::isnan(want)
                             ? std::isnan(actual.Get(i))
                             : std::abs(actual.Get(i) - want) <= tolerance;
      if (!close)
        Trace::Fail("element ", i, " is ", actual.Get(i), ", not ", want);
    }
  }

  void* Take(int64_t bytes) {
    if (used_ + bytes > kConformanceBytes) std::abort();
    return memory_ + std::exchange(used_, used_ + bytes);
  }

  std::unique_ptr<char[]> own_;
  char* memory_;
  int64_t used_ = 0;
  float share_of_largest_ = 4e-6f;
  float bf16_share_of_largest_ = 0;
  std::vector<std::pair<Values, int64_t>> checked_;
  std::mt19937 random_;
};

// Two groups of partial sums and a part of one.
constexpr int64_t kTokens = 2 * kTokensPerPartialSum + 3;

struct LayerCase {
  void Check(Arrays& arrays, const LayerCall& call) const {
    arrays.Compare(call, reference::Run,
                   [&](const LayerCall& tried) { run(tried, arrays.used()); });
  }

  // With a NaN in one token, which must reach what it does in the reference.
  Values Input(Arrays& arrays, int64_t stride, bool as_bf16,
               float deviation) const {
    const Values values = arrays.Add(kTokens * stride, as_bf16, deviation, 0.5);
    values.Set(kTokensPerPartialSum * stride, std::nanf(""));
    return values;
  }

  void CheckDequantize(QuantType type) const {
    Arrays arrays(memory);
    const int64_t count = kTokens * width;
    Check(arrays, DequantizeCall{count, arrays.FourBit(count), LevelsOf(type),
                                 arrays.Add(count, bf16)});
  }

  void CheckNorm(bool centered, bool with_branch) const {
    Arrays arrays(memory);
    const int64_t count = kTokens * width;
    NormCall call{kTokens, width, centered, 1e-2f};
    call.input = Input(arrays, width, bf16 && !with_branch, 1);
    call.weight_offset = centered ? 0 : 1;
    if (with_branch) {
      call.previous = static_cast<float*>(call.input.data);
      call.input = arrays.Add(count);
      call.branch = arrays.Add(count, bf16);
    }
    call.weight = arrays.Add(width, bf16);
    if (centered) call.bias = arrays.Add(width, bf16);
    call.output = arrays.Add(count, bf16);
    call.mean_rstd = arrays.Floats(2 * kTokens);
    Check(arrays, call);
    NormBackwardCall back{kTokens,
                          width,
                          centered,
                          call.input,
                          call.weight,
                          call.mean_rstd,
                          arrays.Add(count, bf16),
                          arrays.Floats(count),
                          call.branch};
    back.partial_sums = arrays.Floats(back.groups() * 2 * width);
    back.weight_offset = call.weight_offset;
    Check(arrays, back);
    // A norm apart from the residual stream works in place.
    back.grad_residual = nullptr;
    back.grad_branch = back.grad_output;
    Check(arrays, back);
  }

  void CheckActivation(Activation kind, bool gated) const {
    for (const float deviation : {2.0f, 60.0f}) {
      Arrays arrays(memory);
      ActivateCall call{kTokens,
                        width,
                        kind,
                        gated,
                        false,
                        Input(arrays, (gated ? 2 : 1) * width, bf16, deviation),
                        arrays.Add(kTokens * width, bf16)};
      if (deviation == 2 && gated) call.scales = arrays.Floats(kTokens);
      Check(arrays, call);
      call.backward = true;
      call.output = arrays.Add(kTokens * width, bf16);
      Check(arrays, call);
    }
  }

  void CheckSumRows(bool adds) const {
    Arrays arrays(memory);
    std::vector<int64_t> rows(3 * kTokens);
    for (int i = 0; i < 3 * kTokens; ++i) rows[i] = i * i % kTokens;
    const Values output = arrays.Add(kTokens * width, bf16);
    Check(arrays, SumRowsCall{kTokens, width, 3, arrays.Unchecked(rows),
                              Input(arrays, width, bf16, 1),
                              adds ? output : Values{}, output});
  }

  void CheckConvolution(int64_t taps) const {
    using enum ConvolutionCall::Stage;
    Arrays arrays(memory);
    std::vector<int64_t> positions;
    for (const int length : {1, 2, 14, 18}) {
      for (int i = 0; i < length; ++i) positions.push_back(i);
    }
    ConvolutionCall call{kTokens,
                         width,
                         taps,
                         Activation::kSilu,
                         kForward,
                         arrays.Unchecked(positions),
                         Input(arrays, width + 8, bf16, 1),
                         width + 8,
                         arrays.Floats(taps * width)};
    call.partial_sums = arrays.Floats(call.groups() * taps * width);
    for (const auto stage : {kForward, kGradSum, kGradWeight, kGradInput}) {
      const Trace trace("convolution stage ", static_cast<int>(stage));
      call.stage = stage;
      call.output = arrays.Add(kTokens * width, bf16);
      Check(arrays, call);
    }
  }

  // The keys are as wide as the case. A token's decay is at least
  // exp(-4 * forgetting).
  void CheckDeltaRule(int64_t value_dim, float forgetting) const {
    Arrays arrays(memory);
    // A recurrence adds up its rounding errors.
    arrays.AllowError(2e-5f);
    const std::vector<int32_t> cu_seqlens = {0, 1, 65, 200, 217};
    const int64_t tokens = cu_seqlens.back(), count = 4;
    const auto heads = [&](int64_t number, int64_t size) {
      return Heads{arrays.Add(tokens * (number + 1) * size, bf16), number,
                   (number + 1) * size, size};
    };
    const int64_t state = count * width * value_dim, workers = 3;
    DeltaRuleCall call{
        .cu_seqlens = arrays.Unchecked(cu_seqlens),
        .segments = std::ssize(cu_seqlens) - 1,
        .key_dim = width,
        .value_dim = value_dim,
        .query = heads(2, width),
        .key = heads(2, width),
        .value = heads(count, value_dim),
        .output = heads(count, value_dim),
        .log_decay = arrays.Floats(tokens * count, forgetting, -2 * forgetting),
        .beta = arrays.Floats(tokens * count, 0.25, 0.5),
        .states = arrays.Floats(tokens / DeltaRuleCall::kChunk * state, 0.1),
        .scratch = arrays.Unchecked(std::vector<float>(
            workers * DeltaRuleCall::ScratchOf(width, value_dim), NAN)),
        .workers = workers};
    Check(arrays, call);

    DeltaRuleCall running = call;
    running.cu_seqlens += 2;
    running.segments = 1;
    running.states = nullptr;
    running.running_state = arrays.Floats(state);
    Check(arrays, running);

    call.backward = true;
    call.output = heads(count, value_dim);
    call.grad_query = heads(count, width);
    call.grad_key = heads(count, width);
    call.grad_value = call.value;
    Check(arrays, call);
  }

  void CheckRope(float direction) const {
    Arrays arrays(memory);
    // Eight elements of a head do not turn, and nor does a fourth head.
    const int64_t head = 2 * width + 8;
    Check(arrays,
          RopeCall{kTokens,
                   width,
                   {Input(arrays, 4 * head, bf16, 1), 3, 4 * head, head},
                   arrays.Floats(kTokens * 2 * width),
                   direction});
  }

  // The heads are twice the case's width, as far as CUDA takes them.
  void CheckHeadNorm(bool rotates) const {
    Arrays arrays(memory);
    const int64_t head = std::min(2 * width, HeadNormCall::kWidestOnCuda);
    // A sixth head is left alone.
    const auto heads = [&] {
      return Heads{Input(arrays, 6 * head, bf16, 1), 5, 6 * head, head};
    };
    HeadNormCall call{kTokens,
                      head,
                      1e-2f,
                      /*backward=*/false,
                      heads(),
                      arrays.Add(kTokens * 5 * head, bf16),
                      arrays.Add(head, bf16),
                      rotates ? arrays.Floats(kTokens * head) : nullptr};
    call.weight_offset = rotates ? 0 : 1;
    Check(arrays, call);
    call.backward = true;
    call.heads = heads();
    call.partial_sums = arrays.Floats(kTokens * head);
    Check(arrays, call);
  }

  // Gives two of three targets the highest logit. Half of those share it with
  // another logit, which may come before them or after them.
  void RaiseTargets(Values logits, int64_t stride,
                    const std::vector<int64_t>& targets, float highest) const {
    for (int i = 0; i < kTokens; ++i) {
      if (i % 3 > 0) logits.Set(i * stride + targets[i], highest);
      const int64_t step = i % 2 == 0 ? 1 : 5 * i;
      if (i % 3 == 2)
        logits.Set(
            i * stride + (targets[i] + (i % 4 == 0 ? width - 1 : step)) % width,
            highest);
    }
  }

  void CheckCrossEntropy(bool backward) const {
    constexpr struct {
      float deviation, softcap, smoothing;
    } kCases[] = {
        {1, 0, 0}, {100, 0, 0}, {3, 2, 0}, {2, 0, 0.1f}, {3, 2, 0.3f}};
    for (const auto& [deviation, softcap, smoothing] : kCases) {
      Arrays arrays(memory);
      std::vector<int64_t> targets(kTokens);
      for (int i = 0; i < kTokens; ++i)
        targets[i] = (width - 1 + 7 * i) % width;
      const Values logits = Input(arrays, width + 8, bf16, deviation);
      // Small, so that they do not widen the gradient's tolerance.
      for (int i = 0; i < kTokens * 8; ++i)
        logits.Set(i / 8 * (width + 8) + width + i % 8, 0.25);
      RaiseTargets(logits, width + 8, targets, 2 * deviation + 1);
      Check(arrays, CrossEntropyCall{kTokens, width, logits, width + 8,
                                     arrays.Unchecked(targets),
                                     arrays.Floats(kTokens), backward, softcap,
                                     arrays.Floats(kTokens), smoothing});
    }
  }

  void CheckNoise() const {
    Arrays arrays(memory);
    std::vector<uint64_t> keys(kTokens);
    std::ranges::generate(keys, std::mt19937_64());
    std::vector<int64_t> lengths(kTokens);
    for (int i = 0; i < kTokens; ++i) lengths[i] = 1 + 100 * (i % 3);
    Check(arrays, NoiseCall{kTokens, width, arrays.Floats(kTokens * width),
                            arrays.Unchecked(keys), arrays.Unchecked(lengths),
                            /*site=*/3, /*scale=*/5});
  }

  // With `mixed`, the loss has a temperature, caps and cross-entropy.
  void CheckDivergence(bool mixed) const {
    for (const float beta : {0.0f, 0.3f, 1.0f}) {
      const Trace trace("divergence with beta ", beta);
      Arrays arrays(memory);
      std::vector<int64_t> targets(kTokens);
      for (int i = 0; i < kTokens; ++i)
        targets[i] = (width - 1 + 7 * i) % width;
      DivergenceCall call{kTokens,
                          width,
                          arrays.Add(kTokens * width, bf16, mixed ? 3 : 20),
                          arrays.Add(kTokens * width, bf16, 4),
                          width,
                          arrays.Unchecked(targets),
                          arrays.Floats(kTokens)};
      call.beta = beta;
      call.hits = arrays.Floats(kTokens);
      RaiseTargets(call.logits, width, targets, mixed ? 7 : 41);
      if (mixed) {
        call.temperature = 1.7f;
        call.alpha = 0.6f;
        call.softcap = 4;
        call.teacher_softcap = 6;
        call.label_smoothing = beta / 5;
      }
      arrays.AllowError(1e-4f);
      Check(arrays, call);
    }
  }

  void CheckCachedAttention(bool limited) const {
    constexpr int64_t kSlots = 3, kKeyHeads = 2, kHeads = 4, kCapacity = 41;
    Arrays arrays(memory);
    const auto heads = [&] {
      return Heads{arrays.Add(kSlots * kHeads * width, bf16), kHeads,
                   kHeads * width, width};
    };
    const auto cache = [&] {
      return arrays.Add(kSlots * kKeyHeads * kCapacity * width, bf16);
    };
    Check(arrays,
          CachedAttentionCall{
              kSlots, width, kKeyHeads, kCapacity, limited ? 19 : 0,
              arrays.Unchecked<int64_t>({2, 0, 1}),
              arrays.Unchecked<int64_t>({kCapacity - 1, 0, 17}), heads(),
              heads(), cache(), cache(),
              arrays.Unchecked(std::vector<float>(kSlots * kHeads * kCapacity)),
              1 / std::sqrt(1.0f * width), limited ? 1.5f : 0});
  }

  const std::function<void(const LayerCall&, std::span<char>)>& run;
  void* memory;
  int64_t width;
  bool bf16;
};

// With a gap after each row or column.
Matrix RandomMatrix(Arrays& arrays, int64_t rows, int64_t columns,
                    bool transposed, bool bf16) {
  if (transposed) return {arrays.Add(columns * (rows + 3), bf16), 1, rows + 3};
  return {arrays.Add(rows * (columns + 2), bf16), columns + 2, 1};
}

}  // namespace

void ExpectLayersMatchReference(
    const std::function<void(const LayerCall&)>& run, void* memory) {
  ExpectLayersMatchReference(
      [&](const LayerCall& call, std::span<char> /*arrays*/) { run(call); },
      memory);
}

void ExpectLayersMatchReference(
    const std::function<void(const LayerCall&, std::span<char>)>& run,
    void* memory) {
  for (const int64_t width : {3, 16, 37, 328}) {
    for (const bool bf16 : {false, true}) {
      const Trace trace("width ", width, ", bf16 ", bf16);
      const LayerCase layers{run, memory, width, bf16};
      for (const bool flag : {false, true}) {
        layers.CheckNorm(flag, false);
        layers.CheckNorm(flag, true);
        for (const Activation kind : {Activation::kGelu, Activation::kGeluTanh,
                                      Activation::kRelu, Activation::kSilu}) {
          const Trace inner("activation ", static_cast<int>(kind));
          layers.CheckActivation(kind, flag);
        }
        layers.CheckRope(flag ? 1 : -1);
        layers.CheckHeadNorm(flag);
        layers.CheckSumRows(flag);
        layers.CheckConvolution(flag ? 4 : 5);
        layers.CheckCrossEntropy(flag);
        layers.CheckDivergence(flag);
        if (flag) layers.CheckNoise();
        layers.CheckCachedAttention(flag);
        layers.CheckDequantize(flag ? QuantType::kFp4 : QuantType::kNf4);
      }
    }
  }
  // On CUDA these fill two packs of a lane, and overflow four.
  for (const int64_t width : {2056, 8203}) {
    const Trace trace("width ", width);
    const bool first = width == 2056;
    LayerCase{run, memory, width, /*bf16=*/first}.CheckNorm(!first, true);
  }
  const Trace trace("the delta rule");
  LayerCase{run, memory, 16, /*bf16=*/false}.CheckDeltaRule(32, 0.02f);
  LayerCase{run, memory, 5, /*bf16=*/false}.CheckDeltaRule(70, 3);
  LayerCase{run, memory, 72, /*bf16=*/true}.CheckDeltaRule(6, 0.2f);
}

void ExpectGemmMatchesReference(
    const std::function<void(const GemmCall&)>& run) {
  constexpr int64_t kShapes[][3] = {
      {1, 1, 1},       {6, 64, 16},   {5, 17, 3},    {53, 83, 293},
      {101, 35, 1171}, {9, 700, 130}, {300, 16, 600}};
  std::mt19937 random;
  for (const auto& [rows, columns, depth] : kShapes) {
    // The two lowest bits choose the factors' orders, and the next two their
    // types. Half of the forms have two bf16 factors.
    for (const int form :
         {0, 1, 2, 3, 4, 7, 9, 10, 12, 13, 14, 15, 12, 13, 14, 15}) {
      const bool bf16_result = random() % 2 == 0;
      const int addend = random() % 3;
      const Trace trace(rows, " x ", columns, " x ", depth, ", form ", form,
                        ", bf16 ", bf16_result, ", addend ", addend);
      Arrays arrays;
      GemmCall call{rows,
                    columns,
                    depth,
                    RandomMatrix(arrays, rows, depth, form & 1, form & 4),
                    RandomMatrix(arrays, depth, columns, form & 2, form & 8),
                    RandomMatrix(arrays, rows, columns, false, bf16_result)};
      if (addend == 1) call.addend = call.c;
      if (addend == 2) call.addend = {arrays.Add(columns, form & 8), 0, 1};
      if (random() % 2 == 0) call.alpha = -0.375;
      arrays.Compare(call, reference::Gemm, run);
      if (random() % 2 == 0) continue;
      const Trace four_bit("b in 4 bits");
      call.b.values.data = nullptr;
      call.b_blocks = arrays.FourBit((depth - 1) * call.b.row_stride +
                                     (columns - 1) * call.b.column_stride + 1);
      call.b_levels = LevelsOf(QuantType::kNf4);
      arrays.Compare(call, reference::Gemm, run);
    }
  }
}

void ExpectAttentionMatchesReference(
    const std::function<void(const AttentionCall&)>& forward,
    const std::function<void(const AttentionBackwardCall&)>& backward,
    bool rounds_weights) {
  struct Case {
    int64_t head_dim, heads, shared_heads, window;
    float dropout;
    bool bf16;
    float softcap = 0;
  };
  constexpr Case kCases[] = {
      {64, 2, 2, 0, 0, false},    {6, 6, 2, 0, 0.3f, false},
      {80, 2, 1, 50, 0, false},   {16, 2, 1, 1, 0, false},
      {8, 2, 2, 64, 0.3f, false}, {24, 3, 1, 0, 0, true},
      {64, 2, 2, 0, 0, true},     {7, 2, 1, 37, 0.3f, true},
      {80, 1, 1, 70, 0, true},    {20, 2, 1, 50, 0.3f, false, 1.5},
      {32, 2, 1, 0, 0, true, 1.5}};
  const std::vector<int64_t> cu_seqlens = {0, 1, 65, 215, 232};
  const int64_t tokens = cu_seqlens.back();
  std::vector<uint64_t> keys(tokens);
  std::ranges::generate(keys, std::mt19937_64());
  for (const Case& one : kCases) {
    const Trace trace("head width ", one.head_dim);
    Arrays arrays;
    if (rounds_weights) arrays.AllowRoundedTerms();
    const auto heads = [&](int64_t count, float deviation = 1) {
      const int64_t stride = one.head_dim + 2;
      return Heads{
          arrays.Add(tokens * (count + 1) * stride, one.bf16, deviation), count,
          (count + 1) * stride, stride};
    };
    const AttentionCall call{
        cu_seqlens.data(),
        std::ssize(cu_seqlens) - 1,
        one.head_dim,
        one.window,
        heads(one.heads),
        heads(one.shared_heads),
        heads(one.shared_heads),
        heads(one.heads),
        arrays.Floats(one.heads * tokens),
        {.token_keys = keys.data(), .site = 5, .rate = one.dropout},
        0.9f / std::sqrt(1.0f * one.head_dim),
        one.softcap};
    arrays.Compare(call, reference::Attend, forward);
    std::vector<float> scratch(
        one.heads * 2 * tokens *
            AttentionBackwardCall::PaddedWidth(one.head_dim),
        std::nanf(""));
    const AttentionBackwardCall back{call,
                                     heads(one.heads),
                                     heads(one.heads),
                                     heads(one.shared_heads),
                                     heads(one.shared_heads),
                                     scratch.data()};
    arrays.Compare(back, reference::AttendBackward, backward);
  }
}

}  // namespace traind::kernels
