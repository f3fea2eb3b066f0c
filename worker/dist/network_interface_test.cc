#include "worker/dist/network_interface.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

namespace traind {
namespace {

constexpr char kVariable[] = "NCCL_SOCKET_IFNAME";

const char* InterfaceFor(const std::string& host, const char* given = nullptr) {
  unsetenv(kVariable);
  if (given != nullptr) setenv(kVariable, given, 1);
  DefaultNcclInterface(host);
  return std::getenv(kVariable);
}

TEST(NetworkInterfaceTest, NcclGetsExactlyTheInterfaceOfTheRanksAddress) {
  EXPECT_STREQ(InterfaceFor("127.0.0.1"), "=lo");
  EXPECT_STREQ(InterfaceFor("127.0.0.1", ""), "=lo");
  EXPECT_STREQ(InterfaceFor("192.0.2.123"), nullptr);
  std::ifstream sixes("/proc/net/if_inet6");
  for (std::string word; sixes >> word;) {
    if (word != std::string(31, '0') + "1") continue;
    EXPECT_STREQ(InterfaceFor("0:0::1"), "=lo");
  }
}

TEST(NetworkInterfaceTest, TheUsersChoiceStays) {
  EXPECT_STREQ(InterfaceFor("127.0.0.1", "^docker"), "^docker");
}

}  // namespace
}  // namespace traind
