#include "common/job/eval_loss.h"

#include <map>
#include <string>

namespace traind {
namespace {

using Sets = google::protobuf::Map<std::string, v1::HeldOutLoss>;

// The losses are sorted by name, so that their sum always rounds alike.
void NoteMean(const std::map<std::string, double>& losses, const Sets& sets,
              v1::Job& job) {
  std::map<std::string, double> counted = losses;
  std::erase_if(counted, [&](const auto& loss) {
    const auto set = sets.find(loss.first);
    return set != sets.end() && set->second.replayed();
  });
  if (counted.empty()) counted = losses;
  if (counted.empty()) return;
  double sum = 0;
  for (const auto& [name, loss] : counted) sum += loss;
  job.set_eval_loss(sum / counted.size());
}

}  // namespace

void NoteEvalLoss(const v1::Summary& summary, v1::Job& job) {
  std::map<std::string, double> losses;
  for (const auto& [name, set] : summary.eval()) losses[name] = set.after();
  NoteMean(losses, summary.eval(), job);
}

void NoteEvalLoss(const v1::StepMetrics& step, const Sets& sets, v1::Job& job) {
  std::map<std::string, double> losses;
  for (const auto& [name, score] : step.eval()) losses[name] = score.loss();
  NoteMean(losses, sets, job);
}

}  // namespace traind
