// The one case that a machine may be unable to run, and so needs GoogleTest.

#include <gtest/gtest.h>

#include "kernels/conformance.h"

namespace traind::kernels {

void ExpectUpdateReachesFarBlocks(const FarUpdate& run) {
  if (!TryUpdateOnFarBlocks(run)) GTEST_SKIP() << "no address space";
}

}  // namespace traind::kernels
