#include "worker/train/exporter.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/job/result_files.h"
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

// Returns the files that the folder lacks, or of which it has only a beginning.
// Any other difference is taken for an edit, which stays.
absl::StatusOr<TextFiles> LostFiles(const TextFiles& files,
                                    const Path& folder) {
  TextFiles lost;
  for (const auto& [name, text] : files) {
    const absl::StatusOr<std::string> found = ReadFile(folder / name);
    if (!absl::IsNotFound(found.status())) RETURN_IF_ERROR(found.status());
    const std::string_view whole = absl::StripTrailingAsciiWhitespace(text);
    if (!found.ok() ||
        (found->size() < whole.size() && whole.starts_with(*found)))
      lost.emplace(name, text);
  }
  return lost;
}

// Replaces the weights in `folder` by those in `fresh`. The old ones go first,
// and an index comes last, so a crash leaves weights that are seen to be
// incomplete.
absl::Status ReplaceWeights(const Path& fresh, const Path& folder) {
  const std::vector<Path> files = ListFolder(fresh);
  for (const Path& old : ListFolder(folder)) {
    if (!IsWeightsFile(old)) continue;
    RETURN_IF_ERROR(
        RenameDurably(old, (fresh / old.filename()).concat(".old")));
  }
  for (const Path& file : files) {
    if (!IsWeightsFile(file)) continue;
    RETURN_IF_ERROR(RenameDurably(file, folder / file.filename()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Exporter::Export(const ResolvedSpec& spec, const Decoder& model,
                              v1::Manifest manifest, bool writes) const {
  bool gathered = false;
  const auto gather = [&](TensorVisitor visit) {
    gathered = true;
    return model.weights().VisitWeights(kPrecise, visit);
  };
  if (writes) {
    ASSIGN_OR_RETURN(const Plan plan, WriteRecord(spec, std::move(manifest)));
    if (source_.architecture.frozen)
      return ExportAdapter(plan, spec.model().lora().merge(), model);
    RETURN_IF_ERROR(WriteModel(plan, model.parameters().all(), gather));
  }
  if (gathered) return absl::OkStatus();
  return gather([](const at::Tensor& /*tensor*/) { return absl::OkStatus(); });
}

// An earlier result keeps its manifest, and the options that it was made with.
absl::StatusOr<Exporter::Plan> Exporter::WriteRecord(
    const ResolvedSpec& spec, v1::Manifest manifest) const {
  if (had_result_) {
    const absl::StatusOr<v1::Manifest> earlier = ReadManifest(output_.root());
    if (!absl::IsDataLoss(earlier.status())) {
      RETURN_IF_ERROR(earlier.status());
      const v1::OutputSpec& options = earlier->spec().output();
      const bool usable = Exists(output_.model()) &&
                          ParseBytes(options.max_shard_size()).has_value();
      return Plan{usable ? options : spec.output(),
                  earlier->step() == manifest.step()};
    }
  }
  manifest.clear_files();
  RETURN_IF_ERROR(WriteManifest(std::move(manifest), staging_));
  RETURN_IF_ERROR(RenameDurably(staging_ / kManifestFile, output_.manifest()));
  return Plan{spec.output()};
}

absl::Status Exporter::Publish(const Plan& plan, traind::Export contents,
                               const Path& folder) const {
  const Path staged = staging_ / folder.filename();
  if (!had_result_) return WriteExport(std::move(contents), staged, folder);
  const absl::Status weights = CheckWeightsFiles(folder);
  if (!absl::IsDataLoss(weights)) RETURN_IF_ERROR(weights);
  if (!weights.ok() && !plan.has_its_weights) {
    return Failure(weights.message(),
                   ", and the checkpoint that it was made from is gone");
  }
  if (!Exists(folder)) return WriteExport(std::move(contents), staged, folder);
  ASSIGN_OR_RETURN(const TextFiles lost,
                   LostFiles(contents.companions, folder));
  if (weights.ok() && lost.empty()) {
    notify_(folder.string() + " is left as it is");
    return absl::OkStatus();
  }
  constexpr char kAgain[] = "; exporting it again from the checkpoint";
  if (weights.ok()) {
    contents.weights = WeightStream::Of({});
  } else {
    notify_(absl::StrCat("Warning: ", weights.message(), kAgain));
  }
  contents.companions = lost;
  const Path fresh = Path(staged).concat("-again");
  RETURN_IF_ERROR(WriteExport(std::move(contents), staged, fresh));
  for (const auto& [name, text] : lost) {
    notify_(absl::StrCat("Warning: ", (folder / name).string(),
                         " is missing or cut short", kAgain));
    RETURN_IF_ERROR(MakeFolders((folder / name).parent_path()));
    RETURN_IF_ERROR(RenameDurably(fresh / name, folder / name));
  }
  return weights.ok() ? absl::OkStatus() : ReplaceWeights(fresh, folder);
}

absl::Status Exporter::ExportAdapter(const Plan& plan, bool merge,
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
  NamedTensors stored = adapter;
  for (const auto& [name, tensor] : adapter) {
    if (const auto alias = AdapterAliasOf(source_.architecture, name))
      stored.emplace_back(*alias, tensor);
  }
  RETURN_IF_ERROR(Publish(plan,
                          {.weights = WeightStream::Of(std::move(stored)),
                           .companions = source_.AdapterCompanions(),
                           .weights_file = kAdapterWeightsFile},
                          output_.adapter()));
  return merge ? WriteMerged(plan, parameters.frozen(), adapter)
               : absl::OkStatus();
}

// The base is read from its files, which may be more precise than the frozen
// weights in memory, and which one rank can read alone.
absl::Status Exporter::WriteMerged(const Plan& plan,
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
  return WriteModel(plan, base, merge, DescribeBase(source_));
}

absl::Status Exporter::WriteModel(const Plan& plan,
                                  const std::deque<Parameter>& parameters,
                                  decltype(WeightStream::visit) visit,
                                  TextFiles more_files) const {
  const v1::OutputSpec& options = plan.options;
  WeightStream weights =
      WeightStream::Describing(parameters, WeightTypeNamed(options.dtype()));
  weights.visit = std::move(visit);
  weights.UsePublishedLayout(source_.architecture.names);
  RETURN_IF_ERROR(weights.Append(source_.other_weights));
  more_files.merge(source_.ModelCompanions(options.dtype()));
  return Publish(
      plan,
      {.weights = std::move(weights),
       .companions = std::move(more_files),
       .max_shard_bytes = ParseBytes(options.max_shard_size()).value()},
      output_.model());
}

}  // namespace traind
