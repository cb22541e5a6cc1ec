"""The experiment `speed`, which measures time and memory.

Start with `speed`. It lists the cases, each a piece of work done by one contender, and runs each in
a new process. `measurements` has the stopwatch, `timed`, and most of the functions that are timed.
The other files each hold one part with its own cases: `defaults` (what a new user waits for),
`small` (fits that are mostly compilation), `classes` (many classes), `groups` (a model with many
group effects) and `reading` (large files).
"""
