#include "client/doctor/tiny_job.h"

#include <cmath>

#include "common/testing/test_util.h"

namespace traind {
namespace {

TEST(CompareLossesTest, GivesTheLargestGap) {
  EXPECT_EQ(Unwrap(CompareLosses({5, 4.25, 2.875}, {5, 4, 3}, 0.5)), 0.25);
}

TEST(CompareLossesTest, NamesTheFirstStepThatIsOffEitherWayOrNotFinite) {
  for (const double loss : {4.6, 3.4, std::nan(""), HUGE_VAL}) {
    EXPECT_THAT(CompareLosses({5, loss, 0}, {5, 4, 3}, 0.5).status(),
                FailsWith("step 2"))
        << loss;
  }
  EXPECT_THAT(CompareLosses({5, 4}, {5, 4, 3}, 0.5).status(),
              FailsWith("2 steps"));
}

}  // namespace
}  // namespace traind
