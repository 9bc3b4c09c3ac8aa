// The C API on a GPU. Only the C library is asked for the tensor.

#include "tests/c/c_test.h"

#include "tests/cuda/gpu.h"

namespace tensorbroker::test {
namespace {

TEST(CudaInCTest, AKernelFillsAFrame) {
  const TestDaemon daemon({.as_root = true});
  CudaGpu gpu;
  CClient client;
  CStreamOptions options;
  CPublisher publisher;
  CSubscriber subscriber;
  CLoan loan;
  CFrame frame;
  Ok(tb_client_connect(nullptr, client.out()));
  Ok(tb_stream_options_create(options.out()));
  Ok(tb_stream_options_add_memory(options, "cuda"));
  Ok(tb_client_create_stream(client, "s", BytesLayout(8), options, publisher.out()));
  Ok(tb_client_subscribe(client, "s", nullptr, subscriber.out()));
  Ok(tb_publisher_acquire(publisher, kPatienceNs, loan.out()));
  void* data = nullptr;
  int device = -1;
  Ok(tb_tensor_cuda_pointer(TensorAt(tb_loan_tensorset(loan)), TB_MAP_WRITE, &data, &device));
  EXPECT_EQ(device, 0);
  gpu.Fill(data, 8, 0x4141414141414141);
  Ok(tb_publisher_publish_after(publisher, loan.in_out(), gpu.stream(), nullptr));
  EXPECT_EQ(loan.get(), nullptr);
  Ok(tb_publisher_await_published(publisher, kPatienceNs));
  Ok(tb_subscriber_receive(subscriber, 0, frame.out()));
  CTensor copy;
  Ok(tb_client_clone_tensor(client, TensorAt(tb_frame_tensorset(frame)), nullptr, copy.out()));
  EXPECT_EQ(ReadText(copy), "AAAAAAAA");
  Ok(tb_tensorset_release_after_cuda(tb_frame_tensorset(frame), gpu.stream()));
}

}  // namespace

}  // namespace tensorbroker::test
