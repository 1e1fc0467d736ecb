"""C++ kernels for float32 matrix products, with their sizes fixed when they are compiled.

At small sizes BLAS spends much of its time on its call and on packing. These keep a tile of the result in
registers, and read the operands where they lie.
"""

import torch
from torch import Tensor

# Past these, BLAS's blocking for the cache pays.
MOST_TERMS = 1024
LARGEST_PRODUCT = 2**21  # multiplications for each matrix

TEMPLATES = """
namespace products {
using Vector = at::vec::Vectorized<float>;
constexpr int LANES = Vector::size();
// A tile's sums, one row of the right operand and one number of the left fill the registers.
constexpr int TILE_ROWS = 6;
constexpr int TILE_COLUMNS = LANES == 16 ? 64 : 16;

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long OutRow>
inline void tile(const float* left, const float* right, float* out) {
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
        sums[i / vectors][i % vectors].store(out + i / vectors * OutRow + column, count);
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
        constexpr int rest = Rows % TILE_ROWS;
        for (int row = 0; row < Rows - rest; row += TILE_ROWS) {
            tile<TILE_ROWS, Columns, Terms, LeftRow, LeftTerm, RightTerm, OutRow>(
                left + row * LeftRow, right, out + row * OutRow);
        }
        if constexpr (rest > 0) {
            tile<rest, Columns, Terms, LeftRow, LeftTerm, RightTerm, OutRow>(
                left + (Rows - rest) * LeftRow, right, out + (Rows - rest) * OutRow);
        }
    }
}

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow>
void multiply(const float* left, const float* right, float* out) {
    constexpr int rest = Columns % TILE_COLUMNS;
    if constexpr (Columns > rest) {
        for (int column = 0; column < Columns - rest; column += TILE_COLUMNS) {
            panel<Rows, TILE_COLUMNS, Terms, LeftRow, LeftTerm, RightTerm, RightColumn, OutRow>(
                left, right + column * RightColumn, out + column);
        }
    }
    if constexpr (rest > 0) {
        panel<Rows, rest, Terms, LeftRow, LeftTerm, RightTerm, RightColumn, OutRow>(
            left, right + (Columns - rest) * RightColumn, out + Columns - rest);
    }
}
}
"""
KERNEL = """
void kernel(const float* left, const float* right, float* out) {
    for (long i = 0; i < %d; i++) products::multiply<%s>(left + i * %d, right + i * %d, out + i * %d);
}
"""


def _blas_uses_the_whole_cpu() -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs. There, these kernels are over twice as fast when large too."""
    is_amd = torch.cpu.get_capabilities()["cpu_name"].startswith("AMD")
    return not (is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512")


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
    size = rows * columns * terms
    if size == 0 or terms > MOST_TERMS or (size > LARGEST_PRODUCT and _blas_uses_the_whole_cpu()):
        return None
    if out.stride(2) != 1 or 1 not in right.stride()[1:]:
        return None
    layout = [rows, columns, terms, *left.stride()[1:], *right.stride()[1:], out.stride(1)]
    return KERNEL % (count, ", ".join(map(str, layout)), left.stride(0), right.stride(0), out.stride(0))
