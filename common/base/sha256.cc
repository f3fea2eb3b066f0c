#include "common/base/sha256.h"

#include <openssl/evp.h>

#include "absl/log/absl_check.h"
#include "absl/strings/escaping.h"

namespace traind {

std::string Sha256::Of(std::string_view bytes) {
  Sha256 hash;
  hash.Add(bytes);
  return hash.Finish();
}

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  ABSL_CHECK(EVP_DigestInit(context_.get(), EVP_sha256()));
}

void Sha256::Add(std::string_view bytes) {
  ABSL_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Sha256::Finish() {
  std::string digest(32, 0);
  ABSL_CHECK(EVP_DigestFinal(context_.get(),
                             reinterpret_cast<unsigned char*>(digest.data()),
                             nullptr));
  return absl::BytesToHexString(digest);
}

}  // namespace traind
