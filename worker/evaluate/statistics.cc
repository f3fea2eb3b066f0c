#include "worker/evaluate/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace traind {
namespace {

// Up to this many differences, every pattern of their signs is tried.
constexpr size_t kMostEnumerated = 20;

double ExactPValue(const std::vector<double>& differences, double observed) {
  std::vector<double> sums = {0};
  for (const double difference : differences) {
    for (size_t i = 0, size = sums.size(); i < size; ++i) {
      sums.push_back(sums[i] - difference);
      sums[i] += difference;
    }
  }
  // Sums that differ only by rounding are equal.
  const auto as_large = [&](double sum) {
    return std::abs(sum) >= observed * (1 - 1e-9);
  };
  return 1.0 * std::ranges::count_if(sums, as_large) / sums.size();
}

// For right and wrong answers, this is McNemar's test.
double PValueOfSigns(const std::vector<double>& differences) {
  const double observed =
      std::abs(std::accumulate(differences.begin(), differences.end(), 0.0));
  if (differences.size() <= kMostEnumerated)
    return ExactPValue(differences, observed);
  double squares = 0, least = observed;
  for (const double difference : differences) {
    squares += difference * difference;
    least = std::min(least, std::abs(difference));
  }
  // The sum is about normal. It moves in steps, of which half a one is taken
  // off.
  return std::erfc((observed - least) / std::sqrt(squares) /
                   std::numbers::sqrt2);
}

}  // namespace

Estimate MeanOf(std::span<const Observation> examples) {
  double total = 0, weight = 0, squares = 0;
  for (const Observation& example : examples) {
    total += example.total;
    weight += example.weight;
  }
  const double mean = total / weight;
  for (const Observation& example : examples)
    squares += std::pow(example.total - mean * example.weight, 2);
  const double count = examples.size();
  return {mean,
          count > 1 ? std::sqrt(squares * count / (count - 1)) / weight : 0};
}

Comparison Compare(std::span<const Observation> first,
                   std::span<const Observation> other) {
  std::vector<Observation> changes;
  std::vector<double> differences;
  for (size_t i = 0; i < first.size(); ++i) {
    changes.push_back({other[i].total - first[i].total, first[i].weight});
    if (changes.back().total != 0) differences.push_back(changes.back().total);
  }
  return {MeanOf(changes), PValueOfSigns(differences)};
}

}  // namespace traind
