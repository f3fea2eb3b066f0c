#include "worker/s3/aws_clients.h"

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/EndpointResolver.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>

#include "absl/base/no_destructor.h"
#include "absl/strings/numbers.h"
#include "absl/synchronization/mutex.h"
#include "common/http/certificates.h"

namespace traind {
namespace {

// The waits between them add up to about a minute.
constexpr int kDefaultAttempts = 10;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The SDK is never shut down, as threads may use it until the process ends.
void StartSdk() {
  Aws::SDKOptions options;
  options.httpOptions.installSigPipeHandler = true;
  Aws::InitAPI(options);
}

Aws::S3::S3ClientConfiguration Configure(const std::string& region) {
  Aws::S3::S3ClientConfiguration config;
  if (!region.empty()) config.region = region;
  config.endpointOverride =
      Aws::Config::EndpointResolver::EndpointSource("s3", config.profileName);
  // Other stores seldom have a host name for each bucket.
  config.useVirtualAddressing =
      config.endpointOverride.empty() ||
      Variable("AWS_S3_ADDRESSING_STYLE") == "virtual";
  config.caFile = Variable("AWS_CA_BUNDLE");
  if (const char* bundle = CertificateBundle();
      config.caFile.empty() && bundle != nullptr)
    config.caFile = bundle;
  config.allowSystemProxy = true;
  config.connectTimeoutMs = 10'000;
  // This limits only the time in which no byte moves.
  config.requestTimeoutMs = 60'000;
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
  // Every store knows Content-MD5, and many refuse the newer trailers.
  config.checksumConfig = {
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
  return config;
}

}  // namespace

const Aws::S3::S3Client& AwsClientFor(const std::string& region) {
  static absl::NoDestructor<absl::Mutex> mutex;
  static absl::NoDestructor<std::map<std::string, Aws::S3::S3Client>> clients;
  const absl::MutexLock lock(*mutex);
  if (clients->empty()) StartSdk();
  if (const auto known = clients->find(region); known != clients->end())
    return known->second;
  return clients->try_emplace(region, Configure(region)).first->second;
}

int AwsMaxAttempts() {
  int attempts = 0;
  return absl::SimpleAtoi(Variable("AWS_MAX_ATTEMPTS"), &attempts)
             ? std::max(1, attempts)
             : kDefaultAttempts;
}

}  // namespace traind
