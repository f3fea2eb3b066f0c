#include "worker/export/merged_weights.h"

#include <cmath>
#include <utility>

#include "common/base/text.h"
#include "worker/model/decoder.h"

namespace traind {

absl::StatusOr<MergedWeights> MergedWeights::Open(const ModelSource& source,
                                                  Notify notify) {
  const Architecture& model = source.architecture;
  const Parameters outline = Decoder::Outline(model);
  MergedWeights weights;
  weights.notify_ = std::move(notify);
  weights.parameters_ = outline.frozen();
  ASSIGN_OR_RETURN(weights.base_,
                   SourceWeights::Open(source, weights.parameters_));
  if (source.adapter) {
    ASSIGN_OR_RETURN(const NamedTensors adapter,
                     ViewAdapter(model, source.adapter->tensors));
    weights.merger_.emplace(model, adapter);
  }
  return weights;
}

absl::StatusOr<at::Tensor> MergedWeights::Read(const Parameter& parameter,
                                               double limit,
                                               std::string_view type) {
  if (absl::Now() > last_notice_ + absl::Seconds(5)) {
    last_notice_ = absl::Now();
    notify_(absl::StrCat(
        "Exporting: ",
        FormatShare(1.0 * elements_read_ / CountElements(parameters_))));
  }
  elements_read_ += parameter.elements();
  at::Tensor values = Aligned(base_.ReadRounded(parameter));
  if (merger_) values = merger_->Merge(parameter.name, values);
  for (const double extreme :
       {values.min().item<double>(), values.max().item<double>()}) {
    if (!std::isfinite(extreme))
      return Failure("the tensor ", parameter.name, " has the value ", extreme);
    if (std::abs(extreme) > limit) {
      return Failure("the tensor ", parameter.name, " has the value ", extreme,
                     ", which overflows ", type, "; export with --dtype bf16");
    }
  }
  return values;
}

}  // namespace traind
