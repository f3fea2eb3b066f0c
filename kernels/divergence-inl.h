// Defines the DivergenceCall kernel for the CPU and for CUDA. It is included as
// convolution-inl.h is, and after softcap-inl.h. Besides ForEachVector, a Team
// has these:
//   ForEach(count, f)      Calls f(n) for each n below `count`, in any order.
//   SumOf(width, f)        Returns the sum of a row, whose vectors f(i) gives.
//   HighestOf(width, f)    Returns the highest number of such a row.

// The softmax of one token's capped logits over a temperature.
struct TemperedSoftmax {
  template <typename Team>
  TRAIND_PORTABLE static TemperedSoftmax Of(Values logits, int64_t width,
                                            float softcap, float temperature) {
    TemperedSoftmax row{logits, width, softcap, 1 / temperature};
    row.highest =
        Team::HighestOf(width, [&](int64_t i) { return row.Capped(i); });
    row.log_sum = logf(
        Team::SumOf(width, [&](int64_t i) { return Exp(row.LogProbs(i)); }));
    return row;
  }

  TRAIND_PORTABLE Real Capped(int64_t i) const {
    const Real x = Load(logits, i, width);
    return softcap > 0 ? SoftCap(x, softcap) : x;
  }
  // Lanes past the end are limited, so that their exponentials stay finite.
  TRAIND_PORTABLE Real LogProbs(int64_t i) const {
    const Real below = Capped(i) - Splat(highest);
    return (below - PositiveOrZero(below, below)) * Splat(coldness) -
           Splat(log_sum);
  }

  Values logits;
  int64_t width;
  float softcap, coldness;
  float highest = 0, log_sum = 0;
};

// Returns ln(e^a + e^b). It uses ln(1 + x) = 2 atanh(x / (2 + x)), whose series
// is short for an x of at most 1.
TRAIND_PORTABLE Real LogAddExp(Real a, Real b) {
  const Real gap = Abs(a - b);
  const Real x = Exp(Splat(0.0f) - gap);
  const Real ratio = x / (Splat(2.0f) + x);
  Real series = Splat(1.0f / 15);
  TRAIND_UNROLL
  for (int n = 13; n > 0; n -= 2)
    series = series * ratio * ratio + Splat(1.0f / n);
  return b + PositiveOrZero(a - b, gap) + Splat(2.0f) * ratio * series;
}

template <typename Team>
TRAIND_PORTABLE void RunTask(const DivergenceCall& call, int64_t token) {
  const int64_t width = call.vocab_size, target = call.targets[token];
  const Values logits = call.logits + token * call.stride;
  const auto student =
      TemperedSoftmax::Of<Team>(logits, width, call.softcap, call.temperature);
  const auto teacher =
      TemperedSoftmax::Of<Team>(call.teacher_logits + token * call.stride,
                                width, call.teacher_softcap, call.temperature);
  const float beta = call.beta, rest = 1 - call.alpha;
  const TemperedSoftmax plain =
      rest > 0 && call.temperature != 1
          ? TemperedSoftmax::Of<Team>(logits, width, call.softcap, 1)
          : student;

  // The middle is the distribution that each side's divergence is taken from.
  const bool mixes = beta > 0 && beta < 1;
  const float log_beta = mixes ? logf(beta) : 0;
  const float log_other = mixes ? log1pf(-beta) : 0;
  const auto log_middle = [&](int64_t i) {
    if (!mixes) return beta == 0 ? student.LogProbs(i) : teacher.LogProbs(i);
    return LogAddExp(teacher.LogProbs(i) + Splat(log_beta),
                     student.LogProbs(i) + Splat(log_other));
  };
  const auto divergence_of = [&](const TemperedSoftmax& side) {
    return Team::SumOf(width, [&](int64_t i) {
      const Real log_probs = side.LogProbs(i);
      return Exp(log_probs) * (log_probs - log_middle(i));
    });
  };
  const float of_teacher = beta < 1 ? divergence_of(teacher) : 0;
  const float of_student = beta > 0 ? divergence_of(student) : 0;
  const float student_share = mixes ? 1 - beta : 1;
  const float divergence =
      (mixes ? beta : 1) * of_teacher + student_share * of_student;

  // Without smoothing, the target's lane is 1 here, and all others are 0.
  const float spread = call.label_smoothing / width;
  const auto wanted = [&](int64_t i) {
    const Real nearness = Splat(1.0f) - Abs(Iota(static_cast<int>(i - target)));
    return PositiveOrZero(nearness, nearness) *
               Splat(1 - call.label_smoothing) +
           Splat(spread);
  };
  const float log_hit =
      rest > 0
          ? Team::SumOf(
                width, [&](int64_t i) { return wanted(i) * plain.LogProbs(i); })
          : 0;
  const float loss = call.alpha * divergence - rest * log_hit;

  const auto highest_before = [&](int64_t end) {
    return Team::HighestOf(end,
                           [&](int64_t i) { return Load(logits, i, width); });
  };
  const float own = logits.Get(target);
  const bool hit =
      call.hits != nullptr && !std::isnan(loss) &&
      own == (call.softcap > 0 ? highest_before(width) : student.highest) &&
      own > highest_before(target);
  Team::ForEach(1, [&](int64_t /*n*/) {
    call.losses[token] = loss;
    if (call.hits != nullptr) call.hits[token] = hit ? 1 : 0;
  });

  Team::ForEachVector(width, [&](int64_t i) {
    const Real log_q = student.LogProbs(i);
    Real gradient = beta == 0 ? Exp(log_q) - Exp(teacher.LogProbs(i))
                              : Splat(student_share) * Exp(log_q) *
                                    (log_q - log_middle(i) - Splat(of_student));
    gradient = gradient * Splat(call.alpha * student.coldness);
    if (rest > 0)
      gradient = gradient + Splat(rest) * (Exp(plain.LogProbs(i)) - wanted(i));
    if (call.softcap > 0)
      gradient = gradient * SoftCapSlope(student.Capped(i), call.softcap);
    Store(gradient, logits, i, width);
  });
}
