#include "Fields.h"

#include "kb/Support/Words.h"

#include <charconv>
#include <cmath>

using namespace kb;
using namespace kb::reader;

static constexpr size_t kMaxWarnings = 100;

void FileState::warnOnce(StringRef topic,
                         llvm::function_ref<std::string()> message) {
  if (warnings.size() > kMaxWarnings || !topics.insert(topic).second)
    return;
  warnings.push_back(where + ": " +
                     (warnings.size() < kMaxWarnings
                          ? message()
                          : "further warnings are left out"));
}

Error FileState::hold(int64_t elements) {
  if (elements > kMaxValues - held)
    return invalid("the cases of a file must list at most {0} values in all",
                   kMaxValues);
  held += elements;
  return Error::success();
}

/// The text of a string that is short enough to spell a number, or nothing.
static StringRef numberText(const Json &value) {
  if (!value.is_string())
    return "";
  StringRef text = value.get_ref<const std::string &>();
  return text.size() <= 64 ? text.trim() : "";
}

std::optional<WideInteger> reader::asInteger(const Json &value) {
  if (value.is_number_unsigned())
    return value.get<uint64_t>();
  if (value.is_number_integer())
    return value.get<int64_t>();
  if (value.is_number_float()) {
    // From 2^53 on, a double may not be the integer that was written.
    auto number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) < 0x1p53)
      return static_cast<int64_t>(number);
  } else if (value.is_string()) {
    StringRef digits = numberText(value);
    if (auto [whole, fraction] = digits.split('.');
        fraction.ltrim('0').empty() && fraction.size() != 3)
      digits = whole; // "1.000" may be a thousand.
    bool negative = digits.consume_front("-");
    uint64_t magnitude = 0;
    if (!digits.getAsInteger(10, magnitude))
      return negative ? -WideInteger(magnitude) : WideInteger(magnitude);
  }
  return std::nullopt;
}

std::optional<int64_t> reader::asInt64(const Json &value) {
  std::optional<WideInteger> wide = asInteger(value);
  if (!wide || *wide != static_cast<int64_t>(*wide))
    return std::nullopt;
  return static_cast<int64_t>(*wide);
}

std::optional<double> reader::asNumber(const Json &value) {
  if (value.is_number())
    return value.get<double>();
  StringRef text = numberText(value);
  double number = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end())
    return std::nullopt;
  return number;
}

Error reader::wrongField(const llvm::Twine &path, const Json &value,
                         const llvm::Twine &needed) {
  return invalid("field {0} is {1}, must be {2}", quote(path.str()),
                 show(value), needed.str());
}

Error reader::unknownChoice(StringRef path, StringRef word, StringRef meant) {
  return unsupported("field {0} is {1}, which kb does not know{2}", quote(path),
                     quote(word), meant);
}

Expected<Fields> Fields::of(const Json &value, std::string path) {
  if (value.is_object())
    return Fields(value.get_ref<const Json::object_t &>(), std::move(path));
  if (path.empty())
    return invalid("is {0}, must be an object", show(value));
  return wrongField(path, value, "an object");
}

std::string Fields::pathTo(StringRef key) const {
  return path.empty() ? key.str() : path + "." + key.str();
}

const Json *Fields::find(StringRef key) {
  const Member *member = findMember(key);
  asked.push_back(key);
  if (member && member->first != key)
    asked.push_back(member->first);
  return member && !member->second.is_null() ? &member->second : nullptr;
}

const Member *Fields::findMember(StringRef key) const {
  const Member *loose = nullptr;
  for (const Member &member : *object) {
    if (member.first == key)
      return &member;
    if (!loose && sameName(member.first, key))
      loose = &member;
  }
  return loose;
}

Error Fields::refuseMisspelt(StringRef key) const {
  for (const auto &[name, value] : *object)
    if (!llvm::is_contained(asked, name) && nearest(name, key))
      return invalid("field {0} is missing; is {1} a misspelling of it?",
                     quote(pathTo(key)), quote(name));
  return Error::success();
}

Expected<const Json *> Fields::require(StringRef key) {
  if (const Json *value = find(key))
    return value;
  KB_TRY(refuseMisspelt(key));
  return invalid("field {0} is missing", quote(pathTo(key)));
}

void Fields::ignore(ArrayRef<StringRef> keys) {
  for (StringRef key : keys)
    find(key);
}

Expected<double> Fields::number(StringRef key, std::optional<double> fallback) {
  if (fallback && !find(key))
    return *fallback;
  KB_ASSIGN(const Json *value, require(key));
  std::optional<double> number = asNumber(*value);
  if (!number || !std::isfinite(*number))
    return wrongField(pathTo(key), *value, "a finite number");
  return *number;
}

Expected<int64_t> Fields::integer(StringRef key,
                                  std::optional<int64_t> fallback) {
  if (fallback && !find(key))
    return *fallback;
  KB_ASSIGN(const Json *value, require(key));
  if (std::optional<int64_t> number = asInt64(*value))
    return *number;
  return wrongField(pathTo(key), *value, "an integer of at most 64 bits");
}

Expected<std::string> Fields::text(StringRef key,
                                   std::optional<StringRef> fallback) {
  if (fallback && !find(key))
    return fallback->str();
  KB_ASSIGN(const Json *value, require(key));
  if (!value->is_string())
    return wrongField(pathTo(key), *value, "a string");
  return value->get<std::string>();
}

Expected<Shape> Fields::integers(StringRef key) {
  KB_ASSIGN(const Json *value, require(key));
  Shape list;
  if (value->is_array())
    for (const Json &item : *value)
      if (std::optional<int64_t> number = asInt64(item))
        list.push_back(*number);
  if (!value->is_array() || list.size() != value->size())
    return wrongField(pathTo(key), *value,
                      "a list of integers of at most 64 bits");
  return list;
}

Expected<Fields> Fields::child(StringRef key) {
  static const Json::object_t empty;
  const Json *value = find(key);
  if (!value)
    return Fields(empty, pathTo(key));
  return of(*value, pathTo(key));
}

void Fields::warnOfOthers(FileState &file, ArrayRef<StringRef> related) const {
  for (const auto &member : *object) {
    const std::string &key = member.first;
    if (llvm::is_contained(asked, key))
      continue;
    file.warnOnce("key " + key, [&] {
      for (StringRef other : asked)
        if (sameName(key, other))
          return "field " + quote(pathTo(key)) + " is ignored: it and " +
                 quote(other) + " name the same field";
      if (llvm::is_contained(related, key))
        return "field " + quote(pathTo(key)) + " has no effect here";
      SmallVector<StringRef> known(asked.begin(), asked.end());
      llvm::append_range(known, related);
      return "unknown key " + quote(pathTo(key)) + " is ignored" +
             hint(key, known);
    });
  }
}
