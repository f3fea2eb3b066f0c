// Declares the built-in fetchers. Each is defined in a file NAME_fetcher.cc,
// and listed in the table in fetchers.cc.
#ifndef WORKER_HUB_FETCHERS_H_
#define WORKER_HUB_FETCHERS_H_

#include "worker/hub/fetcher.h"

namespace traind {

// Handles absolute paths, whose files are read in place. If a model's path is a
// job's output folder, it opens the model or adapter that the job exported.
const Fetcher* LocalFetcher();

// Handles the ids of models on the Hugging Face hub. It shares the cache of
// huggingface_hub, so that nothing is downloaded twice, and follows that
// library's environment variables.
const Fetcher* HubFetcher();

// Handles hf://datasets/..., with the same cache and variables.
const Fetcher* HubDataFetcher();

// Handles s3://BUCKET/KEY. The versions are pinned by worker/s3/pins.h, and not
// in the reference.
const Fetcher* S3Fetcher();

}  // namespace traind

#endif  // WORKER_HUB_FETCHERS_H_
