// Describes where a coordinator is and which token gives access to it.
#ifndef COMMON_NET_ENDPOINT_H_
#define COMMON_NET_ENDPOINT_H_

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// A rank gets its token and its certificate from these environment variables,
// because every user of a host can see a process's arguments.
inline constexpr char kRankTokenVariable[] = "TRAIND_RANK_TOKEN";
inline constexpr char kRankCertificateVariable[] = "TRAIND_RANK_CA_CERTIFICATE";
// This variable holds the address at which other pods reach a rank.
inline constexpr char kRankHostVariable[] = "TRAIND_RANK_HOST";

// Holds the contents of client.yaml.
struct Endpoint {
  std::string address;
  std::string token;
  // With TLS, `ca_certificate` holds the PEM of the authority to trust.
  // `server_name` holds the name in the server's certificate, if that differs
  // from the host of `address`.
  std::string ca_certificate;
  std::string server_name;
  // Holds the URL of the coordinator's web page, if it serves one.
  std::string page;
};

absl::StatusOr<Endpoint> ReadEndpoint(const Path& path);
// Writes the endpoint to a file that only its owner can read.
absl::Status WriteEndpoint(const Path& path, const Endpoint& endpoint);

// Returns `bytes` random bytes from the kernel, each as two hexadecimal digits.
std::string RandomHex(int bytes);

// Returns the word in the file at `path`. If there is no such file, it first
// writes RandomHex(bytes) to one that only its owner can read.
absl::StatusOr<std::string> ReadOrMakeRandomWord(const Path& path, int bytes);

// Compares two tokens in a time that does not depend on where they differ.
bool TokensEqual(std::string_view a, std::string_view b);

}  // namespace traind

#endif  // COMMON_NET_ENDPOINT_H_
