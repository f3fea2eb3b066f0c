// The input is a template, which is parsed and run on a conversation.

#include "absl/log/absl_check.h"
#include "common/base/text.h"
#include "worker/jinja/json.h"
#include "worker/jinja/template.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  namespace jinja = traind::jinja;
  const auto parsed = jinja::Template::Parse({data, size});
  if (!parsed.ok()) return 0;
  const auto rendering = parsed->Render([](jinja::Context& context) {
    return jinja::FromJson(
        context,
        R"({"s": " Größe 🙂\n", "n": 7, "l": [3, 1.5, 2], "d": {"b": null},
            "m": [{"role": "user", "content": "Hi", "n": {"k": 2}}]})",
        /*origin=*/1);
  });
  if (!rendering.ok()) return 0;
  ABSL_CHECK(traind::IsUtf8(rendering->text));
  size_t done = 0;
  for (const jinja::Mark& mark : rendering->marks) {
    ABSL_CHECK(done <= mark.begin && mark.begin <= mark.end);
    done = mark.end;
  }
  ABSL_CHECK_LE(done, rendering->text.size());
  return 0;
}
