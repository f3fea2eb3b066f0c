#include "worker/objective/reference_log_probs.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

namespace traind {
namespace {

// docs/objectives.md describes the format.
constexpr std::string_view kMagic = "traindr1";

struct Stored {
  uint64_t key;
  ReferenceLogProbs::Entry entry;
};

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

uint64_t Hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

// The hash starts from the model, so one comparison checks both.
std::string HeaderOf(std::string_view body, uint64_t model) {
  const uint64_t hash = Hash(body, model);
  return std::string(kMagic).append(BytesOf<uint64_t>({&hash, 1}));
}

}  // namespace

uint64_t ReferenceLogProbs::KeyOf(const Example& preference) {
  return Hash(BytesOf<int32_t>(preference.labels),
              Hash(BytesOf<int32_t>(preference.tokens),
                   preference.rejected_start.value_or(0)));
}

ReferenceLogProbs ReferenceLogProbs::Parse(std::string_view bytes,
                                           uint64_t model) {
  ReferenceLogProbs table(model);
  std::string_view body =
      bytes.substr(std::min(bytes.size(), kMagic.size() + sizeof(uint64_t)));
  if (!bytes.starts_with(HeaderOf(body, model))) return table;
  for (Stored stored{}; body.size() >= sizeof stored;
       body.remove_prefix(sizeof stored)) {
    std::memcpy(&stored, body.data(), sizeof stored);
    table.Add(stored.key, stored.entry);
  }
  return table;
}

std::string ReferenceLogProbs::Serialize() const {
  std::vector<Stored> all;
  all.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) all.push_back({key, entry});
  std::ranges::sort(all, {}, &Stored::key);
  const std::string_view body = BytesOf<Stored>(all);
  return HeaderOf(body, model_).append(body);
}

}  // namespace traind
