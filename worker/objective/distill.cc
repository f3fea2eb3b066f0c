// Distillation: each trained token of the new data learns a teacher's
// distribution, as in TRL's GKDTrainer on fixed data.

#include "worker/objective/cross_entropy.h"
#include "worker/objective/objectives.h"

namespace traind {
namespace {

class Distill : public CrossEntropy {
 public:
  using CrossEntropy::CrossEntropy;

 private:
  std::vector<SoftTargets> Teach(const TokenBatch& batch) const override {
    const v1::ObjectiveSpec& keys = context().spec.trainer().objective();
    return {{.teacher = context().teacher->Teach(batch),
             .temperature = keys.temperature(),
             .alpha = keys.alpha(),
             .beta = keys.beta()}};
  }
};

}  // namespace

std::unique_ptr<Objective> CreateDistill(const ObjectiveContext& context) {
  return std::make_unique<Distill>(context);
}

}  // namespace traind
