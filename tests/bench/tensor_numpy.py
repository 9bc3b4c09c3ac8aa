"""NumPy's best time, in nanoseconds, to dequantise int8 values as tensor_speed.cc does."""

import sys
import timeit

import numpy


def main(count: int, runs: int) -> None:
    stored = numpy.arange(count).astype(numpy.int8)
    real = numpy.ones(count, numpy.float32)
    scale, zero_point = numpy.float32(0.03), numpy.float32(-118)

    def cast_on_the_way() -> None:
        numpy.subtract(stored, zero_point, out=real, dtype=numpy.float32)
        numpy.multiply(real, scale, out=real)

    def cast_first() -> None:
        numpy.copyto(real, stored)
        numpy.subtract(real, zero_point, out=real)
        numpy.multiply(real, scale, out=real)

    ways = (cast_on_the_way, cast_first)
    print(1e9 * min(min(timeit.repeat(way, number=1, repeat=runs)) for way in ways))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
