#include "worker/checkpoint/saver.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <set>
#include <utility>

#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/step_keys.h"
#include "common/system/hardware.h"
#include "worker/hub/json_file.h"
#include "worker/optim/state_file.h"

namespace traind {
namespace {

// Returns true if host copies of the weights and the state leave half of the
// available memory free, even if all ranks are on this machine.
bool CopiesFit(const Optimizer& optimizer) {
  const Parameters& parameters = optimizer.context().parameters;
  const int64_t most_weight_bytes = 6 * CountElements(parameters.all());
  return most_weight_bytes +
             optimizer.state_bytes() * parameters.layout().shards <
         AvailableMemoryBytes() / 2;
}

// Returns the checkpoints to delete. These are all but the newest `keep`,
// except any that a kept one names as its best or pre-annealing checkpoint.
std::vector<Path> Dispensable(const OutputFolder& output, int keep) {
  std::vector<Path> all = output.ListCheckpoints();
  if (std::ssize(all) <= keep) return {};
  std::set<int64_t> needed;
  for (const Path& kept : std::views::take(all, keep)) {
    const v1::Summary summary =
        ReadManifest(kept).value_or(v1::Manifest()).summary();
    needed.insert({summary.best_step(), summary.pre_anneal_step()});
  }
  all.erase(all.begin(), all.begin() + keep);
  std::erase_if(all, [&](const Path& old) {
    return needed.contains(OutputFolder::StepOf(old));
  });
  return all;
}

}  // namespace

Path Saver::Staged() const {
  return context_.output.Staging(context_.attempt) /
         absl::StrCat("step-", manifest_.step());
}

std::string Saver::WeightsFileName(int rank) const {
  if (rank == 0 && saves_adapter()) return kAdapterWeightsFile;
  return absl::StrCat("weights-", rank, "-of-", context_.group.ranks(),
                      ".safetensors");
}

// Returns the rank that writes each parameter. A whole tensor goes to the rank
// that has the fewest bytes so far. Rank 0 takes all of an adapter, because
// PEFT reads only a single file.
std::vector<int> Saver::WritersOfWeights() const {
  std::vector<size_t> bytes(saves_adapter() ? 1 : context_.group.ranks());
  std::vector<int> writers;
  for (const Parameter& parameter :
       context_.optimizer.context().parameters.all()) {
    const auto least = std::ranges::min_element(bytes);
    *least += parameter.value.nbytes();
    writers.push_back(least - bytes.begin());
  }
  return writers;
}

// A rank takes part in gathering all tensors, and keeps those that it writes.
WeightStream Saver::OwnWeights() const {
  const Parameters& parameters = context_.optimizer.context().parameters;
  const std::vector<int> writers = WritersOfWeights();
  const int rank = context_.group.rank();
  WeightStream stream;
  for (size_t i = 0; i < writers.size(); ++i) {
    const Parameter& parameter = parameters.all()[i];
    if (writers[i] != rank) continue;
    stream.entries.push_back(
        {parameter.name, parameter.shape, parameter.value.scalar_type()});
  }
  stream.visit = [this, writers, rank](TensorVisitor visit) {
    auto writer = writers.begin();
    return context_.weights.VisitWeights(
        WeightStore::Form::kComputed, [&](const at::Tensor& tensor) {
          return *writer++ == rank ? visit(tensor) : absl::OkStatus();
        });
  };
  return stream;
}

absl::Status Saver::Begin(v1::Manifest manifest, bool overlap) {
  manifest_ = std::move(manifest);
  RETURN_IF_ERROR(Explain(Stage(overlap && CopiesFit(context_.optimizer))));
  written_ = std::async(std::launch::async, [this] {
    for (PartFile& part : parts_) RETURN_IF_ERROR(part.Finish());
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::Status Saver::Stage(bool overlap) {
  Optimizer& optimizer = context_.optimizer;
  const Parameters& parameters = optimizer.context().parameters;
  const int rank = context_.group.rank();
  parts_.clear();
  RETURN_IF_ERROR(MakeOneFolder(Staged()));
  const auto open = [&](const std::string& name, bool buffered) {
    ASSIGN_OR_RETURN(PartFile part,
                     PartFile::Create(Staged() / name, buffered));
    parts_.push_back(std::move(part));
    return absl::OkStatus();
  };
  const auto write = [&](std::string_view bytes) {
    return parts_.back().Write(bytes);
  };
  RETURN_IF_ERROR(open(WeightsFileName(rank), overlap));
  WeightStream weights = OwnWeights();
  if (rank == 0 && !saves_adapter())
    RETURN_IF_ERROR(weights.Append(context_.other_weights));
  RETURN_IF_ERROR(WriteWeights(weights, write));
  if (rank >= parameters.layout().shards) return absl::OkStatus();
  const bool paged =
      OptimizerType::Of(manifest_.spec().trainer().optimizer().type()).paged;
  RETURN_IF_ERROR(open(OptimizerFileName(rank, parameters.layout().shards),
                       overlap && !paged));
  return WriteOptimizer(optimizer, write);
}

bool Saver::written() const {
  return pending() && written_.wait_for(std::chrono::seconds(0)) ==
                          std::future_status::ready;
}

absl::StatusOr<int64_t> Saver::Publish() {
  RETURN_IF_ERROR(Explain(written_.get()));
  RETURN_IF_ERROR(GatherEntries());
  if (context_.group.rank() == 0) RETURN_IF_ERROR(Explain(Commit()));
  RETURN_IF_ERROR(context_.group.AllGather(0).status());
  return manifest_.step();
}

absl::Status Saver::GatherEntries() {
  ProcessGroup& group = context_.group;
  // For each rank, the size and checksum of each of its two files.
  std::vector<double> table(4 * group.ranks());
  auto own = table.begin() + 4 * group.rank();
  for (const PartFile& part : parts_) {
    *own++ = part.entry().bytes();
    *own++ = part.entry().crc32c();
  }
  ASSIGN_OR_RETURN(table,
                   group.AllReduce(table, ProcessGroup::Reduction::kSum));
  const int shards = context_.optimizer.context().parameters.layout().shards;
  const auto add = [&](const std::string& name, int at) {
    v1::Manifest::File& entry = *manifest_.add_files();
    entry.set_name(name);
    entry.set_bytes(table[at]);
    entry.set_crc32c(table[at + 1]);
  };
  for (int rank = 0; rank < group.ranks(); ++rank) {
    add(WeightsFileName(rank), 4 * rank);
    if (rank < shards) add(OptimizerFileName(rank, shards), 4 * rank + 2);
  }
  return absl::OkStatus();
}

absl::Status Saver::AddModelFiles() {
  const Parameters& parameters = context_.optimizer.context().parameters;
  const std::vector<int> writers = WritersOfWeights();
  Json index = {{"metadata", Json::object()}};
  for (size_t i = 0; i < writers.size(); ++i)
    index["weight_map"][parameters.all()[i].name] = WeightsFileName(writers[i]);
  for (const auto& [name, tensor] : context_.other_weights)
    index["weight_map"][name] = WeightsFileName(0);
  std::map<std::string, std::string> files = context_.model_files;
  if (!saves_adapter()) files[kIndexFile] = index.dump(2) + "\n";
  for (const auto& [name, contents] : files) {
    if (Path(name).has_parent_path())
      RETURN_IF_ERROR(MakeOneFolder((Staged() / name).parent_path()));
    ASSIGN_OR_RETURN(PartFile part,
                     PartFile::Create(Staged() / name, /*buffered=*/false));
    RETURN_IF_ERROR(part.Write(contents));
    RETURN_IF_ERROR(part.Finish());
    if (Path(name).has_parent_path())
      RETURN_IF_ERROR(SyncFolder((Staged() / name).parent_path()));
    *manifest_.add_files() = part.entry();
  }
  return absl::OkStatus();
}

absl::Status Saver::Commit() {
  const OutputFolder& output = context_.output;
  RETURN_IF_ERROR(AddModelFiles());
  RETURN_IF_ERROR(WriteManifest(manifest_, Staged()));
  RETURN_IF_ERROR(RenameDurably(
      Staged(), output.Checkpoint(manifest_.step(), context_.attempt)));
  std::vector<Path> pruned;
  for (const Path& old :
       Dispensable(output, KeptCheckpoints(manifest_.spec().checkpoint()))) {
    pruned.push_back(output.Staging(context_.attempt) / old.filename());
    RETURN_IF_ERROR(RenameDurably(old, pruned.back()));
  }
  pruned_ = std::async(std::launch::async,
                       [pruned] { std::ranges::for_each(pruned, RemoveAll); });
  return absl::OkStatus();
}

absl::Status Saver::Explain(const absl::Status& status) const {
  // A lost peer is not this rank's failure.
  if (status.ok() || absl::IsAborted(status)) return status;
  if (!Exists(context_.output.Staging(context_.attempt))) {
    return Failure("attempt ", context_.attempt,
                   " was superseded, or its output folder was removed");
  }
  // The code stays, as it says whether another attempt may succeed.
  return {status.code(), absl::StrCat("cannot save the checkpoint of step ",
                                      manifest_.step(), ": ", status.message(),
                                      "; the earlier checkpoints are kept")};
}

}  // namespace traind
