// Whether strided elements share bytes. Tensors here have passed CompleteTensor and are not tiled.

#ifndef TENSORBROKER_SHM_LAYOUT_OVERLAP_H_
#define TENSORBROKER_SHM_LAYOUT_OVERLAP_H_

#include "shm/layout/arithmetic.h"
#include "tensorbroker/tensor_spec.h"

namespace tensorbroker::internal {

// Whether each axis steps over all that the axes with smaller strides span, as a row steps over its
// pixels. Broadcast axes, whose stride is 0, do not count.
bool AxesNest(DType dtype, DimSpan shape, DimSpan strides);

// Whether a byte is in an element of each. Interleaved tensors share none. Its time is bounded, so
// it also says yes for strides that are contrived to need a long search.
bool ElementsOverlap(const TensorSpec& a, const TensorSpec& b);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_LAYOUT_OVERLAP_H_
