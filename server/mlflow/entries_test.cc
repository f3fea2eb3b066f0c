#include "server/mlflow/entries.h"

#include <map>
#include <string>
#include <utility>

#include "common/base/proto_json.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

using testing::IsSupersetOf;
using testing::Pair;
using testing::UnorderedElementsAre;

// Maps each key to the step and the value of its only point.
template <typename Message>
std::map<std::string, std::pair<int64_t, double>> PointsIn(const char* json) {
  Message message;
  EXPECT_TRUE(FromJson(json, message).ok());
  std::map<std::string, std::pair<int64_t, double>> points;
  for (const MetricPoint& point : PointsOf(message, /*time=*/1))
    EXPECT_TRUE(points.try_emplace(point.key, point.step, point.value).second);
  return points;
}

TEST(EntriesTest, ATaskHasOneCurveFromBeforeTrainingToTheBestStep) {
  EXPECT_THAT(
      PointsIn<v1::Outline>(R"({"eval": {"added": {"after": 2}},
      "tasks": {"gsm": {"metric": "exact_match", "value": 0.25}}})"),
      UnorderedElementsAre(Pair("eval/gsm/exact_match", Pair(0, 0.25)),
                           Pair("eval/gsm/exact_match_stderr", Pair(0, 0.0))));
  EXPECT_THAT(
      PointsIn<v1::StepMetrics>(R"({"step": 7, "eval": {"a.b": {"loss": 2}},
      "tasks": {"gsm": {"metric": "exact_match", "value": 0.5,
                        "standard_error": 0.125}}})"),
      IsSupersetOf({Pair("eval/a.b/loss", Pair(7, 2.0)),
                    Pair("eval/gsm/exact_match", Pair(7, 0.5)),
                    Pair("eval/gsm/exact_match_stderr", Pair(7, 0.125))}));
  EXPECT_THAT(
      PointsIn<v1::Summary>(R"({"steps": 9, "best_step": 7,
      "tasks": {"gsm": {"after": {"metric": "exact_match", "value": 0.5}}}})"),
      IsSupersetOf({Pair("eval/gsm/exact_match", Pair(7, 0.5)),
                    Pair("summary/tasks/gsm/after/value", Pair(9, 0.5))}));
}

TEST(EntriesTest, LongKeysAreCutAndStayDistinct) {
  const std::string start(300, 'k');
  EXPECT_EQ(TagForChanged(start + "a").size(), 250);
  EXPECT_NE(TagForChanged(start + "a"), TagForChanged(start + "b"));
}

}  // namespace
}  // namespace traind
