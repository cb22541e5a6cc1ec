"""What all models are built on.

1. `immutable`: the frozen dataclass that kernels, priors and models derive from.
2. `model`: `BuiltInModel`, which lists what inference may ask of a model beyond running it.
3. `checks`: turning users' data into arrays, with errors that name the argument at fault.

Two modules serve one purpose each: `sparse` holds sparse features in a form that JAX can multiply,
and `ceiling` lets a model limit one of its learned parameters.
"""
