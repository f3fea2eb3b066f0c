#include "worker/train/exporter.h"

#include "worker/job/test_job.h"
#include "worker/model/decoder.h"

namespace traind {
namespace {

class ExporterTest : public JobTest {
 protected:
  // Exports a model all of whose weights are `value`, and returns had_result.
  bool Export(int attempt, double value) {
    const auto job = Load({"output.dtype=fp32"});
    const std::unique_ptr<Device> cpu = OpenCpu(1);
    const Decoder model(job->model.architecture, *cpu);
    model.parameters().buckets()[0].values.fill_(value);
    EXPECT_EQ(MakeFolders(output_.Staging(attempt)), absl::OkStatus());
    const Exporter exporter(output_, attempt, job->model,
                            [](const std::string& /*line*/) {});
    EXPECT_EQ(exporter.Export(job->spec, model, {}, /*writes=*/true),
              absl::OkStatus());
    return exporter.had_result();
  }

  const OutputFolder output_{folder() / "out"};
};

TEST_F(ExporterTest, ALaterAttemptLeavesTheExportedModelAlone) {
  EXPECT_FALSE(Export(/*attempt=*/1, 3));
  EXPECT_TRUE(Exists(output_.manifest()));
  EXPECT_TRUE(HoldsModel(output_.model()));
  EXPECT_TRUE(Export(/*attempt=*/2, 5));
  const StoredTensors stored =
      Unwrap(ReadSafetensors(output_.model() / kWeightsFile));
  float first = 0;
  std::memcpy(&first, stored.at("model.norm.weight").bytes.data(),
              sizeof first);
  EXPECT_EQ(first, 3);
}

}  // namespace
}  // namespace traind
