#include "kernels/cpu/amx.h"

#include <cstdlib>
#include <cstring>

#include "kernels/cpu/bf16_instructions.h"

namespace traind::kernels::cpu {
namespace {

constexpr int kRegisters = 8;
constexpr size_t kWordBytes = sizeof(float);
// Every register is used at its full size of 16 rows of 16 words.
constexpr int kSide = 16;

// The operand of LDTILECFG.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t bytes_per_row[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfig) == 64);

// GCC's intrinsics do not tell it which memory these instructions touch, so
// they are written out. Strides are in bytes.
struct Processor {
  static void Configure(const TileConfig& config) {
    asm volatile("ldtilecfg %0" ::"m"(config));
  }
  static void Release() { asm volatile("tilerelease"); }

  template <int kTo>
  static void Zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTo));
  }
  template <int kTo>
  static void Load(const float* from, int64_t stride) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0" ::"i"(kTo), "r"(from),
                 "r"(stride)
                 : "memory");
  }
  // Hints that the data need not stay in the first-level cache.
  template <int kTo>
  static void Stream(const float* from, int64_t stride) {
    asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" ::"i"(kTo), "r"(from),
                 "r"(stride)
                 : "memory");
  }
  template <int kFrom>
  static void Store(float* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)" ::"i"(kFrom), "r"(to),
                 "r"(stride)
                 : "memory");
  }
  // Computes c += a b. This syntax lists the operands in reverse.
  template <int kC, int kA, int kB>
  static void MultiplyAdd() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kC), "i"(kA),
                 "i"(kB));
  }
};

// Like the processor, it ends the process if a register has no shape.
class Emulation {
 public:
  static void Configure(const TileConfig& config) { config_ = config; }
  static void Release() { config_.palette = 0; }

  template <int kTo>
  static void Zero() {
    std::memset(Register(kTo), 0, sizeof registers_[kTo]);
  }
  template <int kTo>
  static void Load(const float* from, int64_t stride) {
    for (int row = 0; row < config_.rows[kTo]; ++row) {
      std::memcpy(Register(kTo)[row], from + row * stride / kWordBytes,
                  config_.bytes_per_row[kTo]);
    }
  }
  template <int kTo>
  static void Stream(const float* from, int64_t stride) {
    Load<kTo>(from, stride);
  }
  template <int kFrom>
  static void Store(float* to, int64_t stride) {
    for (int row = 0; row < config_.rows[kFrom]; ++row) {
      std::memcpy(to + row * stride / kWordBytes, Register(kFrom)[row],
                  config_.bytes_per_row[kFrom]);
    }
  }
  template <int kC, int kA, int kB>
  static void MultiplyAdd() {
    MultiplyAdd(Register(kC), Register(kA), Register(kB));
  }

 private:
  using Row = uint32_t[kSide];

  static Row* Register(int number) {
    if (config_.palette != 1 || config_.rows[number] == 0) std::abort();
    return registers_[number];
  }

  static void MultiplyAdd(Row* __restrict c, const Row* a, const Row* b) {
    for (int row = 0; row < kSide; ++row) {
      for (int i = 0; i < kSide; ++i) {
        for (int column = 0; column < kSide; ++column) {
          const uint32_t x = a[row][i], y = b[i][column];
          c[row][column] = BitsOf(
              FloatOf(c[row][column]) + FloatOf(x << 16) * FloatOf(y << 16) +
              FloatOf(x & 0xFFFF0000) * FloatOf(y & 0xFFFF0000));
        }
      }
    }
  }

  static inline thread_local TileConfig config_{.palette = 0};
  static inline thread_local Row registers_[kRegisters][kSide];
};

// Registers 0 to 3 hold the four quarters of the sums, 4 and 5 hold rows of a,
// and 6 and 7 hold columns of b. A small tile has no lower or no right half.
template <typename Amx, bool kLower, bool kRight>
void Sum(const Tile& tile, float* sums) {
  const int64_t a_bytes = tile.a_stride * kWordBytes;
  const int64_t b_bytes = tile.b_stride * kWordBytes;
  const float* a = tile.a;
  const float* lower_a = tile.a + kSide * tile.a_stride;
  const float* b = tile.b;
  Amx::template Zero<0>();
  if constexpr (kRight) Amx::template Zero<1>();
  if constexpr (kLower) Amx::template Zero<2>();
  if constexpr (kLower && kRight) Amx::template Zero<3>();
  for (int64_t left = tile.words; left > 0; left -= kSide) {
    Amx::template Load<4>(a, a_bytes);
    Amx::template Stream<6>(b, b_bytes);
    Amx::template MultiplyAdd<0, 4, 6>();
    if constexpr (kRight) {
      Amx::template Stream<7>(b + kSide, b_bytes);
      Amx::template MultiplyAdd<1, 4, 7>();
    }
    if constexpr (kLower) {
      Amx::template Load<5>(lower_a, a_bytes);
      Amx::template MultiplyAdd<2, 5, 6>();
    }
    if constexpr (kLower && kRight) Amx::template MultiplyAdd<3, 5, 7>();
    a += kSide;
    lower_a += kSide;
    b += kSide * b_bytes / kWordBytes;
  }
  constexpr int64_t kBytes = kAmxTileSize * kWordBytes;
  float* lower_sums = sums + kSide * kAmxTileSize;
  Amx::template Store<0>(sums, kBytes);
  if constexpr (kRight) Amx::template Store<1>(sums + kSide, kBytes);
  if constexpr (kLower) Amx::template Store<2>(lower_sums, kBytes);
  if constexpr (kLower && kRight)
    Amx::template Store<3>(lower_sums + kSide, kBytes);
}

template <typename Task>
void WithAmx(Task task) {
  ProcessorHas(Bf16Instructions::kAmx) ? task(Processor()) : task(Emulation());
}

}  // namespace

AmxScope::AmxScope(bool needed) : needed_(needed) {
  static constexpr TileConfig kConfig;
  if (needed_) WithAmx([]<typename Amx>(Amx) { Amx::Configure(kConfig); });
}

AmxScope::~AmxScope() {
  if (needed_) WithAmx([]<typename Amx>(Amx) { Amx::Release(); });
}

void SumOnAmx(const Tile& tile, float* sums) {
  WithAmx([&]<typename Amx>(Amx) {
    constexpr void (*kForms[2][2])(const Tile&, float*) = {
        {Sum<Amx, false, false>, Sum<Amx, false, true>},
        {Sum<Amx, true, false>, Sum<Amx, true, true>}};
    kForms[tile.rows > kSide][tile.columns > kSide](tile, sums);
  });
}

}  // namespace traind::kernels::cpu
