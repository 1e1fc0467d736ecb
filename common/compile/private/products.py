"""C++ kernels for float32 matrix products, with their sizes fixed when they are compiled.

At small sizes BLAS spends much of its time on its call and on packing. These keep a tile of the result in
registers, and read the operands where they lie. On AMD's CPUs, products over a long batch gain too, in
blocks that fit in the cache.
"""

import torch
from torch import Tensor

# Past these, BLAS's blocking for the cache pays.
MOST_TERMS = 1024
LARGEST_PRODUCT = 2**21  # multiplications for each matrix
# A smaller result does not repay the copying of blocks.
LEAST_BLOCKED_SIDE = 48
# With so few rows, the time goes on reading the right operand.
FEW_ROWS = 4

TEMPLATES = """
namespace products {
using Vector = at::vec::Vectorized<float>;
constexpr int LANES = Vector::size();
// A tile's sums, one row of the right operand and one number of the left fill the registers.
constexpr int TILE_ROWS = 6;
constexpr int TILE_COLUMNS = LANES == 16 ? 64 : 16;

// Calls f(start, size) for each piece of a length. The size is known when it is compiled.
template <int Length, int Piece, typename F>
inline void in_pieces(F f) {
    constexpr int whole = Length - Length % Piece;
    if constexpr (whole > 0) {
        for (int at = 0; at < whole; at += Piece) f(at, std::integral_constant<int, Piece>());
    }
    if constexpr (whole < Length) f(whole, std::integral_constant<int, Length - whole>());
}

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long OutRow>
inline void tile(const float* left, const float* right, float* out, bool adds = false) {
    constexpr int vectors = (Columns + LANES - 1) / LANES;
    Vector sums[Rows][vectors];
    c10::ForcedUnroll<Rows * vectors>{}([&](auto i) { sums[i / vectors][i % vectors] = Vector(0.f); });
    for (int term = 0; term < Terms; term++) {
        Vector factors[vectors];
        c10::ForcedUnroll<vectors>{}([&](auto v) {
            const int count = std::min<int>(LANES, Columns - v * LANES);
            factors[v] = Vector::loadu(right + term * RightTerm + v * LANES, count);
        });
        c10::ForcedUnroll<Rows * vectors>{}([&](auto i) {
            const Vector factor(left[i / vectors * LeftRow + term * LeftTerm]);
            Vector& sum = sums[i / vectors][i % vectors];
            sum = at::vec::fmadd(factor, factors[i % vectors], sum);
        });
    }
    c10::ForcedUnroll<Rows * vectors>{}([&](auto i) {
        const int column = i % vectors * LANES;
        const int count = std::min(LANES, Columns - column);
        float* place = out + i / vectors * OutRow + column;
        const Vector sum = sums[i / vectors][i % vectors];
        (adds ? sum + Vector::loadu(place, count) : sum).store(place, count);
    });
}

// All rows of at most TILE_COLUMNS columns.
template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow>
__attribute__((noinline)) void panel(const float* left, const float* right, float* out) {
    if constexpr (RightColumn != 1) {
        alignas(64) float turned[Terms * TILE_COLUMNS];
        at::vec::transpose_mxn<float>(right, RightColumn, turned, TILE_COLUMNS, Columns, Terms);
        panel<Rows, Columns, Terms, LeftRow, LeftTerm, TILE_COLUMNS, 1, OutRow>(left, turned, out);
    } else {
        in_pieces<Rows, TILE_ROWS>([&](int row, auto rows) {
            tile<decltype(rows)::value, Columns, Terms, LeftRow, LeftTerm, RightTerm, OutRow>(
                left + row * LeftRow, right, out + row * OutRow);
        });
    }
}

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow>
void multiply(const float* left, const float* right, float* out) {
    in_pieces<Columns, TILE_COLUMNS>([&](int column, auto width) {
        panel<Rows, decltype(width)::value, Terms, LeftRow, LeftTerm, RightTerm, RightColumn, OutRow>(
            left, right + column * RightColumn, out + column);
    });
}

// Reads the right operand once, along memory, with eight sums under way.
template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow>
void multiply_few_rows(const float* left, const float* right, float* out) {
    if constexpr (RightColumn == 1) {
        in_pieces<Columns, 8 / Rows * LANES>([&](int column, auto width) {
            tile<Rows, decltype(width)::value, Terms, LeftRow, LeftTerm, RightTerm, OutRow>(
                left, right + column, out + column);
        });
    } else {
        in_pieces<Columns, 8 / Rows>([&](int column, auto columns) {
            constexpr int width = decltype(columns)::value;
            Vector sums[Rows * width];
            std::fill_n(sums, Rows * width, Vector(0.f));
            in_pieces<Terms, LANES>([&](int term, auto count) {
                c10::ForcedUnroll<Rows * width>{}([&](auto i) {
                    const Vector row = Vector::loadu(left + i / width * LeftRow + term, count);
                    const float* other = right + (column + i % width) * RightColumn + term;
                    sums[i] = at::vec::fmadd(row, Vector::loadu(other, count), sums[i]);
                });
            });
            c10::ForcedUnroll<Rows * width>{}([&](auto i) {
                const float sum = at::vec::vec_reduce_all<float>(std::plus<Vector>(), sums[i]);
                out[i / width * OutRow + column + i % width] = sum;
            });
        });
    }
}

// The columns and the terms of the right operand that stay in the second-level cache.
constexpr int BLOCK = 256;

// A tile's rows times a packed block. Meanwhile it fetches the next tile's rows.
template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long OutRow>
__attribute__((noinline)) void strip(const float* left, const float* packed, float* out, bool adds) {
    // A transposed operand has each term on another cache line, so its rows are first copied together.
    constexpr bool copies = LeftTerm != 1;
    constexpr long row_step = copies ? 1 : LeftRow, term_step = copies ? Rows : 1;
    float copy[Terms * Rows];
    for (int i = 0; copies && i < Terms; i++)
        for (int row = 0; row < Rows; row++) copy[i * Rows + row] = left[row * LeftRow + i * LeftTerm];
    constexpr int tiles = (Columns + TILE_COLUMNS - 1) / TILE_COLUMNS, line = copies ? 1 : 16;
    in_pieces<Columns, TILE_COLUMNS>([&](int column, auto width) {
        for (int row = 0; row < Rows; row++) __builtin_prefetch(out + row * OutRow + column);
        for (int i = column / TILE_COLUMNS * line; i < Terms; i += tiles * line)
            for (int row = copies ? 2 * Rows - 1 : Rows; row < 2 * Rows; row++)
                __builtin_prefetch(left + row * LeftRow + i * LeftTerm, 0, copies ? 2 : 3);
        tile<Rows, decltype(width)::value, Terms, row_step, term_step, TILE_COLUMNS, OutRow>(
            copies ? copy : left, packed + column * Terms, out + column, adds);
    });
}

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow>
void block(const float* left, const float* right, float* out, bool adds) {
    alignas(64) float packed[BLOCK * BLOCK];
    for (int term = 0; term < Terms; term++) {
        in_pieces<Columns, TILE_COLUMNS>([&](int column, auto width) {
            float* line = packed + column * Terms + term * TILE_COLUMNS;
            for (int i = 0; i < width; i++) line[i] = right[term * RightTerm + (column + i) * RightColumn];
        });
    }
    in_pieces<Rows, TILE_ROWS>([&](int row, auto rows) {
        strip<decltype(rows)::value, Columns, Terms, LeftRow, LeftTerm, OutRow>(
            left + row * LeftRow, packed, out + row * OutRow, adds);
    });
}

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow>
void multiply_blocks(const float* left, const float* right, float* out) {
    in_pieces<Columns, BLOCK>([&](int column, auto width) {
        using Width = decltype(width);
        in_pieces<Terms, BLOCK>([&](int term, auto terms) {
            const float* corner = right + term * RightTerm + column * RightColumn;
            using Depth = decltype(terms);
            block<Rows, Width::value, Depth::value, LeftRow, LeftTerm, RightTerm, RightColumn, OutRow>(
                left + term * LeftTerm, corner, out + column, term > 0);
        });
    });
}
}
"""
KERNEL = """
void kernel(const float* left, const float* right, float* out) {
    for (long i = 0; i < %d; i++) products::%s<%s>(left + i * %d, right + i * %d, out + i * %d);
}
"""


def _choose_kernel(rows: int, columns: int, terms: int, right_is_transposed: bool) -> str | None:
    """MKL is not tuned for AMD's CPUs, and leaves their AVX-512 unused. There, ours win when large too."""
    is_amd = torch.cpu.get_capabilities()["cpu_name"].startswith("AMD")
    any_size = is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if terms <= MOST_TERMS and (any_size or rows * columns * terms <= LARGEST_PRODUCT):
        return "multiply"
    has_long_batch = rows > MOST_TERMS or (terms > MOST_TERMS and not right_is_transposed)
    return (
        "multiply_blocks" if is_amd and has_long_batch and min(rows, columns) >= LEAST_BLOCKED_SIDE else None
    )


def product_source(left: Tensor, right: Tensor, out: Tensor) -> str | None:
    """A kernel for `out = left @ right` on tensors with these layouts, or None where BLAS should do it."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or torch.get_num_threads() > 1:
        return None
    if any(tensor.dtype != torch.float32 for tensor in (left, right, out)):
        return None
    if out.dim() == 2:
        left, right, out = left[None], right[None], out[None]
    count, rows, columns = out.shape
    terms = left.shape[2]
    has_few_rows = rows <= FEW_ROWS and left.stride(2) == 1
    kernel = (
        "multiply_few_rows" if has_few_rows else _choose_kernel(rows, columns, terms, right.stride(2) != 1)
    )
    if kernel is None or 0 in (rows, columns, terms) or out.stride(2) != 1 or 1 not in right.stride()[1:]:
        return None
    layout = [rows, columns, terms, *left.stride()[1:], *right.stride()[1:], out.stride(1)]
    sizes = ", ".join(map(str, layout))
    return KERNEL % (count, kernel, sizes, left.stride(0), right.stride(0), out.stride(0))
