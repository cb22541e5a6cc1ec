"""Small saved taggers, with their predictions. They were written once, and must keep opening."""

import numpy as np
from support import DATA

import ambigp as ag
from ambigp.experiments.data.sequences import simulated

if __name__ == "__main__":
    (folder := DATA / "sequences").mkdir()
    X, y, new, _, votes = simulated(30, 0)
    dense = [np.array([[len(word), word.istitle()] for word in each], float) for each in X]
    for name, (inputs, tags, unseen) in {
        "tagger": (X, y, new[0]),
        "tagger-crowd": (X[:8], votes[:8], new[0]),
        "tagger-dense": (dense[:8], y[:8], dense[8]),
    }.items():
        tagger = ag.Tagger(random_state=0).fit(inputs, tags)
        ag.save(tagger, folder / f"{name}.ambigp")
        np.savez(folder / f"{name}.npz", new=unseen, expected=tagger.predict_proba([unseen])[0])
