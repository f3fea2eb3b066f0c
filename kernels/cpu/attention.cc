// Computes attention in blocks that fit in the cache, as FlashAttention does,
// so that a segment's whole attention matrix never exists. A thread handles one
// head of one segment. Scores are stored as [keys, queries], so each query has
// its own SIMD lane and its softmax needs no sum across lanes.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/cpu/aligned_memory.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/softcap-inl.h"

constexpr int kQueries = 64;
// A block of keys is whole tiles: 48 keys in vectors, and 64 on AMX.
constexpr int kMostKeys = 64;

// Points to a matrix of packed words, whose rows are `stride` apart.
struct Words {
  Words From(int64_t row, int64_t column) const {
    return {data + row * stride + column, stride};
  }

  float* data;
  int64_t stride;
};

// Holds a block of queries, or of their grad_output, packed as a right operand
// both with and without transposition.
struct QueryBlock {
  // Has the shape [head_dim, queries].
  Words by_lanes;
  // Has the shape [queries, head_dim]. Only the backward pass fills it.
  Words by_rows;
};

// Computes one query head of one segment. Token indices count from the
// segment's start.
class HeadOfSegment {
 public:
  HeadOfSegment(const AttentionCall& call, int64_t task)
      : call_(call),
        kernel_(TileKernel::For(call.query.values.bf16)),
        amx_(kernel_.needs_amx),
        head_(task % call.query.count),
        start_(call.cu_seqlens[task / call.query.count]),
        length_(call.cu_seqlens[task / call.query.count + 1] - start_),
        width_(call.head_dim),
        padded_(AttentionBackwardCall::PaddedWidth(width_)),
        window_(call.window > 0 ? std::min(call.window, length_) : length_),
        scale_(call.scale),
        logsumexp_(call.logsumexp + head_ * call.tokens() + start_) {
    // AMX reads up to kPackUnit rows or words past a block, so each array has
    // that many more. An odd stride spreads rows over the cache's sets.
    const int64_t width_words = RoundUp(kernel_.WordsFor(width_), kPackUnit);
    const int64_t length_words =
        (RoundUp(kernel_.WordsFor(length_), kPackUnit) + kPackUnit) | kPackUnit;
    const std::tuple<Words*, int64_t, int64_t> arrays[] = {
        {&keys_, length_ + kPackUnit, width_words},
        {&values_, length_ + kPackUnit, width_words},
        {&transposed_, padded_, length_words},
        {&query_.by_lanes, width_words, kQueries},
        {&query_.by_rows, kQueries + kPackUnit, padded_},
        {&grad_output_.by_lanes, width_words, kQueries},
        {&grad_output_.by_rows, kQueries + kPackUnit, padded_},
        {&result_, padded_, kQueries},
        {&result_rows_, kQueries, padded_}};
    int64_t size = 0;
    for (const auto& [array, rows, stride] : arrays) size += rows * stride;
    float* next = ThreadScratch(size);
    for (const auto& [array, rows, stride] : arrays) {
      *array = {next, stride};
      next += rows * stride;
    }
    PackByRows(call.key, keys_);
  }

  void Forward() {
    PackTransposed(call_.value);
    for (first_query_ = 0; first_query_ < length_; first_query_ += kQueries) {
      BeginQueries();
      // The maximum starts finite, because a window may hide all keys of a
      // block.
      std::fill_n(highest_, kQueries, -1e30f);
      std::fill_n(sums_, kQueries, 0);
      while (NextKeys()) {
        Score(keys_, query_, scale_, weights_);
        for (int lane = 0; lane < queries_; lane += kLanes) ExtendSoftmax(lane);
        AddToResult(weights_);
      }
      for (int i = 0; i < queries_; ++i) {
        logsumexp_[first_query_ + i] = highest_[i] + std::log(sums_[i]);
        sums_[i] = 1 / sums_[i];
      }
      StoreResult(call_.output, sums_);
    }
  }

  // Leaves this head's part of the keys' and values' gradients in the scratch.
  void Backward(const AttentionBackwardCall& call) {
    PackByRows(call_.value, values_);
    PackTransposed(call_.key);
    float* grad_keys =
        call.scratch + (2 * head_ * call_.tokens() + start_) * padded_;
    float* grad_values = grad_keys + call_.tokens() * padded_;
    std::fill_n(grad_keys, length_ * padded_, 0);
    std::fill_n(grad_values, length_ * padded_, 0);
    for (first_query_ = 0; first_query_ < length_; first_query_ += kQueries) {
      BeginQueries();
      PackLanes(call.grad_output, grad_output_);
      PackQueryRows(call_.query, query_);
      PackQueryRows(call.grad_output, grad_output_);
      for (int i = 0; i < kQueries; ++i) {
        highest_[i] = i < queries_ ? logsumexp_[first_query_ + i] : 0;
        sums_[i] =
            i < queries_ ? MeanOfWeightGradients(call.grad_output, i) : 0;
      }
      while (NextKeys()) {
        Score(keys_, query_, scale_, weights_);
        Score(values_, grad_output_, 1, grad_scores_);
        for (int lane = 0; lane < queries_; lane += kLanes)
          DifferentiateSoftmax(lane);
        AddToKeys(weights_, grad_output_, 1, grad_values);
        AddToKeys(grad_scores_, query_, scale_, grad_keys);
        AddToResult(grad_scores_);
      }
      std::fill_n(sums_, kQueries, scale_);
      StoreResult(call.grad_query, sums_);
    }
  }

 private:
  void BeginQueries() {
    queries_ = std::min<int64_t>(kQueries, length_ - first_query_);
    // The first key's index is even, so that it starts a bf16 pair.
    first_key_ = std::max<int64_t>(0, first_query_ + 1 - window_) / 2 * 2;
    key_count_ = 0;
    PackLanes(call_.query, query_);
    std::fill_n(result_.data, padded_ * kQueries, 0);
    for (int i = 0; call_.dropout.rate > 0 && i < queries_; ++i) {
      const DropoutRowKey key =
          MakeRowKey(call_.dropout, head_, start_ + first_query_ + i);
      inner_keys_[i] = key.inner;
      outer_keys_[i] = key.outer;
    }
  }

  bool NextKeys() {
    first_key_ += key_count_;
    key_count_ = std::min<int64_t>(std::min(8 * kernel_.rows, kMostKeys),
                                   first_query_ + queries_ - first_key_);
    // Whole vectors of queries that come before these keys are left out.
    first_lane_ =
        std::max<int64_t>(0, first_key_ - first_query_) / kLanes * kLanes;
    return key_count_ > 0;
  }

  // SharedMatrix and QueryMatrix return [tokens, head_dim] matrices.
  Matrix SharedMatrix(const Heads& heads) const {
    return {heads.At(start_, call_.SharedHead(head_)), heads.token_stride, 1};
  }
  Matrix QueryMatrix(const Heads& heads) const {
    return {heads.At(start_ + first_query_, head_), heads.token_stride, 1};
  }

  void PackByRows(const Heads& heads, Words to) const {
    PackRows(SharedMatrix(heads), length_, width_, kernel_.pairs, to.data,
             to.stride);
  }

  void PackTransposed(const Heads& heads) const {
    PackRows(SharedMatrix(heads).Transposed(), width_, length_, kernel_.pairs,
             transposed_.data, transposed_.stride);
    const int64_t words = RoundUp(kernel_.WordsFor(length_), kPackUnit);
    for (int64_t row = 0; kernel_.needs_amx && row < width_; ++row)
      std::fill_n(transposed_.From(row, words).data, kPackUnit, 0);
  }

  void PackLanes(const Heads& heads, QueryBlock block) const {
    PackColumns(QueryMatrix(heads).Transposed(), width_, queries_,
                kernel_.pairs, {block.by_lanes.data, kQueries});
  }

  void PackQueryRows(const Heads& heads, QueryBlock block) const {
    PackColumns(QueryMatrix(heads), queries_, width_, kernel_.pairs,
                {block.by_rows.data, padded_});
    if (!kernel_.needs_amx) return;
    const int64_t words = RoundUp(kernel_.WordsFor(queries_), kPackUnit);
    std::fill_n(block.by_rows.From(words, 0).data, kPackUnit * padded_, 0);
  }

  void StoreResult(const Heads& heads, const float* factors) const {
    PackRows({{result_.data}, 1, kQueries}, queries_, width_, /*pairs=*/false,
             result_rows_.data, padded_);
    for (int query = 0; query < queries_; ++query) {
      const float* from = result_rows_.From(query, 0).data;
      const Values to = heads.At(start_ + first_query_ + query, head_);
      for (int64_t i = 0; i < width_; i += kLanes)
        Store(Load(from + i) * Splat(factors[query]), to, i, width_);
    }
  }

  // Sets c to alpha a b, or adds that to it, in whole vectors of columns.
  void MultiplySmall(int64_t rows, int64_t columns, int64_t depth, float alpha,
                     Words a, Words b, Words c, bool accumulate) const {
    Tile tile{.words = kernel_.WordsFor(depth),
              .a_stride = a.stride,
              .b_stride = b.stride,
              .alpha = alpha};
    columns = RoundUp(columns, kLanes);
    for (int64_t column = 0; column < columns; column += kernel_.columns) {
      tile.columns = std::min<int64_t>(kernel_.columns, columns - column);
      tile.b = b.data + column;
      for (int64_t row = 0; row < rows; row += kernel_.rows) {
        tile.rows = std::min<int64_t>(kernel_.rows, rows - row);
        tile.a = a.From(row, 0).data;
        tile.c = {{c.From(row, column).data}, c.stride, 1};
        if (accumulate) tile.addend = tile.c;
        kernel_.multiply(tile);
      }
    }
  }

  // Computes scores = alpha rows block^T, for the current keys.
  void Score(Words rows, QueryBlock block, float alpha, float* scores) const {
    MultiplySmall(key_count_, queries_ - first_lane_, width_, alpha,
                  rows.From(first_key_, 0), block.by_lanes.From(0, first_lane_),
                  {scores + first_lane_, kQueries}, /*accumulate=*/false);
  }

  // Computes result += transposed scores, for the current keys.
  void AddToResult(float* scores) {
    const int lanes = RoundUp(queries_ - first_lane_, kLanes);
    Words factor{scores + first_lane_, kQueries};
    if (kernel_.pairs) {
      PackColumns({{factor.data}, kQueries, 1}, key_count_, lanes,
                  /*pairs=*/true, {rounded_, kQueries});
      factor = {rounded_, kQueries};
    }
    MultiplySmall(width_, lanes, key_count_, 1,
                  transposed_.From(0, kernel_.WordsFor(first_key_)), factor,
                  result_.From(0, first_lane_), /*accumulate=*/true);
  }

  // Computes rows += alpha scores block, for the current keys.
  void AddToKeys(float* scores, QueryBlock block, float alpha, float* rows) {
    const int depth = queries_ - first_lane_;
    Words factor{scores + first_lane_, kQueries};
    if (kernel_.pairs) {
      PackRows({{factor.data}, kQueries, 1}, key_count_, depth, /*pairs=*/true,
               rounded_, kQueries / 2);
      factor = {rounded_, kQueries / 2};
    }
    MultiplySmall(key_count_, width_, depth, alpha, factor,
                  block.by_rows.From(kernel_.WordsFor(first_lane_), 0),
                  {rows + first_key_ * padded_, padded_}, /*accumulate=*/true);
  }

  void Cap(int lane) {
    for (int key = 0; call_.softcap > 0 && key < key_count_; ++key) {
      float* score = weights_ + key * kQueries + lane;
      Store(SoftCap(Load(score), call_.softcap), score);
    }
  }

  // Sets the scores of keys that these queries do not see to minus infinity.
  void Mask(int lane) {
    const int64_t first = first_query_ + lane;
    if (first_key_ + key_count_ <= first + 1 &&
        first + kLanes <= first_key_ + window_)
      return;
    for (int key = 0; key < key_count_; ++key) {
      // A later key's distance wraps around, and is beyond any window.
      const Word distance =
          hn::Iota(kU32, static_cast<uint32_t>(first - first_key_ - key));
      const auto seen = hn::RebindMask(
          kF32, distance < Splat(static_cast<uint32_t>(window_)));
      float* score = weights_ + key * kQueries + lane;
      Store(hn::IfThenElse(seen, Load(score), Splat(-kInfinity)), score);
    }
  }

  HWY_INLINE Real Drop(Real value, int key, int lane) const {
    if (call_.dropout.rate == 0) return value;
    const Word column = Splat(static_cast<uint32_t>(first_key_ + key));
    return Dropped(call_.dropout, hn::LoadU(kU32, inner_keys_ + lane) + column,
                   hn::LoadU(kU32, outer_keys_ + lane), value);
  }

  // Runs one step of the online softmax. It replaces the scores by exp(score -
  // running maximum), and rescales the sums from earlier keys.
  void ExtendSoftmax(int lane) {
    if (lane < first_lane_) return;
    Cap(lane);
    Mask(lane);
    const int keys = key_count_;
    float* weights = weights_ + lane;
    const Real before = Load(highest_ + lane);
    Real highest = before;
    for (int key = 0; key < keys; ++key)
      highest = Max(highest, Load(weights + key * kQueries));
    const Real shrink = Exp(before - highest);
    Real sum = Load(sums_ + lane) * shrink;
    for (int key = 0; key < keys; ++key) {
      const Real weight = Exp(Load(weights + key * kQueries) - highest);
      sum += weight;
      Store(Drop(weight, key, lane), weights + key * kQueries);
    }
    Store(highest, highest_ + lane);
    Store(sum, sums_ + lane);
    if (hn::AllTrue(kF32, highest == before)) return;
    float* const end = result_.data + width_ * kQueries;
    for (float* at = result_.data + lane; at < end; at += kQueries)
      Store(Load(at) * shrink, at);
  }

  // Returns rowsum(P * dP) for one query, which equals the dot product of its
  // output and its grad_output.
  float MeanOfWeightGradients(const Heads& grad_output, int query) const {
    const Values output = QueryMatrix(call_.output).At(query, 0);
    const Values gradient = QueryMatrix(grad_output).At(query, 0);
    Real sum = hn::Zero(kF32);
    for (int64_t i = 0; i < width_; i += kLanes) {
      sum = hn::MulAdd(Load(output, i, width_), Load(gradient, i, width_), sum);
    }
    return SumOfLanes(sum);
  }

  // Overwrites the scores in `weights_` with dropout(P), and the gradients in
  // `grad_scores_` with those of the scores.
  void DifferentiateSoftmax(int lane) {
    if (lane < first_lane_) return;
    Cap(lane);
    Mask(lane);
    const Real logsumexp = Load(highest_ + lane);
    const Real mean = Load(sums_ + lane);
    const float softcap = call_.softcap;
    for (int key = 0, keys = key_count_; key < keys; ++key) {
      const int at = key * kQueries + lane;
      const Real score = Load(weights_ + at);
      const Real weight = Exp(score - logsumexp);
      const Real kept = Drop(weight, key, lane);
      Store(kept, weights_ + at);
      Real gradient = hn::MulSub(kept, Load(grad_scores_ + at), weight * mean);
      if (softcap > 0) gradient *= SoftCapSlope(score, softcap);
      Store(gradient, grad_scores_ + at);
    }
  }

  alignas(64) float weights_[kMostKeys * kQueries];
  alignas(64) float grad_scores_[kMostKeys * kQueries];
  // Holds a copy of `weights_` or `grad_scores_`, as pairs of bf16.
  alignas(64) float rounded_[kMostKeys * kQueries / 2];
  // In the forward pass, these hold each query's running maximum and sum. In
  // the backward pass, they hold its logsumexp and its MeanOfWeightGradients.
  float highest_[kQueries], sums_[kQueries];
  uint32_t inner_keys_[kQueries] = {}, outer_keys_[kQueries] = {};

  const AttentionCall call_;
  const TileKernel kernel_;
  const AmxScope amx_;
  const int64_t head_, start_, length_, width_, padded_, window_;
  const float scale_;
  float* const logsumexp_;
  // Both have the shape [length, head_dim]. Only the backward pass fills
  // `values_`.
  Words keys_, values_;
  // Holds the values in the forward pass and the keys in the backward pass, as
  // [head_dim, length].
  Words transposed_;
  QueryBlock query_, grad_output_;
  // These hold the output or grad_query in fp32. It is accumulated in `result_`
  // as [head_dim, queries], and then transposed into `result_rows_`.
  Words result_, result_rows_;
  int64_t first_query_ = 0, first_key_ = 0;
  int queries_ = 0, key_count_ = 0, first_lane_ = 0;
};

}  // namespace

void AttendHead(const AttentionCall& call, int64_t task) {
  HeadOfSegment(call, task).Forward();
}

void AttendHeadBackward(const AttentionBackwardCall& call, int64_t task) {
  HeadOfSegment(call.forward, task).Backward(call);
}

void SumSharedHeads(const AttentionBackwardCall& call, int64_t token) {
  const AttentionCall& in = call.forward;
  const int64_t padded = AttentionBackwardCall::PaddedWidth(in.head_dim);
  const int64_t plane = in.tokens() * padded;
  const int64_t group = in.query.count / in.key.count;
  for (int64_t shared = 0; shared < in.key.count; ++shared) {
    const float* from =
        call.scratch + 2 * shared * group * plane + token * padded;
    for (const Heads& to : {call.grad_key, call.grad_value}) {
      for (int64_t i = 0; i < in.head_dim; i += kLanes) {
        Real sum = Load(from + i);
        for (int64_t head = 1; head < group; ++head)
          sum += Load(from + 2 * head * plane + i);
        Store(sum, to.At(token, shared), i, in.head_dim);
      }
      from += plane;
    }
  }
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(AttendHead);
HWY_EXPORT(AttendHeadBackward);
HWY_EXPORT(SumSharedHeads);

void Attend(const AttentionCall& call, const Threads& threads) {
  threads.parallel_for(call.segments * call.query.count, /*grain=*/1,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t task = begin; task < end; ++task)
                           HWY_DYNAMIC_DISPATCH(AttendHead)(call, task);
                       });
}

void AttendBackward(const AttentionBackwardCall& call, const Threads& threads) {
  const AttentionCall& in = call.forward;
  threads.parallel_for(in.segments * in.query.count, /*grain=*/1,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t task = begin; task < end; ++task)
                           HWY_DYNAMIC_DISPATCH(AttendHeadBackward)(call, task);
                       });
  threads.parallel_for(in.tokens(), /*grain=*/64,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t token = begin; token < end; ++token)
                           HWY_DYNAMIC_DISPATCH(SumSharedHeads)(call, token);
                       });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
