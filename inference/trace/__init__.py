"""From a NumPyro model to the `Problem` that every inference method reads.

EP, Laplace's method and variational inference need a *latent Gaussian model*: given a few
hyperparameters, the unknowns are jointly Gaussian, and each item's likelihood reads only a few
linear functions of them, its *predictors*. A NumPyro model is a Python function that says none of
this. So this package traces the function into a graph of array operations, and proves it there.
If the proof fails, `Problem.obstacle` says why, and the samplers can still use the log density.

One model, from its function to its predictors
----------------------------------------------

Here are four counts from two clinics, with a smooth trend f and an effect u of each clinic:

>>> import jax.numpy as jnp, numpy as np, numpyro, numpyro.distributions as dist
>>> import ambigp as ag
>>> from ambigp.inference.runtime.compilation import numerics
>>> from ambigp.inference.trace.call import Call
>>> from ambigp.inference.trace.design import designs, linear_model
>>> from ambigp.inference.trace.tracing import trace_model
>>> def model(x, clinic, y):
...     f = ag.GP().prior("f", x)
...     sd = numpyro.sample("sd", dist.HalfNormal(1.0))
...     u = numpyro.sample("u", dist.Normal(0.0, sd).expand([2]))
...     numpyro.sample("y", dist.Poisson(jnp.exp(f + u[clinic])), obs=y)
>>> data = np.array([0.0, 1.0, 2.0, 3.0]), np.array([0, 1, 1, 0]), np.array([2, 0, 1, 5])
>>> with numerics():
...     problem = trace_model(Call(model, data, {}, placements={}))

1. The model is traced into a graph. Its inputs are the values of f, sd, u and the GP's parameters,
   and its outputs include each site's log density. That shows what depends on what:

   >>> sorted(problem.program.parents("y")), problem.program.parents("u")
   (['f', 'u'], {'sd'})

2. Each site gets a role. The GP's parameters and sd are hyperparameters. Given those, u is
   Gaussian, so it is a *latent*, as every GP is:

   >>> problem.roles.hyperparameters, problem.roles.gaussian
   (('f_lengthscale', 'f_mean', 'f_variance', 'sd'), ('u',))

3. The likelihood is split into *items*. Element n of y reads only row n of f, so there are four:

   >>> problem.factors.terms
   (Term(site='y', axis=0, first=0, last=4),)

4. The latents are followed through the indexing and the sum, which are linear, as far as `exp`,
   which is not. The graph is *cut* there, at η = f + u[clinic]. No two items read the same element
   of η, so the proof holds, with one predictor for each item:

   >>> ((cut, first_column),) = problem.structure.cuts
   >>> problem.program.graph.producers[cut.variable].primitive.name, cut.width, problem.obstacle
   ('add', 1, None)

5. f and u meet in η, so they form one *block*. Behind them is standard normal noise w, its
   *sources*: the GP's four weights, and two values for u.

   >>> (block,) = problem.structure.blocks
   >>> block.name, [(source.site, source.shape) for source in block.sources]
   ('f+u', [('f_weights', (4,)), ('u', (2,))])

6. At any values of the hyperparameters, differentiating the graph then gives η = offset + B w.
   The first four columns of B are the Cholesky factor of the kernel matrix. The last two hold sd,
   in the column of the item's clinic:

   >>> values = {"f_lengthscale": 1.0, "f_mean": 0.0, "f_variance": 1.0, "sd": 0.5}
   >>> with numerics():
   ...     offset, basis = linear_model(problem, block, values, designs(problem, values))
   >>> print(np.asarray(basis.dense).reshape(4, 6).round(2))
   [[1.   0.   0.   0.   0.5  0.  ]
    [0.61 0.8  0.   0.   0.   0.5 ]
    [0.14 0.66 0.74 0.   0.   0.5 ]
    [0.01 0.16 0.67 0.72 0.5  0.  ]]

A method now needs only B and the likelihood of each item as a function of its η.

The order in which to read
--------------------------

Start with `problem.py`, which is the result, and `tracing.py`, which runs the steps. Then:

- Running the model: `call.py`, with `starts.py` for starting values and `checks.py` for mistakes.
- Step 1: `graph.py` is the graph, and `program.py` finds the sites in it, with the help of
  `families.py`. `indices.py` refuses negative group indices.
- The tools of the proofs: `degrees.py` says which values are linear in the latents, and `flow.py`
  which elements each value reads, by the rule for each operation in `links.py`.
- Steps 2 to 4: `roles.py`, `factors.py` and `predictors.py`.
- Step 5: `structure.py` describes the blocks, and `layout.py` makes them. `closed_forms.py` finds
  the predictors that need no quadrature.
- What the methods call: `design.py` for step 6, `likelihood.py` for the likelihood averaged over
  uncertain predictors, and `density.py` for the log posterior density of any model.

`hoisting.py` stands apart: it uses the graph to avoid computing a kernel's distances again.

In shapes, N counts items or a GP's inputs, D an item's predictors or an input's features, M a GP's
inducing inputs, and K its outputs.
"""
