#include "client/cli/files/json.h"

#include <set>
#include <string>
#include <vector>

#include "shm/layout/arithmetic.h"
#include "shm/text.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::cli {
namespace {

using internal::Invalid;
using nlohmann::json;

// Reads the text once before anything is built from it.
class JsonGuard final : public json::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }

  bool null() override { return Count(); }
  bool boolean(bool) override { return Count(); }
  bool number_integer(number_integer_t) override { return Count(); }
  bool number_unsigned(number_unsigned_t) override { return Count(); }
  bool number_float(number_float_t, const string_t&) override { return Count(); }
  bool string(string_t&) override { return Count(); }
  bool binary(binary_t&) override { return Count(); }
  bool start_object(size_t) override { return Enter(); }
  bool start_array(size_t) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool key(string_t& name) override {
    return keys_.back().insert(name).second || Stop(Invalid("%s is repeated", Quote(name)));
  }

  bool parse_error(size_t position, const std::string&, const json::exception&) override {
    return Stop(Invalid("it is not JSON in UTF-8, from its byte %d", position));
  }

 private:
  static constexpr size_t kMaxDepth = 16;
  static constexpr size_t kMaxValues = 16 * kMaxTensors;

  bool Stop(absl::Status why) {
    status_ = std::move(why);
    return false;
  }

  bool Count() {
    return ++values_ <= kMaxValues ||
           Stop(Invalid("it has over %d values; a set has at most %d tensors", kMaxValues,
                        kMaxTensors));
  }

  bool Enter() {
    keys_.emplace_back();
    return keys_.size() <= kMaxDepth ? Count()
                                     : Stop(Invalid("it is nested over %d deep", kMaxDepth));
  }

  bool Leave() {
    keys_.pop_back();
    return true;
  }

  absl::Status status_;
  std::vector<std::set<std::string>> keys_;  // Of each object that is open.
  size_t values_ = 0;
};

}  // namespace

absl::StatusOr<json> ParseJsonObject(std::string_view text) {
  if (JsonGuard guard; !json::sax_parse(text, &guard)) return guard.status();
  json parsed = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) return Invalid("it is not a JSON object");
  return parsed;
}

}  // namespace tensorbroker::cli
