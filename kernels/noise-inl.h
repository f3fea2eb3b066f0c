// Defines the NoiseCall kernel for the CPU and for CUDA. It is included as
// divergence-inl.h is.

template <typename Team>
TRAIND_PORTABLE void RunTask(const NoiseCall& call, int64_t token) {
  const DropoutRowKey key =
      MakeRowKey({.token_keys = call.token_keys, .site = call.site}, 0, token);
  const float bound =
      call.scale / sqrtf(static_cast<float>(call.lengths[token] * call.width));
  float* row = call.values + token * call.width;
  Team::ForEach(call.width,
                [&](int64_t i) { row[i] += bound * UniformAt(key, i); });
}
