#ifndef WORKER_GENERATE_SAMPLING_OPTIONS_H_
#define WORKER_GENERATE_SAMPLING_OPTIONS_H_

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "worker/generate/sampler.h"
#include "worker/model/model_source.h"

namespace traind {

// Returns the options without their seed. What the arguments leave open is as
// the generation config among `files` has it, but sampling must be asked for.
absl::StatusOr<SamplerOptions> ChooseSampling(
    const SamplingArguments& arguments, const TextFiles& files);

}  // namespace traind

#endif  // WORKER_GENERATE_SAMPLING_OPTIONS_H_
