#include "tests/fuzz/call_script.h"

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "tensorbroker/v1/admin.pb.h"
#include "tensorbroker/v1/broker.pb.h"
#include "tensorbroker/v1/link.pb.h"

namespace tensorbroker::fuzz {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

constexpr size_t kMostCalls = 24;
constexpr std::array<uint64_t, 12> kEdges = {
    64,         256,       257,       1024, 1025, 4096, 65535, INT32_MAX, UINT32_MAX - 4096,
    UINT32_MAX, INT64_MAX, UINT64_MAX};
constexpr std::array kWords = {"",  "a",   "b",       "s",      "s/w",  "s/q",     "s/r", "0",
                               "1", "shm", "udmabuf", "heap:x", "\x01", "ruled/a", "/"};

// The request of each method. They come from the services, so a new method is tried at once.
const std::map<std::string, const pb::Descriptor*>& RequestTypes() {
  static const auto types = [] {
    std::map<std::string, const pb::Descriptor*> all = {{kDie, v1::Hello::descriptor()}};
    for (const pb::Descriptor* any : {v1::Grant::descriptor(), v1::Stats::descriptor()}) {
      const pb::ServiceDescriptor& service = *any->file()->service(0);
      for (int index = 0; index < service.method_count(); ++index) {
        const pb::MethodDescriptor& method = *service.method(index);
        all[absl::StrCat(service.name(), ".", method.name())] = method.input_type();
      }
    }
    return all;
  }();
  return types;
}

ScriptedCall EmptyCall(const std::string& method) {
  const pb::Message& prototype =
      *pb::MessageFactory::generated_factory()->GetPrototype(RequestTypes().at(method));
  return {.method = method, .request = std::shared_ptr<pb::Message>(prototype.New())};
}

std::vector<std::string> LinesOf(std::string_view script) {
  return absl::StrSplit(std::string(script), '\n', absl::SkipWhitespace());
}

std::string ScriptOf(std::vector<std::string> lines) {
  lines.resize(std::min(lines.size(), kMostCalls));
  return absl::StrJoin(lines, "\n");
}

std::string LineOf(const ScriptedCall& call) {
  pb::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string request;
  printer.PrintToString(*call.request, &request);
  return absl::StrCat(call.client, " ", static_cast<int>(call.flaw), " ", call.method, " ",
                      request);
}

class Mutator {
 public:
  explicit Mutator(uint32_t seed) : random_(seed) {}

  size_t Below(size_t count) { return random_() % count; }

  void Edit(std::vector<std::string>& lines) {
    const auto anywhere = [&] { return lines.begin() + static_cast<int>(Below(lines.size() + 1)); };
    if (lines.empty() || Below(16) == 0) {
      const auto type =
          std::next(RequestTypes().begin(), static_cast<int>(Below(RequestTypes().size())));
      lines.insert(anywhere(), LineOf(EmptyCall(type->first)));
      return;
    }
    const auto line = lines.begin() + static_cast<int>(Below(lines.size()));
    switch (Below(12)) {
      case 0:
        lines.erase(line);
        return;
      case 1:
        return line->swap(lines[Below(lines.size())]);
      case 2:
        lines.insert(anywhere(), Edited(*line));
        return;
      default:
        *line = Edited(*line);
    }
  }

 private:
  // A field, or one element of a repeated field. An index of -1 is the field as a whole.
  struct Place {
    pb::Message* message;
    const Field* field;
    int index = -1;
  };

  std::string Edited(const std::string& line) {
    std::vector<ScriptedCall> parsed = ParseScript(line);
    if (parsed.empty()) return "";
    ScriptedCall& call = parsed.front();
    std::vector<Place> places;
    FindPlaces(*call.request, places);
    if (places.empty() || Below(12) == 0) {
      call.client = Below(kClients);
    } else if (Below(12) == 0) {
      call.flaw = static_cast<Flaw>(Below(static_cast<size_t>(Flaw::kCount)));
    } else {
      Change(places[Below(places.size())]);
    }
    return LineOf(call);
  }

  // Most fields of a layout are not set, so only some of those that are not set take part.
  void FindPlaces(pb::Message& message, std::vector<Place>& places) {
    const pb::Reflection& reflection = *message.GetReflection();
    for (int number = 0; number < message.GetDescriptor()->field_count(); ++number) {
      const Field* const field = message.GetDescriptor()->field(number);
      const bool nests = field->message_type() != nullptr;
      const int count = field->is_repeated() ? reflection.FieldSize(message, field)
                                             : int{reflection.HasField(message, field)};
      if (count != 0 || Below(4) == 0) places.push_back({&message, field});
      for (int index = 0; index < count; ++index) {
        if (!field->is_repeated()) {
          if (nests) FindPlaces(*reflection.MutableMessage(&message, field), places);
        } else if (nests) {
          FindPlaces(*reflection.MutableRepeatedMessage(&message, field, index), places);
        } else {
          places.push_back({&message, field, index});
        }
      }
    }
  }

  void Change(const Place& place) {
    const auto [message, field, index] = place;
    const pb::Reflection& reflection = *message->GetReflection();
    const int count = field->is_repeated() ? reflection.FieldSize(*message, field) : 0;
    if (Below(16) == 0) return reflection.ClearField(message, field);
    if (index < 0 && count > 0 && Below(2) == 0) {
      reflection.SwapElements(message, field, static_cast<int>(Below(count)), count - 1);
      if (Below(2) == 0) reflection.RemoveLast(message, field);
    } else if (field->message_type() == nullptr) {
      SetScalar(place);
    } else if (!field->is_repeated()) {
      reflection.MutableMessage(message, field);
    } else if (pb::Message* const added = reflection.AddMessage(message, field); count > 0) {
      added->CopyFrom(
          reflection.GetRepeatedMessage(*message, field, static_cast<int>(Below(count))));
    }
  }

  // The text parser deals with the field's type, and refuses a number that does not fit it.
  void SetScalar(const Place& place) {
    const auto [message, field, index] = place;
    std::string value = absl::StrCat(Below(8) == 0 ? kEdges[Below(kEdges.size())] : Below(10));
    if (field->cpp_type() == Field::CPPTYPE_BOOL) value = absl::StrCat(Below(2));
    if (field->cpp_type() == Field::CPPTYPE_STRING) {
      value = absl::StrCat("'", kWords[Below(kWords.size())], "'");
    }
    if (!pb::TextFormat::ParseFieldValueFromString(value, field, message) || index < 0) return;
    const pb::Reflection& reflection = *message->GetReflection();
    reflection.SwapElements(message, field, index, reflection.FieldSize(*message, field) - 1);
    reflection.RemoveLast(message, field);
  }

  std::mt19937 random_;
};

}  // namespace

std::vector<ScriptedCall> ParseScript(std::string_view script) {
  const pb::LogSilencer quiet;
  std::vector<ScriptedCall> calls;
  for (const std::string& line : LinesOf(script)) {
    std::vector<std::string> words = absl::StrSplit(line, absl::MaxSplits(' ', 3));
    words.resize(4);
    uint32_t client = 0;
    uint32_t flaw = 0;
    if (!absl::SimpleAtoi(words[0], &client) || !absl::SimpleAtoi(words[1], &flaw) ||
        !RequestTypes().contains(words[2])) {
      continue;
    }
    ScriptedCall call = EmptyCall(words[2]);
    call.client = client % kClients;
    call.flaw = static_cast<Flaw>(flaw % static_cast<uint32_t>(Flaw::kCount));
    if (pb::TextFormat::ParseFromString(words[3], call.request.get())) calls.push_back(call);
  }
  return calls;
}

std::string MutateScript(std::string_view script, uint32_t seed) {
  const pb::LogSilencer quiet;
  Mutator mutator(seed);
  // Most edits get a call refused, and so hide the calls that depend on it. Starting again from a
  // script that works keeps the deep states in reach.
  static const std::vector<std::string> kWorking = WellBehavedScripts();
  if (mutator.Below(3) == 0) script = kWorking[mutator.Below(kWorking.size())];
  std::vector<std::string> lines = LinesOf(script);
  for (size_t edits = 1 + mutator.Below(3); edits > 0; --edits) mutator.Edit(lines);
  return ScriptOf(std::move(lines));
}

std::string SpliceScripts(std::string_view first, std::string_view second, uint32_t seed) {
  Mutator mutator(seed);
  std::vector<std::string> lines = LinesOf(first);
  const std::vector<std::string> rest = LinesOf(second);
  lines.resize(mutator.Below(lines.size() + 1));
  lines.insert(lines.end(), rest.begin() + static_cast<int>(mutator.Below(rest.size() + 1)),
               rest.end());
  return ScriptOf(std::move(lines));
}

}  // namespace tensorbroker::fuzz
