#include "worker/dist/network_interface.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <cstdlib>
#include <memory>

namespace traind {
namespace {

constexpr char kVariable[] = "NCCL_SOCKET_IFNAME";

// Compares addresses in binary form, because an IPv6 address has many
// spellings.
bool IsAddress(const sockaddr* address, const std::string& host) {
  if (address == nullptr) return false;
  if (in_addr four{}; inet_pton(AF_INET, host.c_str(), &four) == 1) {
    return address->sa_family == AF_INET &&
           reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr ==
               four.s_addr;
  }
  in6_addr six{};
  return inet_pton(AF_INET6, host.c_str(), &six) == 1 &&
         address->sa_family == AF_INET6 &&
         IN6_ARE_ADDR_EQUAL(
             &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, &six);
}

}  // namespace

void DefaultNcclInterface(const std::string& host) {
  const char* given = std::getenv(kVariable);
  if (given != nullptr && *given != '\0') return;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> own(first, freeifaddrs);
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    if (!IsAddress(next->ifa_addr, host)) continue;
    // Without the leading "=", NCCL treats the name as a prefix.
    setenv(kVariable, (std::string("=") + next->ifa_name).c_str(), 1);
    return;
  }
}

}  // namespace traind
