#include "worker/optim/test_rig.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "common/spec/optimizer_spec.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

float Uniform(uint32_t stream, uint32_t i) {
  return (kernels::Mix32(stream * 65536 + i + 1) >> 12) * 0x1p-19f - 1;
}

at::Tensor Tabulate(int64_t count, const std::function<float(int)>& value) {
  at::Tensor tensor = at::empty({count});
  float* values = tensor.data_ptr<float>();
  for (int i = 0; i < count; ++i) values[i] = value(i);
  return tensor;
}

at::Tensor Join(const NamedTensors& tensors) {
  std::vector<at::Tensor> flat;
  for (const auto& [name, tensor] : tensors) flat.push_back(tensor.flatten());
  return at::cat(flat).to(at::kFloat);
}

}  // namespace

absl::StatusOr<v1::TrainerSpec> ParseTrainer(const std::string& yaml) {
  ASSIGN_OR_RETURN(v1::JobSpec spec, ParseSpec("trainer: " + yaml, "test"));
  FillOptimizer(*spec.mutable_trainer()->mutable_optimizer());
  RETURN_IF_ERROR(ValidateOptimizer(spec.trainer()));
  return spec.trainer();
}

std::string TrainerOf(const std::string& type, const std::string& keys,
                      const std::string& trainer_keys) {
  const bool add = (type.starts_with("sgd") || type.starts_with("rmsprop")) &&
                   keys.find("momentum") == std::string::npos;
  return absl::StrCat("{", trainer_keys, " learning_rate: 0.001, optimizer: {",
                      keys, add ? " momentum: 0.9," : "", " type: ", type,
                      "}}");
}

at::Tensor StartValues(int64_t count) {
  return Tabulate(count, [](int i) { return Uniform(0, i) / 8; });
}

at::Tensor GradientAt(int step, int64_t count, int spread) {
  return Tabulate(count, [&](int i) {
    return std::ldexp(Uniform(1, i) / 2 + Uniform(1 + step, i),
                      -(2 * (i / 256 % 5) + 7 * i % spread));
  });
}

double Length(const at::Tensor& tensor) {
  return tensor.to(at::kDouble).norm().item<double>();
}

Rig::Rig(const std::string& trainer, const Options& options)
    : trainer_(Unwrap(ParseTrainer(trainer))),
      device_(OpenCpu(options.threads)) {
  for (const std::vector<int64_t>& shape : options.shapes) {
    parameters_.Declare(
        {.name = absl::StrCat("t", parameters_.all().size()), .shape = shape});
  }
  Parameters::Layout layout{PrecisionOf(trainer_)};
  if (options.shards != nullptr) {
    layout.shard = options.shards->rank();
    layout.shards = options.shards->ranks();
    layout.sharded = true;
  }
  weights_ = CreateWeightStore(layout, {options.shards});
  weights_->Allocate(parameters_, c10::kCPU);
  Assign(StartValues(CountElements(parameters_.all())));
  optimizer_ = Unwrap(Optimizer::Create(
      trainer_, {parameters_, *device_, options.shards}, folder()));
}

Rig& Rig::Assign(const at::Tensor& values) {
  int64_t start = 0;
  for (const Parameter& each : parameters_.all()) {
    each.Assign(values.narrow(0, start, each.elements()).view(each.shape));
    start += each.elements();
  }
  return *this;
}

Rig& Rig::Step(const at::Tensor& gradients, double limit) {
  int64_t start = 0;
  for (const Parameter& each : parameters_.all()) {
    // What a reduce-scatter leaves outside the shard must not be read.
    const at::Tensor flat = each.gradient.flatten().fill_(NAN);
    const auto own = [&](const at::Tensor& tensor) {
      return tensor.slice(
          0, each.own.first * kernels::kBlockSize,
          (each.own.first + each.own.count) * kernels::kBlockSize);
    };
    own(flat).copy_(own(gradients.narrow(0, start, each.elements())));
    start += each.elements();
  }
  const double norm = Unwrap(optimizer_->MeasureGradients()).item<double>();
  const double scale = !std::isfinite(norm) ? NAN
                       : limit > 0          ? std::min(1.0, limit / norm)
                                            : 1;
  EXPECT_EQ(optimizer_->Step(trainer_.learning_rate(),
                             at::scalar_tensor(scale, at::kDouble)),
            absl::OkStatus());
  if (std::isnan(scale)) optimizer_->UncountStep();
  weights_->FinishUpdate();
  EXPECT_EQ(weights_->Synchronize(), absl::OkStatus());
  return *this;
}

Rig& Rig::Steps(int first, int last, int spread, double limit) {
  for (int step = first; step <= last; ++step) {
    Step(GradientAt(step, CountElements(parameters_.all()), spread), limit);
  }
  return *this;
}

at::Tensor Rig::Weights() {
  NamedTensors all;
  EXPECT_EQ(weights_->VisitWeights(WeightStore::Form::kPrecise,
                                   [&](const at::Tensor& tensor) {
                                     all.emplace_back("", tensor);
                                     return absl::OkStatus();
                                   }),
            absl::OkStatus());
  return Join(all);
}

at::Tensor Rig::Values() const {
  return Join(parameters_.Named(&Parameter::value));
}

void OnRanks(int ranks, const std::function<void(ProcessGroup&)>& task) {
  const StoreSocket store = Unwrap(StoreSocket::Open());
  std::vector<std::future<void>> running(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    running[rank] = std::async(std::launch::async, [&, rank] {
      const auto group = Unwrap(ProcessGroup::Join({rank, ranks, store}));
      task(*group);
      EXPECT_EQ(group->Leave(), absl::OkStatus());
    });
  }
  for (std::future<void>& rank : running) rank.get();
}

}  // namespace traind
