// The C API of tensorbroker, in C99. Link libtensorbroker_c. docs/c.md is the introduction.
//
// docs/concepts.md defines the terms, such as slot, loan and window.
//
// These rules hold unless a function's comment says otherwise.
//
// Stability. A program that was built with this header runs with every later
// libtensorbroker_c.so.1. Every type is opaque, and options grow by new setters. A later release
// may give you a status, dtype, pixel format or descriptor type that is not listed here.
//
// Errors. A function that can fail returns a tb_status, and tb_last_error says why. A NULL
// argument, a number that is not in its enum, or a negative time gives TB_INVALID_ARGUMENT.
// `options` may always be NULL, for the defaults, except in a setter; so may an array of no
// elements. A function that returns a plain value answers a NULL handle with 0 or NULL, or -1 for a
// descriptor, and sets tb_last_error too.
//
// Ownership. What a function writes through `out` is yours, and is NULL after an error. Give it to
// the _free function of its type, which takes NULL too and never waits for the daemon. Handles may
// be freed in any order: a mapping outlives its tensor, and a tensor its set, frame and client. A
// pointer that a function returns is borrowed from the handle, and lasts as long as that does.
// Arguments are borrowed for the call only.
//
// Blocking. A function "calls the daemon" if its comment says so, and then blocks for at most the
// connection's timeout for each exchange, plus its own wait. Other functions block only if they say
// so. Times are nanoseconds on CLOCK_MONOTONIC.
//
// Threads. Any number of threads may use a handle at once through functions that take it as const,
// and may share a publisher, subscriber, server or caller through all of theirs. Nothing else may
// use a handle while it is changed or freed. Ordering accesses to the tensors' bytes is up to you.
// Do not cancel a thread that is inside the library, or call the library from a signal handler.
//
// Fork. In a forked child a client connects again by itself, and tensors and sets can still be
// mapped. Both ends of streams and services, loans, frames and imported memory give
// TB_FAILED_PRECONDITION, and their counts are 0.

#ifndef TENSORBROKER_C_H_
#define TENSORBROKER_C_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): this is C.

// ---- Errors, time and version -------------------------------------------------------------------

// The result of a call. The numbers are gRPC's status codes.
typedef int32_t tb_status;
enum {
  TB_OK = 0,
  TB_CANCELLED = 1,
  TB_UNKNOWN = 2,
  TB_INVALID_ARGUMENT = 3,
  TB_DEADLINE_EXCEEDED = 4,
  TB_NOT_FOUND = 5,
  TB_ALREADY_EXISTS = 6,
  TB_PERMISSION_DENIED = 7,
  TB_RESOURCE_EXHAUSTED = 8,  // Also when this process is out of memory.
  TB_FAILED_PRECONDITION = 9,
  TB_ABORTED = 10,
  TB_OUT_OF_RANGE = 11,
  TB_UNIMPLEMENTED = 12,
  TB_INTERNAL = 13,
  TB_UNAVAILABLE = 14,
  TB_DATA_LOSS = 15,
  TB_UNAUTHENTICATED = 16
};

// The name of a status, such as "NOT_FOUND", or "UNKNOWN" for any other number. The string is
// static.
const char* tb_status_name(tb_status status);

// The cause and the cure of this thread's last error, for people to read; empty before the first.
// The thread's next error overwrites it, and a call that succeeds leaves it alone.
const char* tb_last_error(void);

// The version of the library that is loaded, such as "0.3.0". The string is static.
const char* tb_version(void);

// Frees a string that a function wrote through `out`.
void tb_string_free(char* string);

#define TB_MILLISECOND INT64_C(1000000)
#define TB_SECOND INT64_C(1000000000)
#define TB_FOREVER INT64_MAX

// CLOCK_MONOTONIC: the conventional timestamp of a frame, the same in every process.
int64_t tb_monotonic_ns(void);

// ---- Connecting ---------------------------------------------------------------------------------

typedef struct tb_connect_options tb_connect_options;
tb_status tb_connect_options_create(tb_connect_options** out);
void tb_connect_options_free(tb_connect_options* options);

// The daemon's directory. The default, or "", means $TENSORBROKER_DIR, else /run/tensorbroker.
tb_status tb_connect_options_set_runtime_dir(tb_connect_options* options, const char* directory);

// How long connecting, and each later exchange, waits for the daemon. The default is 10 s.
tb_status tb_connect_options_set_timeout(tb_connect_options* options, int64_t timeout_ns);

// What listings and errors call this client, in up to 64 bytes. The default is its program's name.
tb_status tb_connect_options_set_name(tb_connect_options* options, const char* name);

// A connection to tensorbrokerd. It reconnects by itself if the daemon was restarted.
typedef struct tb_client tb_client;

// Calls the daemon. TB_UNAVAILABLE if it is not there in time.
tb_status tb_client_connect(const tb_connect_options* options, tb_client** out);
void tb_client_free(tb_client* client);

// ---- Layouts ------------------------------------------------------------------------------------

// The type of a tensor's elements, in the machine's byte order.
typedef int32_t tb_dtype;
enum {
  TB_DTYPE_UNKNOWN = 0,  // Never valid as an argument.
  TB_DTYPE_BOOL = 1,     // One byte, 0 or 1.
  TB_DTYPE_INT8 = 2,
  TB_DTYPE_UINT8 = 3,
  TB_DTYPE_INT16 = 4,
  TB_DTYPE_UINT16 = 5,
  TB_DTYPE_INT32 = 6,
  TB_DTYPE_UINT32 = 7,
  TB_DTYPE_INT64 = 8,
  TB_DTYPE_UINT64 = 9,
  TB_DTYPE_FLOAT16 = 10,
  TB_DTYPE_BFLOAT16 = 11,
  TB_DTYPE_FLOAT32 = 12,
  TB_DTYPE_FLOAT64 = 13,
  TB_DTYPE_COMPLEX64 = 14,
  TB_DTYPE_COMPLEX128 = 15,
  TB_DTYPE_FLOAT8_E4M3 = 16,  // With no infinity, and 448 as its largest value.
  TB_DTYPE_FLOAT8_E5M2 = 17,
  TB_DTYPE_INT4 = 18,  // Two to a byte along the last axis, low half first. Rows start a new byte.
  TB_DTYPE_UINT4 = 19,
  TB_DTYPE_FLOAT8_E4M3_FNUZ = 20,  // With no infinity and no -0, whose code is NaN.
  TB_DTYPE_FLOAT8_E5M2_FNUZ = 21,
  TB_DTYPE_FLOAT8_E8M0 = 22,  // A power of two, from 2^-127 to 2^127, or NaN.
  TB_DTYPE_FLOAT6_E2M3 = 23,  // Four to three bytes along the last axis. A row has whole fours.
  TB_DTYPE_FLOAT6_E3M2 = 24,
  TB_DTYPE_FLOAT4_E2M1 = 25  // Packed as TB_DTYPE_INT4 is.
};

// The name of a type, such as "float32", or "unknown" for any other number. The string is static.
const char* tb_dtype_name(tb_dtype dtype);

// The width of one element in bits, or 0 if `dtype` is not a known type.
int tb_dtype_bits(tb_dtype dtype);

// Each plane of a picture is a tensor; docs/tensors.md gives their names, types and shapes.
typedef int32_t tb_pixel_format;
enum {
  TB_PIXEL_FORMAT_NONE = 0,  // Not a picture. Never valid as an argument.
  TB_PIXEL_FORMAT_NV12 = 1,
  TB_PIXEL_FORMAT_I420 = 2,
  TB_PIXEL_FORMAT_YUYV = 3,
  TB_PIXEL_FORMAT_RGB = 4,
  TB_PIXEL_FORMAT_BGR = 5,
  TB_PIXEL_FORMAT_RGBA = 6,
  TB_PIXEL_FORMAT_GRAY8 = 7,
  TB_PIXEL_FORMAT_GRAY16 = 8,
  TB_PIXEL_FORMAT_P010 = 9,
  TB_PIXEL_FORMAT_NV21 = 10,
  TB_PIXEL_FORMAT_NV16 = 11,
  TB_PIXEL_FORMAT_NV61 = 12,
  TB_PIXEL_FORMAT_NV24 = 13,
  TB_PIXEL_FORMAT_YV12 = 14,
  TB_PIXEL_FORMAT_I422 = 15,
  TB_PIXEL_FORMAT_Y444 = 16,
  TB_PIXEL_FORMAT_UYVY = 17,
  TB_PIXEL_FORMAT_YVYU = 18,
  TB_PIXEL_FORMAT_BGRA = 19,
  TB_PIXEL_FORMAT_ARGB = 20,
  TB_PIXEL_FORMAT_ABGR = 21,
  TB_PIXEL_FORMAT_RGBX = 22,
  TB_PIXEL_FORMAT_BGRX = 23,
  TB_PIXEL_FORMAT_XRGB = 24,
  TB_PIXEL_FORMAT_XBGR = 25,
  TB_PIXEL_FORMAT_RGB565 = 26,
  TB_PIXEL_FORMAT_RGGB8 = 27,
  TB_PIXEL_FORMAT_GRBG8 = 28,
  TB_PIXEL_FORMAT_GBRG8 = 29,
  TB_PIXEL_FORMAT_BGGR8 = 30,
  TB_PIXEL_FORMAT_RGGB16 = 31,
  TB_PIXEL_FORMAT_GRBG16 = 32,
  TB_PIXEL_FORMAT_GBRG16 = 33,
  TB_PIXEL_FORMAT_BGGR16 = 34
};

// The format's code in drm_fourcc.h, or 0 if `format` is not a known format.
uint32_t tb_pixel_format_drm_fourcc(tb_pixel_format format);

// How a picture's planes are placed in memory. By default they are in one buffer, with no gap.
typedef struct tb_image_options tb_image_options;
tb_status tb_image_options_create(tb_image_options** out);
void tb_image_options_free(tb_image_options* options);

// Each row's stride is a multiple of `row_bytes`, there is room for a multiple of `rows` full-size
// rows, and each plane's offset is a multiple of `plane_bytes`. Each is 1 by default.
tb_status tb_image_options_set_alignment(tb_image_options* options, int64_t row_bytes, int64_t rows,
                                         int64_t plane_bytes);

// For memory that a driver laid out: each plane's row stride and offset, in bytes. They override
// the alignments.
tb_status tb_image_options_set_planes(tb_image_options* options, const int64_t* row_strides,
                                      const uint64_t* offsets, size_t count);

tb_status tb_image_options_set_buffer_per_plane(tb_image_options* options, bool buffer_per_plane);

// Describes the tensors of a set, and where each is in one or several buffers. A layout owns no
// tensor memory. It is validated as a whole by each call that uses it, not while it is built.
typedef struct tb_layout tb_layout;

// Creates an empty layout, to add tensors to.
tb_status tb_layout_create(tb_layout** out);
// Creates the layout of a picture, with a tensor for each plane.
tb_status tb_layout_create_image(tb_pixel_format format, int64_t width, int64_t height,
                                 const tb_image_options* options, tb_layout** out);
void tb_layout_free(tb_layout* layout);

// Adds a dense tensor to buffer 0, after those before it, at a multiple of 64 bytes. `name` is
// NULL, or unique in the layout. `shape` has the outermost axis first, and at most 8 axes.
tb_status tb_layout_add_tensor(tb_layout* layout, const char* name, tb_dtype dtype,
                               const int64_t* shape, size_t rank);

// An offset that places a tensor after the earlier ones in its buffer, at a multiple of 64 bytes.
#define TB_NEXT_OFFSET UINT64_MAX

// Like tb_layout_add_tensor, but places the tensor at `offset` in buffer number `buffer`. `strides`
// has `rank` steps in bytes, none of them negative, or is NULL for a dense tensor.
tb_status tb_layout_add_tensor_at(tb_layout* layout, const char* name, tb_dtype dtype,
                                  const int64_t* shape, size_t rank, const int64_t* strides,
                                  size_t buffer, uint64_t offset);

// Attaches text to the whole layout, such as a model's version. `key` and `value` are UTF-8, and
// are copied.
tb_status tb_layout_set_metadata(tb_layout* layout, const char* key, const char* value);

// Encodes a layout as the Protobuf message tensorbroker.v1.Layout, to store or to send elsewhere.
// It sets `*size` to the length of the message, and writes to `bytes` only if `capacity` is at
// least that.
tb_status tb_layout_serialize(const tb_layout* layout, void* bytes, size_t capacity, size_t* size);
// Decodes and validates what tb_layout_serialize wrote. The bytes may come from an untrusted
// source.
tb_status tb_layout_deserialize(const void* bytes, size_t size, tb_layout** out);

// ---- Tensors and sets ---------------------------------------------------------------------------

// One tensor. It holds its memory, or its slot of a stream, until it is freed.
typedef struct tb_tensor tb_tensor;

// Tensors that travel as one, such as the planes of a picture or the outputs of a model.
typedef struct tb_tensorset tb_tensorset;

void tb_tensor_free(tb_tensor* tensor);
void tb_tensorset_free(tb_tensorset* set);

typedef struct tb_allocate_options tb_allocate_options;
tb_status tb_allocate_options_create(tb_allocate_options** out);
void tb_allocate_options_free(tb_allocate_options* options);

// Adds an acceptable kind of memory: "shm", "udmabuf", "heap:NAME", "vulkan" or "cuda". Add the
// preferred kind first. If none is added, the daemon's config chooses.
tb_status tb_allocate_options_add_memory(tb_allocate_options* options, const char* memory);

// Allocate a dense tensor, or a set. The memory is zeroed and fully committed. These call the
// daemon.
tb_status tb_client_create_tensor(const tb_client* client, tb_dtype dtype, const int64_t* shape,
                                  size_t rank, const tb_allocate_options* options, tb_tensor** out);
tb_status tb_client_create_tensorset(const tb_client* client, const tb_layout* layout,
                                     const tb_allocate_options* options, tb_tensorset** out);

// Gives the daemon memory that exists already, with no copy: a dma-buf, or a memfd with
// F_SEAL_SHRINK, for each buffer of the layout. The descriptors stay yours. The set is read-only
// if one of them is. It calls the daemon.
tb_status tb_client_import_tensorset(const tb_client* client, const tb_layout* layout,
                                     const int* fds, size_t count, tb_tensorset** out);

// Copy a tensor or a set into new, writable memory, which can be shared even if the original is in
// a stream's slot. A tensor's copy is dense, and a set's copy has the same layout. These call the
// daemon.
tb_status tb_client_clone_tensor(const tb_client* client, const tb_tensor* tensor,
                                 const tb_allocate_options* options, tb_tensor** out);
tb_status tb_client_clone_tensorset(const tb_client* client, const tb_tensorset* set,
                                    const tb_allocate_options* options, tb_tensorset** out);

tb_dtype tb_tensor_dtype(const tb_tensor* tensor);
size_t tb_tensor_rank(const tb_tensor* tensor);
const int64_t* tb_tensor_shape(const tb_tensor* tensor);    // One for each axis, outermost first.
const int64_t* tb_tensor_strides(const tb_tensor* tensor);  // One for each axis, in bytes.
const char* tb_tensor_name(const tb_tensor* tensor);        // Empty if it has none.
// The size of the elements in bytes, not counting gaps between them.
uint64_t tb_tensor_byte_size(const tb_tensor* tensor);
// The generation of the name that the tensor was opened by (see tb_tensor_bind), or 0.
uint64_t tb_tensor_generation(const tb_tensor* tensor);
bool tb_tensor_is_writable(const tb_tensor* tensor);
bool tb_tensor_is_contiguous(const tb_tensor* tensor);

// Whether its elements are in a device's own order, which its strides do not describe.
bool tb_tensor_is_tiled(const tb_tensor* tensor);

// The kind of memory that it is in, such as "shm".
tb_status tb_tensor_memory(const tb_tensor* tensor, char** out);

size_t tb_tensorset_tensor_count(const tb_tensorset* set);
size_t tb_tensorset_buffer_count(const tb_tensorset* set);
// The generation of the name that the set was opened by (see tb_tensorset_bind), or 0.
uint64_t tb_tensorset_generation(const tb_tensorset* set);
bool tb_tensorset_is_writable(const tb_tensorset* set);

// The format and size of the picture, if the set's first tensors are the planes of one. Otherwise
// TB_PIXEL_FORMAT_NONE, 0 and 0.
tb_pixel_format tb_tensorset_pixel_format(const tb_tensorset* set);
int64_t tb_tensorset_image_width(const tb_tensorset* set);
int64_t tb_tensorset_image_height(const tb_tensorset* set);
// The picture's format modifier, as in drm_fourcc.h. Unless it is 0, the planes are tiled, and only
// a device can read them.
uint64_t tb_tensorset_drm_modifier(const tb_tensorset* set);

// A copy of its layout.
tb_status tb_tensorset_layout(const tb_tensorset* set, tb_layout** out);

// The text that its layout has under `key`, or NULL. It lasts as long as the set.
const char* tb_tensorset_metadata(const tb_tensorset* set, const char* key);

// One tensor of the set, by position or by name, with no copy. After TB_NOT_FOUND, tb_last_error
// says which tensors the set has.
tb_status tb_tensorset_tensor(const tb_tensorset* set, size_t index, tb_tensor** out);
tb_status tb_tensorset_find_tensor(const tb_tensorset* set, const char* name, tb_tensor** out);

// ---- Views --------------------------------------------------------------------------------------

// A view copies nothing, and holds the memory as what it was made from does.

// Every `step`th index of one axis, from `start` up to `end`.
tb_status tb_tensor_slice(const tb_tensor* tensor, size_t axis, int64_t start, int64_t end,
                          int64_t step, tb_tensor** out);
// One index of an axis, without that axis.
tb_status tb_tensor_select(const tb_tensor* tensor, size_t axis, int64_t index, tb_tensor** out);
// The same elements, with axis `order[i]` as axis i. `rank` must be the tensor's.
tb_status tb_tensor_transpose(const tb_tensor* tensor, const size_t* order, size_t rank,
                              tb_tensor** out);

// The pixels of a picture that are in a box, as a picture. The box is cut off at the picture's
// edges, and grows to whole pixels, or to whole groups of them where those share their colour, as 2
// by 2 do in NV12. TB_OUT_OF_RANGE if that leaves no pixel.
tb_status tb_tensorset_crop(const tb_tensorset* set, double x, double y, double width,
                            double height, tb_tensorset** out);

// The parts of a frame that tb_publisher_forward_parts has made. Any other set has none.
size_t tb_tensorset_part_count(const tb_tensorset* set);
tb_status tb_tensorset_part(const tb_tensorset* set, size_t index, tb_tensorset** out);

// ---- Reaching the bytes -------------------------------------------------------------------------

typedef int32_t tb_map_mode;
enum {
  TB_MAP_READ = 1,   // A write may fault.
  TB_MAP_WRITE = 2,  // Promises not to read. Bytes that are not written keep their values.
  TB_MAP_READ_WRITE = 3
};

// Gives the CPU access to memory, and keeps that memory alive. Any number may be open at once.
typedef struct tb_mapping tb_mapping;

// Map a tensor, starting at its first element, or one whole buffer of a set. These block only for a
// device's fence, up to the connection's timeout. TB_PERMISSION_DENIED if the mode writes and the
// handle is read-only.
tb_status tb_tensor_map(const tb_tensor* tensor, tb_map_mode mode, tb_mapping** out);
tb_status tb_tensorset_map(const tb_tensorset* set, size_t buffer, tb_map_mode mode,
                           tb_mapping** out);

// A writable mapping, even through a read-only handle, whose writes nobody else sees. A page of
// shared memory is copied only when it is first written. A small frame, or a dma-buf, is copied at
// once.
tb_status tb_tensor_map_copy_on_write(const tb_tensor* tensor, tb_mapping** out);

// Writes a picture of any format to `pixels`, which has `size` bytes, as rows of
// TB_PIXEL_FORMAT_RGB or _BGR with no gaps. YUV is taken as limited-range BT.709 if it has over 576
// rows, else BT.601.
tb_status tb_tensorset_convert_colour(const tb_tensorset* picture, tb_pixel_format order,
                                      void* pixels, size_t size);

void* tb_mapping_data(const tb_mapping* mapping);
size_t tb_mapping_size(const tb_mapping* mapping);

// Ends the access, as freeing does, but reports a failure, such as of a cache sync. The mapping is
// then empty, and must still be freed.
tb_status tb_mapping_unmap(tb_mapping* mapping);
void tb_mapping_free(tb_mapping* mapping);

typedef int32_t tb_fd_type;
enum {
  TB_FD_TYPE_UNKNOWN = 0,
  TB_FD_TYPE_MEMFD = 1,
  TB_FD_TYPE_DMA_BUF = 2,
  TB_FD_TYPE_VULKAN_OPAQUE = 3,
  TB_FD_TYPE_CUDA = 4
};

// A file descriptor for a tensor's buffer, and the tensor's place in it, to give to a driver or a
// vendor's SDK. The export keeps the memory alive, so keep it until the device has finished.
typedef struct tb_export tb_export;

// Waits for fences as tb_tensor_map does, but maps and syncs nothing. The first export of a memfd
// calls the daemon.
tb_status tb_tensor_export(const tb_tensor* tensor, tb_map_mode mode, tb_export** out);
void tb_export_free(tb_export* exported);

int tb_export_fd(const tb_export* exported);  // Borrowed: dup it for a call that would close it.
tb_fd_type tb_export_fd_type(const tb_export* exported);
uint64_t tb_export_offset(const tb_export* exported);         // Of the first element, in bytes.
const int64_t* tb_export_strides(const tb_export* exported);  // As tb_tensor_strides.
uint64_t tb_export_buffer_size(const tb_export* exported);

// Identifies the buffer. The id is the same in every process and for every frame in one slot, and
// is never used for another buffer. Use it as the key of a cache of buffers that a device has
// imported.
uint64_t tb_export_buffer_id(const tb_export* exported);

struct DLManagedTensor;
struct DLManagedTensorVersioned;

// Exports a CPU or CUDA tensor through DLPack 1.1. The CPU gets a read-only tensor as
// tb_tensor_map_copy_on_write gives it, and a GPU gets it flagged read-only. The result holds the
// memory until you or its consumer call its deleter: once, on any thread. This blocks as
// tb_tensor_map does. TB_FAILED_PRECONDITION for a 4-bit integer, a tiled tensor, or a stride that
// is not a whole number of elements.
tb_status tb_tensor_export_dlpack(const tb_tensor* tensor, struct DLManagedTensorVersioned** out);

// Like tb_tensor_export_dlpack, for a consumer from before DLPack 1.0.
tb_status tb_tensor_export_legacy_dlpack(const tb_tensor* tensor, struct DLManagedTensor** out);

// Wrap another library's CPU or CUDA tensor, with no copy. To share it, copy it with
// tb_client_clone_tensor. The result owns `source`, and calls its deleter when it and every handle
// made from it are freed. After an error, `source` is still yours.
tb_status tb_tensor_import_dlpack(struct DLManagedTensorVersioned* source, tb_tensor** out);
tb_status tb_tensor_import_legacy_dlpack(struct DLManagedTensor* source, tb_tensor** out);

// ---- Tickets and names --------------------------------------------------------------------------

// A loan cannot be shared or bound, since its slot is reused: clone it first. Whoever is
// given one tensor of a set can reach that tensor's whole buffer.

typedef int32_t tb_access;
enum { TB_ACCESS_READ = 1, TB_ACCESS_READ_WRITE = 3 };

// Make a ticket: a string that whoever has it can redeem, once, within `lifetime_ns`, which is from
// 1 ms to 24 hours. The ticket holds the memory until then, so its sender may exit. These call the
// daemon.
tb_status tb_tensor_share(const tb_tensor* tensor, tb_access access, int64_t lifetime_ns,
                          char** out);
tb_status tb_tensorset_share(const tb_tensorset* set, tb_access access, int64_t lifetime_ns,
                             char** out);

// Trade a ticket for what was shared. tb_client_redeem_tensor refuses a set of several tensors, and
// leaves the ticket valid; tb_client_redeem_tensorset takes any ticket. These call the daemon.
tb_status tb_client_redeem_tensor(const tb_client* client, const char* ticket, tb_tensor** out);
tb_status tb_client_redeem_tensorset(const tb_client* client, const char* ticket,
                                     tb_tensorset** out);

typedef struct tb_bind_options tb_bind_options;
tb_status tb_bind_options_create(tb_bind_options** out);
void tb_bind_options_free(tb_bind_options* options);

// Let another user or group open the name. Root and the user who first bound it always may. With
// TB_ACCESS_READ_WRITE they may also open it for writing, rebind it and unbind it. Rebinding with
// options that allow nobody keeps the name's earlier permissions.
tb_status tb_bind_options_allow_user(tb_bind_options* options, uint32_t uid, tb_access access);
tb_status tb_bind_options_allow_group(tb_bind_options* options, uint32_t gid, tb_access access);

// Point `name` at the tensor or set, atomically. The name holds the memory until it is unbound or
// bound again. Each binding has a greater generation, which is written to `generation` unless that
// is NULL. These call the daemon.
tb_status tb_tensor_bind(const tb_tensor* tensor, const char* name, const tb_bind_options* options,
                         uint64_t* generation);
tb_status tb_tensorset_bind(const tb_tensorset* set, const char* name,
                            const tb_bind_options* options, uint64_t* generation);

// Removes a name. Whoever has opened it keeps what they have. It calls the daemon.
tb_status tb_client_unbind(const tb_client* client, const char* name);

typedef struct tb_open_options tb_open_options;
tb_status tb_open_options_create(tb_open_options** out);
void tb_open_options_free(tb_open_options* options);

// The default is TB_ACCESS_READ.
tb_status tb_open_options_set_access(tb_open_options* options, tb_access access);

// Open only a generation later than this one. To follow a name, pass the generation that you have.
tb_status tb_open_options_set_newer_than(tb_open_options* options, uint64_t generation);

// How long to wait for the name or that later generation, before TB_NOT_FOUND. The default is 0.
tb_status tb_open_options_set_wait(tb_open_options* options, int64_t wait_ns);

// Open what `name` is bound to now. tb_client_open_tensor refuses a set of several tensors;
// tb_client_open_tensorset opens any name. These call the daemon.
tb_status tb_client_open_tensor(const tb_client* client, const char* name,
                                const tb_open_options* options, tb_tensor** out);
tb_status tb_client_open_tensorset(const tb_client* client, const char* name,
                                   const tb_open_options* options, tb_tensorset** out);

// The names or the streams that this process may read, in byte order.
typedef struct tb_list tb_list;

// List the names, or the streams, that start with `prefix`; "" gives all. These call the daemon.
tb_status tb_client_list_names(const tb_client* client, const char* prefix, tb_list** out);
tb_status tb_client_list_streams(const tb_client* client, const char* prefix, tb_list** out);
void tb_list_free(tb_list* list);

size_t tb_list_count(const tb_list* list);

// An entry's name. Here and in the functions below, an index beyond the list gives NULL or 0, and
// sets tb_last_error.
const char* tb_list_name(const tb_list* list, size_t index);
// A name's generation, or a stream's id.
uint64_t tb_list_generation(const tb_list* list, size_t index);
// The highest access that this process may ask for.
tb_access tb_list_access(const tb_list* list, size_t index);

// The client that bound the name or publishes the stream; "" if a stream has no publisher.
const char* tb_list_writer(const tb_list* list, size_t index);

// A snapshot of a stream's id, layout and options.
typedef struct tb_stream_description tb_stream_description;
// Describes a stream without subscribing to it. It calls the daemon.
tb_status tb_client_describe_stream(const tb_client* client, const char* name,
                                    tb_stream_description** out);
void tb_stream_description_free(tb_stream_description* stream);

// The stream's id; its pool's layout, which is borrowed; and the options that it was created with.
uint64_t tb_stream_description_id(const tb_stream_description* stream);
const tb_layout* tb_stream_description_layout(const tb_stream_description* stream);
uint32_t tb_stream_description_depth(const tb_stream_description* stream);
bool tb_stream_description_allow_lossless(const tb_stream_description* stream);

// ---- A frame's metadata -------------------------------------------------------------------------

// What is known of a frame besides its bytes: regions such as detections, the part to show, and its
// time by other clocks. There may be 256 in all. The call that publishes it checks the values.
typedef struct tb_metadata tb_metadata;
tb_status tb_metadata_create(tb_metadata** out);
void tb_metadata_free(tb_metadata* metadata);

// Adds a region, whose index is the count before the call. A box is in pixels from the top left,
// and need not lie in the picture. Texts are UTF-8 with no control character.
tb_status tb_metadata_add_region(tb_metadata* metadata, const char* label, double x, double y,
                                 double width, double height);
tb_status tb_metadata_set_region_score(tb_metadata* metadata, size_t region, double score);
tb_status tb_metadata_set_region_class_id(tb_metadata* metadata, size_t region, int32_t class_id);
// The publisher's number for it, and that of a region which contains it. Both are 0 by default.
tb_status tb_metadata_set_region_ids(tb_metadata* metadata, size_t region, int32_t id,
                                     int32_t parent_id);
tb_status tb_metadata_add_region_param(tb_metadata* metadata, size_t region, const char* text);

// Here and below, an index that is too high gives NULL, 0 or false, and sets tb_last_error. Pass
// NULL for a number that you do not want. A text lasts until the metadata is changed.
size_t tb_metadata_region_count(const tb_metadata* metadata);
const char* tb_metadata_region_label(const tb_metadata* metadata, size_t region);
bool tb_metadata_region_box(const tb_metadata* metadata, size_t region, double* x, double* y,
                            double* width, double* height);
// These two give false if the region has none.
bool tb_metadata_region_score(const tb_metadata* metadata, size_t region, double* score);
bool tb_metadata_region_class_id(const tb_metadata* metadata, size_t region, int32_t* class_id);
int32_t tb_metadata_region_id(const tb_metadata* metadata, size_t region);
int32_t tb_metadata_region_parent_id(const tb_metadata* metadata, size_t region);
size_t tb_metadata_region_param_count(const tb_metadata* metadata, size_t region);
const char* tb_metadata_region_param(const tb_metadata* metadata, size_t region, size_t index);

// The part of the picture to show. The second gives false if there is none.
tb_status tb_metadata_set_crop(tb_metadata* metadata, double x, double y, double width,
                               double height);
bool tb_metadata_crop(const tb_metadata* metadata, double* x, double* y, double* width,
                      double* height);

#define TB_NO_DURATION UINT64_MAX

// The frame's time by another clock, such as "timestamp/x-ntp". The last gives that clock.
tb_status tb_metadata_add_timestamp(tb_metadata* metadata, const char* clock, uint64_t timestamp_ns,
                                    uint64_t duration_ns);
size_t tb_metadata_timestamp_count(const tb_metadata* metadata);
const char* tb_metadata_timestamp(const tb_metadata* metadata, size_t index, uint64_t* timestamp_ns,
                                  uint64_t* duration_ns);

// ---- Publishing a stream ------------------------------------------------------------------------

// A publisher that takes a stream over gets these options, whatever the last one had.
typedef struct tb_stream_options tb_stream_options;
tb_status tb_stream_options_create(tb_stream_options** out);
void tb_stream_options_free(tb_stream_options* options);

// How many of the newest frames subscribers can take. With the default, 0, that is 6 at most, and
// a frame of over 64 KiB stays only while it is the newest or a subscriber wants it.
tb_status tb_stream_options_set_depth(tb_stream_options* options, uint32_t depth);

// How many frames the publisher can write at once. The default is 2.
tb_status tb_stream_options_set_loans(tb_stream_options* options, uint32_t loans);

// How many slots the pool has. With the default, 0, the pool follows its subscribers, and has pages
// only for the slots in use. Any other count, up to 1,024, is fixed and committed:
// the subscribers' max_held may then add up to slots - depth - loans.
tb_status tb_stream_options_set_slots(tb_stream_options* options, uint32_t slots);

// Lets subscribers ask for TB_DELIVERY_LOSSLESS, and so stall publishing. The default is false.
tb_status tb_stream_options_set_allow_lossless(tb_stream_options* options, bool allow);

// How long to wait for an earlier publisher to go, before TB_ALREADY_EXISTS. The default is 2 s.
tb_status tb_stream_options_set_wait(tb_stream_options* options, int64_t wait_ns);

// As tb_allocate_options_add_memory.
tb_status tb_stream_options_add_memory(tb_stream_options* options, const char* memory);

// Adds a slot in memory that exists already, such as a camera's. `fds` is as for
// tb_client_import_tensorset. If any slot is added, those slots are the whole pool, and the options
// for slots and memory are ignored. The descriptors stay yours; keep them open until the stream has
// been created.
tb_status tb_stream_options_add_imported_slot(tb_stream_options* options, const int* fds,
                                              size_t count);

// Let another user or group use the stream. TB_ACCESS_READ lets them subscribe, and
// TB_ACCESS_READ_WRITE lets them publish too.
tb_status tb_stream_options_allow_user(tb_stream_options* options, uint32_t uid, tb_access access);
tb_status tb_stream_options_allow_group(tb_stream_options* options, uint32_t gid, tb_access access);

// The writing end of a stream. It stays attached until it, its loans, and all that was made from
// them have been freed.
typedef struct tb_publisher tb_publisher;

// Creates a stream whose frames have `layout`, or takes over one whose publisher has gone and
// continues its sequence. `layout` may be NULL for a stream that only forwards. It calls the
// daemon.
tb_status tb_client_create_stream(const tb_client* client, const char* name,
                                  const tb_layout* layout, const tb_stream_options* options,
                                  tb_publisher** out);
void tb_publisher_free(tb_publisher* publisher);

// A slot to write one frame in. It is not cleared, so it may still have an earlier frame's bytes.
typedef struct tb_loan tb_loan;

// Borrows a free slot. It waits, up to `timeout_ns`, in only two cases. If every loan is in use,
// the wait fails with TB_RESOURCE_EXHAUSTED. If every free slot is waiting for a device's fence, it
// fails with TB_DEADLINE_EXCEEDED.
tb_status tb_publisher_acquire(tb_publisher* publisher, int64_t timeout_ns, tb_loan** out);

// The same, for one frame with a layout of any size. No other loan is affected. If it does not fit
// the slots, this calls the daemon for a larger one, which later frames use again.
tb_status tb_publisher_acquire_with_layout(tb_publisher* publisher, const tb_layout* layout,
                                           int64_t timeout_ns, tb_loan** out);

// A descriptor for epoll and the like, which the publisher owns. It is readable until acquiring,
// publishing or waiting for subscribers runs out of time, and again once that call may succeed.
int tb_publisher_fd(tb_publisher* publisher);

// Gives the slot back, and publishes nothing.
void tb_loan_free(tb_loan* loan);

// The loan's tensors. The set is borrowed: do not free it.
const tb_tensorset* tb_loan_tensorset(const tb_loan* loan);

// One buffer's bytes, with no mapping to free. They are borrowed, until the loan is published,
// freed or given another layout. TB_FAILED_PRECONDITION for a device's memory, which must be
// mapped. `size` may be NULL.
tb_status tb_loan_bytes(const tb_loan* loan, size_t buffer, void** data, size_t* size);

// The index of the loan's slot in the pool, from 0. Imported slots are numbered in the order in
// which they were added.
uint32_t tb_loan_slot(const tb_loan* loan);

// Gives this frame alone another layout, say for its count of detections. The layout must fit the
// slot, and no tensor, mapping or export of the loan may exist.
tb_status tb_loan_set_layout(tb_loan* loan, const tb_layout* layout);

// Gives this frame a copy of `metadata`, in place of any that it had. It calls the daemon if that
// is much longer than any that its slot has had.
tb_status tb_loan_set_metadata(tb_loan* loan, const tb_metadata* metadata);

// One published frame, which is read-only. Its slot is not reused until the frame, and every
// tensor, mapping and export made from it, have been freed.
typedef struct tb_frame tb_frame;

// What is published with a frame, such as its timestamp. You can reuse one object for every frame:
// each value stays until it is changed.
typedef struct tb_publish_options tb_publish_options;
tb_status tb_publish_options_create(tb_publish_options** out);
void tb_publish_options_free(tb_publish_options* options);

// Puts every value back to its default.
tb_status tb_publish_options_reset(tb_publish_options* options);

// By convention tb_monotonic_ns() at capture; any number is carried. By default a frame inherits
// that of its source, or else gets the present time. Give any, such as 0, to save reading the
// clock.
tb_status tb_publish_options_set_timestamp(tb_publish_options* options, int64_t timestamp_ns);

// The frame that this one was made from. The default, 0 and 0, means none.
tb_status tb_publish_options_set_source(tb_publish_options* options, uint64_t stream_id,
                                        uint64_t sequence);

// Adds one of up to 64 such frames, and does not hold it. tb_publish_options_set_source forgets
// them.
tb_status tb_publish_options_add_source(tb_publish_options* options, const tb_frame* frame);

#define TB_MAX_USER_DATA 256

// Bytes of any kind, which are copied. Publishing refuses more than TB_MAX_USER_DATA.
tb_status tb_publish_options_set_user_data(tb_publish_options* options, const void* data,
                                           size_t size);

// A sync_file that signals when a device has written the frame; no map or export of the frame
// returns sooner. Where the memory cannot carry a fence, publishing waits for it. It stays yours;
// keep it open until the frame has been published. The default, -1, means none.
tb_status tb_publish_options_set_ready_fence(tb_publish_options* options, int sync_file);

// How long publishing waits for a lossless subscriber, and for that fence. The default is 1 s.
tb_status tb_publish_options_set_timeout(tb_publish_options* options, int64_t timeout_ns);

// Publishes `*loan`, frees it and sets it to NULL. The frame's number is written to `sequence`
// unless that is NULL. After an error the loan is still yours; after TB_DEADLINE_EXCEEDED,
// tb_last_error names the lossless subscriber that is behind. Tensors and mappings of the loan that
// still exist keep the slot on loan, and must not be written through any more.
tb_status tb_publisher_publish(tb_publisher* publisher, tb_loan** loan,
                               const tb_publish_options* options, uint64_t* sequence);

// Publishes a frame that was received, with no copy and no call to the daemon. `frame` is its set,
// a crop or a part of that, or the set of what tb_frame_from_tensor gives. It stays yours, and you
// may free it at once. Its readers need the right to read the stream that has its memory. Buffers
// of at most 64 KiB in shared memory are copied.
//
// It keeps its timestamp, sources and user data, unless `options` has others. One with no source
// becomes the source itself. `metadata` may be NULL; see tb_publish_options_set_keep_metadata.
//
// `tensors` is NULL, or a loan of this publisher that you have written. Its tensors come after the
// frame's, and replace any with their names. It is then freed, as by tb_publisher_publish.
tb_status tb_publisher_forward(tb_publisher* publisher, const tb_tensorset* frame,
                               tb_loan** tensors, const tb_metadata* metadata,
                               const tb_publish_options* options, uint64_t* sequence);

// The same for one frame that has up to 256 others as its parts, in at most 16 buffers. It keeps
// the timestamp, user data and metadata of the first.
tb_status tb_publisher_forward_parts(tb_publisher* publisher, const tb_tensorset* const* parts,
                                     size_t count, tb_loan** tensors, const tb_metadata* metadata,
                                     const tb_publish_options* options, uint64_t* sequence);

// Whether the metadata that is given to those two is added to the frame's own, which is the
// default, or replaces it.
tb_status tb_publish_options_set_keep_metadata(tb_publish_options* options, bool keep);

// Sets the layout of later loans. If it does not fit the slots, this calls the daemon for a new
// pool, or fails if the pool was imported. Subscribers follow, and the frames that they hold stay
// valid.
tb_status tb_publisher_set_layout(tb_publisher* publisher, const tb_layout* layout);

// Tells subscribers that no frame follows. Publishing fails afterwards.
tb_status tb_publisher_end(tb_publisher* publisher);

// Blocks until `count` subscribers are admitted, or gives TB_DEADLINE_EXCEEDED.
tb_status tb_publisher_wait_for_subscribers(tb_publisher* publisher, size_t count,
                                            int64_t timeout_ns);

size_t tb_publisher_subscriber_count(const tb_publisher* publisher);
uint64_t tb_publisher_stream_id(const tb_publisher* publisher);

// Whether the stream is orphaned: the daemon has gone and lost its state, and the stream has not
// been set up with a new daemon yet. Present subscribers still get frames, but no other can join.
bool tb_publisher_is_orphaned(const tb_publisher* publisher);

// ---- Subscribing to a stream --------------------------------------------------------------------

typedef int32_t tb_delivery;
enum {
  TB_DELIVERY_QUEUE = 1,    // Frames in order; those that leave the window first are dropped.
  TB_DELIVERY_LATEST = 2,   // The newest frame.
  TB_DELIVERY_LOSSLESS = 3  // Every frame: the publisher waits, and must allow that.
};

typedef struct tb_subscribe_options tb_subscribe_options;
tb_status tb_subscribe_options_create(tb_subscribe_options** out);
void tb_subscribe_options_free(tb_subscribe_options* options);

// The default is TB_DELIVERY_QUEUE.
tb_status tb_subscribe_options_set_delivery(tb_subscribe_options* options, tb_delivery delivery);

// How many frames the subscriber can hold at once; at most 256. With the default, 0, it gets
// room as it needs it, up to 256 frames and a quarter of its budget, and any number of small ones.
tb_status tb_subscribe_options_set_max_held(tb_subscribe_options* options, uint32_t max_held);

// How many frames can wait for the subscriber, or be taken again; at most 1,000. The default, 0,
// means the stream's depth.
tb_status tb_subscribe_options_set_backlog(tb_subscribe_options* options, uint32_t backlog);

// How long receiving polls, keeping a core busy, before it sleeps. The default is 0.
tb_status tb_subscribe_options_set_spin(tb_subscribe_options* options, int64_t spin_ns);

// How long to wait for the stream to exist, before TB_NOT_FOUND. The default is 10 s.
tb_status tb_subscribe_options_set_wait(tb_subscribe_options* options, int64_t wait_ns);

// Start with up to this many frames that were published before. The default is 0.
tb_status tb_subscribe_options_set_history(tb_subscribe_options* options, uint32_t history);

// The reading end of a stream. It stays attached until it, its frames, and all that was made from
// them have been freed. If threads share it, each frame goes to one of them.
typedef struct tb_subscriber tb_subscriber;

// Subscribes to a stream, and returns once the subscriber is admitted. Every frame published from
// then on is either delivered to it or counted as dropped. It calls the daemon.
tb_status tb_client_subscribe(const tb_client* client, const char* name,
                              const tb_subscribe_options* options, tb_subscriber** out);
void tb_subscriber_free(tb_subscriber* subscriber);

// Waits for the next frame; a timeout of 0 polls once. It waits for the daemon, up to 2 s longer,
// if a frame needs more room or new memory. Pending frames come first; with none, the error is
//   TB_DEADLINE_EXCEEDED   the publisher is there, and published nothing in time;
//   TB_UNAVAILABLE         the publisher has gone; another may take over;
//   TB_OUT_OF_RANGE        the publisher ended the stream;
//   TB_ABORTED             the stream is orphaned, and has been quiet for a second.
// The first call to meet one of the last three returns at once. Later calls wait for a frame until
// their timeout. TB_RESOURCE_EXHAUSTED means that a frame is ready, but the subscriber can hold
// no more. TB_DATA_LOSS means that the publisher wrote a malformed frame, which is
// dropped.
tb_status tb_subscriber_receive(tb_subscriber* subscriber, int64_t timeout_ns, tb_frame** out);

// Writes from 1 to `most` frames to the array `out`, and their number to `*count`. It waits up to
// `timeout_ns` for the first, with the errors above, and `wait_ns` more for the rest. It ends early
// if no more can be held, or at an error, which the next call then gives. Free each frame.
tb_status tb_subscriber_receive_batch(tb_subscriber* subscriber, size_t most, int64_t wait_ns,
                                      int64_t timeout_ns, tb_frame** out, size_t* count);

// Takes the frame with this sequence number if it is still in the window, which from now on has
// the last `backlog` frames; else TB_NOT_FOUND. It never waits for a frame, and does not change
// which is received next.
tb_status tb_subscriber_take(tb_subscriber* subscriber, uint64_t sequence, tb_frame** out);

// Like tb_subscriber_take, but TB_INVALID_ARGUMENT if `stream_id` is another stream's.
tb_status tb_subscriber_take_id(tb_subscriber* subscriber, uint64_t stream_id, uint64_t sequence,
                                tb_frame** out);

// Like tb_subscriber_take, for the frame whose timestamp is nearest, if it is within the tolerance.
tb_status tb_subscriber_take_nearest(tb_subscriber* subscriber, int64_t timestamp_ns,
                                     int64_t tolerance_ns, tb_frame** out);

// The sequence numbers and timestamps of the oldest and the newest frame that can be taken now, or
// zeros if there is none. Pass NULL for what you do not want.
tb_status tb_subscriber_window(const tb_subscriber* subscriber, uint64_t* oldest, uint64_t* newest,
                               int64_t* oldest_timestamp_ns, int64_t* newest_timestamp_ns);

// A descriptor for epoll and the like. The subscriber owns it, so neither read nor close it. It
// becomes readable when tb_subscriber_receive has a frame or a new error to report, and stays so
// until that function finds nothing new. As with a socket, it is at times readable with nothing to
// report, so receive with a zero timeout.
int tb_subscriber_fd(tb_subscriber* subscriber);

// Sleeps until one of up to 1,024 subscribers has a frame or a new error to receive, and writes its
// position in the array to `index`. If several are ready, successive calls take them in turn.
// TB_DEADLINE_EXCEEDED if none is ready in time.
tb_status tb_subscriber_wait_any(tb_subscriber* const* subscribers, size_t count,
                                 int64_t timeout_ns, size_t* index);

// A consistent snapshot of the subscriber's frame counts. They add up to the frames published since
// it was admitted, plus its history. Pass NULL for those that you do not want.
tb_status tb_subscriber_stats(const tb_subscriber* subscriber, uint64_t* delivered,
                              uint64_t* dropped, uint64_t* pending);

uint64_t tb_subscriber_stream_id(const tb_subscriber* subscriber);

// Whether the stream is orphaned; see tb_publisher_is_orphaned. The present publisher's frames
// still arrive. If another publisher creates the stream again, the subscriber moves to the new
// stream.
bool tb_subscriber_is_orphaned(const tb_subscriber* subscriber);

void tb_frame_free(tb_frame* frame);

// Frees `*frame` and sets it to NULL, for a device that reads the frame until `sync_file` signals.
// The slot is not reused sooner, even if this process dies, and counts against max_held until a
// later receive or take finds it signalled. Where the memory cannot carry a fence, this waits for
// it, up to `timeout_ns`. The descriptor stays yours, and after an error so does the frame.
tb_status tb_frame_release_after(tb_frame** frame, int sync_file, int64_t timeout_ns);

// The frame's tensors. The set is borrowed: do not free it. Sharing or binding it, or a tensor of
// it, takes its buffers out of the pool with no copy, unless the pool is imported or packed.
const tb_tensorset* tb_frame_tensorset(const tb_frame* frame);

// Together these name the frame across processes. Sequence numbers start at 1.
uint64_t tb_frame_stream_id(const tb_frame* frame);
uint64_t tb_frame_sequence(const tb_frame* frame);

const char* tb_frame_stream_name(const tb_frame* frame);

// As the publisher gave them in its tb_publish_options.
int64_t tb_frame_timestamp(const tb_frame* frame);
uint64_t tb_frame_source_stream_id(const tb_frame* frame);
uint64_t tb_frame_source_sequence(const tb_frame* frame);
const void* tb_frame_user_data(const tb_frame* frame);  // It may not be aligned.
size_t tb_frame_user_data_size(const tb_frame* frame);

// All its sources, of which the two calls above give the first. The second gives false for an index
// that is too high.
size_t tb_frame_source_count(const tb_frame* frame);
bool tb_frame_source(const tb_frame* frame, size_t index, uint64_t* stream_id, uint64_t* sequence);

// A copy of its metadata, which is empty if it has none. In a crop's, the regions are moved to
// where they are in the crop.
tb_status tb_frame_metadata(const tb_frame* frame, tb_metadata** out);

// What the calls above give stays with a frame's views and clones, and goes with its tickets and
// names. These give any of those as a frame again, with no copy. TB_FAILED_PRECONDITION for what
// never was a frame.
tb_status tb_frame_from_tensorset(const tb_tensorset* set, tb_frame** out);
tb_status tb_frame_from_tensor(const tb_tensor* tensor, tb_frame** out);

// Like tb_loan_bytes, but read-only. The bytes last as long as the frame.
tb_status tb_frame_bytes(const tb_frame* frame, size_t buffer, const void** data, size_t* size);

// ---- Many streams -------------------------------------------------------------------------------

// A subscriber to every stream whose name starts with a prefix, including those that are created
// later. It follows up to 1,024 streams.
typedef struct tb_prefix_subscriber tb_prefix_subscriber;

// The options' history applies to the streams that exist now. A stream that is created later is
// read from the oldest frame in its window. It calls the daemon.
tb_status tb_client_subscribe_all(const tb_client* client, const char* prefix,
                                  const tb_subscribe_options* options, tb_prefix_subscriber** out);
void tb_prefix_subscriber_free(tb_prefix_subscriber* subscriber);

// Waits for the next frame of any stream; busy ones take turns. TB_DEADLINE_EXCEEDED if there is
// none. Any other error is about one stream, which it names, and the others carry on.
tb_status tb_prefix_subscriber_receive(tb_prefix_subscriber* subscriber, int64_t timeout_ns,
                                       tb_frame** out);

// As tb_subscriber_receive_batch. With `newest_of_each`, the batch has one frame of each stream at
// most, skips earlier ones, and is full when it has every stream.
tb_status tb_prefix_subscriber_receive_batch(tb_prefix_subscriber* subscriber, size_t most,
                                             int64_t wait_ns, int64_t timeout_ns,
                                             bool newest_of_each, tb_frame** out, size_t* count);

typedef int32_t tb_event_kind;
enum {
  TB_EVENT_FRAME = 1,
  TB_EVENT_ARRIVED = 2,  // The stream has a publisher. This comes before its frames.
  TB_EVENT_DEPARTED = 3  // That publisher has ended or gone. This comes after its frames.
};
typedef struct tb_event tb_event;

// Like tb_prefix_subscriber_receive, but also reports each stream's arrival and departure.
tb_status tb_prefix_subscriber_receive_event(tb_prefix_subscriber* subscriber, int64_t timeout_ns,
                                             tb_event** out);
void tb_event_free(tb_event* event);
tb_event_kind tb_event_get_kind(const tb_event* event);
const char* tb_event_stream_name(const tb_event* event);

// The frame of a TB_EVENT_FRAME. It may be freed before or after the event.
tb_status tb_event_frame(const tb_event* event, tb_frame** out);

// Like tb_subscriber_fd.
int tb_prefix_subscriber_fd(tb_prefix_subscriber* subscriber);
// Like tb_subscriber_stats, summed over every stream so far.
tb_status tb_prefix_subscriber_stats(const tb_prefix_subscriber* subscriber, uint64_t* delivered,
                                     uint64_t* dropped, uint64_t* pending);

// Matches the frames of 2 to 64 subscribers by their timestamps, which may jump back if all do. It
// keeps the subscribers alive, and holds at most one frame of each.
typedef struct tb_time_join tb_time_join;
tb_status tb_time_join_create(tb_subscriber* const* subscribers, size_t count, int64_t tolerance_ns,
                              tb_time_join** out);
void tb_time_join_free(tb_time_join* join);

// Waits for one frame of each subscriber, with timestamps at most the tolerance apart, and writes
// them to `frames` in the subscribers' order. `count` must be the number of subscribers. An error
// comes from the subscriber that the join was waiting for.
tb_status tb_time_join_receive(tb_time_join* join, int64_t timeout_ns, tb_frame** frames,
                               size_t count);

// How many frames the join has received and discarded for want of a match.
uint64_t tb_time_join_unmatched(const tb_time_join* join);

// ---- Serving requests ---------------------------------------------------------------------------

typedef struct tb_serve_options tb_serve_options;
tb_status tb_serve_options_create(tb_serve_options** out);
void tb_serve_options_free(tb_serve_options* options);

// If every worker gives a limit here, up to 65,536, a caller can have only their sum of calls and
// loans at once. The default is 0, which means no limit.
tb_status tb_serve_options_set_max_outstanding(tb_serve_options* options, uint32_t count);

// As tb_subscribe_options_set_spin.
tb_status tb_serve_options_set_spin(tb_serve_options* options, int64_t spin_ns);
// As tb_allocate_options_add_memory, for the memory of replies.
tb_status tb_serve_options_add_memory(tb_serve_options* options, const char* memory);

// Let another user or group use the service. TB_ACCESS_READ lets them call it, and
// TB_ACCESS_READ_WRITE lets them serve it too.
tb_status tb_serve_options_allow_user(tb_serve_options* options, uint32_t uid, tb_access access);
tb_status tb_serve_options_allow_group(tb_serve_options* options, uint32_t gid, tb_access access);

// One of the workers of a service.
typedef struct tb_server tb_server;

// Becomes a worker of the service `name`. It calls the daemon.
tb_status tb_client_serve(const tb_client* client, const char* name,
                          const tb_serve_options* options, tb_server** out);
void tb_server_free(tb_server* server);

// Like tb_subscriber_fd.
int tb_server_fd(tb_server* server);

// One request, which is answered once.
typedef struct tb_request tb_request;

// Waits for a request that is still wanted, or gives TB_DEADLINE_EXCEEDED.
tb_status tb_server_receive(tb_server* server, int64_t timeout_ns, tb_request** out);

// Writes from 1 to `most` requests to the array `out`, and their number to `*count`. It waits up to
// `timeout_ns` for the first, and `wait_ns` more for the rest. Free each request.
tb_status tb_server_receive_batch(tb_server* server, size_t most, int64_t wait_ns,
                                  int64_t timeout_ns, tb_request** out, size_t* count);

// If the request has not been answered, its caller gets TB_CANCELLED.
void tb_request_free(tb_request* request);

// What the caller sent, with its user data. It may be freed before or after the request.
tb_status tb_request_frame(const tb_request* request, tb_frame** out);

// The tb_monotonic_ns() at which the caller stops waiting.
int64_t tb_request_deadline(const tb_request* request);

// False once the call has been cancelled, is late, or has lost its caller.
bool tb_request_is_wanted(const tb_request* request);

// Memory to write the reply in. It calls the daemon if none of about that size is free.
tb_status tb_request_acquire(tb_request* request, const tb_layout* layout, tb_loan** out);

// Sends `*loan`, frees it and sets it to NULL. After an error the loan is still yours.
tb_status tb_request_reply(tb_request* request, tb_loan** loan, const void* user_data, size_t size);

// The caller gets `error`, with the first TB_MAX_USER_DATA bytes of `message`.
tb_status tb_request_fail(tb_request* request, tb_status error, const char* message);

// ---- Calling a service --------------------------------------------------------------------------

typedef struct tb_caller_options tb_caller_options;
tb_status tb_caller_options_create(tb_caller_options** out);
void tb_caller_options_free(tb_caller_options* options);

// As tb_subscribe_options_set_spin.
tb_status tb_caller_options_set_spin(tb_caller_options* options, int64_t spin_ns);
// As tb_allocate_options_add_memory, for the memory of requests.
tb_status tb_caller_options_add_memory(tb_caller_options* options, const char* memory);

// Sends requests to the workers of one service. Nobody else can read them or their replies.
typedef struct tb_caller tb_caller;

// Calls the daemon, and does not wait for a worker.
tb_status tb_client_create_caller(const tb_client* client, const char* name,
                                  const tb_caller_options* options, tb_caller** out);
void tb_caller_free(tb_caller* caller);

// Collects the replies that have arrived, and returns how many workers take requests.
size_t tb_caller_worker_count(tb_caller* caller);

// A descriptor for epoll and the like. When it is readable, call tb_caller_take_ready, and then
// tb_caller_try_acquire if you want a loan. A program that uses neither, nor
// tb_pending_reply_watch, can call tb_caller_worker_count instead, and then look at each pending
// reply.
int tb_caller_fd(tb_caller* caller);

// Writes the tags of up to `most` calls that have ended to the array `tags`, and their number to
// `*count`; see tb_pending_reply_watch. It never waits.
tb_status tb_caller_take_ready(tb_caller* caller, size_t most, uint64_t* tags, size_t* count);

// Like tb_caller_acquire, but where that would wait, this gives TB_OK and NULL. The descriptor is
// then readable when it is worth trying again.
tb_status tb_caller_try_acquire(tb_caller* caller, const tb_layout* layout, tb_loan** out);

// Memory to write a request in. It waits up to `timeout_ns`: for the service to have a worker, else
// TB_UNAVAILABLE; for earlier calls to end if this caller is at a limit, else
// TB_RESOURCE_EXHAUSTED; and for the daemon if no memory of about that size is free.
tb_status tb_caller_acquire(tb_caller* caller, const tb_layout* layout, int64_t timeout_ns,
                            tb_loan** out);

// The options of one call. You can reuse one object: each value stays until it is changed.
typedef struct tb_call_options tb_call_options;
tb_status tb_call_options_create(tb_call_options** out);
void tb_call_options_free(tb_call_options* options);

// How long after it is sent the call fails with TB_DEADLINE_EXCEEDED. The default is 10 s.
tb_status tb_call_options_set_timeout(tb_call_options* options, int64_t timeout_ns);

// How many times to send the request again if a worker dies that has begun it, and so may have done
// the work. After that the call fails with TB_UNAVAILABLE. The default is 0.
tb_status tb_call_options_set_retries(tb_call_options* options, uint32_t retries);

// As tb_publish_options_set_user_data.
tb_status tb_call_options_set_user_data(tb_call_options* options, const void* data, size_t size);

// A request that has been sent. Freeing it discards the reply, and does not cancel the call.
typedef struct tb_pending_reply tb_pending_reply;

// Sends `*loan`, frees it and sets it to NULL. It never waits. After an error the loan is still
// yours.
tb_status tb_caller_send(tb_caller* caller, tb_loan** loan, const tb_call_options* options,
                         tb_pending_reply** out);

// Each sends a stream's frame, or a view or crop of one, or several as parts, with no copy; see
// tb_publisher_forward. They never wait. Workers need the right to read that stream.
tb_status tb_caller_forward(tb_caller* caller, const tb_tensorset* frame,
                            const tb_call_options* options, tb_pending_reply** out);
tb_status tb_caller_forward_parts(tb_caller* caller, const tb_tensorset* const* parts, size_t count,
                                  const tb_call_options* options, tb_pending_reply** out);

void tb_pending_reply_free(tb_pending_reply* reply);

// Ends the call with TB_CANCELLED, unless it has ended. No later receive gives it to a worker.
tb_status tb_pending_reply_cancel(tb_pending_reply* reply);

// When the call has ended, tb_caller_take_ready gives `tag`, once.
tb_status tb_pending_reply_watch(tb_pending_reply* reply, uint64_t tag);

// Waits until tb_pending_reply_get would return at once, or gives TB_DEADLINE_EXCEEDED.
tb_status tb_pending_reply_wait(tb_pending_reply* reply, int64_t timeout_ns);

// Whether tb_pending_reply_get would return at once. This collects no replies itself: it knows only
// those that earlier calls on the same caller have collected.
bool tb_pending_reply_is_ready(const tb_pending_reply* reply);

// Waits for the reply, until the call's deadline, and gives it once.
tb_status tb_pending_reply_get(tb_pending_reply* reply, tb_frame** out);

// NOLINTEND(modernize-use-using)

// ---- CUDA ---------------------------------------------------------------------------------------

// A cudaStream_t or a CUstream points to one. NULL is the legacy default stream.
struct CUstream_st;

// The address at which a CUDA kernel finds a tensor in "cuda" or "shm" memory. Shared memory is
// registered with CUDA first, once for each buffer or slot. `device` may be NULL.
tb_status tb_tensor_cuda_pointer(const tb_tensor* tensor, tb_map_mode mode, void** data,
                                 int* device);

// Like tb_publisher_publish, but publishes only when the work that is on `stream` now has finished.
// It does not block. If that work or the publishing fails, the next call of this function or of
// tb_publisher_await_published gives the error.
tb_status tb_publisher_publish_after(tb_publisher* publisher, tb_loan** loan,
                                     struct CUstream_st* stream, const tb_publish_options* options);

// Waits until the frames given to tb_publisher_publish_after have been published. Call it before
// tb_publisher_end.
tb_status tb_publisher_await_published(tb_publisher* publisher, int64_t timeout_ns);

// Holds a set, such as a frame's, until the work that is on `stream` now has finished. So you can
// free your own handles at once. It does not block.
tb_status tb_tensorset_release_after_cuda(const tb_tensorset* set, struct CUstream_st* stream);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // TENSORBROKER_C_H_
