#ifndef WORKER_TRAIN_EXPORTER_H_
#define WORKER_TRAIN_EXPORTER_H_

#include <utility>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "common/spec/resolved_spec.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/model/decoder.h"
#include "worker/model/export.h"
#include "worker/model/model_source.h"

namespace traind {

// Lies in a merged model whose base was in 4 bits, and names that base.
inline constexpr char kMergedBaseFile[] = "merged_base.json";

// Writes a job's result into its output folder: the model or the adapter, the
// merged model if the spec asks for one, and the manifest. Each appears whole
// or not at all. Of an earlier attempt's result, it writes again only the files
// that are missing or cut short.
class Exporter {
 public:
  // The references must outlive the exporter.
  Exporter(const OutputFolder& output, int attempt, const ModelSource& source,
           Notify notify)
      : output_(output),
        staging_(output.Staging(attempt)),
        source_(source),
        notify_(std::move(notify)),
        had_result_(Exists(output.result())) {}

  // Returns true if the output folder already held an exported model or adapter
  // when this attempt began.
  bool had_result() const { return had_result_; }
  // Call this if that result has been moved away since.
  void ForgetResult() { had_result_ = false; }

  // Writes what an earlier attempt has not. All ranks call it, as they gather
  // the trained weights together, and only the one that `writes` writes.
  // `manifest` is that of the weights' checkpoint.
  absl::Status Export(const ResolvedSpec& spec, const Decoder& model,
                      v1::Manifest manifest, bool writes) const;

 private:
  // Says how the result is written.
  struct Plan {
    v1::OutputSpec options;
    // Is false if the earlier result is of another step than the weights at
    // hand, because its checkpoint is gone.
    bool has_its_weights = true;
  };

  absl::StatusOr<Plan> WriteRecord(const ResolvedSpec& spec,
                                   v1::Manifest manifest) const;
  absl::Status ExportAdapter(const Plan& plan, bool merge,
                             const Decoder& model) const;
  absl::Status WriteMerged(const Plan& plan, const std::deque<Parameter>& base,
                           const NamedTensors& adapter) const;
  absl::Status WriteModel(const Plan& plan,
                          const std::deque<Parameter>& parameters,
                          decltype(WeightStream::visit) visit,
                          TextFiles more_files = {}) const;
  // Visits the weights only if they have to be written.
  absl::Status Publish(const Plan& plan, traind::Export contents,
                       const Path& folder) const;

  const OutputFolder& output_;
  const Path staging_;
  const ModelSource& source_;
  const Notify notify_;
  bool had_result_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_EXPORTER_H_
