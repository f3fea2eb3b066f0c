// Defines the ConvolutionCall kernel for the CPU and for CUDA. The including
// namespace supplies what activation-inl.h needs, and Load and Store for a
// vector of `kLanes` numbers. Team::ForEachVector(width, f) calls f(i) for the
// first index of each vector of a row, in any order.

TRAIND_PORTABLE Real ConvolutionSum(const ConvolutionCall& call, int64_t token,
                                    int64_t i) {
  Real sum = Splat(0.0f);
  for (int64_t back = 0; back < call.taps && call.Sees(token, back); ++back) {
    sum = sum + Load(call.WeightOf(back), i, call.width) *
                    Load(call.InputOf(token - back), i, call.width);
  }
  return sum;
}

// Computes one vector of columns, from `i` on, for one group of tokens.
TRAIND_PORTABLE void ConvolveColumns(const ConvolutionCall& call, int64_t group,
                                     int64_t i) {
  using Stage = ConvolutionCall::Stage;
  const int64_t width = call.width;
  const int64_t first = group * ConvolutionCall::kTaskTokens;
  const int64_t end =
      kernels::Min(call.tokens, first + ConvolutionCall::kTaskTokens);
  if (call.stage == Stage::kGradWeight) {
    for (int64_t back = 0; back < call.taps; ++back) {
      Real sum = Splat(0.0f);
      for (int64_t token = first; token < end; ++token) {
        if (!call.Sees(token, back)) continue;
        sum = sum + Load(call.OutputOf(token), i, width) *
                        Load(call.InputOf(token - back), i, width);
      }
      const int64_t row = (group + 1) * call.taps - 1 - back;
      Store(sum, Values{call.partial_sums + row * width}, i, width);
    }
    return;
  }
  for (int64_t token = first; token < end; ++token) {
    if (call.stage == Stage::kGradInput) {
      Real sum = Splat(0.0f);
      for (int64_t back = 0; back < call.taps && call.Sees(token + back, back);
           ++back) {
        sum = sum + Load(call.WeightOf(back), i, width) *
                        Load(call.OutputOf(token + back), i, width);
      }
      Store(sum, call.InputOf(token), i, width);
      continue;
    }
    const Values output = call.OutputOf(token);
    const Activated result =
        Activate(call.kind, ConvolutionSum(call, token, i));
    Store(call.stage == Stage::kForward ? result.value
                                        : result.slope * Load(output, i, width),
          output, i, width);
  }
}

template <typename Team>
TRAIND_PORTABLE void RunTask(const ConvolutionCall& call, int64_t task) {
  constexpr int64_t kColumns = ConvolutionCall::kTaskColumns;
  const int64_t spans = DivideUp(call.width, kColumns);
  const int64_t column = task % spans * kColumns;
  Team::ForEachVector(
      kernels::Min(call.width - column, int64_t{kColumns}),
      [&](int64_t i) { ConvolveColumns(call, task / spans, column + i); });
}
