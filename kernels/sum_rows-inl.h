// Defines the SumRowsCall kernel for the CPU and for CUDA. It is included as
// convolution-inl.h is.

template <typename Team>
TRAIND_PORTABLE void RunTask(const SumRowsCall& call, int64_t token) {
  const int64_t width = call.width;
  const int64_t* rows = call.rows + token * call.count;
  Team::ForEachVector(width, [&](int64_t i) {
    Real sum =
        call.addend ? Load(call.addend + token * width, i, width) : Splat(0.0f);
    for (int64_t j = 0; j < call.count; ++j)
      sum = sum + Load(call.input + rows[j] * width, i, width);
    Store(sum, call.output + token * width, i, width);
  });
}
