// Writes the results of `sweep` and `compare`, as text that is safe for a
// terminal or as one line of JSON.
#ifndef CLIENT_SWEEP_REPORT_H_
#define CLIENT_SWEEP_REPORT_H_

#include <string>
#include <vector>

#include "client/sweep/trial.h"

namespace traind {

// Sorts the best job first. Jobs that succeeded come before those that were
// stopped, and failed ones come last.
void SortByRank(std::vector<Trial>& trials);

// `trials` must be sorted.
std::string FormatRanking(const std::string& tag,
                          const std::vector<Trial>& trials, bool json);

// Keeps the order of the jobs, and labels each with LabelOf its position.
std::string FormatComparison(const std::vector<Trial>& trials, bool json);

// Returns 1 to 9, and then letters.
char LabelOf(size_t position);

}  // namespace traind

#endif  // CLIENT_SWEEP_REPORT_H_
