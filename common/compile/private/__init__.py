"""Every private name of torch that compiling uses. These modules are imported only when a run compiles.

`tracing`, `inductor` and `allocator` call torch and change nothing in it. They are tried on any version.
`tuned`, with `kernels`, `direct`, `products` and `recall`, patches Inductor. It is used only on
the versions that it lists.
"""
