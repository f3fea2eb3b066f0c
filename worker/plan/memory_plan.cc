#include "worker/plan/memory_plan.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/spec/objective_spec.h"
#include "common/spec/optimizer_spec.h"
#include "common/system/hardware.h"
#include "kernels/cpu/bf16_instructions.h"
#include "worker/evaluate/task_scorer.h"
#include "worker/model/decoder.h"
#include "worker/model/frozen_model.h"
#include "worker/optim/optimizer.h"

namespace traind {
namespace {

// Enough for efficient matrix products.
constexpr int kCpuMicroBatchTokens = 1024;
constexpr int kGpuMicroBatchTokens = 16384;
// The default micro-batch leaves room for the estimate's error.
constexpr double kDefaultFill = 0.9;

// The resident size of a rank with a tiny model; and an allowance for CUDA's
// context, cuBLAS, and an NCCL group without peers.
constexpr int64_t kCpuRuntimeBytes = 190 << 20;
constexpr int64_t kGpuRuntimeBytes = int64_t{1536} << 20;
// Also an allowance: the buffers of an NCCL group with peers are reported to
// take from 0.5 to 1.6 GB.
constexpr int64_t kNcclBufferBytes = int64_t{1536} << 20;
// What a tokenizer leaves on the heap, for each byte of its file.
constexpr int64_t kTokenizerGrowth = 12;

// Streamed state needs buffers, and smaller ones would waste the bus. They come
// out of the runtime's allowance.
constexpr int64_t kLeastResidentBytes = Pager::kLanes * (16 << 20);

bool OnCpu(const v1::JobSpec& spec) {
  return DeviceOf(spec) == DeviceType::kCpu;
}

const DeviceTraits& TraitsOf(const v1::JobSpec& spec) {
  return OnCpu(spec) ? kCpuTraits : kGpuTraits;
}

// Returns the size of what Decoder::PackFrozenWeights makes. It is 0 where
// packing would widen bf16 weights to fp32, and so take four times their
// memory.
int64_t PackedWeightBytes(const Architecture& model,
                          const Parameters::Layout& layout) {
  const bool in_bf16 = layout.compute_type() == at::kBFloat16;
  const bool widens = in_bf16 ? kernels::cpu::ChosenBf16Instructions() ==
                                    kernels::cpu::Bf16Instructions::kNone
                              : layout.frozen_in_bf16;
  if (!model.frozen || widens || model.quantization || layout.shard_weights)
    return 0;
  const auto both_ways = [&](int64_t in, int64_t out) {
    return kernels::cpu::PackedWords(in, out, in_bf16) +
           kernels::cpu::PackedWords(out, in, in_bf16);
  };
  int64_t words =
      model.SavesHead() ? 0 : both_ways(model.hidden_size, model.vocab_size);
  for (const Projection& projection : model.AllProjections()) {
    if (projection.experts == 0 && !model.Saves(projection.name))
      words += both_ways(projection.in_features, projection.out_features);
  }
  return words * sizeof(float);
}

int64_t NcclBytes(const v1::JobSpec& spec) {
  const int ranks = spec.resources().ranks();
  if (ranks == 1) return 0;
  // Several copies of sharded weights take two more groups.
  return kNcclBufferBytes * (ShardSizeOf(spec).value_or(ranks) < ranks ? 3 : 1);
}

}  // namespace

Parameters::Layout LayoutFor(const v1::JobSpec& spec,
                             const std::string& weight_type, int rank) {
  const bool sharded = spec.trainer().shard_optimizer();
  const std::optional<int> dp_shard_size = ShardSizeOf(spec);
  const int shards =
      sharded ? dp_shard_size.value_or(spec.resources().ranks()) : 1;
  // Only the CPU's products take factors of two types.
  return {.precision = PrecisionOf(spec.trainer()),
          .shard = rank % shards,
          .shards = shards,
          .frozen_in_bf16 = OnCpu(spec) && weight_type == "bf16",
          .sharded = sharded,
          .shard_weights = dp_shard_size.has_value()};
}

std::string DescribeSharding(const v1::JobSpec& spec) {
  const std::optional<int> size = ShardSizeOf(spec);
  if (!size) return "whole on each rank";
  const int copies = spec.resources().ranks() / *size;
  return absl::StrCat(
      "sharded over ", *size, *size == 1 ? " rank" : " ranks",
      copies > 1 ? absl::StrCat(", in ", copies, " copies") : "");
}

Capacity Capacity::OfGiven(int64_t bytes, const v1::JobSpec& spec) {
  Capacity capacity{bytes};
  if (spec.resources().has_ranks_per_node())
    capacity.ranks_per_node = spec.resources().ranks_per_node();
  return capacity;
}

Capacity Capacity::OfRented(const GpuModel& gpu, const v1::JobSpec& spec) {
  Capacity capacity = OfGiven(gpu.memory_mib << 20, spec);
  capacity.most_ranks = kMostRanksOfACluster;
  capacity.ranks_per_node =
      capacity.ranks_per_node.value_or(GpuModel::kGpusPerNode);
  return capacity;
}

std::optional<Capacity> Capacity::Here(const v1::JobSpec& spec, int gpu,
                                       int sharers) {
  if (OnCpu(spec)) return Capacity{TotalMemoryBytes(), /*shared=*/true};
  const std::optional<int64_t> bytes = GpuMemoryBytes(gpu);
  if (!bytes) return std::nullopt;
  const int most_ranks = std::max(1, CountGpus()) * sharers;
  const int ranks_here = std::min(spec.resources().ranks(), most_ranks);
  return Capacity{.bytes = *bytes / sharers,
                  .host_bytes = TotalMemoryBytes() / ranks_here,
                  .sharers = sharers,
                  .most_ranks = most_ranks};
}

std::optional<Capacity> Capacity::OfSmallestSlot(const v1::JobSpec& spec,
                                                 int slots) {
  if (OnCpu(spec)) return Here(spec);
  std::optional<Capacity> least;
  for (int gpu = 0; gpu < std::min(CountGpus(), slots); ++gpu) {
    const std::optional<Capacity> one = Here(spec, gpu, SlotsOfGpu(gpu, slots));
    if (!one) return std::nullopt;
    if (!least || one->bytes < least->bytes) least = one;
  }
  return least;
}

int SlotsOfGpu(int gpu, int slots) {
  const int gpus = std::max(1, CountGpus());
  return slots / gpus + (gpu < slots % gpus ? 1 : 0);
}

MemoryPlan::MemoryPlan(const Job& job, std::optional<Capacity> capacity,
                       Workload workload)
    : architecture(job.model.architecture),
      weight_type(job.model.weight_type),
      tokenizer_bytes(job.model.tokenizer.files.at("tokenizer.json").size()),
      spec(job.spec.proto()),
      capacity(capacity),
      workload(std::move(workload)),
      batch_is_open(!spec.trainer().has_batch_size() ||
                    WasChosen(job, "trainer.batch_size")),
      has_loose_rows(WasChosen(job, "data.packing_ratio") &&
                     spec.data().packing_ratio().has_number_value()),
      sharding_is_open(!spec.trainer().has_shard_weights() &&
                       !spec.trainer().has_dp_shard_size()) {
  if (job.model.adapter) adapter = job.model.adapter->lora;
  for (const Task& task : job.tasks) {
    const ScoringShape shape = ScoringShape::InAJob(
        task, architecture, LayoutFor(spec, weight_type, 0).compute_type());
    task_tokens = std::max(task_tokens, shape.tokens);
    task_bytes = std::max(task_bytes, shape.bytes);
  }
  if (job.teacher) {
    teacher = FrozenShape::Of(*job.teacher, {}).architecture;
    teacher_weight_type = job.teacher->weight_type;
  }
}

MemoryPlan MemoryPlan::ShardedOver(int dp_shard_size) const {
  MemoryPlan plan = *this;
  plan.spec = ResolvedSpec(spec).WithShardedWeights(dp_shard_size).proto();
  return plan;
}

MemoryPlan MemoryPlan::WithDefaultSharding() const {
  MemoryPlan whole = *this;
  if (!sharding_is_open) return whole;
  whole.spec.mutable_trainer()->clear_shard_weights();
  whole.spec.mutable_trainer()->clear_dp_shard_size();
  const int ranks = spec.resources().ranks();
  if (ranks == 1 || !spec.trainer().shard_optimizer() || whole.Fits())
    return whole;
  // Within a node, the weights travel over the fastest links.
  const int node = capacity.value().ranks_per_node.value_or(ranks);
  if (node > 1 && node < ranks && ranks % node == 0) {
    if (MemoryPlan hybrid = whole.ShardedOver(node); hybrid.Fits())
      return hybrid;
  }
  MemoryPlan sharded = whole.ShardedOver(ranks);
  return sharded.NeededBytes() < whole.NeededBytes() ? sharded : whole;
}

// The default micro-batch shrinks to one row before the job fails to fit.
int64_t MemoryPlan::NeededBytes() const {
  const MemoryUse use = UseWith(std::max(1, spec.trainer().micro_batch_size()));
  return use.peak() - use.yielding;
}

int MemoryPlan::MicroBatch() const {
  if (spec.trainer().has_micro_batch_size())
    return spec.trainer().micro_batch_size();
  const int length = RowLengthOf(spec);
  const int tokens = OnCpu(spec) ? kCpuMicroBatchTokens : kGpuMicroBatchTokens;
  int rows = std::max(1, tokens / length);
  while (has_loose_rows && rows < workload.MostRows() &&
         workload.MostTokens(2 * rows, length) <= tokens)
    rows *= 2;
  const std::optional<int64_t> bytes = BytesOfRank();
  for (; bytes && rows > 1; rows -= std::max(1, rows / 4)) {
    const MemoryUse use = UseWith(rows);
    if (use.peak() - use.yielding <= kDefaultFill * *bytes) break;
  }
  return rows;
}

int64_t MemoryPlan::TrainingWorkspaceBytes(int micro_batch) const {
  return WorkspaceBytes(
      architecture,
      {workload.MostTokens(micro_batch, RowLengthOf(spec)),
       LayoutFor(spec, weight_type, 0).compute_type(), TraitsOf(spec),
       spec.trainer().recompute() ? SavedActivations::kInputs
                                  : SavedActivations::kAll});
}

int64_t MemoryPlan::ActivationBytes(int micro_batch) const {
  const at::ScalarType type = LayoutFor(spec, weight_type, 0).compute_type();
  const int length = RowLengthOf(spec);
  const int64_t tokens = workload.MostTokens(micro_batch, length);
  const int64_t evaluated = std::max(
      task_tokens,
      std::min(workload.held_out_tokens, int64_t{micro_batch} * length));
  const int64_t workspace =
      std::max(TrainingWorkspaceBytes(micro_batch),
               WorkspaceBytes(architecture, {evaluated, type, TraitsOf(spec),
                                             SavedActivations::kNothing}));
  // SharedPrefixes copies one layer's queries, keys, values and outputs, and
  // their gradients.
  const int64_t copies =
      LearnsPreferences(ObjectiveOf(spec)) && architecture.CanSharePrompts()
          ? 8 * tokens * architecture.hidden_size * c10::elementSize(type)
          : 0;
  return workspace + std::max(copies, task_bytes) +
         TemporaryBytes(
             architecture,
             {.tokens = tokens,
              .type = type,
              .traits = TraitsOf(spec),
              .saved = SavedActivations::kAll,
              .segments = static_cast<int64_t>(tokens / workload.mean_length),
              .longest_segment = workload.MostTokens(1, length)});
}

// Beside the workspace, the host at times holds a stored tensor that is being
// merged, or a copy for a checkpoint that is written while training goes on.
int64_t MemoryPlan::PassingBytes(const Parameters& parameters,
                                 const WeightBytes& stored,
                                 int64_t copied_state) const {
  int64_t passing = 0;
  for (const Parameter& parameter : parameters.frozen()) {
    if (!spec.model().lora().merge()) break;
    // A projection is widened to fp32 and then added to. A table that takes an
    // adapter's rows is copied in fp32.
    const bool is_table = parameter.shape[0] == architecture.vocab_size;
    const int copies = is_table ? !architecture.AdaptedRows().empty() : 2;
    passing =
        std::max(passing, parameter.elements() *
                              ((weight_type == "fp32" ? 4 : 2) + 4 * copies));
  }
  const v1::CheckpointSpec& checkpoint = spec.checkpoint();
  if ((checkpoint.has_every_steps() &&
       checkpoint.every_steps() < workload.steps) ||
      (checkpoint.has_every_epochs() &&
       (!spec.trainer().has_epochs() ||
        checkpoint.every_epochs() < spec.trainer().epochs()))) {
    const int64_t weights = stored.trained * ShardSizeOf(spec).value_or(1);
    passing =
        std::max(passing, weights / spec.resources().ranks() + copied_state);
  }
  return passing;
}

void MemoryPlan::AddFrozenModels(int micro_batch, MemoryUse& use) const {
  const int64_t tokens = workload.MostTokens(micro_batch, RowLengthOf(spec));
  const auto add = [&](const Architecture& model, const std::string& type,
                       bool shares_memory) {
    const FrozenShape shape(model, LayoutFor(spec, type, 0));
    const at::ScalarType compute_type = shape.layout.compute_type();
    // Its hidden states wait for the head of the model in training.
    use.activations +=
        tokens * model.hidden_size * c10::elementSize(compute_type);
    // So does a copy of the head of a stored adapter.
    if (model.SavesHead() && (adapter || !shares_memory))
      use.activations +=
          model.vocab_size * model.hidden_size * c10::elementSize(compute_type);
    if (shares_memory) return;
    use.weights += shape.WeightBytes();
    use.activations += WorkspaceBytes(
        model,
        {tokens, compute_type, TraitsOf(spec), SavedActivations::kNothing});
  };
  if (teacher) add(*teacher, teacher_weight_type, /*shares_memory=*/false);
  if (RunsStartingModel(spec))
    add(architecture, weight_type, /*shares_memory=*/architecture.frozen);
}

MemoryUse MemoryPlan::UseWith(int micro_batch) const {
  const v1::TrainerSpec& trainer = spec.trainer();
  const Parameters::Layout layout = LayoutFor(spec, weight_type, 0);
  const Parameters parameters = Decoder::Outline(architecture);
  const WeightBytes stored = CreateWeightStore(layout)->CountBytes(parameters);
  MemoryUse use{.weights = stored.frozen + stored.trained + stored.master,
                .gradients = stored.gradients,
                .activations = ActivationBytes(micro_batch)};
  AddFrozenModels(micro_batch, use);
  // The adapter as it started stays too.
  if (adapter && architecture.frozen && RunsStartingModel(spec))
    use.weights += stored.trained;
  for (const Parameter& parameter : parameters.all())
    use.optimizer += Optimizer::StateBytes(trainer.optimizer(), parameter);
  use.optimizer /= layout.shards;
  const bool paged = OptimizerType::Of(trainer.optimizer().type()).paged;
  if (paged) {
    if (!OnCpu(spec)) use.paged = use.optimizer;
    use.optimizer = std::min(
        use.optimizer,
        ParseBytes(trainer.paging().resident_limit()).value_or(use.optimizer));
    use.yielding = use.optimizer;
  }
  use.other =
      stored.gathered + Optimizer::NormBytes(trainer.optimizer(), parameters);
  if (!OnCpu(spec)) {
    use.other += kGpuRuntimeBytes + NcclBytes(spec);
    return use;
  }
  const int64_t passing = PassingBytes(
      parameters, stored, paged ? 0 : use.optimizer + stored.master);
  use.other += kCpuRuntimeBytes + kTokenizerGrowth * tokenizer_bytes + passing;
  use.yielding += passing;

  // The copies save a few percent of the time, so only ample memory gets them.
  const int64_t packed = PackedWeightBytes(architecture, layout);
  if (use.peak() + packed <= BytesOfRank().value_or(0) / 2) {
    use.packed = packed;
    use.weights += packed;
    use.yielding += packed;
  }
  return use;
}

std::optional<int64_t> MemoryPlan::BytesOfRank() const {
  if (!capacity) return std::nullopt;
  return capacity->OfOneRank(spec.resources().ranks());
}

int64_t MemoryPlan::HostBytes() const {
  const MemoryUse use = Use();
  if (use.paged == 0) return 0;
  const int64_t spare = BytesOfRank().value_or(0) - (use.peak() - use.yielding);
  return use.paged - std::clamp<int64_t>(spare, 0, use.optimizer);
}

StateBudget MemoryPlan::BudgetForState(int micro_batch) const {
  const MemoryUse use = UseWith(micro_batch);
  if (use.paged == 0) return {};
  // Still to come are attention's temporaries, a larger workspace for an
  // evaluation, and the buffers that NCCL takes at its first large collective.
  StateBudget budget{.applies = true,
                     .later_bytes = use.activations -
                                    TrainingWorkspaceBytes(micro_batch) +
                                    NcclBytes(spec)};
  if (const std::optional<int64_t> bytes = BytesOfRank())
    budget.spare_bytes = *bytes - (use.peak() - use.yielding);
  return budget;
}

void StateBudget::Limit(int64_t room, v1::TrainerSpec& trainer) const {
  if (!applies) return;
  // The room shows what other programs have taken, and the share what other
  // jobs may yet take.
  const int64_t limit =
      std::max(kLeastResidentBytes,
               std::min(room - later_bytes, spare_bytes.value_or(room)));
  const std::optional<int64_t> given =
      ParseBytes(trainer.paging().resident_limit());
  if (!given || *given > limit)
    trainer.mutable_paging()->set_resident_limit(absl::StrCat(limit));
}

std::string MemoryPlan::Shortage() const {
  if (!capacity) return "";
  const auto short_of = [](int64_t needed, const char* what, int64_t bytes) {
    return needed <= bytes
               ? ""
               : absl::StrCat("a rank needs ", FormatBytes(needed), " of ",
                              what, ", and has ", FormatBytes(bytes));
  };
  std::string text =
      short_of(NeededBytes(), "memory", BytesOfRank().value_or(0));
  if (!text.empty() && capacity->sharers > 1)
    absl::StrAppend(&text, ", as ", capacity->sharers, " slots share its GPU");
  if (!text.empty() || !capacity->host_bytes) return text;
  return short_of(HostBytes(), "the host's memory for paged state",
                  *capacity->host_bytes);
}

bool MemoryPlan::Fits() const { return Shortage().empty(); }

absl::Status MemoryPlan::Check() const {
  const std::string shortage = WithDefaultSharding().Shortage();
  if (shortage.empty()) return absl::OkStatus();
  std::vector<std::string> ways;
  for (const std::vector<std::string>& remedy : Remedies())
    ways.push_back(absl::StrJoin(remedy, " and "));
  return Failure(
      "the job does not fit: ", shortage, "; ",
      ways.empty() ? "no change to the spec would do, short of a smaller model"
                   : "it would fit with " + absl::StrJoin(ways, "; or with "));
}

absl::Status CheckModelFits(const Job& job, std::optional<Capacity> capacity) {
  if (MemoryPlan(job, capacity, {}).WithDefaultSharding().Fits())
    return absl::OkStatus();
  // The advice must leave room for the rows.
  const v1::TrainerSpec& trainer = job.spec.trainer();
  const int rows = trainer.has_examples_per_step() ? trainer.examples_per_step()
                   : trainer.has_batch_size()      ? trainer.batch_size()
                                                   : kFixedBatchSize;
  const std::vector<int> full_rows(kernels::DivideUp(rows, job.spec.ranks()),
                                   job.spec.row_length());
  return MemoryPlan(job, capacity, {.shares = {full_rows}}).Check();
}

}  // namespace traind
