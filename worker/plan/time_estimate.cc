#include "worker/plan/time_estimate.h"

#include <algorithm>

#include "worker/model/decoder.h"

namespace traind {
namespace {

double ComputeSeconds(const MemoryPlan& plan, const GpuModel& gpu) {
  const v1::TrainerSpec& trainer = plan.spec.trainer();
  // A forward pass is a third of the work, and half if the weights are frozen.
  const double forward = plan.architecture.frozen ? 1.0 / 2 : 1.0 / 3;
  const double peak = PrecisionOf(trainer) == Precision::kFp32
                          ? gpu.fp32_teraflops
                          : gpu.bf16_teraflops;
  return (plan.workload.busiest_flops *
              (1 + (trainer.recompute() ? forward : 0)) +
          plan.workload.frozen_flops) /
         (peak * 1e12 * StepEstimate::kEfficiency);
}

// Returns the time in which the host starts the experts' products of one
// micro-batch. Each expert has its own, and the GPU cannot be done before the
// host.
double LaunchSeconds(const MemoryPlan& plan) {
  constexpr double kSecondsOfALaunch = 10e-6;
  const Architecture& model = plan.architecture;
  const int passes = plan.spec.trainer().recompute() ? 3 : 2;
  int64_t launches = 0;
  for (const Projection& part : model.AllProjections()) {
    const int adapter = model.lora.modules.contains(part.name) ? 2 : 0;
    const int decoding = model.IsQuantized(part.name) ? 1 : 0;
    const int gradients = model.frozen ? 2 * adapter : 1;
    launches += part.experts * (passes * (1 + decoding + adapter) + gradients);
  }
  return launches * kSecondsOfALaunch;
}

// Describes ranks that pass data around a ring.
struct Ring {
  // The ring has `ranks` ranks that are `stride` apart. So `stride` such rings
  // run at once, and share the network of the nodes that they cross.
  Ring(const GpuModel& gpu, int ranks_per_node, int ranks, int stride)
      : ranks(ranks), bandwidth(gpu.link_bandwidth) {
    if (ranks * stride <= ranks_per_node) return;
    bandwidth = std::min(
        bandwidth, gpu.network_bandwidth / std::min(stride, ranks_per_node));
  }

  // Returns the time of an all-gather or a reduce-scatter of a whole tensor. An
  // all-reduce is one of each.
  double Seconds(double bytes) const {
    return bytes * (ranks - 1) / ranks /
           (bandwidth * 1e9 * StepEstimate::kLinkEfficiency);
  }

  int ranks;
  double bandwidth;
};

}  // namespace

StepEstimate EstimateStep(const MemoryPlan& plan, const GpuModel& gpu) {
  const int ranks = plan.spec.resources().ranks();
  const int per_node = plan.capacity.value().ranks_per_node.value_or(ranks);
  const Parameters::Layout layout = LayoutFor(plan.spec, plan.weight_type, 0);
  const WeightBytes whole = CountLastingBytes(
      Decoder::Outline(plan.architecture), {.precision = layout.precision});
  const Ring shards(gpu, per_node, layout.shards, /*stride=*/1);
  const Ring replicas(gpu, per_node, ranks / layout.shards, layout.shards);
  const double micro_batches =
      plan.workload.MeanMicroBatches(plan.MicroBatch(), ranks);

  // What every micro-batch sends overlaps with all the compute. What a step
  // sends once overlaps with one micro-batch.
  double throughout = 0;
  double once = replicas.Seconds(2.0 * whole.gradients / layout.shards);
  if (layout.shard_weights) {
    throughout =
        micro_batches *
        shards.Seconds(2.0 * (whole.frozen + whole.trained) + whole.gradients);
  } else {
    once += shards.Seconds(whole.gradients + whole.trained);
  }
  const double compute =
      std::max(ComputeSeconds(plan, gpu), micro_batches * LaunchSeconds(plan));
  const double passes = std::max(compute, throughout);
  // The state moves in both directions at once.
  const double paging = plan.HostBytes() / (gpu.host_bandwidth * 1e9 *
                                            StepEstimate::kLinkEfficiency);
  return {.compute_seconds = compute,
          .communication_seconds = throughout + once,
          .paging_seconds = paging,
          .step_seconds =
              passes + std::max(0.0, once - passes / micro_batches) + paging};
}

}  // namespace traind
