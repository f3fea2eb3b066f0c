#include "worker/generate/sampling_options.h"

#include "common/spec/checker.h"
#include "worker/hub/json_file.h"
#include "worker/model/config/config_reader.h"

namespace traind {

absl::StatusOr<SamplerOptions> ChooseSampling(
    const SamplingArguments& arguments, const TextFiles& files) {
  Json config = Json::object();
  if (files.contains(kGenerationConfigFile)) {
    ASSIGN_OR_RETURN(config, ParseJsonObject(files.at(kGenerationConfigFile),
                                             kGenerationConfigFile));
  }
  ConfigReader defaults(config);
  SamplerOptions options{.repetition_penalty =
                             arguments.repetition_penalty.value_or(
                                 defaults.Number("repetition_penalty", 1))};
  if (arguments.temperature || arguments.top_k || arguments.top_p) {
    options.temperature =
        arguments.temperature.value_or(defaults.Number("temperature", 1));
    options.top_k =
        arguments.top_k.value_or(defaults.Size("top_k", 50, /*least=*/0));
    options.top_p = arguments.top_p.value_or(defaults.Number("top_p", 1));
  }
  RETURN_IF_ERROR(Annotate(defaults.status(), kGenerationConfigFile));
  Checker check;
  check.Between("--repetition-penalty", options.repetition_penalty, 0.01, 100);
  check.Between("--temperature", options.temperature, 0, 1e6);
  check.Between("--top-p", options.top_p, 0, 1);
  check.Require(options.temperature > 0 ||
                    !(arguments.seed || arguments.top_k || arguments.top_p),
                "--temperature",
                "must be above 0 for --seed, --top-k and --top-p");
  RETURN_IF_ERROR(check.status());
  return options;
}

}  // namespace traind
