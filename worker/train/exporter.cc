#include "worker/train/exporter.h"

#include <utility>

#include "common/base/text.h"
#include "common/job/manifest.h"
#include "worker/hub/json_file.h"
#include "worker/model/stored_names.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

constexpr auto kPrecise = WeightStore::Form::kPrecise;

// Returns the file that says which base a QLoRA adapter was merged into.
TextFiles DescribeBase(const ModelSource& source) {
  const std::optional<Quantization>& quantization =
      source.architecture.quantization;
  if (!quantization) return {};
  const std::string& commit = source.files->commit();
  const Json record = {
      {"base_model_name_or_path", source.files->reference()},
      {"revision", commit.empty() ? Json() : Json(commit)},
      {"quantize", NameOf(quantization->type)},
      {"note",
       "The adapter is merged into the dequantised 4-bit weights of this base, "
       "on which it was trained. Rounding the result to 4 bits again would "
       "erase most of the update."}};
  return {{kMergedBaseFile,
           record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"}};
}

}  // namespace

absl::Status Exporter::Export(const ResolvedSpec& spec, const Decoder& model,
                              v1::Manifest manifest, bool writes) const {
  if (writes && !had_result_) {
    manifest.clear_files();
    RETURN_IF_ERROR(WriteManifest(std::move(manifest), staging_));
    RETURN_IF_ERROR(
        RenameDurably(staging_ / kManifestFile, output_.manifest()));
  }
  if (writes && source_.architecture.frozen) return ExportAdapter(spec, model);
  const auto gather = [&](TensorVisitor visit) {
    return model.weights().VisitWeights(kPrecise, visit);
  };
  if (writes && !had_result_)
    return WriteModel(spec.output(), model.parameters().all(), gather);
  return gather([](const at::Tensor& /*tensor*/) { return absl::OkStatus(); });
}

absl::Status Exporter::ExportAdapter(const ResolvedSpec& spec,
                                     const Decoder& model) const {
  const Parameters& parameters = model.parameters();
  NamedTensors adapter;
  RETURN_IF_ERROR(
      model.weights().VisitWeights(kPrecise, [&](const at::Tensor& tensor) {
        // Only sharded weights are overwritten by those that follow.
        const bool copy = parameters.layout().shard_weights;
        adapter.emplace_back(
            parameters.all()[adapter.size()].name,
            tensor.to(at::kCPU, at::kFloat, /*non_blocking=*/false, copy));
        return absl::OkStatus();
      }));
  if (!had_result_) {
    NamedTensors stored = adapter;
    for (const auto& [name, tensor] : adapter) {
      if (const auto alias = AdapterAliasOf(source_.architecture, name))
        stored.emplace_back(*alias, tensor);
    }
    RETURN_IF_ERROR(WriteExport({.weights = WeightStream::Of(std::move(stored)),
                                 .companions = source_.AdapterCompanions(),
                                 .weights_file = kAdapterWeightsFile},
                                staging_ / "adapter", output_.adapter()));
  }
  if (!spec.model().lora().merge() || Exists(output_.model()))
    return absl::OkStatus();
  return WriteMerged(spec.output(), parameters.frozen(), adapter);
}

// The base is read from its files, which may be more precise than the frozen
// weights in memory, and which one rank can read alone.
absl::Status Exporter::WriteMerged(const v1::OutputSpec& options,
                                   const std::deque<Parameter>& base,
                                   const NamedTensors& adapter) const {
  ASSIGN_OR_RETURN(const SourceWeights stored,
                   SourceWeights::Open(source_, base));
  const Merger merger(source_.architecture, adapter);
  const auto merge = [&](TensorVisitor visit) {
    for (const Parameter& parameter : base) {
      RETURN_IF_ERROR(
          visit(merger.Merge(parameter.name, stored.ReadRounded(parameter))));
    }
    return absl::OkStatus();
  };
  return WriteModel(options, base, merge, DescribeBase(source_));
}

absl::Status Exporter::WriteModel(const v1::OutputSpec& options,
                                  const std::deque<Parameter>& parameters,
                                  decltype(WeightStream::visit) visit,
                                  TextFiles more_files) const {
  WeightStream weights =
      WeightStream::Describing(parameters, WeightTypeNamed(options.dtype()));
  weights.visit = std::move(visit);
  weights.UsePublishedLayout(source_.architecture.names);
  RETURN_IF_ERROR(weights.Append(source_.other_weights));
  more_files.merge(source_.ModelCompanions(options.dtype()));
  return WriteExport(
      {.weights = std::move(weights),
       .companions = std::move(more_files),
       .max_shard_bytes = ParseBytes(options.max_shard_size()).value()},
      staging_ / "model", output_.model());
}

}  // namespace traind
