"""The experiment that measures time and memory."""
