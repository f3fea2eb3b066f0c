#ifndef WORKER_EVALUATE_REPORT_H_
#define WORKER_EVALUATE_REPORT_H_

#include <ostream>
#include <string>
#include <vector>

#include "worker/evaluate/statistics.h"

namespace traind {

struct NamedObservations {
  std::string model;
  std::vector<Observation> observations;
};

// Prints each model's score, and its difference from the first one's. Losses
// over different tokens are not compared, and the output says so.
void PrintScores(const std::vector<NamedObservations>& models,
                 const std::string& metric, bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_EVALUATE_REPORT_H_
