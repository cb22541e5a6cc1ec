"""How inference runs: precision, compilation, blocks of rows, progress and memory."""
