"""The experiments that measure accuracy and calibration: a module for each, under its name.

Every module reads in the same order: `Settings` says what is compared, `plan` lists the runs,
`report` turns their rows into tables, and the private functions below do the runs. Start with
`annotators`, which is short. `crowd` is the GPC^conf paper's protocol, and `denoising` and
`segmentation` are the GPstruct paper's. docs/experiments.md lists them all.

Three modules are no experiments, but serve some: `audits` scores audits against gold, `demsar`
ranks methods over many tasks, and `images` has the image experiments' methods and scores.
"""
