#ifndef WORKER_TRAIN_EXPORTER_H_
#define WORKER_TRAIN_EXPORTER_H_

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "common/spec/resolved_spec.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/model/model_source.h"
#include "worker/model/parameters.h"
#include "worker/model/weights.h"

namespace traind {

// Writes a job's result into its output folder: the model or the adapter, the
// merged model if the spec asks for one, and the manifest. Each appears whole
// or not at all.
class Exporter {
 public:
  // The references must outlive the exporter.
  Exporter(const OutputFolder& output, int attempt, const ModelSource& source)
      : output_(output),
        staging_(output.Staging(attempt)),
        source_(source),
        had_result_(Exists(output.result())) {}

  // Returns true if the output folder already held an exported model or adapter
  // when this attempt began.
  bool had_result() const { return had_result_; }

  // Writes what an earlier attempt has not. `trained` holds the values of
  // `parameters.all()`, and `manifest` is that of their checkpoint.
  absl::Status Export(const ResolvedSpec& spec, const Parameters& parameters,
                      const NamedTensors& trained, v1::Manifest manifest) const;

 private:
  absl::Status WriteModel(const v1::OutputSpec& options, NamedTensors weights,
                          const Merger* merger) const;

  const OutputFolder& output_;
  const Path staging_;
  const ModelSource& source_;
  const bool had_result_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_EXPORTER_H_
