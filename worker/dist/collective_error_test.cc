#include "worker/dist/collective_error.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

TEST(CollectiveErrorTest, AFullSharedMemoryIsExplainedAndBlamesNoPeer) {
  const absl::Status full = CollectiveError(
      "NCCL error: unhandled system error\nLast error:\n"
      "Error while creating shared memory segment /dev/shm/nccl-a (size 9)");
  EXPECT_THAT(full, FailsWith("enlarge /dev/shm"));
  EXPECT_FALSE(absl::IsAborted(full));
  EXPECT_EQ(CollectiveError("closed by peer\nframe 0"),
            absl::AbortedError("a collective failed: closed by peer"));
}

// As PyTorch words it.
std::string NcclError(std::string_view result, std::string_view account) {
  return absl::StrCat(
      "NCCL error in: NCCLUtils.cpp:94, some error, NCCL version 2.28.9\n",
      result, "\nLast error:\n", account,
      "\nException raised from create at NCCLUtils.cpp:94\nframe #0: socket");
}

constexpr char kCuda[] =
    "ncclUnhandledCudaError: Call to CUDA function failed.";
constexpr char kSystem[] =
    "ncclSystemError: System call (e.g. socket, malloc) or external library "
    "call failed or device error. ";

TEST(CollectiveErrorTest, NcclsCauseIsKeptAndOnlyTheNetworkBlamesAPeer) {
  const struct {
    const char* result;
    const char* account;
    bool peer;
  } cases[] = {
      {kCuda, "Cuda failure 2 'out of memory'", false},
      {kCuda, "Cuda failure 217 'peer access is not supported'", false},
      {kSystem, "Call to ibv_reg_mr failed", false},
      {"ncclInvalidUsage: ...", "Duplicate GPU detected", false},
      {"ncclInternalError: ...", "Bootstrap : no socket interface found",
       false},
      {kSystem, "socketStartConnect: Connect to 127.0.0.1<1> failed", true},
      {kSystem, "Net : Call to recv failed : Connection reset by peer", true},
      {"ncclRemoteError: ...", "NET/IB: Got completion with error 12", true}};
  for (const auto& [result, account, peer] : cases) {
    const absl::Status status = CollectiveError(NcclError(result, account));
    EXPECT_THAT(status, FailsWith(account));
    EXPECT_EQ(absl::IsAborted(status), peer) << status;
    EXPECT_THAT(std::string(status.message()),
                testing::Not(testing::ContainsRegex("\n|frame")));
  }
  EXPECT_TRUE(absl::IsAborted(
      CollectiveError("NCCL communicator was aborted on rank 1.")));
}

TEST(CollectiveErrorTest, TheRanksOwnGpuBlamesNoPeer) {
  for (const std::string& message :
       {NcclError(kCuda, "Failed to CUDA calloc 10485760 bytes"),
        std::string("CUDA out of memory. Tried to allocate 2.00 MiB.")}) {
    EXPECT_THAT(CollectiveError(message), FailsWith("micro_batch_size"));
    EXPECT_FALSE(absl::IsAborted(CollectiveError(message)));
  }
  EXPECT_EQ(CollectiveError("CUDA error: misaligned address\nSearch for it"),
            Failure("a collective failed: CUDA error: misaligned address"));
}

}  // namespace
}  // namespace traind
