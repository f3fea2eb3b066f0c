// Loads and runs models that only predict, and never learn.
#ifndef MODEL_FROZEN_MODEL_H_
#define MODEL_FROZEN_MODEL_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "common/base/status.h"
#include "worker/model/decoder.h"
#include "worker/model/model_source.h"

namespace traind {

// Describes a model without gradients or master weights.
struct FrozenShape {
  // `training` is the layout that the model's weights would train in.
  FrozenShape(Architecture model, Parameters::Layout training);
  // Returns the shape of what a source holds before any training. Its adapter
  // stays beside frozen weights, and is merged into any others.
  static FrozenShape Of(const ModelSource& source, Parameters::Layout training);

  // Returns the bytes that a rank holds of the model.
  int64_t WeightBytes() const;

  Architecture architecture;
  Parameters::Layout layout;
};

// Loads a source's model, once its weights are fetched. Fresh weights come
// from `seed`. The mesh is used only if the layout shards the weights.
absl::StatusOr<std::unique_ptr<Decoder>> LoadFrozen(const ModelSource& source,
                                                    const FrozenShape& shape,
                                                    uint64_t seed,
                                                    Device& device,
                                                    DeviceMesh mesh = {});

// Returns a checksum of all that decides the values which LoadFrozen loads.
uint32_t ChecksumOfStart(const ModelSource& source, uint64_t seed);

// Is a teacher, or a job's starting model. With sharded weights, all ranks must
// make the same calls.
class FrozenModel {
 public:
  explicit FrozenModel(std::unique_ptr<Decoder> own)
      : own_(std::move(own)), model_(*own_) {}

  // These two share the frozen weights of a model that trains an adapter, which
  // must outlive them. The first leaves out the adapter. The second keeps a
  // copy of the adapter as it is now.
  static FrozenModel BaseOf(const Decoder& model);
  static FrozenModel SnapshotOf(const Decoder& model);

  // These are as in the Decoder, and the second takes an empty batch too.
  at::Tensor Evaluate(const TokenBatch& batch) const;
  TeacherStates Teach(const TokenBatch& batch) const;

 private:
  FrozenModel(const Decoder& model, bool adapted)
      : model_(model), adapted_(adapted) {}

  // Exchanges the model's adapter with the copy, if there is one.
  void SwapAdapters() const;

  std::unique_ptr<Decoder> own_;
  const Decoder& model_;
  bool adapted_ = true;
  // Holds the values that are out of use, for each trained bucket.
  std::vector<at::Tensor> other_adapter_;
};

}  // namespace traind

#endif  // MODEL_FROZEN_MODEL_H_
