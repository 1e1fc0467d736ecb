"""A C++ kernel for float32 convolutions and their gradients, with a third of the multiplications.

Lavin and Gray, 2016, https://arxiv.org/abs/1509.09308. A tile of the image and the filter are both turned
into the values of polynomials at a few points. There the convolution is one matrix product for each point,
and the outputs are interpolated from those. The gradients take the same steps, transposed.

With a stride, each square of stride x stride pixels counts as one pixel with more channels. So DQN's 8 x 8
filter with a stride of 4 is a 2 x 2 one.
"""

import numpy as np

# With infinity. They round less than the usual 0, 1, -1, 2, -2.
POINTS = (0, 0.75, -0.75, 1.5, -1.5)

KERNEL = """
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>
#define UNROLLED _Pragma("GCC unroll 8")
#define INLINE inline __attribute__((always_inline))
#define APART __attribute__((noinline, flatten))
#define LANES %d
constexpr int PARTS = 16 / LANES;  // A row of a panel is so many vectors.
using Vector = float __attribute__((vector_size(4 * LANES)));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));  // clang aligns a `using`.
using Places = int __attribute__((vector_size(4 * LANES)));
// The sides of a tile, of the filter and of a tile's outputs, and the matrices that take each to the points.
constexpr int TILE = %d, FILTER = %d, OUTPUTS = TILE - FILTER + 1, PAIRS = TILE * TILE;
constexpr float OF_TILE[TILE][TILE] = %s, OF_FILTER[TILE][FILTER] = %s, OF_OUTPUTS[TILE][OUTPUTS] = %s;
constexpr long BLOCK = 16;  // So many tiles go through all steps together, in the cache.

#if LANES == 16
using Mask = __mmask16;
INLINE Mask mask_of(Places flags) { return _mm512_movepi32_mask(__m512i(flags)); }
INLINE Vector load(const float* at, Mask mask) { return _mm512_maskz_loadu_ps(mask, at); }
INLINE void store(float* at, Mask mask, Vector value) { _mm512_mask_storeu_ps(at, mask, value); }
#else
using Mask = __m256i;
INLINE Mask mask_of(Places flags) { return Mask(flags); }
INLINE Vector load(const float* at, Mask mask) { return _mm256_maskload_ps(at, mask); }
INLINE void store(float* at, Mask mask, Vector value) {
    const int lanes = _mm256_movemask_ps(Vector(mask));  // A masked store is slow on AMD's CPUs.
    if (__builtin_expect(lanes == 255, 1)) _mm256_storeu_ps(at, value);
    else if (lanes) _mm256_maskstore_ps(at, mask, value);
}
#endif

static long round_up(long size, long unit) { return (size + unit - 1) / unit * unit; }

// With their channels last. A run is the numbers of `stride` pixels in a row.
struct Images {
    float* data;
    long count, height, width, channels, stride, padding;
    long run() const { return stride * channels; }
    long size() const { return height * width * channels; }
};
struct Corner { long image, y, x; };

// A vector of each run in a square. What is outside the images reads as zero, and is not written.
template <int Side>
struct Window {
    float* first;
    long across, down, y, stride, height;
    Mask masks[Side];
    INLINE Window(const Images& of, Corner at, long row, long offset)
        : across(of.run()), down(across * of.width), y(at.y * of.stride + row - of.padding),
          stride(of.stride), height(at.image < of.count ? of.height : 0) {
        const int x = at.x * across + offset - of.padding * of.channels, line = of.width * of.channels;
        first = of.data + at.image * of.size() + y * line + x;
        Places lanes;
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
        Places in_run = lanes < int(across - offset), places = lanes + x;
        UNROLLED for (int j = 0; j < Side; j++, places += int(across))
            masks[j] = mask_of((places >= 0) & (places < line) & in_run);
    }
    INLINE bool has_row(int i) const { return size_t(y + i * stride) < size_t(height); }
    INLINE float* at(int i, int j) const {
        __builtin_prefetch(first + (i + OUTPUTS) * down + j * across, 0, 2);  // For the next row of tiles.
        return first + i * down + j * across;
    }
    INLINE Vector read(int i, int j) const { return has_row(i) ? load(at(i, j), masks[j]) : Vector{}; }
    INLINE void write(int i, int j, Vector value) const { store(at(i, j), masks[j], value); }
};

// One matrix for each pair of points, in panels of 16 columns.
struct Matrices {
    long rows, step;  // It is an odd number of cache lines, or the matrices would evict each other.
    float* data;
    Matrices(long rows, long columns)
        : rows(rows), step(rows * round_up(columns, 16) + 16),
          data((float*)aligned_alloc(64, PAIRS * step * sizeof(float))) {}
    ~Matrices() { free(data); }
    INLINE float* at(size_t row, size_t column, long pair = 0) const {
        return data + pair * step + (column / 16 * rows + row) * 16 + column %% 16;
    }
};

// Row i of the matrix, or with Back of its transpose, times the values.
template <auto& Matrix, bool Back, int Count>
INLINE Vector combine(int i, const Vector (&values)[Count]) {
    Vector sum = -Vector{};  // The compiler can leave out an addition to -0, but not one to 0.
    UNROLLED for (int k = Count - 1; k >= 0; k--)
        if (const float factor = Back ? Matrix[k][i] : Matrix[i][k]; factor != 0) sum += factor * values[k];
    return sum;
}

// Takes a window to a vector of each matrix, one axis at a time. Returns the window's sum.
template <auto& Matrix, int Side>
INLINE Vector to_points(const Window<Side>& window, const Matrices& points, long row, long column) {
    Vector values[Side], half[TILE][Side], total = {};
    for (int i = 0; i < Side; i++) {
        UNROLLED for (int j = 0; j < Side; j++) total += values[j] = window.read(i, j);
        UNROLLED for (int j = 0; j < TILE; j++) half[j][i] = combine<Matrix, false>(j, values);
    }
    float* place = points.at(row, column);
    for (long j = 0, step = points.step; j < TILE; j++) {
        UNROLLED for (int i = 0; i < Side; i++) values[i] = half[j][i];
        UNROLLED for (int i = 0; i < TILE; i++, place += step)
            *(Vector*)place = combine<Matrix, false>(i, values);
    }
    return total;
}

// The transpose of that. It adds either what the window holds, or a bias.
template <auto& Matrix, bool Adds = false, int Side>
INLINE void from_points(const Window<Side>& window, const Matrices& points, long row, long column,
                        Vector bias = -Vector{}) {
    Vector values[TILE], half[Side][TILE];
    const float* place = points.at(row, column);
    for (long j = 0, step = points.step; j < TILE; j++) {
        UNROLLED for (int i = 0; i < TILE; i++, place += step) values[i] = *(Vector*)place;
        UNROLLED for (int i = 0; i < Side; i++) half[i][j] = combine<Matrix, true>(i, values);
    }
    for (int i = 0; i < Side; i++) {
        if (!window.has_row(i)) continue;
        UNROLLED for (int j = 0; j < TILE; j++) values[j] = half[i][j];
        UNROLLED for (int j = 0; j < Side; j++)
            window.write(i, j, combine<Matrix, true>(j, values) + (Adds ? window.read(i, j) : bias));
    }
}

// out = left @ right for one pair of points, or with Turns left.T @ right. `adds` keeps what out holds.
template <bool Turns>
APART void multiply(const Matrices& left, const Matrices& right, const Matrices& out, long pair, long rows,
                    long columns, long terms, bool adds = false) {
    for (long column = 0; column < columns; column += 16) {
        const Vector* panel = (Vector*)right.at(0, column, pair);
        Vector* place = (Vector*)out.at(0, column, pair);
        for (long row = 0; row < rows; row += 8 / PARTS, place += 8) {
            Vector sums[8] = {};
            const float* numbers = Turns ? left.at(0, row, pair) : left.at(row, 0, pair);
            for (long term = 0; term < terms; term += 8) {
                UNROLLED for (int t = 0; t < 8; t++) {
                    Vector factors[PARTS];
                    UNROLLED for (int i = 0; i < PARTS; i++) {
                        factors[i] = panel[PARTS * (term + t) + i];
                        asm("" : "+x"(factors[i]));  // Or each row would load it again.
                    }
                    UNROLLED for (int i = 0; i < 8; i++) {
                        const int line = i / PARTS;
                        sums[i] += numbers[Turns ? t * 16 + line : line * 16 + t] * factors[i %% PARTS];
                    }
                }
                numbers += Turns ? 8 * 16 : term & 8 ? BLOCK * 16 - 8 : 8;
            }
            UNROLLED for (int i = 0; i < 8; i++) place[i] = adds ? place[i] + sums[i] : sums[i];
        }
    }
}

// Calls f(window, column) for each vector of channels at a corner. Each run takes `padded` columns.
template <int Side, typename F>
APART void each_window(const Images images, Corner at, long padded, F f) {
    for (long row = 0; row < images.stride; row++)
        for (long offset = 0; offset < padded; offset += LANES)
            f(Window<Side>(images, at, row, offset), row * padded + offset);
}

// Calls f(corners, count) for each block of one thread's images. Empty tiles fill the last block.
template <typename F>
void each_block(const Images& out, long share, long shares, F f) {
    Corner corners[BLOCK];
    long count = 0;
    for (long image = out.count * share / shares; image < out.count * (share + 1) / shares; image++)
        for (long y = 0; y < out.height; y += OUTPUTS)
            for (long x = 0; x < out.width; x += OUTPUTS) {
                corners[count++] = {image, y, x};
                if (count == BLOCK) f(corners, BLOCK), count = 0;
            }
    while (count %% 8) corners[count++] = {out.count};
    if (count) f(corners, count);
}

static void read_tile(const Images& in, Corner at, long padded, const Matrices& tiles, long t) {
    each_window<TILE>(in, at, padded, [&](auto tile, long c) { to_points<OF_TILE>(tile, tiles, t, c); });
}

// The filter is one image, whose channels are [inputs, outputs].
extern "C" void forward(Images& in, Images& filter, Images& bias, Images& out, int stride, int padding,
                        int shares) {
    in.stride = filter.stride = stride, in.padding = padding;
    const long padded = round_up(in.run(), LANES), depth = in.stride * padded, width = out.channels;
    Matrices weights(depth, width);
    #pragma omp parallel for num_threads(shares)
    for (long c = 0; c < depth; c++)
        for (long k = 0, offset = c %% padded * width; k < width; k += LANES)
            to_points<OF_FILTER>(Window<FILTER>(filter, {}, c / padded, offset + k), weights, c, k);
    #pragma omp parallel for num_threads(shares)
    for (long share = 0; share < shares; share++) {
        Matrices tiles(BLOCK, depth), sums(BLOCK, width);
        each_block(out, share, shares, [&](const Corner* corners, long count) {
            for (long t = 0; t < count; t++) read_tile(in, corners[t], padded, tiles, t);
            for (long pair = 0; pair < PAIRS; pair++)
                multiply<false>(tiles, weights, sums, pair, count, width, depth);
            for (long t = 0; t < count; t++)
                each_window<OUTPUTS>(out, corners[t], width, [&](auto window, long k) {
                    from_points<OF_OUTPUTS>(window, sums, t, k, *(Unaligned*)(bias.data + k));
                });
        });
    }
}

// Each output has one of `filters`. Each thread writes its own gradients to `filter` and `bias`.
extern "C" void backward(Images& in, Images& filters, Images& out_grad, Images& in_grad, Images& filter,
                         Images& bias, int stride, int padding, int shares) {
    in.stride = in_grad.stride = filters.stride = filter.stride = stride;
    in.padding = in_grad.padding = padding;
    const long padded = round_up(in.run(), in_grad.count ? 16 : LANES), depth = in.stride * padded;
    const long width = out_grad.channels;
    Matrices weights(width, depth);
    #pragma omp parallel for num_threads(shares)
    for (long k = 0; k < (in_grad.count ? width : 0); k++)
        each_window<FILTER>(filters, {k}, padded, [&](auto window, long c) {
            to_points<OF_FILTER>(window, weights, k, c);
        });
    #pragma omp parallel for num_threads(shares)
    for (long share = 0; share < shares; share++) {
        Matrices tiles(BLOCK, depth), grads(BLOCK, width), sums(depth, width);
        float* bias_sums = (float*)memset(bias.data + share * width, 0, width * sizeof(float));
        long blocks = 0;
        each_block(out_grad, share, shares, [&](const Corner* corners, long count) {
            for (long t = 0; t < count; t++) {
                read_tile(in, corners[t], padded, tiles, t);
                each_window<OUTPUTS>(out_grad, corners[t], width, [&](auto window, long k) {
                    *(Unaligned*)(bias_sums + k) += to_points<OF_OUTPUTS>(window, grads, t, k);
                });
            }
            for (long pair = 0; pair < PAIRS; pair++) {
                multiply<true>(tiles, grads, sums, pair, depth, width, count, blocks > 0);
                if (in_grad.count) multiply<false>(grads, weights, tiles, pair, count, depth, width);
            }
            blocks++;
            for (long t = 0; t < count && corners[t].image < in_grad.count; t++) {
                const Corner at = corners[t];
                if (!at.y && !at.x) memset(in_grad.data + at.image * in.size(), 0, in.size() * sizeof(float));
                each_window<TILE>(in_grad, at, padded, [&](auto window, long c) {
                    from_points<OF_TILE, true>(window, tiles, t, c);
                });
            }
        });
        for (long c = 0; c < depth; c++)
            for (long k = 0, offset = c %% padded * width; k < width; k += LANES)
                from_points<OF_FILTER>(Window<FILTER>(filter, {share}, c / padded, offset + k), sums, c, k);
    }
}
"""


def source(tile: int, filter_side: int, lanes: int) -> str:
    points = POINTS[: tile - 1]

    def values_of(terms: int) -> np.ndarray:
        """At infinity, a polynomial's value is its last coefficient."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Row i is the polynomial that is zero at each point but the i-th. The filter takes its value there.
    of_tile = np.zeros((tile, tile))
    for index in range(tile):
        coefficients = np.poly(points[:index] + points[index + 1 :])[::-1]
        of_tile[index, : len(coefficients)] = coefficients
    of_filter = values_of(filter_side) / (of_tile * values_of(tile)).sum(1, keepdims=True)
    matrices = (of_tile, of_filter, values_of(tile - filter_side + 1))
    texts = [str(matrix.tolist()).replace("[", "{").replace("]", "}") for matrix in matrices]
    return KERNEL % (lanes, tile, filter_side, *texts)
