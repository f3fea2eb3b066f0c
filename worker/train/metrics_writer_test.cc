#include "worker/train/metrics_writer.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Has no room for step 3.
class FullSink : public MetricsSink {
 public:
  absl::Status WriteStep(const v1::StepMetrics& metrics) override {
    return metrics.step() == 3 ? Failure("the disk is full") : absl::OkStatus();
  }
  absl::Status WriteEvalMetrics(const v1::StepMetrics& metrics) override {
    return WriteStep(metrics);
  }
  absl::Status Sync() override { return Failure("cannot sync"); }
};

class MetricsWriterTest : public FolderTest, public Reporter {
 protected:
  void Report(v1::JobEvent event) override {
    if (event.has_metrics()) reported_.push_back(event.metrics().step());
    log_ += event.log();
  }

  MetricsStart Start(int attempt, int64_t kept, int64_t reported) {
    EXPECT_EQ(MakeFolders(output_.Staging(attempt)), absl::OkStatus());
    EXPECT_EQ(MakeFolders(output_.tensorboard()), absl::OkStatus());
    return {output_, attempt, kept > 0, kept, reported, *this};
  }

  static absl::Status WriteSteps(MetricsWriter& writer, int first, int last) {
    v1::StepMetrics metrics;
    for (int step = first; step <= last; ++step) {
      metrics.set_step(step);
      RETURN_IF_ERROR(writer.WriteStep(metrics));
    }
    return absl::OkStatus();
  }

  const OutputFolder output_{folder()};
  std::vector<int64_t> reported_;
  std::string log_;
};

TEST_F(MetricsWriterTest, AWriterThatIsNotOpenWritesNothing) {
  MetricsWriter writer;
  ASSERT_OK(WriteSteps(writer, 1, 2));
  ASSERT_OK(writer.Sync());
  EXPECT_FALSE(Exists(output_.metrics()));
  EXPECT_THAT(reported_, IsEmpty());
}

TEST_F(MetricsWriterTest, AStepThatASinkRefusesIsNotReported) {
  MetricsSinkFactory* const factories[] = {
      [](const MetricsStart& /*start*/)
          -> absl::StatusOr<std::unique_ptr<MetricsSink>> {
        return std::make_unique<FullSink>();
      }};
  MetricsWriter writer;
  ASSERT_OK(writer.Open(Start(1, 0, 0), factories));
  EXPECT_THAT(WriteSteps(writer, 1, 4), FailsWith("full"));
  EXPECT_THAT(reported_, ElementsAre(1, 2));
  EXPECT_THAT(writer.WriteEvalMetrics(3, {}), FailsWith("full"));
  EXPECT_THAT(writer.Sync(), FailsWith("cannot sync"));
}

TEST_F(MetricsWriterTest, AResumeTakesBackLaterStepsAndReportsLostOnes) {
  MetricsWriter first, second;
  ASSERT_OK(first.Open(Start(1, 0, 0)));
  ASSERT_OK(WriteSteps(first, 1, 5));
  reported_.clear();
  ASSERT_OK(second.Open(Start(2, /*kept=*/3, /*reported=*/1)));
  ASSERT_OK(WriteSteps(second, 4, 4));
  EXPECT_THAT(reported_, ElementsAre(2, 3, 4));
  // A rank of the first attempt that lives on reaches the file no more.
  ASSERT_OK(WriteSteps(first, 6, 6));
  EXPECT_EQ(std::ranges::count(
                Unwrap(MappedFile::Open(output_.metrics())).bytes(), '\n'),
            4);
}

TEST_F(MetricsWriterTest, AFileThatIsEmptiedGetsAWarningAndNoHole) {
  MetricsWriter writer;
  ASSERT_OK(writer.Open(Start(1, 0, 0)));
  ASSERT_OK(WriteSteps(writer, 1, 2));
  ASSERT_OK(writer.Sync());
  EXPECT_EQ(log_, "");
  std::filesystem::resize_file(output_.metrics(), 0);
  ASSERT_OK(WriteSteps(writer, 3, 3));
  ASSERT_OK(writer.Sync());
  EXPECT_THAT(log_, testing::HasSubstr("metrics.jsonl was cut short"));
  EXPECT_THAT(Unwrap(ReadFile(output_.metrics())),
              testing::StartsWith(R"({"step":3,)"));
}

}  // namespace
}  // namespace traind
