// Between the C API's numbers, which never change, and the C++ library's enums, which may.

#ifndef TENSORBROKER_CLIENT_C_ENUMS_H_
#define TENSORBROKER_CLIENT_C_ENUMS_H_

#include <optional>

#include "client/c/call.h"
#include "tensorbroker/c.h"
#include "tensorbroker/client.h"

namespace tensorbroker::c {

// Each gives nothing for a number that is not valid as an argument.
std::optional<DType> ToDType(tb_dtype dtype);
std::optional<PixelFormat> ToPixelFormat(tb_pixel_format format);
std::optional<MapMode> ToMapMode(tb_map_mode mode);
std::optional<Access> ToAccess(tb_access access);
std::optional<Delivery> ToDelivery(tb_delivery delivery);

// Each gives 0 for a value that the C API has no number for.
tb_dtype FromDType(DType dtype);
tb_pixel_format FromPixelFormat(PixelFormat format);
tb_access FromAccess(Access access);
tb_fd_type FromFdType(FdType type);

}  // namespace tensorbroker::c

#define TB_REQUIRE_DTYPE(dtype) \
  TB_REQUIRE_THAT(::tensorbroker::c::ToDType(dtype), dtype, "a TB_DTYPE_ other than UNKNOWN")

#define TB_REQUIRE_MAP_MODE(mode) \
  TB_REQUIRE_THAT(::tensorbroker::c::ToMapMode(mode), mode, "TB_MAP_READ, _WRITE or _READ_WRITE")

#define TB_REQUIRE_ACCESS(access) \
  TB_REQUIRE_THAT(::tensorbroker::c::ToAccess(access), access, "TB_ACCESS_READ or _READ_WRITE")

#endif  // TENSORBROKER_CLIENT_C_ENUMS_H_
