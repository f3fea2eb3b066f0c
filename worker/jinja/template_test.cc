#include "worker/jinja/template.h"

#include <random>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"
#include "worker/jinja/json.h"

namespace traind::jinja {
namespace {

absl::StatusOr<Rendering> Render(std::string_view source,
                                 std::string_view variables = "{}",
                                 const RenderOptions& options = {}) {
  ASSIGN_OR_RETURN(const Template parsed, Template::Parse(source));
  return parsed.Render(
      [&](Context& context) { return FromJson(context, variables, 1); },
      options);
}

// Puts the input's text in angle quotes, and generated text in braces.
std::string Marked(std::string_view source) {
  const Rendering rendering = Unwrap(Render(source, R"({"s": " a<b c "})"));
  std::string out;
  size_t done = 0;
  for (const auto& [begin, end, origin, generated] : rendering.marks) {
    absl::StrAppend(&out, rendering.text.substr(done, begin - done),
                    generated ? "{" : "", origin != 0 ? "«" : "",
                    rendering.text.substr(begin, end - begin),
                    origin != 0 ? "»" : "", generated ? "}" : "");
    done = end;
  }
  return out + rendering.text.substr(done);
}

std::string Repeat(std::string_view text, int times) {
  std::string out;
  while (times-- > 0) out += text;
  return out;
}

Json Recorded() {
  return Unwrap(ReadJsonObject("worker/jinja/testdata/expected.json"));
}

TEST(TemplateTest, GivesWhatJinjaGivesAndFailsWhereItFails) {
  const Json recorded = Recorded();
  const std::string variables = recorded["variables"];
  ASSERT_GT(recorded["outputs"].size(), 90);
  for (const auto& [source, output] : recorded["outputs"].items()) {
    for (const char* line_end : {"\n", "\r\n"}) {
      const auto result =
          Render(absl::StrReplaceAll(source, {{"\n", line_end}}), variables);
      EXPECT_EQ(result.ok() ? Json(result->text) : Json(), output)
          << source << "\n"
          << result.status();
    }
  }
}

TEST(TemplateTest, OriginsSurviveEveryOperationOnStrings) {
  EXPECT_EQ(Marked("x{{ 'y' + s | trim ~ 'z' }}"), "xy«a<b c»z");
  EXPECT_EQ(Marked("{{ ('x' + s + 'y')[2:-2].upper() }}"), "«A<B C»");
  EXPECT_EQ(Marked("{{ s.split('<') | join('-') }}"), "« a»-«b c »");
  EXPECT_EQ(Marked("{{ s | replace('b', 'B') }}"), "« a<»B« c »");
  EXPECT_EQ(Marked("{{ {'k': 'x' ~ s} | tojson }}"), R"({"k": "x« a<b c »"})");
  EXPECT_EQ(Marked("{{ [s] }}{{ s | e }}"), "['« a<b c »']« a&lt;b c »");
  EXPECT_EQ(Marked("{{ '(%s)' % s }}{{ '({})'.format(s[1]) }}"),
            "(« a<b c »)(«a»)");
  EXPECT_EQ(Marked("{% macro f(t) %}({{ t }}){% endmacro %}"
                   "{% set t %}{{ f(s) }}{% endset %}{{ t[1:] }}"),
            "« a<b c »)");
}

TEST(TemplateTest, GenerationMarksItsOutputWhereverThatEndsUp) {
  EXPECT_EQ(Marked("{{ s }}{% generation %}{{ s }}x{% endgeneration %}y"),
            "« a<b c »{« a<b c »}{x}y");
  EXPECT_EQ(Marked("{% macro f() %} x{% generation %}y {% endgeneration %}"
                   "{% endmacro %}w{{ f() | trim }}z"),
            "wx{y}z");
}

TEST(TemplateTest, TodayIsTheGivenDate) {
  EXPECT_EQ(Unwrap(Render("{{ strftime_now('%A, %-d %b %Y %H:%M') }}", "{}",
                          {.today = absl::CivilDay(2031, 2, 3)}))
                .text,
            "Monday, 3 Feb 2031 00:00");
}

TEST(TemplateTest, ErrorsGiveTheLineAndArePrintable) {
  EXPECT_THAT(Render("a\n{# \n #}{% if %}").status(),
              FailsWith("line 3: expected a value, not '%}'"));
  EXPECT_THAT(Render("\n{{ user.name }}").status(),
              FailsWith("line 2: 'user' is undefined"));
  EXPECT_THAT(Render("{{ raise_exception('no\\x1b[2J') }}").status(),
              FailsWith("line 1: no\\x1b[2J"));
  EXPECT_THAT(Render("{% import 'a' as b %}").status(),
              FailsWith("cannot load other files"));
  EXPECT_THAT(Render("\xFF").status(), FailsWith("not valid UTF-8"));
}

TEST(TemplateTest, HostileTemplatesReachALimit) {
  const auto looped = [](std::string_view start, std::string_view next,
                         std::string_view end = "") {
    return absl::StrCat("{% set n = namespace(v=", start,
                        ") %}{% for i in range(5000) %}{% set n.v = ", next,
                        " %}{% endfor %}", end);
  };
  for (const std::string& source : {
           std::string("{% set r = range(100000) %}{% for a in r %}"
                       "{% for b in r %}{% endfor %}{% endfor %}"),
           std::string("{{ range(10 ** 9) }}"),
           std::string("{{ 'word ' * 1000 * 100 }}"),
           looped("'a' * 1000 * 1000", "'a'[n.v] or n.v"),
           looped("0", "1e308 % 1e-300"),
           std::string("{{ ('x' * 1000) * 10 ** 12 }}"),
           std::string("{{ [0, 0, 0] * 10 ** 12 }}"),
           std::string("{{ [[1]] | tojson(indent='x' * 1000 * 10 ** 9) }}"),
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           looped("'x'", "n.v ~ n.v"),
           looped("'xx'", "n.v.replace('', n.v)"),
           looped("[]", "[n.v]", "{{ n.v }}"),
           looped("[]", "[n.v]", "{{ n.v | tojson }}"),
           looped("[]", "[n.v, n.v]", "{{ n.v == n.v }}"),
           looped("'a' * 1000 * 1000", "n.v if 'b' not in n.v"),
           absl::StrCat("{{ 1", Repeat("+1", 5000), " }}"),
       }) {
    EXPECT_TRUE(absl::IsResourceExhausted(Render(source).status()))
        << source.substr(0, 200);
  }
  for (const char* opening : {"(", "[", "not ", "-", "a[", "a(", "1|f("}) {
    EXPECT_THAT(
        Render(absl::StrCat("{{", Repeat(opening, 10000), "1}}")).status(),
        FailsWith("nests too deeply"));
  }
  EXPECT_THAT(Render(Repeat("{% if 1 %}", 10000)).status(),
              FailsWith("nests too deeply"));
  EXPECT_THAT(Render("{{ 9 ** 9 ** 9 }}").status(), FailsWith("over 64 bits"));
  EXPECT_THAT(Render(Repeat("x", kMaxTemplateBytes + 1)).status(),
              FailsWith("over 256 KiB"));
}

TEST(TemplateTest, AStringThatALoopAddsToTakesLinearMemory) {
  EXPECT_EQ(
      Unwrap(Render("{% set n = namespace(v='') %}{% set s = 'x' * 100 %}"
                    "{% for i in range(20000) %}{% set n.v = n.v + s + '.' %}"
                    "{% endfor %}{{ n.v | length }}"))
          .text,
      "2020000");
}

TEST(TemplateTest, OnlyNumbersStringsAndListsCanBeMultiplied) {
  for (const char* value : {"{}", "{'a': 1}", "none", "missing", "namespace()",
                            "range", "([1] | select)"}) {
    for (const char* times : {"-1", "0", "2"}) {
      EXPECT_FALSE(Render(absl::StrCat("{{ ", value, " * ", times, " }}")).ok())
          << value;
    }
  }
}

TEST(TemplateTest, MutatedTemplatesGiveTextOrAnError) {
  const Json recorded = Recorded();
  const std::string variables = recorded["variables"];
  std::vector<std::string> sources;
  for (const auto& [source, output] : recorded["outputs"].items())
    sources.push_back(source);
  std::mt19937 random(1);
  int rendered = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string source = sources[random() % sources.size()];
    const std::string& other = sources[random() % sources.size()];
    source.replace(random() % source.size(), random() % 4, other,
                   random() % other.size(), random() % 8);
    const auto result = Render(source, variables);
    rendered += result.ok();
    EXPECT_TRUE(IsUtf8(result.ok() ? result->text : result.status().message()))
        << source;
  }
  EXPECT_GT(rendered, 500);
}

}  // namespace
}  // namespace traind::jinja
