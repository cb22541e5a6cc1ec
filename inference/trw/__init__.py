"""Tree-reweighted belief propagation (TRW) on grids: approximate marginals, and a bound on log Z.

TRW [1] writes a loopy graph's log-potentials as an average over spanning forests, in which edge
(i, j) appears with probability ρ. A grid has two such forests, its rows and its columns, so ρ = ½.
With unaries θ_i and edge log-potentials θ_ij, the beliefs and the messages are iterated as

    b_i(k)   ∝ exp(θ_i(k)) Π_j m_j→i(k)^ρ
    m_i→j(l) ∝ Σ_k exp(θ_ij(k, l) / ρ) · b_i(k) / m_j→i(k)

At the fixed point, the beliefs b are the approximate marginals.

Read `edges` first: it runs these two updates plainly, on any graph. The rest makes them fast
on a grid. `layout` lays the grid out as one line of pixels, `messages` sends a message across an
edge, and `checkerboard` orders the updates. `chains` is exact for a grid with edges in only one
direction. `prediction` is the entry point for grids and volumes, and chooses among those.

In shapes, K counts classes, E edges, and n or N pixels. An edge's log-potentials θ_ij are its
strength times a `table` [K, K] that all edges share.

References:
    [1] Wainwright, Jaakkola and Willsky. A new class of upper bounds on the log partition
        function. IEEE Transactions on Information Theory 51(7), 2005.
"""
