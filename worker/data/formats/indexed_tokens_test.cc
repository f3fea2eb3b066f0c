#include "worker/data/formats/indexed_tokens.h"

#include <random>

#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using Documents = std::vector<std::vector<int64_t>>;

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()),
          values.size() * sizeof(T)};
}

// Of three sequences of 16-bit tokens.
std::string Index(char type, const std::vector<int64_t>& documents) {
  return std::string("MMIDIDX\0\0", 9) + Bytes<uint64_t>({1}) + type +
         Bytes<uint64_t>({3, documents.size()}) + Bytes<int32_t>({2, 1, 1}) +
         Bytes<int64_t>({0, 4, 6}) + Bytes(documents);
}

std::string Data() { return Bytes<uint16_t>({1, 2, 3, 65535}); }

absl::StatusOr<Documents> Read(const std::string& index,
                               const std::string& data) {
  ASSIGN_OR_RETURN(const IndexedTokens tokens,
                   IndexedTokens::Parse(index, data));
  Documents documents(tokens.documents());
  for (size_t i = 0; i < documents.size(); ++i)
    documents[i] = tokens.Document(i);
  return documents;
}

TEST(IndexedTokensTest, ReadsWhatMegatronAndNeoXWrote) {
  if (PublicData("megatron").empty())
    GTEST_SKIP() << "TRAIND_TEST_DATA is absent";
  for (const char* name :
       {"mcore_int32", "neox_uint16", "neox_chat_tokens", "neox_chat_labels"}) {
    const std::string prefix = PublicData("megatron") / name;
    const Json listed = Unwrap(ReadJsonObject(prefix + ".json"));
    Documents expected;
    for (const Json& sequences : listed["documents"]) {
      std::vector<int64_t>& document = expected.emplace_back();
      for (const Json& ids : sequences)
        document.insert(document.end(), ids.begin(), ids.end());
    }
    EXPECT_EQ(Unwrap(Read(Unwrap(ReadFile(prefix + ".idx")),
                          Unwrap(ReadFile(prefix + ".bin")))),
              expected);
  }
}

TEST(IndexedTokensTest, JoinsADocumentsSequencesUnlessTheIndexStopsShort) {
  EXPECT_EQ(Unwrap(Read(Index(8, {0, 2, 3}), Data())),
            (Documents{{1, 2, 3}, {65535}}));
  EXPECT_EQ(Unwrap(Read(Index(3, {0, 2}), Data())),
            (Documents{{1, 2}, {3}, {-1}}));
}

TEST(IndexedTokensTest, RefusesWhatIsCutOrInconsistent) {
  const std::string index = Index(8, {0, 2, 3});
  for (size_t size = 0; size < index.size(); ++size) {
    EXPECT_FALSE(Read(index.substr(0, size), Data()).ok()) << size;
  }
  EXPECT_THAT(Read(index, Data().substr(2)).status(), FailsWith("has 6 bytes"));
  EXPECT_THAT(Read(index, Data() + "ab").status(), FailsWith("has 10 bytes"));
  EXPECT_THAT(Read(Index(4, {0, 3}), Data()).status(),
              FailsWith("at sequence 1"));
  EXPECT_THAT(Read(Index(7, {0, 3}), Data()).status(), FailsWith("no integer"));
  EXPECT_THAT(Read("TNTIDX", "").status(), FailsWith("older"));
  for (const std::vector<int64_t>& documents :
       Documents{{1, 3}, {0, 4}, {0, 2, 1}}) {
    EXPECT_THAT(Read(Index(8, documents), Data()).status(),
                FailsWith("at document"));
  }
}

TEST(IndexedTokensTest, ADamagedIndexIsRefusedOrStillGivesEveryToken) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string index = Index(8, {0, 2, 3});
    index[random() % index.size()] = random();
    const absl::StatusOr<Documents> documents = Read(index, Data());
    if (!documents.ok()) continue;
    size_t tokens = 0;
    for (const auto& document : *documents) tokens += document.size();
    EXPECT_EQ(tokens, 4);
  }
}

}  // namespace
}  // namespace traind
