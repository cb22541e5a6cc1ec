"""A `GPStruct`'s edges, when they are set by the loss of its marginals on held-out pixels.

The pseudo-likelihood sees the neighbours' true labels, which prediction does not, and so overrates
the edges. Instead, f can be learned from each pixel's own factor, as in piecewise training [1], and
the edges then judged by what they are for: the marginals of images that were not trained on [2].

References:
    [1] Sutton and McCallum. Piecewise training for undirected models. UAI 2005.
    [2] Domke. Learning graphical model parameters with approximate marginal inference. IEEE TPAMI
        35(10), 2013.
"""

from typing import Literal, NamedTuple

from ambigp.models.crf.graph import Graph
from ambigp.models.crf.maps import FeatureMap


class Smoothing(NamedTuple):
    """A Potts field with unaries unary_weight · f, and edges strength · contrast^sharpness.

    The field adds up the evidence of pixels whose errors are far from independent, so its marginals
    q are too sure. The prediction is softmax(own_weight · f + smoothed_weight · log q).

    Attributes:
        strength: The reward for equal classes at two neighbours that look alike; 0 for no edges.
        sharpness: How fast that reward falls as the neighbours differ; at 0 it does not.
        unary_weight: The multiple of f that the field gets.
        own_weight, smoothed_weight: The weights of f and of log q in the prediction.
        contrast_dims: The contrast is that of so many leading features; None for all.
        average: Whether a bag averages its learners' logits or their probabilities.
        spacing: The distance between a volume's slices, in widths of a pixel. The edges between
            slices are so many times weaker, as the face between two voxels is so much smaller.
    """

    strength: float = 0.0
    sharpness: float = 0.0
    unary_weight: float = 1.0
    own_weight: float = 1.0
    smoothed_weight: float = 0.0
    contrast_dims: int | None = None
    average: Literal["logits", "probabilities"] = "logits"
    spacing: float = 1.0

    def graph(self, features: FeatureMap, graph: Graph) -> Graph:
        """The field's graph, from one without strengths and its nodes' `features` [*shape, D]."""
        return self.sharpened(graph.with_contrast(features[..., : self.contrast_dims]))

    def sharpened(self, graph: Graph) -> Graph:
        """The field's graph, from one whose strengths are the contrast."""
        assert graph.strengths is not None
        strengths = [contrast**self.sharpness for contrast in graph.strengths]
        if len(graph.shape) == 3:
            strengths[0] = strengths[0] / max(self.spacing, 1.0)
        return graph._replace(strengths=tuple(strengths))
