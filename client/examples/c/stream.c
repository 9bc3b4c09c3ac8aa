// Both ends of a stream of NV12 pictures, in C. Run `example_c_stream publish` in one terminal, and
// `example_c_stream subscribe` in another.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorbroker/c.h"

static void Check(tb_status status) {
  if (status == TB_OK) return;
  fprintf(stderr, "%s: %s\n", tb_status_name(status), tb_last_error());
  exit(EXIT_FAILURE);
}

static void Publish(const tb_client* client) {
  tb_layout* layout;
  tb_publisher* camera;
  Check(tb_layout_create_image(TB_PIXEL_FORMAT_NV12, 640, 480, NULL, &layout));
  Check(tb_client_create_stream(client, "c/camera", layout, NULL, &camera));
  tb_layout_free(layout);
  Check(tb_publisher_wait_for_subscribers(camera, 1, 60 * TB_SECOND));

  for (int shade = 10; shade <= 30; shade += 10) {
    tb_loan* loan;
    tb_mapping* bytes;
    Check(tb_publisher_acquire(camera, TB_SECOND, &loan));
    Check(tb_tensorset_map(tb_loan_tensorset(loan), 0, TB_MAP_WRITE, &bytes));
    memset(tb_mapping_data(bytes), shade, tb_mapping_size(bytes));
    tb_mapping_free(bytes);
    Check(tb_publisher_publish(camera, &loan, NULL, NULL));  // This frees the loan.
  }
  Check(tb_publisher_end(camera));
  tb_publisher_free(camera);
}

static void Describe(const tb_frame* frame) {
  tb_tensor* luma;
  tb_mapping* pixels;
  Check(tb_tensorset_find_tensor(tb_frame_tensorset(frame), "Y", &luma));
  Check(tb_tensor_map(luma, TB_MAP_READ, &pixels));
  const int64_t* shape = tb_tensor_shape(luma);
  const uint8_t* first = tb_mapping_data(pixels);
  printf("frame %" PRIu64 ": %" PRId64 "x%" PRId64 ", shade %d\n", tb_frame_sequence(frame),
         shape[1], shape[0], *first);
  tb_mapping_free(pixels);
  tb_tensor_free(luma);
}

static void Subscribe(const tb_client* client) {
  tb_subscriber* camera;
  tb_frame* frame;
  tb_status status;
  Check(tb_client_subscribe(client, "c/camera", NULL, &camera));
  while ((status = tb_subscriber_receive(camera, 60 * TB_SECOND, &frame)) == TB_OK) {
    Describe(frame);
    tb_frame_free(frame);
  }
  if (status != TB_OUT_OF_RANGE) Check(status);  // That one means that the stream has ended.
  tb_subscriber_free(camera);
}

int main(int argc, char** argv) {
  const bool publish = argc == 2 && strcmp(argv[1], "publish") == 0;
  if (!publish && (argc != 2 || strcmp(argv[1], "subscribe") != 0)) {
    fprintf(stderr, "usage: %s publish|subscribe\n", argv[0]);
    return 2;
  }
  tb_client* client;
  Check(tb_client_connect(NULL, &client));
  if (publish) {
    Publish(client);
  } else {
    Subscribe(client);
  }
  tb_client_free(client);
  return EXIT_SUCCESS;
}
