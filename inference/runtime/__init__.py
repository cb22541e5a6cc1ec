"""How inference runs on the machine. Nothing here knows of models or of methods.

The files are independent of one another. The first two are used almost everywhere:

- `compilation.py`: double precision, BLAS's threads, and our two forms of `jax.jit`.
- `vectors.py`: the values of a model's sites, as a dict or as one flat vector.
- `blocks.py`: tall matrices held as blocks of rows, which may be spread over devices.
- `progress.py`: progress bars and lines.
- `memory.py`: refusing a job that would not fit in memory.
- `workers.py`: independent jobs, run here or on a Dask cluster.
"""
