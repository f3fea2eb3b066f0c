#ifndef COMMON_HTTP_CERTIFICATES_H_
#define COMMON_HTTP_CERTIFICATES_H_

namespace traind {

// Returns the file with the authorities that this machine trusts, or null.
// libcurl's own bundle lacks those that an organisation has added.
const char* CertificateBundle();

}  // namespace traind

#endif  // COMMON_HTTP_CERTIFICATES_H_
