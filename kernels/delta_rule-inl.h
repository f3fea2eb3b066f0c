// Defines the DeltaRuleCall kernel for the CPU and for CUDA. It turns the
// recurrence over a chunk's tokens into matrix products. The rows of Q, K and V
// are the chunk's tokens, S is the state before it, and * scales by elements or
// by rows:
//
//   D[i][j] = the decay from after token j to token i, or 0 if j > i
//   gamma   = the decay from the chunk's start to each token
//   delta   = the last row of D
//   T       = D * inverse(I + the part of beta * K K^T below the diagonal)
//   U       = T (beta * (V - gamma * K S))
//   output  = gamma * Q S + (D * Q K^T) U
//   next S  = gamma[last] S + K^T (delta * U)
//
// The including namespace supplies what convolution-inl.h needs, SumOfLanes,
// and Iota(i), whose lanes count up from i. A Team has two functions, each of
// which returns once all its work is done:
//   ForEach(count, f)             Calls f(n) for each n, in any order.
//   Multiply(a, b, c, accumulate) Sets c to a b, or adds that to it.

TRAIND_PORTABLE Real Get(const FloatMatrix& matrix, int row, int i) {
  return Load(Values{&matrix(row, 0)}, i, matrix.columns);
}

TRAIND_PORTABLE void Put(Real value, const FloatMatrix& matrix, int row,
                         int i) {
  Store(value, Values{&matrix(row, 0)}, i, matrix.columns);
}

TRAIND_PORTABLE float Dot(Values a, Values b, int width) {
  Real sum = Splat(0.0f);
  for (int i = 0; i < width; i += kLanes)
    sum = sum + Load(a, i, width) * Load(b, i, width);
  return SumOfLanes(sum);
}

TRAIND_PORTABLE float DotOfRows(const FloatMatrix& a, const FloatMatrix& b,
                                int row) {
  return Dot(Values{&a(row, 0)}, Values{&b(row, 0)}, a.columns);
}

// Is positive in the lanes of a square matrix that lie below the diagonal.
TRAIND_PORTABLE Real BelowDiagonal(int row, int i) {
  return Splat(static_cast<float>(row)) - Iota(i);
}

// Computes one value head of one segment.
template <typename Team>
class DeltaRuleHead {
 public:
  TRAIND_PORTABLE DeltaRuleHead(const DeltaRuleCall& call, int64_t task,
                                float* scratch)
      : call_(call),
        scratch_(scratch),
        key_dim_(call.key_dim),
        value_dim_(call.value_dim),
        head_(task % call.value.count),
        key_head_(call.KeyHead(head_)),
        start_(call.cu_seqlens[task / call.value.count]),
        end_(call.cu_seqlens[task / call.value.count + 1]) {}

  TRAIND_PORTABLE void Forward() {
    const bool runs_on = call_.running_state != nullptr;
    const FloatMatrix state =
        runs_on ? StateAt(call_.running_state + head_ * key_dim_ * value_dim_)
                : StateArray(0);
    if (!runs_on) Clear(state);
    for (first_ = start_; first_ < end_; first_ += kChunk) {
      if (first_ > start_ && call_.states != nullptr) {
        const FloatMatrix saved = StateAt(call_.StateBefore(first_, head_));
        Map(state,
            [&](int row, int i) { Put(Get(state, row, i), saved, row, i); });
      }
      BeginChunk(state);
      const FloatMatrix updates = ByValue(kUpdates);
      const FloatMatrix recalled = ByValue(kErrors), fresh = ByValue(kWeighted);
      Team::Multiply(ByKey(kQueries), state, recalled, false);
      Team::Multiply(Square(kScores), updates, fresh, false);
      Map(updates, [&](int row, int i) {
        Store(Splat(ByToken(kGamma)[row]) * Get(recalled, row, i) +
                  Get(fresh, row, i),
              call_.output.At(first_ + row, head_), i, value_dim_);
        Put(Splat(Delta(row)) * Get(updates, row, i), updates, row, i);
      });
      DecayOverChunk(state);
      Team::Multiply(ByKey(kKeys).t(), updates, state, true);
    }
  }

  TRAIND_PORTABLE void Backward() {
    const FloatMatrix grad_state = StateArray(1);
    Clear(StateArray(0));
    Clear(grad_state);
    for (first_ = start_ + (end_ - start_ - 1) / kChunk * kChunk;
         first_ >= start_; first_ -= kChunk) {
      const FloatMatrix state = first_ > start_
                                    ? StateAt(call_.StateBefore(first_, head_))
                                    : StateArray(0);
      BeginChunk(state);
      DifferentiateUpdates(grad_state);
      DifferentiateQueriesAndKeys(state, grad_state);
      DifferentiateDecays();
      DecayOverChunk(grad_state);
      Team::Multiply(ByKey(kQueries).t(), ByValue(kGradOutput), grad_state,
                     true);
      Team::Multiply(ByKey(kKeys).t(), ByValue(kWeighted), grad_state, true);
    }
  }

 private:
  static constexpr int kChunk = DeltaRuleCall::kChunk;

  // These name the arrays of the scratch, by their widths.
  enum KeyArray { kQueries, kKeys, kGradQueries, kGradKeys, kSpareKeys };
  enum ValueArray { kErrors, kWeighted, kUpdates, kGradOutput, kGradUpdates };
  enum SquareArray {
    kDecays,
    kOverlaps,
    kInverse,
    kScores,
    kGradScores,
    kGradOverlaps
  };
  enum TokenArray {
    kQueryFactors,
    kKeyFactors,
    kLogDecay,
    kBeta,
    kGamma,
    kGradLogGamma,
    kGradLogDelta,
    kAlongQuery,
    kAlongKey
  };

  TRAIND_PORTABLE FloatMatrix ByKey(int n) const {
    return {scratch_ + n * kChunk * key_dim_, rows_, key_dim_, key_dim_};
  }
  TRAIND_PORTABLE FloatMatrix ByValue(int n) const {
    return {ByKey(DeltaRuleCall::kKeyArrays).data + n * kChunk * value_dim_,
            rows_, value_dim_, value_dim_};
  }
  TRAIND_PORTABLE FloatMatrix Square(int n) const {
    return {ByValue(DeltaRuleCall::kValueArrays).data + n * kChunk * kChunk,
            rows_, rows_, kChunk};
  }
  TRAIND_PORTABLE float* ByToken(int n) const {
    return Square(DeltaRuleCall::kSquareArrays).data + n * kChunk;
  }
  TRAIND_PORTABLE FloatMatrix StateArray(int n) const {
    return StateAt(ByToken(DeltaRuleCall::kTokenArrays) +
                   n * key_dim_ * value_dim_);
  }
  // Has a number for each row of the state.
  TRAIND_PORTABLE float* StateSums() const {
    return StateArray(DeltaRuleCall::kStateArrays).data;
  }
  TRAIND_PORTABLE FloatMatrix StateAt(float* data) const {
    return {data, key_dim_, value_dim_, value_dim_};
  }

  // Returns the index of a token of the chunk in `log_decay` and `beta`.
  TRAIND_PORTABLE int64_t IndexOf(int row) const {
    return (first_ + row) * call_.value.count + head_;
  }
  TRAIND_PORTABLE float Delta(int row) const {
    return Square(kDecays)(rows_ - 1, row);
  }

  // Calls task(row, i) for each vector of a matrix.
  template <typename Task>
  TRAIND_PORTABLE static void Map(const FloatMatrix& matrix, Task task) {
    const int vectors = (matrix.columns + kLanes - 1) / kLanes;
    Team::ForEach(matrix.rows * vectors,
                  [&](int n) { task(n / vectors, n % vectors * kLanes); });
  }

  // Calls task(i) for each vector of the columns of a square array.
  template <typename Task>
  TRAIND_PORTABLE void ForEachColumn(Task task) const {
    Team::ForEach((rows_ + kLanes - 1) / kLanes,
                  [&](int n) { task(n * kLanes); });
  }

  TRAIND_PORTABLE static void Clear(const FloatMatrix& matrix) {
    Map(matrix, [&](int row, int i) { Put(Splat(0.0f), matrix, row, i); });
  }

  TRAIND_PORTABLE void DecayOverChunk(const FloatMatrix& state) const {
    const Real decay = Splat(ByToken(kGamma)[rows_ - 1]);
    Map(state, [&](int row, int i) {
      Put(decay * Get(state, row, i), state, row, i);
    });
  }

  // Computes all that comes before the output in the formulas above. kErrors
  // gets V - gamma * K S, kOverlaps K K^T, and kScores D * Q K^T.
  TRAIND_PORTABLE void BeginChunk(const FloatMatrix& state) {
    rows_ = kernels::Min<int64_t>(kChunk, end_ - first_);
    LoadTokens();
    const FloatMatrix keys = ByKey(kKeys), scores = Square(kScores);
    Team::Multiply(keys, keys.t(), Square(kOverlaps), false);
    Team::Multiply(ByKey(kQueries), keys.t(), scores, false);
    ForEachColumn([&](int i) { InvertColumns(i); });
    const FloatMatrix inverse = Square(kInverse);
    Map(scores, [&](int row, int i) {
      const Real decay = Get(Square(kDecays), row, i);
      Put(decay * Get(scores, row, i), scores, row, i);
      Put(decay * Get(inverse, row, i), inverse, row, i);
    });
    const FloatMatrix errors = ByValue(kErrors);
    Team::Multiply(keys, state, errors, false);
    Map(errors, [&](int row, int i) {
      const Real error =
          Load(call_.value.At(first_ + row, head_), i, value_dim_) -
          Splat(ByToken(kGamma)[row]) * Get(errors, row, i);
      Put(error, errors, row, i);
      Put(Splat(ByToken(kBeta)[row]) * error, ByValue(kWeighted), row, i);
    });
    Team::Multiply(inverse, ByValue(kWeighted), ByValue(kUpdates), false);
  }

  TRAIND_PORTABLE void LoadTokens() const {
    const auto query = [&](int row) {
      return call_.query.At(first_ + row, key_head_);
    };
    const auto key = [&](int row) {
      return call_.key.At(first_ + row, key_head_);
    };
    Team::ForEach(rows_, [&](int row) {
      constexpr float kEps = DeltaRuleCall::kEps;
      ByToken(kQueryFactors)[row] =
          1 / sqrtf((Dot(query(row), query(row), key_dim_) + kEps) * key_dim_);
      ByToken(kKeyFactors)[row] =
          1 / sqrtf(Dot(key(row), key(row), key_dim_) + kEps);
      ByToken(kLogDecay)[row] = call_.log_decay[IndexOf(row)];
      ByToken(kBeta)[row] = call_.beta[IndexOf(row)];
      float sum = 0;
      for (int j = 0; j <= row; ++j) sum += call_.log_decay[IndexOf(j)];
      // A smaller decay would lead to subnormal numbers, which are slow.
      ByToken(kGamma)[row] = sum < -60 ? 0 : expf(sum);
    });
    Map(ByKey(kKeys), [&](int row, int i) {
      Put(Splat(ByToken(kQueryFactors)[row]) * Load(query(row), i, key_dim_),
          ByKey(kQueries), row, i);
      Put(Splat(ByToken(kKeyFactors)[row]) * Load(key(row), i, key_dim_),
          ByKey(kKeys), row, i);
    });
  }

  // Fills some columns of D, and of the inverse by forward substitution. Each
  // exponent is a sum of its own, because the difference of two running sums
  // would lose its last digits.
  TRAIND_PORTABLE void InvertColumns(int i) const {
    const FloatMatrix overlaps = Square(kOverlaps), inverse = Square(kInverse);
    const Real one = Splat(1.0f);
    Real exponent = Splat(0.0f);
    for (int row = 0; row < rows_; ++row) {
      const Real below = BelowDiagonal(row, i);
      exponent =
          exponent + PositiveOrZero(below, Splat(ByToken(kLogDecay)[row]));
      Put(PositiveOrZero(below + one, Exp(exponent)), Square(kDecays), row, i);
      Real sum = Splat(0.0f);
      for (int j = i; j < row; ++j)
        sum = sum + Splat(overlaps(row, j)) * Get(inverse, j, i);
      Put(PositiveOrZero(one - Abs(below), one) -
              Splat(ByToken(kBeta)[row]) * sum,
          inverse, row, i);
    }
  }

  // Writes the gradients of the values and of beta. It leaves those of Q K^T
  // and K K^T in their arrays, that of log(D) in kInverse, that of Q S in
  // kGradOutput, that of K S in kWeighted, and delta * U in kUpdates.
  TRAIND_PORTABLE void DifferentiateUpdates(
      const FloatMatrix& grad_state) const {
    const FloatMatrix grad_output = ByValue(kGradOutput);
    const FloatMatrix updates = ByValue(kUpdates);
    const FloatMatrix grad_updates = ByValue(kGradUpdates);
    const FloatMatrix grad_weighted = ByValue(kWeighted);
    Team::Multiply(ByKey(kKeys), grad_state, grad_updates, false);
    Map(grad_output, [&](int row, int i) {
      Put(Load(call_.output.At(first_ + row, head_), i, value_dim_),
          grad_output, row, i);
      Put(Splat(Delta(row)) * Get(grad_updates, row, i), grad_updates, row, i);
    });
    Team::Multiply(Square(kScores).t(), grad_output, grad_updates, true);
    Team::Multiply(Square(kInverse).t(), grad_updates, grad_weighted, false);

    const FloatMatrix grad_scores = Square(kGradScores);
    const FloatMatrix grad_overlaps = Square(kGradOverlaps);
    Team::Multiply(grad_output, updates.t(), grad_scores, false);
    Team::Multiply(grad_weighted, updates.t(), grad_overlaps, false);
    Map(grad_scores, [&](int row, int i) {
      const Real decay = Get(Square(kDecays), row, i);
      const Real grad_score = Get(grad_scores, row, i);
      const Real grad_overlap =
          PositiveOrZero(BelowDiagonal(row, i),
                         Splat(-1.0f) * decay * Get(grad_overlaps, row, i));
      Put(decay * grad_score, grad_scores, row, i);
      Put(grad_overlap, grad_overlaps, row, i);
      Put(grad_score * Get(Square(kScores), row, i) +
              Splat(ByToken(kBeta)[row]) * grad_overlap *
                  Get(Square(kOverlaps), row, i),
          Square(kInverse), row, i);
    });
    Team::ForEach(rows_, [&](int row) {
      call_.beta[IndexOf(row)] =
          DotOfRows(grad_weighted, ByValue(kErrors), row) +
          DotOfRows(grad_overlaps, Square(kOverlaps), row);
    });
    Map(grad_overlaps, [&](int row, int i) {
      Put(Splat(ByToken(kBeta)[row]) * Get(grad_overlaps, row, i),
          grad_overlaps, row, i);
    });
    Map(updates, [&](int row, int i) {
      const float gamma = ByToken(kGamma)[row];
      const Real grad_value =
          Splat(ByToken(kBeta)[row]) * Get(grad_weighted, row, i);
      Store(grad_value, call_.grad_value.At(first_ + row, head_), i,
            value_dim_);
      Put(Splat(-gamma) * grad_value, grad_weighted, row, i);
      Put(Splat(gamma) * Get(grad_output, row, i), grad_output, row, i);
      Put(Splat(Delta(row)) * Get(updates, row, i), updates, row, i);
    });
  }

  // Also leaves the gradients of log(gamma) and log(delta), and in StateSums
  // that of the state's own decay.
  TRAIND_PORTABLE void DifferentiateQueriesAndKeys(
      const FloatMatrix& state, const FloatMatrix& grad_state) const {
    const FloatMatrix queries = ByKey(kQueries), keys = ByKey(kKeys);
    const FloatMatrix grad_queries = ByKey(kGradQueries);
    const FloatMatrix grad_keys = ByKey(kGradKeys), spare = ByKey(kSpareKeys);
    Team::Multiply(ByValue(kGradOutput), state.t(), grad_queries, false);
    Team::Multiply(ByValue(kWeighted), state.t(), grad_keys, false);
    Team::Multiply(ByValue(kUpdates), grad_state.t(), spare, false);
    Team::ForEach(rows_, [&](int row) {
      ByToken(kGradLogGamma)[row] = DotOfRows(queries, grad_queries, row) +
                                    DotOfRows(keys, grad_keys, row);
      ByToken(kGradLogDelta)[row] = DotOfRows(keys, spare, row);
    });
    Team::ForEach(key_dim_, [&](int row) {
      StateSums()[row] = DotOfRows(state, grad_state, row);
    });
    Map(keys, [&](int row, int i) {
      Put(Get(grad_keys, row, i) + Get(spare, row, i), grad_keys, row, i);
    });
    Team::Multiply(Square(kGradScores), keys, grad_queries, true);
    Team::Multiply(Square(kGradScores).t(), queries, grad_keys, true);
    Team::Multiply(Square(kGradOverlaps), keys, grad_keys, true);
    Team::Multiply(Square(kGradOverlaps).t(), keys, grad_keys, true);

    // A normalisation passes on the part that is orthogonal to its result.
    Team::ForEach(rows_, [&](int row) {
      ByToken(kAlongQuery)[row] =
          DotOfRows(queries, grad_queries, row) * key_dim_;
      ByToken(kAlongKey)[row] = DotOfRows(keys, grad_keys, row);
    });
    Map(keys, [&](int row, int i) {
      Store(Splat(ByToken(kQueryFactors)[row]) *
                (Get(grad_queries, row, i) -
                 Splat(ByToken(kAlongQuery)[row]) * Get(queries, row, i)),
            call_.grad_query.At(first_ + row, head_), i, key_dim_);
      Store(Splat(ByToken(kKeyFactors)[row]) *
                (Get(grad_keys, row, i) -
                 Splat(ByToken(kAlongKey)[row]) * Get(keys, row, i)),
            call_.grad_key.At(first_ + row, head_), i, key_dim_);
    });
  }

  // Token t's decay is a factor of D[i][j] for j < t <= i, of gamma from t on,
  // of delta before t, and of the state's own decay.
  TRAIND_PORTABLE void DifferentiateDecays() const {
    const FloatMatrix sums = Square(kInverse);
    ForEachColumn([&](int i) {
      Real sum = Load(Values{ByToken(kGradLogDelta)}, i, rows_);
      for (int row = rows_ - 1; row >= 0; --row) {
        sum = sum + Get(sums, row, i);
        Put(sum, sums, row, i);
      }
    });
    Team::ForEach(rows_, [&](int row) {
      float sum = 0;
      for (int j = 0; j < key_dim_; ++j) sum += StateSums()[j];
      sum *= ByToken(kGamma)[rows_ - 1];
      for (int j = 0; j < row; ++j) sum += sums(row, j);
      for (int j = row; j < rows_; ++j) sum += ByToken(kGradLogGamma)[j];
      call_.log_decay[IndexOf(row)] = sum;
    });
  }

  const DeltaRuleCall& call_;
  float* const scratch_;
  const int key_dim_, value_dim_;
  const int64_t head_, key_head_, start_, end_;
  // These give the current chunk's first token and its length.
  int64_t first_ = 0;
  int rows_ = 0;
};

// `scratch` has room for DeltaRuleCall::ScratchOf floats.
template <typename Team>
TRAIND_PORTABLE void RunDeltaRule(const DeltaRuleCall& call, int64_t task,
                                  float* scratch) {
  DeltaRuleHead<Team> head(call, task, scratch);
  call.backward ? head.Backward() : head.Forward();
}
