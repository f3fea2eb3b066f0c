// Where a coordinator is, and the secret that opens it.
#ifndef COMMON_NET_ENDPOINT_H_
#define COMMON_NET_ENDPOINT_H_

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// How a rank gets its token: arguments would show it to every user.
inline constexpr char kRankTokenVariable[] = "TRAIND_RANK_TOKEN";
inline constexpr char kRankCertificateVariable[] = "TRAIND_RANK_CA_CERTIFICATE";
// The address at which other pods reach a rank.
inline constexpr char kRankHostVariable[] = "TRAIND_RANK_HOST";

// The contents of client.yaml.
struct Endpoint {
  std::string address;
  std::string token;
  // With TLS: the PEM of the authority to trust, and the name in the server's
  // certificate if that is not the address's host.
  std::string ca_certificate;
  std::string server_name;
  // The URL of its web page, if it serves one.
  std::string page;
};

absl::StatusOr<Endpoint> ReadEndpoint(const Path& path);
// Only the owner can read the file.
absl::Status WriteEndpoint(const Path& path, const Endpoint& endpoint);

// Two hexadecimal digits for each of `bytes` bytes from the kernel's generator.
std::string RandomHex(int bytes);

// Returns the word in the file at `path`. If there is no such file, it first
// writes RandomHex(bytes) to one that only its owner can read.
absl::StatusOr<std::string> ReadOrMakeRandomWord(const Path& path, int bytes);

// Takes the same time wherever the two differ.
bool TokensEqual(std::string_view a, std::string_view b);

}  // namespace traind

#endif  // COMMON_NET_ENDPOINT_H_
