#ifndef WORKER_MODEL_MODEL_SOURCE_H_
#define WORKER_MODEL_MODEL_SOURCE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/hub/model_files.h"
#include "worker/model/architecture.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// All that a spec's `model` names, except for the weights' values.
struct ModelSource {
  Architecture architecture;
  ModelTokenizer tokenizer;
  // Where the weights are; null for fresh ones.
  std::unique_ptr<ModelFiles> files;
  // By name: the files that go beside the weights in an export.
  std::map<std::string, std::string> export_files;
  // Of a published config.json as it was read; 0 for fresh weights. Another
  // tokenizer shows in the data's hashes.
  uint32_t checksum = 0;
};

absl::StatusOr<ModelSource> OpenModel(const v1::ModelSpec& spec,
                                      const Notify& notify,
                                      bool export_bf16 = false);

// Has the export carry this chat template, and stop at these tokens too.
absl::Status ExportChatTemplate(const std::string& jinja,
                                const std::vector<int32_t>& stop_tokens,
                                ModelSource& model);

}  // namespace traind

#endif  // WORKER_MODEL_MODEL_SOURCE_H_
