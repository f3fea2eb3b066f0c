// print_logits MODEL_FOLDER ID...
// Writes traind's logits for one example to standard output as raw fp32.

#include <iostream>
#include <string>

#include "worker/model/decoder.h"
#include "worker/model/model_source.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

absl::Status PrintLogits(int argc, char** argv) {
  if (argc < 3) return BadSpec("usage: print_logits MODEL_FOLDER ID...");
  v1::ModelSpec spec;
  spec.set_from(argv[1]);
  ASSIGN_OR_RETURN(const ModelSource source,
                   OpenModel(spec, [](const std::string&) {}));
  const auto device = OpenCpu(1);
  const Decoder model(source.architecture, *device);
  ASSIGN_OR_RETURN(const StoredTensors stored, ReadWeights(*source.files));
  RETURN_IF_ERROR(
      LoadWeights(model.parameters(), source.architecture.names, stored));

  Example example{.segment_starts = {0}};
  for (int i = 2; i < argc; ++i) example.tokens.push_back(std::stoi(argv[i]));
  example.labels.resize(example.tokens.size(), kNoLabel);
  TokenBatch batch;
  batch.Append(example, /*key=*/0);
  const at::Tensor logits = model.Logits(batch);
  std::cout.write(static_cast<const char*>(logits.const_data_ptr()),
                  logits.nbytes());
  return absl::OkStatus();
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  const absl::Status status = traind::PrintLogits(argc, argv);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return traind::ExitCodeFor(status);
}
