// Tells from a job's final spec how its model was asked.
#ifndef COMMON_SPEC_PROMPT_KEYS_H_
#define COMMON_SPEC_PROMPT_KEYS_H_

#include "traind/v1/spec.pb.h"

namespace traind {

// Returns true if a source whose defaults are filled in holds conversations or
// preferences.
bool Converses(const v1::SourceSpec& loaded);

// Returns the `system` that all such sources of `data.train` have, and the
// `prompt`, `response` and `columns` of the first with one of those templates,
// unless another has different ones.
v1::SourceSpec SharedPromptKeys(const v1::DataSpec& loaded);

}  // namespace traind

#endif  // COMMON_SPEC_PROMPT_KEYS_H_
