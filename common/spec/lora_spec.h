#ifndef COMMON_SPEC_LORA_SPEC_H_
#define COMMON_SPEC_LORA_SPEC_H_

#include "traind/v1/spec.pb.h"

namespace traind {

// Takes out of a completed `spec` the defaults of those keys of `model.lora`
// that `given` leaves open. If `model.from` turns out to be an adapter, OpenJob
// then fills in that adapter's values, and otherwise the same defaults again.
inline v1::JobSpec WithOpenLoraKeys(v1::JobSpec spec,
                                    const v1::JobSpec& given) {
  if (!spec.model().has_lora() || !given.model().has_lora()) return spec;
  const v1::LoraSpec& keys = given.model().lora();
  v1::LoraSpec& lora = *spec.mutable_model()->mutable_lora();
  if (!keys.has_r()) lora.clear_r();
  if (!keys.has_alpha()) lora.clear_alpha();
  if (!keys.has_dropout()) lora.clear_dropout();
  if (!keys.has_use_rslora()) lora.clear_use_rslora();
  if (keys.target_modules().empty()) lora.clear_target_modules();
  return spec;
}

}  // namespace traind

#endif  // COMMON_SPEC_LORA_SPEC_H_
