// product_seconds THREADS
// Serves bench/products.py. Each line of standard input describes a product:
//
//   ROWS COLUMNS DEPTH A_TRANSPOSED B_TRANSPOSED BF16 FP32_RESULT PACKED
//   REPEATS
//
// The answer is a line with the seconds that each repeat took.

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "worker/device/device.h"
#include "worker/device/memory.h"

namespace traind {
namespace {

at::Tensor Matrix(int64_t rows, int64_t columns, bool transposed, bool bf16) {
  const at::Tensor flat =
      LargeZeros(rows * columns, bf16 ? at::kBFloat16 : at::kFloat, at::kCPU)
          .fill_(0.01);
  return transposed ? flat.view({columns, rows}).t()
                    : flat.view({rows, columns});
}

void Serve(int threads) {
  const std::unique_ptr<Device> device = OpenCpu(threads);
  std::cout << device->Describe() << "\n" << std::flush;
  int64_t rows = 0, columns = 0, depth = 0, repeats = 0;
  bool a_transposed = false, b_transposed = false, bf16 = false,
       fp32_result = false, packed = false;
  while (std::cin >> rows >> columns >> depth >> a_transposed >> b_transposed >>
         bf16 >> fp32_result >> packed >> repeats) {
    const at::Tensor a = Matrix(rows, depth, a_transposed, bf16);
    const at::Tensor b = Matrix(depth, columns, b_transposed, bf16);
    const at::Tensor c = Matrix(rows, columns, false, bf16 && !fp32_result);
    GemmOptions options;
    if (packed) options.packed_b = device->PackWeight(a.scalar_type(), b);
    std::vector<double> seconds;
    while (std::ssize(seconds) < repeats) {
      const auto start = std::chrono::steady_clock::now();
      device->Gemm(a, b, c, options);
      seconds.push_back(std::chrono::duration<double>(
                            std::chrono::steady_clock::now() - start)
                            .count());
    }
    std::cout << absl::StrJoin(seconds, " ") << "\n" << std::flush;
  }
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: product_seconds THREADS\n";
    return 2;
  }
  traind::Serve(std::stoi(argv[1]));
}
