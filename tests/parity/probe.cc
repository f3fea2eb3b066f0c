// probe FOLDER ID...
// Writes a safetensors file to standard output: a model's or an adapter's
// logits for one example, and the summed loss of all its tokens with the
// gradients of that.

#include <iostream>
#include <string>

#include "worker/model/decoder.h"
#include "worker/model/export.h"
#include "worker/model/test_util.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

absl::Status Probe(int argc, char** argv) {
  if (argc < 3) return BadSpec("usage: probe FOLDER ID...");
  v1::ModelSpec spec;
  spec.set_from(argv[1]);
  spec.set_tokenizer("bytes");
  spec.set_dropout(0);
  ASSIGN_OR_RETURN(ModelSource source,
                   OpenModel(spec, [](const std::string&) {}));
  RETURN_IF_ERROR(source.FetchWeights());
  source.FreezeIfQuantized();
  if (source.adapter) {
    source.architecture.frozen = true;
    source.architecture.lora = source.adapter->lora;
    source.architecture.lora.dropout = 0;
  }
  const auto device = OpenCpu(2);
  const Decoder model(source.architecture, *device);
  RETURN_IF_ERROR(LoadSource(source, model.parameters()));

  Example example{.segment_starts = {0}};
  for (int i = 2; i < argc; ++i) example.tokens.push_back(std::stoi(argv[i]));
  example.labels = example.tokens;
  example.labels[0] = kNoLabel;
  TokenBatch batch;
  batch.Append(example, /*key=*/0);
  NamedTensors results = model.parameters().Named(&Parameter::gradient);
  results.emplace_back("logits", model.Logits(batch));
  results.emplace_back("loss", ForwardBackward(model, batch).sum());
  return WriteWeights(WeightStream::Of(results), [](std::string_view bytes) {
    std::cout << bytes;
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  const absl::Status status = traind::Probe(argc, argv);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return traind::ExitCodeFor(status);
}
