#ifndef COMMON_BASE_SHA256_H_
#define COMMON_BASE_SHA256_H_

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace traind {

// Computes SHA-256 digests, which it returns in lower-case hexadecimal.
class Sha256 {
 public:
  static std::string Of(std::string_view bytes);

  Sha256();
  void Add(std::string_view bytes);
  // Returns the digest of all the bytes added. No other call may follow.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace traind

#endif  // COMMON_BASE_SHA256_H_
