// Bad arguments to the C API.

#include <thread>

#include "tests/c/c_test.h"

namespace tensorbroker::test {
namespace {

// A valid argument that the function needs, with its name.
template <typename T>
struct Needed {
  const char* name;
  T value;
};

template <typename T>
Needed(const char*, T) -> Needed<T>;

// `argument`, or null if it is the needed one that is called `name`.
template <typename T>
T Unless(std::string_view /*name*/, const T& argument) {
  return argument;
}

template <typename T>
T Unless(std::string_view name, const Needed<T>& argument) {
  return name == argument.name ? nullptr : argument.value;
}

template <typename T>
const char* NameOf(const T& /*argument*/) {
  return nullptr;
}

template <typename T>
const char* NameOf(const Needed<T>& argument) {
  return argument.name;
}

// Calls `function` once for each needed argument, with that one null.
template <typename Function, typename... Arguments>
void ExpectEachIsNeeded(const std::string& label, Function function,
                        const Arguments&... arguments) {
  for (const char* name : {NameOf(arguments)...}) {
    if (name == nullptr) continue;
    EXPECT_EQ(function(Unless(name, arguments)...), TB_INVALID_ARGUMENT) << label << ' ' << name;
    EXPECT_THAT(tb_last_error(), testing::EndsWith(std::string("`") + name + "` is NULL")) << label;
  }
}

#define EXPECT_NEEDS(function, ...) ExpectEachIsNeeded(#function, function, __VA_ARGS__)

#define EXPECT_NULL_GIVES(function, value)   \
  EXPECT_TRUE(function(nullptr) == (value)); \
  EXPECT_THAT(tb_last_error(), testing::StartsWith(#function ": `"))

#define EXPECT_BAD(call, text) EXPECT_C_ERROR(call, kInvalidArgument, text)

// No call in these tests succeeds, so nothing is ever left in it to free.
template <typename T>
Needed<T**> Out() {
  static T* handle;
  return {"out", &handle};
}

class CArgumentTest : public CTest {
 protected:
  const CLayout layout_ = BytesLayout(4);
  const int64_t one_ = 1;
  const int fd_ = -1;
  const Needed<tb_client*> client{"client", client_};
  const Needed<tb_layout*> layout{"layout", layout_};
  const Needed<const char*> name{"name", "a"};
  const Needed<const int64_t*> shape{"shape", &one_};
  const Needed<const int*> fds{"fds", &fd_};
};

TEST_F(CArgumentTest, TensorsAndSetsNameTheBadArgument) {
  const CSet owned_set = NewSet(layout_);
  const CTensor owned_tensor = TensorAt(owned_set);
  const Needed set{"set", owned_set.get()};
  const Needed tensor{"tensor", owned_tensor.get()};
  const auto out_tensor = Out<tb_tensor>();
  const auto out_set = Out<tb_tensorset>();
  EXPECT_NEEDS(tb_client_connect, nullptr, Out<tb_client>());
  EXPECT_NEEDS(tb_layout_create, Out<tb_layout>());
  EXPECT_NEEDS(tb_layout_create_image, TB_PIXEL_FORMAT_RGB, 1, 1, nullptr, Out<tb_layout>());
  EXPECT_NEEDS(tb_layout_add_tensor, layout, nullptr, TB_DTYPE_BOOL, shape, 1);
  EXPECT_NEEDS(tb_layout_add_tensor_at, layout, nullptr, TB_DTYPE_BOOL, shape, 1, nullptr, 0, 0);
  EXPECT_NEEDS(tb_client_create_tensor, client, TB_DTYPE_BOOL, shape, 1, nullptr, out_tensor);
  EXPECT_NEEDS(tb_client_create_tensorset, client, layout, nullptr, out_set);
  EXPECT_NEEDS(tb_client_import_tensorset, client, layout, fds, 1, out_set);
  EXPECT_NEEDS(tb_client_clone_tensor, client, tensor, nullptr, out_tensor);
  EXPECT_NEEDS(tb_client_clone_tensorset, client, set, nullptr, out_set);
  EXPECT_NEEDS(tb_tensor_memory, tensor, Out<char>());
  EXPECT_NEEDS(tb_tensorset_tensor, set, 0, out_tensor);
  EXPECT_NEEDS(tb_tensorset_find_tensor, set, name, out_tensor);
  EXPECT_NEEDS(tb_tensor_map, tensor, TB_MAP_READ, Out<tb_mapping>());
  EXPECT_NEEDS(tb_tensorset_map, set, 0, TB_MAP_READ, Out<tb_mapping>());
  EXPECT_NEEDS(tb_tensor_export, tensor, TB_MAP_READ, Out<tb_export>());
  EXPECT_NEEDS(tb_tensor_export_dlpack, tensor, Out<DLManagedTensorVersioned>());
  EXPECT_NEEDS(tb_tensor_export_legacy_dlpack, tensor, Out<DLManagedTensor>());
  EXPECT_NEEDS(tb_tensor_share, tensor, TB_ACCESS_READ, 1, Out<char>());
  EXPECT_NEEDS(tb_tensorset_share, set, TB_ACCESS_READ, 1, Out<char>());
  EXPECT_NEEDS(tb_client_redeem_tensor, client, Needed{"ticket", "t"}, out_tensor);
  EXPECT_NEEDS(tb_client_redeem_tensorset, client, Needed{"ticket", "t"}, out_set);
  EXPECT_NEEDS(tb_tensor_bind, tensor, name, nullptr, nullptr);
  EXPECT_NEEDS(tb_tensorset_bind, set, name, nullptr, nullptr);
  EXPECT_NEEDS(tb_client_unbind, client, name);
  EXPECT_NEEDS(tb_client_open_tensor, client, name, nullptr, out_tensor);
  EXPECT_NEEDS(tb_client_open_tensorset, client, name, nullptr, out_set);
  EXPECT_NEEDS(tb_client_list_names, client, Needed{"prefix", ""}, Out<tb_list>());
  EXPECT_NEEDS(tb_client_list_streams, client, Needed{"prefix", ""}, Out<tb_list>());
  EXPECT_BAD(tb_mapping_unmap(nullptr), "`mapping` is NULL");

  for (const tb_dtype dtype : {-1, 0, TB_DTYPE_FLOAT4_E2M1 + 1}) {
    EXPECT_BAD(tb_layout_add_tensor(layout_, nullptr, dtype, nullptr, 0), "`dtype` is");
    EXPECT_BAD(tb_client_create_tensor(client_, dtype, nullptr, 0, nullptr, out_tensor.value),
               "`dtype` is");
    EXPECT_STREQ(tb_dtype_name(dtype), "unknown");
    EXPECT_EQ(tb_dtype_bits(dtype), 0);
  }
  for (const tb_pixel_format format : {0, TB_PIXEL_FORMAT_BGGR16 + 1}) {
    EXPECT_BAD(tb_layout_create_image(format, 1, 1, nullptr, Out<tb_layout>().value),
               "`format` is");
  }
  EXPECT_BAD(tb_layout_add_tensor(layout_, nullptr, TB_DTYPE_BOOL, &one_, 9), "`rank` is 9");
  EXPECT_BAD(tb_client_create_tensor(client_, TB_DTYPE_BOOL, &one_, 9, nullptr, out_tensor.value),
             "`rank` is 9");
  EXPECT_BAD(tb_tensor_map(owned_tensor, 0, Out<tb_mapping>().value), "`mode` is 0");
  EXPECT_BAD(tb_tensorset_map(owned_set, 0, 4, Out<tb_mapping>().value), "`mode` is 4");
  EXPECT_BAD(tb_tensor_export(owned_tensor, -1, Out<tb_export>().value), "`mode` is -1");
  EXPECT_BAD(tb_tensor_share(owned_tensor, 0, 1, Out<char>().value), "`access` is 0");
  EXPECT_BAD(tb_tensorset_share(owned_set, 2, 1, Out<char>().value), "`access` is 2");
  EXPECT_BAD(tb_tensor_share(owned_tensor, TB_ACCESS_READ, -1, Out<char>().value),
             "`lifetime_ns` is -1");
}

TEST_F(CArgumentTest, StreamsNameTheBadArgument) {
  const CPublisher owned_publisher = NewStream("s");
  const CSubscriber owned_subscriber = Subscribe("s");
  CLoan loan = Acquire(owned_publisher);
  const Needed publisher{"publisher", owned_publisher.get()};
  const Needed subscriber{"subscriber", owned_subscriber.get()};
  tb_subscriber* const subscribers[] = {owned_subscriber, nullptr};
  size_t index = 0;
  EXPECT_NEEDS(tb_client_create_stream, client, name, nullptr, nullptr, Out<tb_publisher>());
  EXPECT_NEEDS(tb_publisher_acquire, publisher, 0, Out<tb_loan>());
  EXPECT_NEEDS(tb_loan_set_layout, Needed{"loan", loan.get()}, layout);
  EXPECT_NEEDS(tb_publisher_acquire_with_layout, publisher, layout, 0, Out<tb_loan>());
  EXPECT_NEEDS(tb_publisher_publish, publisher, Needed{"loan", loan.in_out()}, nullptr, nullptr);
  EXPECT_NEEDS(tb_publisher_set_layout, publisher, layout);
  EXPECT_NEEDS(tb_publisher_end, publisher);
  EXPECT_NEEDS(tb_publisher_wait_for_subscribers, publisher, 1, 0);
  EXPECT_NEEDS(tb_client_subscribe, client, name, nullptr, Out<tb_subscriber>());
  EXPECT_NEEDS(tb_subscriber_receive, subscriber, 0, Out<tb_frame>());
  EXPECT_NEEDS(tb_subscriber_take, subscriber, 1, Out<tb_frame>());
  EXPECT_NEEDS(tb_subscriber_wait_any, Needed{"subscribers", subscribers}, 1, 0,
               Needed{"index", &index});
  EXPECT_NEEDS(tb_subscriber_stats, subscriber, nullptr, nullptr, nullptr);
  EXPECT_BAD(tb_subscriber_wait_any(subscribers, 2, 0, &index), "`subscribers[i]` is NULL");
  EXPECT_BAD(tb_publisher_publish(owned_publisher, Out<tb_loan>().value, nullptr, nullptr),
             "`*loan` is NULL");
  EXPECT_BAD(tb_frame_release_after(nullptr, 0, 0), "`frame` is NULL");
  EXPECT_BAD(tb_frame_release_after(Out<tb_frame>().value, 0, 0), "`*frame` is NULL");

  EXPECT_BAD(tb_publisher_acquire(owned_publisher, -1, Out<tb_loan>().value), "`timeout_ns` is -1");
  EXPECT_BAD(tb_publisher_wait_for_subscribers(owned_publisher, 1, -1), "`timeout_ns` is -1");
  EXPECT_BAD(tb_subscriber_receive(owned_subscriber, -1, Out<tb_frame>().value), "TB_FOREVER");
  EXPECT_BAD(tb_subscriber_wait_any(subscribers, 1, -1, &index), "`timeout_ns` is -1");
}

template <typename Options, typename T>
Options Created(tb_status (*create)(T**)) {
  EXPECT_BAD(create(nullptr), "`out` is NULL");
  Options options;
  Ok(create(options.out()));
  return options;
}

TEST_F(CArgumentTest, ViewsAndForwardingNameTheBadArgument) {
  const CPublisher owned_publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  Publish(owned_publisher, "abcd");
  const CFrame owned_frame = Receive(subscriber);
  const tb_tensorset* const parts[] = {tb_frame_tensorset(owned_frame), nullptr};
  const CTensor owned_tensor = TensorAt(parts[0]);
  const Needed publisher{"publisher", owned_publisher.get()};
  const Needed set{"set", parts[0]};
  const Needed tensor{"tensor", owned_tensor.get()};
  const size_t order[] = {0, 1};
  EXPECT_NEEDS(tb_tensor_slice, tensor, 0, 0, 1, 1, Out<tb_tensor>());
  EXPECT_NEEDS(tb_tensor_select, tensor, 0, 0, Out<tb_tensor>());
  EXPECT_NEEDS(tb_tensor_transpose, tensor, Needed{"order", order}, 1, Out<tb_tensor>());
  EXPECT_NEEDS(tb_tensorset_crop, set, 0, 0, 1, 1, Out<tb_tensorset>());
  EXPECT_NEEDS(tb_tensorset_part, set, 0, Out<tb_tensorset>());
  EXPECT_NEEDS(tb_frame_from_tensor, tensor, Out<tb_frame>());
  EXPECT_NEEDS(tb_frame_from_tensorset, set, Out<tb_frame>());
  EXPECT_NEEDS(tb_frame_metadata, Needed{"frame", owned_frame.get()}, Out<tb_metadata>());
  EXPECT_NEEDS(tb_publisher_forward, publisher, Needed{"frame", parts[0]}, nullptr, nullptr,
               nullptr, nullptr);
  EXPECT_NEEDS(tb_publisher_forward_parts, publisher, Needed{"parts", parts}, 1, nullptr, nullptr,
               nullptr, nullptr);
  EXPECT_BAD(tb_tensor_transpose(owned_tensor, order, 2, Out<tb_tensor>().value), "`rank` is 2");
  EXPECT_BAD(tb_publisher_forward(owned_publisher, parts[0], Out<tb_loan>().value, nullptr, nullptr,
                                  nullptr),
             "`*tensors` is NULL");
  EXPECT_BAD(
      tb_publisher_forward_parts(owned_publisher, parts, 2, nullptr, nullptr, nullptr, nullptr),
      "`parts[index]` is NULL");
  EXPECT_BAD(
      tb_publisher_forward_parts(owned_publisher, parts, 257, nullptr, nullptr, nullptr, nullptr),
      "`count` is 257");

  CMetadata owned_metadata;
  Ok(tb_metadata_create(owned_metadata.out()));
  Ok(tb_metadata_add_region(owned_metadata, "", 0, 0, 0, 0));
  const Needed metadata{"metadata", owned_metadata.get()};
  const CLoan loan = Acquire(owned_publisher);
  EXPECT_NEEDS(tb_metadata_add_region, metadata, Needed{"label", ""}, 0, 0, 0, 0);
  EXPECT_NEEDS(tb_metadata_add_region_param, metadata, 0, Needed{"text", ""});
  EXPECT_NEEDS(tb_metadata_add_timestamp, metadata, Needed{"clock", ""}, 0, 0);
  EXPECT_NEEDS(tb_metadata_set_crop, metadata, 0, 0, 0, 0);
  EXPECT_NEEDS(tb_loan_set_metadata, Needed{"loan", loan.get()}, metadata);
  EXPECT_BAD(tb_metadata_set_region_score(owned_metadata, 1, 0), "`region` is 1");
  EXPECT_EQ(tb_metadata_region_param(owned_metadata, 0, 0), nullptr);
  EXPECT_THAT(tb_last_error(), testing::HasSubstr("`index` is 0"));
}

TEST_F(CArgumentTest, SettersNameTheBadArgument) {
  const auto connect = Created<CConnectOptions>(tb_connect_options_create);
  const auto image = Created<CImageOptions>(tb_image_options_create);
  const auto allocate = Created<CAllocateOptions>(tb_allocate_options_create);
  const auto bind = Created<CBindOptions>(tb_bind_options_create);
  const auto open = Created<COpenOptions>(tb_open_options_create);
  const auto stream = Created<CStreamOptions>(tb_stream_options_create);
  const auto publish = Created<CPublishOptions>(tb_publish_options_create);
  const auto subscribe = Created<CSubscribeOptions>(tb_subscribe_options_create);
  const auto options = [](const auto& owned) { return Needed{"options", owned.get()}; };
  const uint64_t offset = 0;
  EXPECT_NEEDS(tb_connect_options_set_runtime_dir, options(connect), Needed{"directory", ""});
  EXPECT_NEEDS(tb_connect_options_set_timeout, options(connect), 0);
  EXPECT_NEEDS(tb_image_options_set_alignment, options(image), 1, 1, 1);
  EXPECT_NEEDS(tb_image_options_set_planes, options(image), Needed{"row_strides", &one_},
               Needed{"offsets", &offset}, 1);
  EXPECT_NEEDS(tb_image_options_set_buffer_per_plane, options(image), true);
  EXPECT_NEEDS(tb_allocate_options_add_memory, options(allocate), Needed{"memory", "shm"});
  EXPECT_NEEDS(tb_bind_options_allow_user, options(bind), 1, TB_ACCESS_READ);
  EXPECT_NEEDS(tb_bind_options_allow_group, options(bind), 1, TB_ACCESS_READ);
  EXPECT_NEEDS(tb_open_options_set_access, options(open), TB_ACCESS_READ);
  EXPECT_NEEDS(tb_open_options_set_newer_than, options(open), 1);
  EXPECT_NEEDS(tb_open_options_set_wait, options(open), 1);
  EXPECT_NEEDS(tb_stream_options_set_depth, options(stream), 1);
  EXPECT_NEEDS(tb_stream_options_set_loans, options(stream), 1);
  EXPECT_NEEDS(tb_stream_options_set_slots, options(stream), 1);
  EXPECT_NEEDS(tb_stream_options_set_allow_lossless, options(stream), true);
  EXPECT_NEEDS(tb_stream_options_set_wait, options(stream), 1);
  EXPECT_NEEDS(tb_stream_options_add_memory, options(stream), Needed{"memory", "shm"});
  EXPECT_NEEDS(tb_stream_options_add_imported_slot, options(stream), fds, 1);
  EXPECT_NEEDS(tb_stream_options_allow_user, options(stream), 1, TB_ACCESS_READ);
  EXPECT_NEEDS(tb_stream_options_allow_group, options(stream), 1, TB_ACCESS_READ);
  EXPECT_NEEDS(tb_publish_options_set_timestamp, options(publish), 1);
  EXPECT_NEEDS(tb_publish_options_set_source, options(publish), 1, 1);
  EXPECT_NEEDS(tb_publish_options_set_user_data, options(publish), Needed{"data", "x"}, 1);
  EXPECT_NEEDS(tb_publish_options_set_ready_fence, options(publish), -1);
  EXPECT_NEEDS(tb_publish_options_set_timeout, options(publish), 1);
  EXPECT_NEEDS(tb_subscribe_options_set_delivery, options(subscribe), TB_DELIVERY_QUEUE);
  EXPECT_NEEDS(tb_subscribe_options_set_max_held, options(subscribe), 1);
  EXPECT_NEEDS(tb_subscribe_options_set_spin, options(subscribe), 1);
  EXPECT_NEEDS(tb_subscribe_options_set_wait, options(subscribe), 1);
  Ok(tb_publish_options_set_user_data(publish, nullptr, 0));

  EXPECT_BAD(tb_bind_options_allow_user(bind, 1, 0), "`access` is 0");
  EXPECT_BAD(tb_bind_options_allow_group(bind, 1, 2), "`access` is 2");
  EXPECT_BAD(tb_stream_options_allow_user(stream, 1, 4), "`access` is 4");
  EXPECT_BAD(tb_stream_options_allow_group(stream, 1, -1), "`access` is -1");
  EXPECT_BAD(tb_open_options_set_access(open, 0), "`access` is 0");
  EXPECT_BAD(tb_subscribe_options_set_delivery(subscribe, 4), "`delivery` is 4");
  EXPECT_BAD(tb_connect_options_set_timeout(connect, -1), "`timeout_ns` is -1");
  EXPECT_BAD(tb_open_options_set_wait(open, -1), "`wait_ns` is -1");
  EXPECT_BAD(tb_stream_options_set_wait(stream, -1), "`wait_ns` is -1");
  EXPECT_BAD(tb_publish_options_set_timeout(publish, -1), "`timeout_ns` is -1");
  EXPECT_BAD(tb_subscribe_options_set_spin(subscribe, -1), "`spin_ns` is -1");
  EXPECT_BAD(tb_subscribe_options_set_wait(subscribe, -1), "`wait_ns` is -1");
}

TEST(CGetterTest, ANullHandleGivesNothingAndSetsTheText) {
  EXPECT_NULL_GIVES(tb_export_fd, -1);
  EXPECT_NULL_GIVES(tb_export_fd_type, TB_FD_TYPE_UNKNOWN);
  EXPECT_NULL_GIVES(tb_export_offset, 0);
  EXPECT_NULL_GIVES(tb_export_strides, nullptr);
  EXPECT_NULL_GIVES(tb_export_buffer_size, 0);
  EXPECT_NULL_GIVES(tb_export_buffer_id, 0);
  EXPECT_NULL_GIVES(tb_mapping_data, nullptr);
  EXPECT_NULL_GIVES(tb_mapping_size, 0);
  EXPECT_NULL_GIVES(tb_publisher_subscriber_count, 0);
  EXPECT_NULL_GIVES(tb_publisher_stream_id, 0);
  EXPECT_NULL_GIVES(tb_publisher_is_orphaned, false);
  EXPECT_NULL_GIVES(tb_loan_tensorset, nullptr);
  EXPECT_NULL_GIVES(tb_loan_slot, 0);
  EXPECT_NULL_GIVES(tb_list_count, 0);
  EXPECT_NULL_GIVES(tb_subscriber_fd, -1);
  EXPECT_NULL_GIVES(tb_subscriber_stream_id, 0);
  EXPECT_NULL_GIVES(tb_subscriber_is_orphaned, false);
  EXPECT_NULL_GIVES(tb_frame_tensorset, nullptr);
  EXPECT_NULL_GIVES(tb_frame_stream_id, 0);
  EXPECT_NULL_GIVES(tb_frame_sequence, 0);
  EXPECT_NULL_GIVES(tb_frame_timestamp, 0);
  EXPECT_NULL_GIVES(tb_frame_source_stream_id, 0);
  EXPECT_NULL_GIVES(tb_frame_source_sequence, 0);
  EXPECT_NULL_GIVES(tb_frame_user_data, nullptr);
  EXPECT_NULL_GIVES(tb_frame_user_data_size, 0);
  EXPECT_NULL_GIVES(tb_tensor_dtype, TB_DTYPE_UNKNOWN);
  EXPECT_NULL_GIVES(tb_tensor_rank, 0);
  EXPECT_NULL_GIVES(tb_tensor_shape, nullptr);
  EXPECT_NULL_GIVES(tb_tensor_strides, nullptr);
  EXPECT_NULL_GIVES(tb_tensor_name, nullptr);
  EXPECT_NULL_GIVES(tb_tensor_byte_size, 0);
  EXPECT_NULL_GIVES(tb_tensor_generation, 0);
  EXPECT_NULL_GIVES(tb_tensor_is_writable, false);
  EXPECT_NULL_GIVES(tb_tensor_is_contiguous, false);
  EXPECT_NULL_GIVES(tb_tensor_is_tiled, false);
  EXPECT_NULL_GIVES(tb_tensorset_tensor_count, 0);
  EXPECT_NULL_GIVES(tb_tensorset_buffer_count, 0);
  EXPECT_NULL_GIVES(tb_tensorset_generation, 0);
  EXPECT_NULL_GIVES(tb_tensorset_is_writable, false);
  EXPECT_NULL_GIVES(tb_tensorset_pixel_format, TB_PIXEL_FORMAT_NONE);
  EXPECT_NULL_GIVES(tb_tensorset_drm_modifier, 0);
  EXPECT_NULL_GIVES(tb_tensorset_image_width, 0);
  EXPECT_NULL_GIVES(tb_tensorset_image_height, 0);
  EXPECT_EQ(tb_list_name(nullptr, 0), nullptr);
  EXPECT_EQ(tb_list_generation(nullptr, 0), 0U);
  EXPECT_EQ(tb_list_access(nullptr, 0), 0);
  EXPECT_STREQ(tb_last_error(), "tb_list_access: `list` is NULL");
}

TEST_F(CArgumentTest, OutIsNullAfterAnError) {
  const CTensor stale = NewText("abc");
  tb_tensor* tensor = stale;
  EXPECT_EQ(tb_client_open_tensor(nullptr, "a", nullptr, &tensor), TB_INVALID_ARGUMENT);
  EXPECT_EQ(tensor, nullptr);
  tensor = stale;
  EXPECT_EQ(tb_client_open_tensor(client_, "a", nullptr, &tensor), TB_NOT_FOUND);
  EXPECT_EQ(tensor, nullptr);
}

TEST_F(CArgumentTest, TheTextIsTheThreadsOwnAndOutlastsASuccess) {
  EXPECT_EQ(tb_client_unbind(client_, nullptr), TB_INVALID_ARGUMENT);
  std::thread([] {
    EXPECT_STREQ(tb_last_error(), "");
    EXPECT_EQ(tb_publisher_end(nullptr), TB_INVALID_ARGUMENT);
  }).join();
  NewText("abc");
  EXPECT_STREQ(tb_last_error(), "tb_client_unbind: `name` is NULL");
}

TEST_F(CArgumentTest, AVeryLongTextIsCutShort) {
  for (char letter = 'a'; letter < 'q'; ++letter) {
    Ok(tb_layout_add_tensor(layout_, std::string(255, letter).c_str(), TB_DTYPE_BOOL, nullptr, 0));
  }
  CTensor tensor;
  EXPECT_C_ERROR(tb_tensorset_find_tensor(NewSet(layout_), "x", tensor.out()), kNotFound, "aaaa");
  EXPECT_EQ(std::string(tb_last_error()).size(), 2047U);
}

}  // namespace
}  // namespace tensorbroker::test
