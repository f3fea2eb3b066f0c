// Attention in blocks that stay in the cache, so that no segment's whole matrix
// of weights exists. A thread takes one head of one segment. Scores are kept as
// [keys, queries]: a query has a lane, and its softmax needs no sum across
// lanes.

#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kQueries = 64;
constexpr int kKeys = 8 * kTileRows;

void MultiplySmall(int64_t rows, int64_t columns, const Operands& whole) {
  Operands in = whole;
  for (int64_t column = 0; column < columns; column += kTileColumns) {
    const int vectors =
        std::min<int64_t>(kTileVectors, DivideUp(columns - column, kLanes));
    for (int64_t row = 0; row < rows; row += kTileRows) {
      in.a = whole.a + row * whole.a_row_stride;
      in.b = whole.b + column;
      in.c = whole.c + row * whole.c_stride + column;
      MultiplyTile(std::min<int64_t>(kTileRows, rows - row), vectors, in);
    }
  }
}

// A block of queries, or what belongs to them: as [queries, padded width], and
// transposed.
struct QueryBlock {
  float* rows;
  float* lanes;
};

// Tokens are counted from the segment's start.
class HeadOfSegment {
 public:
  HeadOfSegment(const AttentionCall& call, int64_t task)
      : call_(call),
        head_(task % call.query.count),
        start_(call.offsets[task / call.query.count]),
        length_(call.offsets[task / call.query.count + 1] - start_),
        width_(call.head_width),
        padded_(AttentionBackwardCall::PaddedWidth(width_)),
        window_(call.window > 0 ? std::min(call.window, length_) : length_),
        scale_(1 / std::sqrt(width_)),
        log_sums_(call.log_sums + head_ * call.tokens() + start_) {
    keys_ = ThreadScratch((2 * length_ + 6 * kQueries) * padded_);
    values_ = keys_ + length_ * padded_;
    float* next = values_ + length_ * padded_;
    for (QueryBlock* block : {&query_, &of_output_, &result_}) {
      *block = {next, next + kQueries * padded_};
      next += 2 * kQueries * padded_;
    }
    const int64_t shared = call.SharedHead(head_);
    for (int64_t i = 0; i < length_; ++i) {
      CopyRow(call.key.At(start_ + i, shared), width_, keys_ + i * padded_);
      CopyRow(call.value.At(start_ + i, shared), width_, values_ + i * padded_);
    }
  }

  void Forward() {
    for (first_query_ = 0; first_query_ < length_; first_query_ += kQueries) {
      BeginQueries();
      // Finite, as a window may hide all of a block's keys.
      std::fill_n(highest_, kQueries, -1e30f);
      std::fill_n(sums_, kQueries, 0);
      while (NextKeys()) {
        Score(keys_, query_, weights_);
        for (int lane = 0; lane < queries_; lane += kLanes) ExtendSoftmax(lane);
        AddToResult(values_, weights_);
      }
      for (int i = 0; i < queries_; ++i) {
        log_sums_[first_query_ + i] = highest_[i] + std::log(sums_[i]);
        sums_[i] = 1 / sums_[i];
      }
      StoreResult(call_.output, sums_);
    }
  }

  // Leaves this head's part of the keys' and values' gradients in the scratch.
  void Backward(const AttentionBackwardCall& call) {
    float* of_keys =
        call.scratch + (2 * head_ * call_.tokens() + start_) * padded_;
    float* of_values = of_keys + call_.tokens() * padded_;
    std::fill_n(of_keys, length_ * padded_, 0);
    std::fill_n(of_values, length_ * padded_, 0);
    for (first_query_ = 0; first_query_ < length_; first_query_ += kQueries) {
      BeginQueries();
      LoadBlock(call.of_output, 1, of_output_);
      for (int i = 0; i < kQueries; ++i) {
        highest_[i] = i < queries_ ? log_sums_[first_query_ + i] : 0;
        sums_[i] = i < queries_ ? MeanOfWeightGradients(i) : 0;
      }
      while (NextKeys()) {
        Score(keys_, query_, weights_);
        Score(values_, of_output_, of_scores_);
        for (int lane = 0; lane < queries_; lane += kLanes)
          DifferentiateSoftmax(lane);
        AddToKeys(weights_, of_output_, of_values);
        AddToKeys(of_scores_, query_, of_keys);
        AddToResult(keys_, of_scores_);
      }
      std::fill_n(sums_, kQueries, scale_);
      StoreResult(call.of_query, sums_);
    }
  }

 private:
  void BeginQueries() {
    queries_ = std::min<int64_t>(kQueries, length_ - first_query_);
    first_key_ = std::max<int64_t>(0, first_query_ + 1 - window_);
    key_count_ = 0;
    LoadBlock(call_.query, scale_, query_);
    std::fill_n(result_.lanes, padded_ * kQueries, 0);
    for (int i = 0; call_.dropout.rate > 0 && i < queries_; ++i) {
      const DropoutRowKey key =
          MakeRowKey(call_.dropout, head_, start_ + first_query_ + i);
      inner_keys_[i] = key.inner;
      outer_keys_[i] = key.outer;
    }
  }

  bool NextKeys() {
    first_key_ += key_count_;
    key_count_ = std::min<int64_t>(kKeys, first_query_ + queries_ - first_key_);
    // Whole vectors of queries that come before these keys are left out.
    first_lane_ =
        std::max<int64_t>(0, first_key_ - first_query_) / kLanes * kLanes;
    return key_count_ > 0;
  }

  void LoadBlock(const Heads& heads, float factor, QueryBlock block) const {
    std::fill_n(block.rows, kQueries * padded_, 0);
    for (int query = 0; query < queries_; ++query) {
      const Values from = heads.At(start_ + first_query_ + query, head_);
      for (int64_t i = 0; i < width_; i += kLanes) {
        Store(Load(from, i, width_) * Splat(factor),
              block.rows + query * padded_ + i);
      }
    }
    Transpose(block.rows, padded_, RoundUp(queries_, kLanes), padded_,
              block.lanes, kQueries);
  }

  void StoreResult(const Heads& heads, const float* factors) const {
    Transpose(result_.lanes, kQueries, padded_, RoundUp(queries_, 4),
              result_.rows, padded_);
    for (int query = 0; query < queries_; ++query) {
      const Values to = heads.At(start_ + first_query_ + query, head_);
      for (int64_t i = 0; i < width_; i += kLanes) {
        Store(Load(result_.rows + query * padded_ + i) * Splat(factors[query]),
              to, i, width_);
      }
    }
  }

  // scores = rows block^T, for the current keys.
  void Score(const float* rows, QueryBlock block, float* scores) const {
    MultiplySmall(key_count_, queries_ - first_lane_,
                  {width_, rows + first_key_ * padded_, padded_, 1,
                   block.lanes + first_lane_, kQueries, scores + first_lane_,
                   kQueries, /*accumulate=*/false});
  }

  // result += scores^T rows.
  void AddToResult(const float* rows, const float* scores) const {
    MultiplySmall(width_, queries_ - first_lane_,
                  {key_count_, rows + first_key_ * padded_, 1, padded_,
                   scores + first_lane_, kQueries, result_.lanes + first_lane_,
                   kQueries, /*accumulate=*/true});
  }

  // rows += scores block.
  void AddToKeys(const float* scores, QueryBlock block, float* rows) const {
    MultiplySmall(key_count_, width_,
                  {queries_ - first_lane_, scores + first_lane_, kQueries, 1,
                   block.rows + first_lane_ * padded_, padded_,
                   rows + first_key_ * padded_, padded_, /*accumulate=*/true});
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

  // Turns scores into weights relative to the highest so far, and rescales what
  // earlier keys gave.
  void ExtendSoftmax(int lane) {
    if (lane < first_lane_) return;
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
    float* const end = result_.lanes + width_ * kQueries;
    for (float* at = result_.lanes + lane; at < end; at += kQueries)
      Store(Load(at) * shrink, at);
  }

  // Under the weights. It equals the output's product with its gradient.
  float MeanOfWeightGradients(int query) const {
    const Values output = call_.output.At(start_ + first_query_ + query, head_);
    Real sum = hn::Zero(kF32);
    for (int64_t i = 0; i < width_; i += kLanes) {
      sum = hn::MulAdd(Load(output, i, width_),
                       Load(of_output_.rows + query * padded_ + i), sum);
    }
    return SumOfLanes(sum);
  }

  // Turns scores into weights, and the weights' gradients into the scores'.
  void DifferentiateSoftmax(int lane) {
    if (lane < first_lane_) return;
    Mask(lane);
    const Real log_sum = Load(highest_ + lane);
    const Real mean = Load(sums_ + lane);
    for (int key = 0, keys = key_count_; key < keys; ++key) {
      const int at = key * kQueries + lane;
      const Real weight = Exp(Load(weights_ + at) - log_sum);
      const Real kept = Drop(weight, key, lane);
      Store(kept, weights_ + at);
      Store(hn::MulSub(kept, Load(of_scores_ + at), weight * mean),
            of_scores_ + at);
    }
  }

  HWY_ALIGN float weights_[kKeys * kQueries];
  HWY_ALIGN float of_scores_[kKeys * kQueries];
  // By query. Backward, they hold the log sums and the means of the weights'
  // gradients.
  float highest_[kQueries], sums_[kQueries];
  uint32_t inner_keys_[kQueries] = {}, outer_keys_[kQueries] = {};

  const AttentionCall call_;
  const int64_t head_, start_, length_, width_, padded_, window_;
  const float scale_;
  float* const log_sums_;
  // [length, padded width]
  float *keys_, *values_;
  // The query is scaled. The result is the output, or the query's gradient.
  QueryBlock query_, of_output_, result_;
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
  const int64_t padded = AttentionBackwardCall::PaddedWidth(in.head_width);
  const int64_t plane = in.tokens() * padded;
  const int64_t group = in.query.count / in.key.count;
  for (int64_t shared = 0; shared < in.key.count; ++shared) {
    const float* from =
        call.scratch + 2 * shared * group * plane + token * padded;
    for (const Heads& to : {call.of_key, call.of_value}) {
      for (int64_t i = 0; i < in.head_width; i += kLanes) {
        Real sum = Load(from + i);
        for (int64_t head = 1; head < group; ++head)
          sum += Load(from + 2 * head * plane + i);
        Store(sum, to.At(token, shared), i, in.head_width);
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
