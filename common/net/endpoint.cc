#include "common/net/endpoint.h"

#include <sys/random.h>
#include <yaml-cpp/yaml.h>

#include "absl/log/absl_check.h"
#include "absl/strings/escaping.h"

namespace traind {

absl::StatusOr<Endpoint> ReadEndpoint(const Path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadSpec(text.status().message());
  try {
    const YAML::Node root = YAML::Load(*text);
    return Endpoint{
        .address = root["address"].as<std::string>(),
        .token = root["token"].as<std::string>(""),
        .ca_certificate = root["ca_certificate"].as<std::string>(""),
        .server_name = root["server_name"].as<std::string>(""),
        .page = root["page"].as<std::string>("")};
  } catch (const YAML::Exception&) {
    return BadSpec(path.string(), ": expected YAML with `address` and `token`");
  }
}

absl::Status WriteEndpoint(const Path& path, const Endpoint& endpoint) {
  YAML::Emitter out;
  out << YAML::BeginMap << "address" << endpoint.address << "token"
      << endpoint.token;
  if (!endpoint.server_name.empty())
    out << "server_name" << endpoint.server_name;
  if (!endpoint.page.empty()) out << "page" << endpoint.page;
  if (!endpoint.ca_certificate.empty()) {
    out << "ca_certificate" << YAML::Literal << endpoint.ca_certificate;
  }
  out << YAML::EndMap;
  return WriteFileAtomically(path, absl::StrCat(out.c_str(), "\n"), 0600);
}

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  ABSL_CHECK_EQ(getrandom(random.data(), bytes, 0), bytes);
  return absl::BytesToHexString(random);
}

absl::StatusOr<std::string> ReadOrMakeRandomWord(const Path& path, int bytes) {
  if (!Exists(path))
    RETURN_IF_ERROR(WriteFileAtomically(path, RandomHex(bytes), 0600));
  return ReadWord(path);
}

bool TokensEqual(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  volatile int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
  return difference == 0;
}

}  // namespace traind
