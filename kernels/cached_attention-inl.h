// Defines the CachedAttentionCall kernel for the CPU and for CUDA. It is
// included as divergence-inl.h is.

template <typename Team>
TRAIND_PORTABLE void RunTask(const CachedAttentionCall& call, int64_t task) {
  const int64_t token = task / call.query.count, head = task % call.query.count;
  const int64_t width = call.head_dim, first = call.FirstSeen(token);
  const int64_t count = call.positions[token] + 1 - first;
  const int64_t start = call.CacheOf(token, head) + first * width;
  const Values query = call.query.At(token, head);
  float* weights = call.scratch + task * call.capacity;
  const Values row{weights};

  Team::ForEach(count, [&](int64_t seen) {
    const Values key = call.keys + (start + seen * width);
    Real products = Splat(0.0f);
    for (int64_t i = 0; i < width; i += kLanes)
      products = products + Load(query, i, width) * Load(key, i, width);
    weights[seen] = SumOfLanes(products) * call.scale;
  });
  const auto scores = [&](int64_t i) {
    const Real x = Load(row, i, count);
    return call.softcap > 0 ? SoftCap(x, call.softcap) : x;
  };
  const Real highest = Splat(Team::HighestOf(count, scores));
  const float sum = Team::SumOf(count, [&](int64_t i) {
    const Real powers = Exp(scores(i) - highest);
    Store(powers, row, i, count);
    return powers;
  });

  const Values output = call.output.At(token, head);
  Team::ForEachVector(width, [&](int64_t i) {
    Real mixed = Splat(0.0f);
    for (int64_t seen = 0; seen < count; ++seen) {
      mixed = mixed + Splat(weights[seen]) *
                          Load(call.values + (start + seen * width), i, width);
    }
    Store(mixed * Splat(1 / sum), output, i, width);
  });
}
