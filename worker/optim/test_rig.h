// Runs an optimizer on a few made-up tensors, for tests.
#ifndef WORKER_OPTIM_TEST_RIG_H_
#define WORKER_OPTIM_TEST_RIG_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/testing/test_util.h"
#include "worker/model/weight_store.h"
#include "worker/optim/optimizer.h"

namespace traind {

using Shapes = std::vector<std::vector<int64_t>>;

// `yaml` is the value of a spec's `trainer`.
absl::StatusOr<v1::TrainerSpec> ParseTrainer(const std::string& yaml);

// Returns a `trainer` of this type, with momentum where it takes that. `keys`
// and `trainer_keys` are YAML, and each ends with a comma.
std::string TrainerOf(const std::string& type, const std::string& keys = "",
                      const std::string& trainer_keys = "");

// These give the inputs of testdata/peers.json. A gradient's size varies by
// `spread` octaves within a block.
at::Tensor StartValues(int64_t count);
at::Tensor GradientAt(int step, int64_t count, int spread = 8);

double Length(const at::Tensor& tensor);

class Rig {
 public:
  struct Options {
    Shapes shapes = {{4400, 1}};
    ProcessGroup* shards = nullptr;
    int threads = 1;
  };

  // The parameters, laid end to end, begin as StartValues.
  Rig(const std::string& trainer, const Options& options);
  explicit Rig(const std::string& trainer) : Rig(trainer, Options()) {}

  // `gradients` are laid end to end too. With `limit`, they are clipped to it.
  // The step is skipped if they are not finite.
  Rig& Step(const at::Tensor& gradients, double limit = 0);
  // Steps with GradientAt, from step `first` to `last`.
  Rig& Steps(int first, int last, int spread = 8, double limit = 0);
  Rig& Assign(const at::Tensor& values);

  // These return the weights to export, and those that the model uses. Both are
  // laid end to end, in fp32.
  at::Tensor Weights();
  at::Tensor Values() const;

  const Parameters& parameters() const { return parameters_; }
  Optimizer& optimizer() { return *optimizer_; }
  const Path& folder() const { return folder_->path(); }

 private:
  const v1::TrainerSpec trainer_;
  const std::unique_ptr<TemporaryFolder> folder_ =
      Unwrap(TemporaryFolder::Create());
  const std::unique_ptr<Device> device_;
  Parameters parameters_;
  std::unique_ptr<WeightStore> weights_;
  std::unique_ptr<Optimizer> optimizer_;
};

// Runs `task` on threads that form a Gloo group on loopback.
void OnRanks(int ranks, const std::function<void(ProcessGroup&)>& task);

}  // namespace traind

#endif  // WORKER_OPTIM_TEST_RIG_H_
