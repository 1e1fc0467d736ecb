"""Every private name of torch that compiling uses. These modules are imported only when a run compiles.

`tracing`, `inductor` and `allocator` call torch and change nothing in it. They are tried on any version.
`tuned` and the others patch Inductor. They are used only on the versions that `tuned` lists.
"""
