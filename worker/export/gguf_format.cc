#include "worker/export/gguf_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>

namespace traind::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;
constexpr double kLargestHalf = 65504;

// These are the codes of the types of a key's value.
constexpr uint32_t kUnsigned = 4, kSigned = 5, kFloat = 6, kBool = 7,
                   kString = 8, kArray = 9;

struct Traits {
  Type type;
  const char* name;
  // Is the size of kBlockSize values.
  int64_t block_bytes;
  double limit;
  // Is the value of `general.file_type`.
  int file_type;
};

// A block's scale is in fp16, which limits the quantised types.
constexpr Traits kTraits[] = {
    {Type::kF32, "F32", 128, std::numeric_limits<float>::max(), 0},
    {Type::kF16, "F16", 64, kLargestHalf, 1},
    {Type::kBf16, "BF16", 64, 0x1.fep127, 32},
    {Type::kQ8, "Q8_0", 34, 127 * kLargestHalf, 7},
    {Type::kQ4, "Q4_0", 18, 8 * kLargestHalf, 2}};

const Traits& TraitsOf(Type type) {
  return *std::ranges::find(kTraits, type, &Traits::type);
}

template <typename T>
void Put(T value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void PutText(std::string_view text, std::string& out) {
  Put<uint64_t>(text.size(), out);
  out += text;
}

void QuantizeBlock(Type type, const float* values, char* out) {
  float largest = values[0];
  for (int i = 1; i < kBlockSize; ++i)
    largest = std::abs(values[i]) > std::abs(largest) ? values[i] : largest;
  const float scale =
      type == Type::kQ8 ? std::abs(largest) / 127 : largest / -8;
  const auto half = static_cast<_Float16>(scale);
  std::memcpy(out, &half, sizeof half);
  out += sizeof half;
  const float inverse = scale == 0 ? 0 : 1 / scale;
  if (std::isinf(inverse)) {
    // Such a scale is 0 in fp16, so the codes do not matter.
    std::memset(out, 0, BytesOf(type, kBlockSize) - sizeof half);
  } else if (type == Type::kQ8) {
    // Adding the float below one half and truncating gives what roundf does.
    constexpr float kNearlyHalf = 0x1.fffffep-2f;
    for (int i = 0; i < kBlockSize; ++i) {
      const float scaled = values[i] * inverse;
      out[i] = static_cast<int8_t>(scaled + std::copysign(kNearlyHalf, scaled));
    }
  } else {
    const auto code = [&](int i) {
      return std::min(15, static_cast<int>(values[i] * inverse + 8.5f));
    };
    for (int i = 0; i < kBlockSize / 2; ++i)
      out[i] = static_cast<char>(code(i) | code(i + kBlockSize / 2) << 4);
  }
}

}  // namespace

const char* NameOf(Type type) { return TraitsOf(type).name; }

int64_t BytesOf(Type type, int64_t count) {
  return count * TraitsOf(type).block_bytes / kBlockSize;
}

double LimitOf(Type type) { return TraitsOf(type).limit; }

void Quantize(Type type, std::span<const float> values, char* out) {
  const int64_t block_bytes = BytesOf(type, kBlockSize);
  for (size_t at = 0; at < values.size(); at += kBlockSize, out += block_bytes)
    QuantizeBlock(type, &values[at], out);
}

void Metadata::Begin(std::string_view key, uint32_t type) {
  ++count_;
  PutText(key, bytes_);
  Put(type, bytes_);
}

void Metadata::BeginArray(std::string_view key, uint32_t type, uint64_t size) {
  Begin(key, kArray);
  Put(type, bytes_);
  Put(size, bytes_);
}

void Metadata::Integer(std::string_view key, int64_t value) {
  Begin(key, kUnsigned);
  Put<uint32_t>(value, bytes_);
}

void Metadata::SignedInteger(std::string_view key, int32_t value) {
  Begin(key, kSigned);
  Put(value, bytes_);
}

void Metadata::Number(std::string_view key, double value) {
  Begin(key, kFloat);
  Put<float>(value, bytes_);
}

void Metadata::Flag(std::string_view key, bool value) {
  Begin(key, kBool);
  Put<uint8_t>(value, bytes_);
}

void Metadata::Text(std::string_view key, std::string_view value) {
  Begin(key, kString);
  PutText(value, bytes_);
}

void Metadata::Integers(std::string_view key, std::span<const int32_t> values) {
  BeginArray(key, kSigned, values.size());
  for (const int32_t value : values) Put(value, bytes_);
}

void Metadata::Numbers(std::string_view key, std::span<const float> values) {
  BeginArray(key, kFloat, values.size());
  for (const float value : values) Put(value, bytes_);
}

void Metadata::Texts(std::string_view key,
                     std::span<const std::string> values) {
  BeginArray(key, kString, values.size());
  for (const std::string& value : values) PutText(value, bytes_);
}

void Metadata::Append(const Metadata& other) {
  count_ += other.count_;
  bytes_ += other.bytes_;
}

void DescribeFileType(Type type, Metadata& metadata) {
  metadata.Integer("general.file_type", TraitsOf(type).file_type);
  metadata.Integer("general.quantization_version", 2);
}

int64_t TensorInfo::bytes() const {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return BytesOf(type, count);
}

std::string Header(const Metadata& metadata,
                   const std::vector<TensorInfo>& tensors) {
  std::string out(kMagic);
  Put(kVersion, out);
  Put<uint64_t>(tensors.size(), out);
  Put(metadata.count(), out);
  out += metadata.bytes();
  uint64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    PutText(tensor.name, out);
    Put<uint32_t>(tensor.shape.size(), out);
    for (const int64_t extent : std::views::reverse(tensor.shape))
      Put(extent, out);
    Put(tensor.type, out);
    Put(offset, out);
    offset += tensor.bytes() + Padding(tensor.bytes()).size();
  }
  return out + Padding(std::ssize(out));
}

std::string Padding(int64_t bytes) {
  std::string zeros((kAlignment - bytes % kAlignment) % kAlignment, '\0');
  return zeros;
}

}  // namespace traind::gguf
