"""C++ kernels for float32 matrix products, with their sizes fixed when they are compiled.

At small sizes BLAS spends much of its time on its call and on packing. These keep a tile of the result in
registers, and read the operands where they lie. Large products go in blocks that fit in the cache.
For `precision=bf16`, a kernel rounds its operands, and takes each two terms as one.
"""

import math
from string import Template

import torch
from torch import Tensor

# Past these, blocking for the cache pays.
MOST_TERMS = 1024
LARGEST_PRODUCT = 2**21  # multiplications for each matrix
# A smaller result does not repay the copying of blocks.
LEAST_BLOCKED_SIDE = 48
# With so few rows, the time goes on reading the right operand.
FEW_ROWS = 4
# A short batch streams through a right operand that is past the cache, if its lines fit in one block.
LEAST_STREAMED, LONGEST_STREAMED_LINE = 2**18, 512 + 16  # With the padding of a rounded copy.
LEAST_SHARE = 2**17  # multiplications for each thread. Fewer do not repay its waking.
# A minimax fit of tanh(x) / x in powers of x squared. Beyond its range, tanh is within 3e-7 of 1.
TANH_RANGE = 7.9
TANH_NUMERATOR = (1.54895118e-08, 2.20668632e-05, 0.00358163873, 0.134528549, 1.0)
TANH_DENOMINATOR = (8.62367178e-07, 0.000342797663, 0.0262023215, 0.467861847, 1.0)

TEMPLATES = Template("""
namespace products {
using Vector = at::vec::Vectorized<float>;
constexpr int LANES = Vector::size();
// The columns and the terms of the right operand that stay in the second-level cache.
constexpr int BLOCK = 256;
constexpr int CACHE_LINE = 16;

// What is done to the sums before they are stored: see epilogues.py.
enum Epilogue { none, bias_relu, relu_gradient, bias_tanh, tanh_gradient };

// The ratio of polynomials from rewrites.py.
C10_ALWAYS_INLINE Vector tanh(Vector x) {
    x = clamp(x, Vector(-$range), Vector($range));
    const Vector square = x * x;
    const auto quartic = [&](Vector a, Vector b, Vector c, Vector d) {
        return fmadd(fmadd(fmadd(fmadd(a, square, b), square, c), square, d), square, Vector(1.f));
    };
    return x * quartic($numerator)
        / quartic($denominator);
}

// Calls f(start, size) for each piece of a length that starts in [from, to). The size is a constant.
template <int Length, int Piece, typename F>
inline void in_pieces(F f, int from = 0, int to = Length) {
    constexpr int whole = Length - Length % Piece;
    if constexpr (whole > 0) {
        for (int at = from; at < std::min(whole, to); at += Piece)
            f(at, std::integral_constant<int, Piece>());
    }
    if constexpr (whole < Length) {
        if (from <= whole && whole < to) f(whole, std::integral_constant<int, Length - whole>());
    }
}

template <int Rows, int Columns, long From, long To>
__attribute__((noinline)) void transpose(const float* from, float* to) {
    // With AVX2, torch has vector code only for a square.
    constexpr int rows = LANES == 8 ? Rows / 8 * 8 : 0, columns = Columns / 8 * 8;
    for (int row = 0; row < rows; row += 8)
        for (int i = 0; i < columns; i += 8)
            at::vec::transpose_mxn<float, 8, 8>(from + row * From + i, From, to + i * To + row, To);
    if constexpr (rows > 0 && columns < Columns)
        at::vec::transpose_mxn<float>(from + columns, From, to + columns * To, To, rows, Columns - columns);
    if constexpr (rows < Rows)
        at::vec::transpose_mxn<float>(from + rows * From, From, to + rows, To, Rows - rows, Columns);
}

template <bool InPairs> Vector multiply_add(Vector left, Vector right, Vector sum) {
    return fmadd(left, right, sum);
}

#if defined(CPU_CAPABILITY_AVX512) && defined(__AVX512BF16__)
template <> C10_ALWAYS_INLINE Vector multiply_add<true>(Vector left, Vector right, Vector sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)__m512(left), (__m512bh)__m512(right));
}

// A copy of an operand in bf16, with two terms in the place of each float. An odd last term is paired with 0.
template <int Lines, int Terms, long Line, long Term, long PairedLine, long PairedTerm>
struct Rounded {
    static constexpr long SIZE = Term == 1 ? Lines * PairedLine : (Terms + 1) / 2 * PairedTerm;
    float* const pairs = (float*)aligned_alloc(64, SIZE * sizeof(float));
    ~Rounded() { free(pairs); }
    __attribute__((noinline)) Rounded(const float* from) {
        const auto load = [](const float* at, int count) {
            return count > 0 ? Vector::loadu(at, std::min(count, LANES)) : Vector(0.f);
        };
        for (long line = 0; Term == 1 && line < Lines; line++)
            in_pieces<Terms, 2 * LANES>([&](int term, auto count) {
                const float* at = from + line * Line + term;
                *(__m512bh*)(pairs + line * PairedLine + term / 2) =
                    _mm512_cvtne2ps_pbh(load(at + LANES, count - LANES), load(at, count));
            });
        const __v16si lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        const __m512i in_turn = __m512i(lanes | (lanes + LANES) << 16);
        for (long term = 0; Term != 1 && term < Terms; term += 2)
            in_pieces<Lines, LANES>([&](int line, auto count) {
                const float* at = from + term * Term + line;
                const Vector second = load(at + Term, term + 1 < Terms ? count : 0);
                *(__m512i*)(pairs + term / 2 * PairedTerm + line) =
                    _mm512_permutexvar_epi16(in_turn, (__m512i)_mm512_cvtne2ps_pbh(second, load(at, count)));
            });
    }
};
#endif

template <int Rows, int Columns, int Terms, long LeftRow, long LeftTerm, long RightTerm, long RightColumn,
          long OutRow, bool InBlocks, bool InPairs, Epilogue Then = none, long ExtraRow = 0>
struct Product {
    static_assert(!InPairs || Rows > 4, "`dot_products` takes no pairs");
    // A tile's sums, one row of the right operand and one number of the left fill the registers.
    // It takes eight sums to keep the multipliers busy, so a flat or narrow tile grows the other way.
    static constexpr int WIDEST = Rows <= 4 ? 8 / Rows : LANES == 16 ? 4 : Columns <= 3 * LANES ? 3 : 2;
    static constexpr int VECTORS = std::min(WIDEST, (Columns + LANES - 1) / LANES);
    static constexpr int TILE_ROWS = LANES == 16 || VECTORS == 2 ? 6 : VECTORS == 1 ? 8 : 4;
    static constexpr int TILE_COLUMNS = VECTORS * LANES;
    // A short batch would wait for memory. So a block is 64 whole lines, and the next is fetched meanwhile.
    static constexpr bool STREAMS = InBlocks && Rows < 48;
    // Half a block leaves room in the cache for a left operand that is read where it lies.
    static constexpr int BLOCK_WIDTH = LANES == 8 && LeftTerm == 1 && Rows <= BLOCK ? BLOCK / 2 : BLOCK;
    static constexpr int BLOCK_COLUMNS =
        STREAMS ? (RightColumn == 1 ? Columns : 64) : InBlocks ? BLOCK_WIDTH : TILE_COLUMNS;
    static constexpr int BLOCK_TERMS = STREAMS ? (RightColumn == 1 ? 64 : Terms) : InBlocks ? BLOCK : Terms;
    static constexpr bool PACKS = InBlocks || RightColumn != 1;
    // A transposed left operand has each term on another cache line, so a tile's rows are copied together.
    static constexpr bool COPIES = InBlocks && LeftTerm != 1;
    // The padding keeps the packed tiles from sharing their places in the cache.
    static constexpr int PACKED_TILE = std::min(Terms, BLOCK_TERMS) * TILE_COLUMNS + CACHE_LINE;

    C10_ALWAYS_INLINE static Vector finish(Vector sum, const float* extra, int count) {
        const Vector zero(0.f);
        const Vector other = Then == none ? zero : Vector::loadu(extra, count);
        if constexpr (Then == bias_relu) return clamp_min(sum + other, zero);
        if constexpr (Then == relu_gradient) return Vector::blendv(sum, zero, other <= zero);
        if constexpr (Then == bias_tanh) return tanh(sum + other);
        if constexpr (Then == tanh_gradient) return sum * (Vector(1.f) - other * other);
        return sum;
    }

    // Inlined, it would lose one of its registers to a constant.
    template <int Height, int Width, int Depth>
    __attribute__((noinline)) static void tile(
        const float* left, const float* right, const float* extra, float* out, int first_term) {
        constexpr int vectors = (Width + LANES - 1) / LANES;
        constexpr long row_step = COPIES ? 1 : LeftRow, term_step = COPIES ? Height : LeftTerm;
        Vector sums[Height * vectors];
        #pragma GCC unroll 24
        for (Vector& sum : sums) sum = Vector(0.f);
        #pragma GCC unroll 2
        for (long term = 0; term < Depth; term++) {
            const float* line = right + term * (PACKS ? TILE_COLUMNS : RightTerm);
            #pragma GCC unroll 24
            for (int i = 0; i < Height * vectors; i++) {
                const int column = i % vectors * LANES;
                const Vector factors = Vector::loadu(line + column, std::min(LANES, Width - column));
                const Vector number(left[i / vectors * row_step + term * term_step]);
                sums[i] = multiply_add<InPairs>(number, factors, sums[i]);
            }
        }
        #pragma GCC unroll 24
        for (int i = 0; i < Height * vectors; i++) {
            const int row = i / vectors, column = i % vectors * LANES;
            const int count = std::min(LANES, Width - column);
            float* place = out + row * OutRow + column;
            Vector sum = sums[i];
            if (Depth < Terms && first_term > 0) sum = sum + Vector::loadu(place, count);
            if (Depth == Terms || first_term + Depth == Terms)
                sum = finish(sum, extra + row * ExtraRow + column, count);
            sum.store(place, count);
        }
    }

    // A tile's rows times a block. Meanwhile it fetches the next tile's rows, if the batch is long.
    template <int Height, int Width, int Depth>
    static void strip(const float* left, const float* right, const float* extra, float* out, int first_term,
                      const float*& ahead) {
        float copy[COPIES ? Depth * Height : 1];
        for (int i = 0; COPIES && i < Depth; i++)
            for (int row = 0; row < Height; row++)
                copy[i * Height + row] = left[row * LeftRow + i * LeftTerm];
        constexpr int tiles = (Width + TILE_COLUMNS - 1) / TILE_COLUMNS, line = COPIES ? 1 : CACHE_LINE;
        in_pieces<Width, TILE_COLUMNS>([&](int column, auto width) {
            const int index = column / TILE_COLUMNS;
            if constexpr (STREAMS) {
                for (int i = 0; i < Depth * TILE_COLUMNS * Height; i += Rows * CACHE_LINE)
                    __builtin_prefetch(ahead += CACHE_LINE, 0, 2);
            } else if constexpr (InBlocks) {
                for (int row = 0; row < Height; row++) __builtin_prefetch(out + row * OutRow + column);
                for (int row = 0; ExtraRow && row < Height; row++)
                    __builtin_prefetch(extra + row * ExtraRow + column);
                for (int i = index * line; std::max(Rows, Terms) > 1024 && i < Depth; i += tiles * line)
                    for (int row = COPIES ? 2 * Height - 1 : Height; row < 2 * Height; row++)
                        __builtin_prefetch(left + row * LeftRow + i * LeftTerm, 0, COPIES ? 2 : 3);
            }
            tile<Height, decltype(width)::value, Depth>(
                COPIES ? copy : left, right + index * PACKED_TILE, extra + column, out + column, first_term);
        });
    }

    template <int Width, int Depth>
    static void pack(const float* right, float* packed) {
        for (int term = 0; term < (RightColumn == 1 ? Depth : 1); term++) {
            in_pieces<Width, TILE_COLUMNS>([&](int column, auto width) {
                constexpr int count = decltype(width)::value;
                const float* from = right + term * RightTerm + column * RightColumn;
                float* to = packed + column / TILE_COLUMNS * PACKED_TILE + term * TILE_COLUMNS;
                if constexpr (RightColumn == 1) std::memcpy(to, from, count * sizeof(float));
                else transpose<count, Depth, RightColumn, TILE_COLUMNS>(from, to);
            });
        }
    }

    template <int Width, int Depth>
    __attribute__((noinline)) static void block(
        const float* left, const float* right, const float* extra, float* out, int term, int from, int to) {
        alignas(64) float packed[PACKS ? (Width + TILE_COLUMNS - 1) / TILE_COLUMNS * PACKED_TILE : 1];
        if constexpr (PACKS) pack<Width, Depth>(right, packed);
        const float* columns = PACKS ? packed : right;
        const float* ahead = right + 64 * std::max(RightTerm, RightColumn);
        in_pieces<Rows, TILE_ROWS>([&](int row, auto rows) {
            strip<decltype(rows)::value, Width, Depth>(
                left + row * LeftRow, columns, extra + row * ExtraRow, out + row * OutRow, term, ahead);
        }, from, to);
    }

    // For a few rows, packing a transposed right operand would take longer than reading it once, as it lies.
    static void dot_products(const float* left, const float* right, const float* extra, float* out) {
        in_pieces<Columns, 8 / Rows>([&](int column, auto columns) {
            constexpr int width = decltype(columns)::value;
            Vector sums[Rows * width];
            std::fill_n(sums, Rows * width, Vector(0.f));
            in_pieces<Terms, LANES>([&](int term, auto count) {
                #pragma GCC unroll 8
                for (int i = 0; i < Rows * width; i++) {
                    const Vector row = Vector::loadu(left + i / width * LeftRow + term, count);
                    const float* other = right + (column + i % width) * RightColumn + term;
                    sums[i] = fmadd(row, Vector::loadu(other, count), sums[i]);
                }
            });
            #pragma GCC unroll 8
            for (int i = 0; i < Rows * width; i++)
                out[i / width * OutRow + column + i % width] =
                    at::vec::vec_reduce_all<float>(std::plus<Vector>(), sums[i]);
        });
        for (int row = 0; Then != none && row < Rows; row++) {
            in_pieces<Columns, LANES>([&](int column, auto count) {
                float* place = out + row * OutRow + column;
                const Vector sum = Vector::loadu(place, count);
                finish(sum, extra + row * ExtraRow + column, count).store(place, count);
            });
        }
    }

    // One of `shares` runs of rows or columns. However many there are, each number is summed in one order.
    static void multiply(
        const float* left, const float* right, const float* extra, float* out, int share, int shares) {
        if constexpr (Rows <= 4 && RightColumn != 1 && LeftTerm == 1) {
            if (share == 0) dot_products(left, right, extra, out);
        } else {
            constexpr bool by_rows = InBlocks || Rows >= Columns;
            constexpr long piece = by_rows ? TILE_ROWS : BLOCK_COLUMNS;
            constexpr long pieces = ((by_rows ? Rows : Columns) + piece - 1) / piece;
            const int from = pieces * share / shares * piece, to = pieces * (share + 1) / shares * piece;
            in_pieces<Columns, BLOCK_COLUMNS>([&](int column, auto width) {
                using Width = decltype(width);
                in_pieces<Terms, BLOCK_TERMS>([&](int term, auto terms) {
                    block<Width::value, decltype(terms)::value>(
                        left + term * LeftTerm, right + term * RightTerm + column * RightColumn,
                        extra + column, out + column, term, by_rows ? from : 0, by_rows ? to : Rows);
                });
            }, by_rows ? 0 : from, by_rows ? Columns : to);
        }
    }
};
}
""").substitute(
    range=f"{TANH_RANGE}f",
    numerator=", ".join(f"{x}f" for x in TANH_NUMERATOR[:-1]),
    denominator=", ".join(f"{x}f" for x in TANH_DENOMINATOR[:-1]),
)
KERNEL = """
void kernel(const float* left, const float* right, float* out, const float* extra) {{
    {pragma}
    for (long task = 0; task < {count} * {shares}; task++) {{
        const long i = task / {shares};
        products::Product<{layout}>::multiply(
            {0}, {1}, {3}, {2}, task % {shares}, {shares});
    }}
}}
"""


def _in_blocks(left: Tensor, right: Tensor) -> bool | None:
    """None leaves it to MKL. On Intel's CPUs, that is faster for a long sum and for a short batch."""
    count, rows, terms = left.shape
    columns = right.shape[2]
    threads = torch.get_num_threads()
    is_small = rows * columns * terms <= LARGEST_PRODUCT
    if threads > 1 and not is_small and count * rows < threads * LEAST_BLOCKED_SIDE:
        return None  # Each of our threads would pack all of the right operand.
    if rows <= FEW_ROWS and (left.stride(2) == 1 or right.stride(2) == 1):
        return False
    if terms <= MOST_TERMS and (is_small or _is_amd_with_avx512()):
        return False
    line = max(*right.stride()[1:], columns if right.stride(2) == 1 else terms)
    is_streamed = terms * columns >= LEAST_STREAMED and line <= LONGEST_STREAMED_LINE
    if rows < LEAST_BLOCKED_SIDE:
        return (is_streamed and _is_amd()) or None
    return (columns >= LEAST_BLOCKED_SIDE and (terms <= MOST_TERMS or _is_amd())) or None


def _is_amd() -> bool:
    return torch.cpu.get_capabilities()["cpu_name"].startswith("AMD")


def _is_amd_with_avx512() -> bool:
    return _is_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def multiplies_in_bf16() -> bool:
    """Only on AMD's CPUs is that instruction twice as fast. Intel's have AMX, which oneDNN uses."""
    return _is_amd_with_avx512() and torch.cpu.get_capabilities()["avx512_bf16"]


def _rounded(operand: Tensor, address: str) -> tuple[Tensor, str]:
    """The layout and the address of the pairs for [count, lines, terms]."""
    count, lines, terms = operand.shape
    pairs = math.ceil(terms / 2)
    # An odd number of cache lines, or the rows would evict each other.
    step = 16 * (math.ceil((pairs if operand.stride(2) == 1 else lines) / 16) | 1)
    strides = (step, 1) if operand.stride(2) == 1 else (1, step)
    sizes = ", ".join(map(str, [lines, terms, *operand.stride()[1:], *strides]))
    layout = torch.empty_strided((count, lines, pairs), (0, *strides), device="meta")
    return layout, f"products::Rounded<{sizes}>({address}).pairs"


def product_source(
    left: Tensor,
    right: Tensor,
    out: Tensor,
    extra: Tensor | None = None,
    epilogue: str = "none",
    may_round: bool = False,
) -> str | None:
    """A kernel for `out = epilogue(left @ right, extra)` on tensors with these layouts, or None for BLAS."""
    tensors = [left, right, out, out if extra is None or epilogue == "none" else extra.expand_as(out)]
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    if any(tensor.dtype != torch.float32 or not tensor.numel() for tensor in tensors):
        return None
    left, right, out, extra = tensors = [x if x.dim() == 3 else x[None] for x in tensors]
    count, rows, columns = out.shape
    if not out.stride(2) == extra.stride(2) == 1 or 1 not in right.stride()[1:]:
        return None
    names = ("left", "right", "out", "extra")
    addresses = [f"{name} + i * {tensor.stride(0)}" for name, tensor in zip(names, tensors, strict=True)]
    in_pairs = may_round and rows > FEW_ROWS and 1 in left.stride()[1:]
    if in_pairs:
        left, addresses[0] = _rounded(left, addresses[0])
        right, addresses[1] = _rounded(right.mT, addresses[1])
        right = right.mT
    if (in_blocks := _in_blocks(left, right)) is None:
        return None
    terms = left.shape[2]
    layout = [rows, columns, terms, *left.stride()[1:], *right.stride()[1:], out.stride(1)]
    options: list[int | str] = [int(in_blocks), int(in_pairs)]
    if epilogue != "none":
        options += [f"products::{epilogue}", extra.stride(1)]
    threads = torch.get_num_threads()
    if count * max(rows, FEW_ROWS) * columns * terms < threads * LEAST_SHARE:
        threads = 1
    return KERNEL.format(
        *addresses,
        pragma=f"#pragma omp parallel for num_threads({threads})" if threads > 1 else "",
        count=count,
        shares=threads // math.gcd(threads, count),
        layout=", ".join(map(str, layout + options)),
    )
