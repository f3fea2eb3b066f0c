// Sets up the AWS SDK.
#ifndef WORKER_S3_AWS_CLIENTS_H_
#define WORKER_S3_AWS_CLIENTS_H_

#include <aws/s3/S3Client.h>

#include <string>

namespace traind {

// Returns the client for a region, or for the configured one if `region` is
// empty. It sends each request once, and lives as long as the process. The
// first call starts the SDK. This function is thread-safe.
const Aws::S3::S3Client& AwsClientFor(const std::string& region);

// Returns how often a request is sent before it fails.
int AwsMaxAttempts();

}  // namespace traind

#endif  // WORKER_S3_AWS_CLIENTS_H_
