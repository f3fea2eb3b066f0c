// Lays out the bytes of a GGUF file, in version 3 of the format.
#ifndef WORKER_EXPORT_GGUF_FORMAT_H_
#define WORKER_EXPORT_GGUF_FORMAT_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace traind::gguf {

inline constexpr std::string_view kMagic = "GGUF";

// The values are those that a file stores.
enum class Type : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4 = 2,
  kQ8 = 8,
  kBf16 = 30,
};

// Is the number of values that share a scale in Q8_0 and Q4_0.
inline constexpr int64_t kBlockSize = 32;

inline bool IsQuantized(Type type) {
  return type == Type::kQ8 || type == Type::kQ4;
}

// Returns llama.cpp's name, such as "Q8_0".
const char* NameOf(Type type);

// For a quantised type, `count` must be a multiple of kBlockSize.
int64_t BytesOf(Type type, int64_t count);

// Returns the largest magnitude that the type can hold.
double LimitOf(Type type);

// Writes whole blocks of finite values to `out`, as ggml's reference code
// rounds them.
void Quantize(Type type, std::span<const float> values, char* out);

// Holds the keys of a file, in the order in which they are added. A key must
// not be added twice.
class Metadata {
 public:
  void Integer(std::string_view key, int64_t value);
  void SignedInteger(std::string_view key, int32_t value);
  void Number(std::string_view key, double value);
  void Flag(std::string_view key, bool value);
  void Text(std::string_view key, std::string_view value);
  void Integers(std::string_view key, std::span<const int32_t> values);
  void Numbers(std::string_view key, std::span<const float> values);
  void Texts(std::string_view key, std::span<const std::string> values);
  void Append(const Metadata& other);

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  void Begin(std::string_view key, uint32_t type);
  void BeginArray(std::string_view key, uint32_t type, uint64_t size);

  uint64_t count_ = 0;
  std::string bytes_;
};

// Adds the keys that say which type most of the file's matrices have.
void DescribeFileType(Type type, Metadata& metadata);

struct TensorInfo {
  int64_t bytes() const;

  std::string name;
  // Is in PyTorch's order, which is the reverse of the file's.
  std::vector<int64_t> shape;
  Type type;
};

// Returns all that precedes the first tensor's data.
std::string Header(const Metadata& metadata,
                   const std::vector<TensorInfo>& tensors);

// Returns the zeros that must follow a tensor of this size.
std::string Padding(int64_t bytes);

}  // namespace traind::gguf

#endif  // WORKER_EXPORT_GGUF_FORMAT_H_
