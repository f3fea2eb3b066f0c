#ifndef SERVER_LAUNCH_KUBERNETES_HTTPS_WATCH_H_
#define SERVER_LAUNCH_KUBERNETES_HTTPS_WATCH_H_

#include <curl/curl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/launch/kubernetes/api.h"

namespace traind {

// Reads the reply to a watch request, which is one JSON event on each line for
// as long as the server likes. It has no thread, and reads only when asked.
class HttpsWatch : public KubernetesApi::Watch {
 public:
  HttpsWatch() = default;
  ~HttpsWatch() override { curl_multi_remove_handle(multi_.get(), curl()); }

  // The caller sets up the request here before Open. It must have the body
  // appended to `received`.
  CURL* curl() const { return curl_.get(); }
  std::string& received() { return received_; }

  // Sends the request, and waits for the reply's headers. Unless they tell of
  // success, it waits for the body too. Returns the error of the transfer.
  CURLcode Open();

  absl::StatusOr<std::vector<KubernetesApi::Change>> TakeChanges() override;

 private:
  // Reads all that has arrived.
  void Read();

  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{
      curl_multi_init(), curl_multi_cleanup};
  const std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(),
                                                     curl_easy_cleanup};
  std::string received_;
  // Is set once the transfer has ended.
  std::optional<CURLcode> end_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_HTTPS_WATCH_H_
