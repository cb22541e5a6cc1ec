"""The papers' protocols, their baselines, and speed benchmarks."""
