#include "worker/hub/fetchers.h"

namespace traind {

Fetchers BuiltInFetchers() {
  static const Fetcher* const kFetchers[] = {
      LocalFetcher(),
      HubFetcher(),
      HubDataFetcher(),
      S3Fetcher(),
  };
  return kFetchers;
}

absl::StatusOr<const Fetcher*> FindFetcher(const Location& location,
                                           Fetchers fetchers) {
  for (const Fetcher* fetcher : fetchers) {
    if (fetcher->Handles(location)) return fetcher;
  }
  return BadSpec("'", location.text(),
                 "' is not a location that a worker can read");
}

}  // namespace traind
