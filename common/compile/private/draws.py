"""Draws noise straight from torch's generator, into a buffer that can be kept.

The numbers are ATen's own. For a few envs, its calls take as long as the policy and the envs' step.
"""

import ast
from collections.abc import Callable

import torch

# The class's own header would take 2 s to compile.
GENERATOR = """
namespace at {
struct CPUGeneratorImpl {
    uint32_t random();
    uint64_t random64();
    std::optional<double> next_double_normal_sample();
    void set_next_double_normal_sample(std::optional<double>);
};
}
namespace draws {
inline float rand(at::CPUGeneratorImpl* from) { return (from->random() & 0xffffff) * 0x1p-24f; }
inline double rand64(at::CPUGeneratorImpl* from) { return (from->random64() & 0x1fffffffffffff) * 0x1p-53; }

// Box and Muller's method gives two numbers. The generator keeps the second.
inline float randn(at::CPUGeneratorImpl* from) {
    if (const auto kept = from->next_double_normal_sample()) {
        from->set_next_double_normal_sample(std::nullopt);
        return *kept;
    }
    const double angle = 2 * M_PI * rand64(from);
    const double radius = std::sqrt(-2 * std::log1p(-rand64(from)));
    from->set_next_double_normal_sample(radius * std::sin(angle));
    return radius * std::cos(angle);
}
}
"""
KERNEL = """
void kernel(at::CPUGeneratorImpl* const* generator, float* out) {
    for (long i = 0; i < %d; i++) out[i] = draws::%s(*generator);
}
"""
DRAWS = {"torch.ops.aten.rand.default": "rand", "torch.ops.aten.randn.default": "randn"}
FEWEST_VECTORIZED_NORMALS = 16  # From here on, ATen draws them in another way.


def with_own_draw(statement: ast.stmt, scope: dict, add_kernel: Callable) -> list[ast.stmt]:
    """A draw of float32 as an allocation and a fill. Any other statement stays as it is."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(function, [shape], keywords)) if (
            draw := DRAWS.get(ast.unparse(function))
        ) and all(x.arg != "dtype" or ast.unparse(x.value) == "torch.float32" for x in keywords):
            noise = torch.empty(ast.literal_eval(shape), device="meta")
        case _:
            return [statement]
    fill = f"{name}.normal_()"
    if draw == "rand" or noise.numel() < FEWEST_VECTORIZED_NORMALS:
        scope["generator_address"] = torch.tensor([torch.default_generator._cdata])  # type: ignore[attr-defined]
        fill = f"{add_kernel(scope, KERNEL % (noise.numel(), draw), 2)}(generator_address, {name})"
    return ast.parse(
        f"{name} = empty_strided_cpu({(*noise.shape,)}, {noise.stride()}, torch.float32); {fill}"
    ).body
