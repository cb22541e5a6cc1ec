"""Tree-reweighted belief propagation (TRW): approximate marginals on graphs with loops.

TRW [1] writes a loopy graph's log-potentials as an average over spanning forests, in which edge
(i, j) appears with probability ρ. A grid has two such forests, its rows and its columns, so ρ = ½.
With unaries θ_i and edge log-potentials θ_ij, the beliefs and the messages are iterated as

    b_i(k)   ∝ exp(θ_i(k)) Π_j m_j→i(k)^ρ
    m_i→j(l) ∝ Σ_k exp(θ_ij(k, l) / ρ) · b_i(k) / m_j→i(k)

At the fixed point, the beliefs b are the approximate marginals.

Read in this order:

- `edges.py`: these two updates as they stand, on any graph. The rest makes them fast on grids.
- `layout.py`: a grid as one line of pixels.
- `messages.py`: sending a message across an edge.
- `checkerboard.py`: the order of the updates.
- `chains.py`: exact marginals, for a grid with edges in only one direction.
- `prediction.py`: the entry point for grids and volumes, which chooses between the last two.

In shapes, K counts classes, E edges, and n or N pixels. An edge's log-potentials θ_ij are its
strength times a `table` [K, K] that all edges share.

References:
    [1] Wainwright, Jaakkola and Willsky. A new class of upper bounds on the log partition
        function. IEEE Transactions on Information Theory 51(7), 2005.
"""
