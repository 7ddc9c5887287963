#include "Json.h"

#include "kb/Support/Limits.h"
#include "kb/Support/Text.h"
#include "kb/Support/Words.h"
#include "kb/Workload/Reader.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <sstream>

using namespace kb;
using namespace kb::reader;

/// Strings, lists and objects, which cost several times what a number does.
static constexpr int64_t kMaxHeavyValues = 1 << 22;

/// The length of the string that `text` begins with, quotes included.
static size_t stringLength(StringRef text) {
  size_t at = 1;
  while (at < text.size() && text[at] != '"' && text[at] != '\n')
    at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

static size_t commentLength(StringRef text) {
  if (text.starts_with("//") || text.starts_with("#"))
    return std::min(text.find('\n'), text.size());
  if (!text.starts_with("/*"))
    return 0;
  return std::min(text.find("*/", 2), text.size() - 2) + 2;
}

static size_t bareNumberLength(StringRef text) {
  for (StringRef word : {"NaN", "Infinity", "-Infinity"})
    if (text.starts_with(word))
      return word.size();
  return 0;
}

/// Rewrites what strict JSON lacks. What is dropped turns into spaces, so that
/// the parser's places are those of the file.
static std::string toStrictJson(StringRef text, size_t start) {
  std::string strict;
  strict.reserve(text.size());
  auto skip = [&](size_t length) {
    for (char byte : text.take_front(length))
      strict += byte == '\n' ? '\n' : ' ';
    text = text.drop_front(length);
  };
  skip(start);
  // The places of the last two characters that are neither space nor comment.
  size_t last = 0, beforeLast = 0;
  while (!text.empty()) {
    char byte = text.front();
    if (size_t length = llvm::isSpace(byte) ? 1 : commentLength(text)) {
      skip(length);
      continue;
    }
    if ((byte == ']' || byte == '}') && strict[last] == ',' &&
        !StringRef(",[{").contains(strict[beforeLast]))
      strict[last] = ' ';
    size_t length = bareNumberLength(text);
    if (length > 0) {
      strict += '"' + text.take_front(length).str() + '"';
    } else {
      length = byte == '"' ? stringLength(text) : 1;
      strict += text.take_front(length);
    }
    text = text.drop_front(length);
    beforeLast = std::exchange(last, strict.size() - 1);
  }
  return strict;
}

namespace {
/// Builds the tree as the library would, but within limits, in linear time, and
/// with an eye on keys that come twice.
class TreeBuilder final : public nlohmann::json_sax<Json> {
public:
  explicit TreeBuilder(const std::string &text) : text(text), stream(text) {}

  Expected<Document> parse() {
    if (!Json::sax_parse(stream, this, Json::input_format_t::json,
                         /*strict=*/false))
      return makeError({ErrorKind::Invalid, problem});
    // A page's footer is harmless, but more JSON means a misplaced bracket.
    size_t more = text.find_first_of("{}[]\"", position());
    if (more != StringRef::npos)
      return invalid("{0}: more JSON follows the end of the top-level value",
                     placeOf(text, more));
    return std::move(document);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  // Only "-0" comes here as 0, and a float tensor needs its sign.
  bool number_integer(int64_t value) override {
    return value == 0 ? add(-0.0) : add(value);
  }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string &) override {
    return add(value);
  }
  bool string(std::string &value) override { return add(value); }
  bool binary(binary_t &) override { return false; }
  bool start_object(size_t) override { return open(Json::object()); }
  bool start_array(size_t) override { return open(Json::array()); }
  bool end_array() override { return close(); }

  bool end_object() override {
    auto &members = levels.back().members;
    auto &object = levels.back().value.get_ref<Json::object_t &>();
    object.reserve(members.size());
    for (auto &[name, value] : members)
      object.emplace_back(std::move(name), std::move(value));
    return close();
  }

  bool key(std::string &name) override {
    // The largest that makes sense holds the inputs of a graph.
    if (levels.back().members.size() == kMaxNodes)
      return fail(
          llvm::formatv("an object must have at most {0} keys", kMaxNodes));
    levels.back().members.emplace_back(name, nullptr);
    if (levels.back().keys.insert(name).second)
      return true;
    std::string twice = "the key " + quote(name) + " is given twice";
    if (levels.size() < 3 || levels[0].members.empty() ||
        !sameName(levels[0].members.back().first, "cases") ||
        ++duplicates > 100)
      return fail(twice);
    document.ambiguousCases.try_emplace(levels[1].value.size(),
                                        place() + ": " + twice);
    return true;
  }

  bool parse_error(size_t offset, const std::string &,
                   const Json::exception &error) override {
    size_t end = text.rtrim().size();
    if (offset > end) {
      problem = placeOf(text, end) + ": the file is cut off inside its JSON";
      return false;
    }
    // The library's message begins with its own code and place.
    StringRef cause = StringRef(error.what()).split("] ").second;
    cause = cause.contains(" - ") ? cause.split(" - ").second : cause;
    problem = placeOf(text, offset - 1) +
              ": not valid JSON: " + excerpt(cause.split("; last read").first);
    StringRef rest = text.substr(offset - 1);
    if (rest.starts_with("'") || rest.starts_with("\u201c") ||
        rest.starts_with("\u2018"))
      problem += "; a string needs straight double quotes";
    return false;
  }

private:
  struct Level {
    Json value;
    /// An object's members wait here, as its own list copies them to grow.
    std::vector<std::pair<std::string, Json>> members;
    llvm::StringSet<> keys;
  };

  size_t position() {
    return stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
  }
  std::string place() { return placeOf(text, position() - 1); }

  bool fail(const std::string &cause) {
    problem = place() + ": " + cause;
    return false;
  }

  bool add(Json value) {
    heavyCount += value.is_string() || value.is_structured();
    if (++count > kMaxValues || heavyCount > kMaxHeavyValues)
      return fail(llvm::formatv("the file must hold at most {0} values, and at "
                                "most {1} strings, lists and objects",
                                kMaxValues, kMaxHeavyValues));
    if (levels.empty())
      document.root = std::move(value);
    else if (levels.back().value.is_array())
      levels.back().value.push_back(std::move(value));
    else
      levels.back().members.back().second = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (levels.size() == kMaxNesting)
      return fail(
          llvm::formatv("nesting must be at most {0} deep", kMaxNesting));
    levels.emplace_back().value = std::move(container);
    return true;
  }

  bool close() {
    Json value = std::move(levels.back().value);
    levels.pop_back();
    return add(std::move(value));
  }

  StringRef text;
  std::istringstream stream;
  Document document;
  SmallVector<Level, 8> levels;
  int64_t count = 0, heavyCount = 0;
  int duplicates = 0;
  std::string problem;
};
} // namespace

Expected<Document> reader::parseJson(StringRef text, size_t start) {
  std::string strict = toStrictJson(text, start);
  return TreeBuilder(strict).parse();
}

/// Stops soon after the length that a message shows, however large `value` is.
static void appendBriefly(const Json &value, std::string &text) {
  constexpr size_t kEnough = 200;
  if (value.is_string()) {
    text += '"' + value.get_ref<const std::string &>().substr(0, kEnough) + '"';
  } else if (value.is_object()) {
    text += value.empty() ? "{}" : "{...}";
  } else if (value.is_array()) {
    text += '[';
    for (size_t i = 0; i < value.size() && text.size() < kEnough; ++i) {
      text += i == 0 ? "" : ", ";
      appendBriefly(value[i], text);
    }
    text += ']';
  } else {
    text += value.dump();
  }
}

std::string reader::show(const Json &value) {
  std::string text;
  appendBriefly(value, text);
  return excerpt(text);
}
