// Says how far a score, or the difference of two, can be trusted. The noise is
// that of having drawn these examples, and not others of their kind.
#ifndef WORKER_EVALUATE_STATISTICS_H_
#define WORKER_EVALUATE_STATISTICS_H_

#include <span>

namespace traind {

// Is one example's part of a score. A loss is a total over as many tokens as
// the weight says. A right answer is a total of 1 with a weight of 1.
struct Observation {
  double total = 0;
  double weight = 1;
};

struct Estimate {
  double value = 0;
  // Is 0 for a single example.
  double standard_error = 0;
};

// Returns the sum of the totals over that of the weights. There must be an
// example.
Estimate MeanOf(std::span<const Observation> examples);

struct Comparison {
  bool beyond_noise() const { return p_value < 0.05; }

  Estimate difference;
  // Is the chance of a difference at least as large, in either direction, if it
  // were a toss of a coin for each example which model does better on it.
  double p_value = 1;
};

// Compares `other` with `first`, example by example. That sees much smaller
// differences than their two standard errors suggest. Both must have the same
// weights.
Comparison Compare(std::span<const Observation> first,
                   std::span<const Observation> other);

}  // namespace traind

#endif  // WORKER_EVALUATE_STATISTICS_H_
