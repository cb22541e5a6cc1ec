"""What all models are built on.

1. `immutable`: the frozen dataclass that kernels, priors and models derive from.
2. `model`: `BuiltInModel`, which lists what inference may ask of a model beyond running it.
3. `checks`: turning users' data into arrays, with errors that name the argument at fault.

`sparse` stands apart. It holds sparse features in a form that JAX can multiply.
"""
