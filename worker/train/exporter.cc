#include "worker/train/exporter.h"

#include <utility>

#include "common/base/text.h"
#include "common/job/manifest.h"
#include "worker/model/export.h"

namespace traind {

absl::Status Exporter::Export(const ResolvedSpec& spec,
                              const Parameters& parameters,
                              const NamedTensors& trained,
                              v1::Manifest manifest) const {
  if (!had_result_) {
    manifest.clear_files();
    RETURN_IF_ERROR(WriteManifest(std::move(manifest), staging_));
    RETURN_IF_ERROR(
        RenameDurably(staging_ / kManifestFile, output_.manifest()));
    if (!source_.architecture.frozen)
      return WriteModel(spec.output(), trained, /*merger=*/nullptr);
    RETURN_IF_ERROR(WriteExport({.weights = trained,
                                 .conversion = {at::kFloat},
                                 .companions = source_.AdapterCompanions(),
                                 .weights_file = kAdapterWeightsFile},
                                staging_ / "adapter", output_.adapter()));
  }
  if (!spec.model().lora().merge() || Exists(output_.model()))
    return absl::OkStatus();
  // The base is read from its files, which may be more precise than the frozen
  // weights in memory.
  ASSIGN_OR_RETURN(NamedTensors base, ViewSource(source_, parameters.frozen()));
  const Merger merger(source_.architecture, trained);
  return WriteModel(spec.output(), std::move(base), &merger);
}

absl::Status Exporter::WriteModel(const v1::OutputSpec& options,
                                  NamedTensors weights,
                                  const Merger* merger) const {
  return WriteExport(
      {.weights = std::move(weights),
       .conversion = {WeightTypeNamed(options.dtype()), merger},
       .companions = source_.ModelCompanions(options.dtype()),
       .max_shard_bytes = ParseBytes(options.max_shard_size()).value()},
      staging_ / "model", output_.model());
}

}  // namespace traind
