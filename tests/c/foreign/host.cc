// A C++17 program with an Abseil and a Protobuf of its own, which uses the C API between uses of
// those. `check` builds it twice: linked to libtensorbroker_c, and with HOST_DLOPEN to load it.
//
// usage: host [LIBRARY]

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "tensorbroker/c.h"

namespace {

void Require(bool condition, const std::string& what) {
  if (condition) return;
  std::cerr << "host: " << what << '\n';
  std::exit(EXIT_FAILURE);
}

#ifdef HOST_DLOPEN
void* library = nullptr;

void* Find(const char* name) {
  void* const function = dlsym(library, name);
  Require(function != nullptr, absl::StrCat("the library has no ", name));
  return function;
}
#define API(function) reinterpret_cast<decltype(&function)>(Find(#function))
#else
#define API(function) function
#endif

absl::Status ToStatus(tb_status status) {
  return {static_cast<absl::StatusCode>(status), API(tb_last_error)()};
}

void Check(tb_status status) { Require(status == TB_OK, ToStatus(status).ToString()); }

// Uses parsing, reflection, statuses and time zones, which all have global state.
std::string Serialize(const std::string& json) {
  google::protobuf::Struct message;
  const absl::Status parsed = google::protobuf::util::JsonStringToMessage(json, &message);
  Require(parsed.ok(), parsed.ToString());
  google::protobuf::Struct other;
  Require(absl::IsInvalidArgument(google::protobuf::util::JsonStringToMessage("{", &other)),
          "Protobuf took broken JSON");
  Require(absl::FormatTime("%Y", absl::UnixEpoch(), absl::UTCTimeZone()) == "1970",
          "Abseil's time is wrong");
  return message.SerializeAsString();
}

void RequireMessage(const void* data, size_t size, const std::string& json) {
  google::protobuf::Struct message;
  std::string printed;
  Require(message.ParseFromArray(data, static_cast<int>(size)), "the message does not parse");
  Require(google::protobuf::util::MessageToJsonString(message, &printed).ok() && printed == json,
          absl::StrCat("sent ", json, ", and got ", printed));
}

void CarryByName(const tb_client* client) {
  const std::string json = R"({"by":"name"})";
  const std::string bytes = Serialize(json);
  const auto size = static_cast<int64_t>(bytes.size());
  tb_tensor* tensor = nullptr;
  tb_mapping* mapping = nullptr;
  Check(API(tb_client_create_tensor)(client, TB_DTYPE_UINT8, &size, 1, nullptr, &tensor));
  Check(API(tb_tensor_map)(tensor, TB_MAP_WRITE, &mapping));
  std::memcpy(API(tb_mapping_data)(mapping), bytes.data(), bytes.size());
  Check(API(tb_tensor_bind)(tensor, "host", nullptr, nullptr));
  API(tb_mapping_free)(mapping);
  API(tb_tensor_free)(tensor);

  Check(API(tb_client_open_tensor)(client, "host", nullptr, &tensor));
  Check(API(tb_tensor_map)(tensor, TB_MAP_READ, &mapping));
  RequireMessage(API(tb_mapping_data)(mapping), API(tb_mapping_size)(mapping), json);
  API(tb_mapping_free)(mapping);
  API(tb_tensor_free)(tensor);

  Check(API(tb_client_unbind)(client, "host"));
  const absl::Status gone = ToStatus(API(tb_client_open_tensor)(client, "host", nullptr, &tensor));
  Require(absl::IsNotFound(gone), "an unbound name gave " + gone.ToString());
}

void CarryByStream(const tb_client* client) {
  const std::string json = R"({"by":"stream"})";
  const std::string bytes = Serialize(json);
  tb_layout* layout = nullptr;
  tb_publisher* publisher = nullptr;
  tb_subscriber* subscriber = nullptr;
  Check(API(tb_layout_create_image)(TB_PIXEL_FORMAT_NV12, 64, 48, nullptr, &layout));
  Check(API(tb_client_create_stream)(client, "host", layout, nullptr, &publisher));
  Check(API(tb_client_subscribe)(client, "host", nullptr, &subscriber));

  tb_publish_options* options = nullptr;
  tb_loan* loan = nullptr;
  tb_frame* frame = nullptr;
  Check(API(tb_publish_options_create)(&options));
  Check(API(tb_publish_options_set_user_data)(options, bytes.data(), bytes.size()));
  Check(API(tb_publisher_acquire)(publisher, 30 * TB_SECOND, &loan));
  Check(API(tb_publisher_publish)(publisher, &loan, options, nullptr));
  Check(API(tb_subscriber_receive)(subscriber, 30 * TB_SECOND, &frame));
  RequireMessage(API(tb_frame_user_data)(frame), API(tb_frame_user_data_size)(frame), json);

  API(tb_frame_free)(frame);
  API(tb_publish_options_free)(options);
  API(tb_subscriber_free)(subscriber);
  API(tb_publisher_free)(publisher);
  API(tb_layout_free)(layout);
}

void UseProtobuf() {
  const std::string json = R"({"on":"its own"})";
  const std::string bytes = Serialize(json);
  RequireMessage(bytes.data(), bytes.size(), json);
  Require(google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
              "tensorbroker.v1.Layout") == nullptr,
          "the library put its messages in this program's Protobuf");
}

}  // namespace

int main([[maybe_unused]] int argc, [[maybe_unused]] char** argv) {
  UseProtobuf();
#ifdef HOST_DLOPEN
  Require(argc == 2, "usage: host LIBRARY");
  library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) Require(false, dlerror());
#endif
  tb_client* client = nullptr;
  Check(API(tb_client_connect)(nullptr, &client));
  CarryByName(client);
  CarryByStream(client);
  API(tb_client_free)(client);
#ifdef HOST_DLOPEN
  Require(dlclose(library) == 0, "the library cannot be closed");
#endif
  UseProtobuf();
  return EXIT_SUCCESS;
}
