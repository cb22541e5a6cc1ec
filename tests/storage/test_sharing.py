"""A model file predicts alone and tells nothing else; with its private file it is whole."""

import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from stand_in_encoders import stand_ins  # noqa: F401
from support import DATA, annotated, reference_fit
from tool_exports import choice, task, write_json
from toy_images import blobs

import ambigp as ag
from ambigp.cli import main
from ambigp.storage import archive, nodes

X, TRUTH, VOTES = annotated(37, 2, [0.9, 0.8, 0.7], seed=0)
PEOPLE = ["ann@example.org", "bo@example.org", "cy@example.org"]


def alone(fitted, folder, **own_code):
    """Save `fitted`, and open a copy of its model file, `folder`/shared, in another folder."""
    (folder / "home").mkdir()
    ag.save(fitted, folder / "home" / "model")
    return ag.load(shutil.copy(folder / "home" / "model", folder / "shared"), **own_code)


def assert_lacks(path, texts):
    """NumPy writes text in four bytes a letter, and the file is not compressed."""
    content = Path(path).read_bytes()
    assert {member.compress_type for member in zipfile.ZipFile(path).infolist()} == {0}
    encodings = "utf-8", "utf-32-le"
    assert [text for text in texts for code in encodings if text.encode(code) in content] == []


def sizes_in(path):
    """The lengths of all axes of a file's arrays."""
    return {size for array in archive.read(path, None).arrays.values() for size in array.shape}


@pytest.mark.slow
@pytest.mark.filterwarnings("default::UserWarning")
@pytest.mark.usefixtures("stand_ins")
def test_a_model_from_label_studio_has_no_text_id_or_name(tmp_path, monkeypatch, capsys):
    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(list(args))
        return stop.value.code, *capsys.readouterr()

    moods = ["good", "bad"] * 15
    texts = [f"A {mood} film, says patient {n}" + "!" * n for n, mood in enumerate(moods)]
    ids = [str(7_000_000_123 + n) for n in range(30)]
    tasks = [
        task(int(number), text, *(choice({"email": who}, mood) for who in PEOPLE))
        for number, text, mood in zip(ids, texts, moods, strict=True)
    ]
    export = str(write_json(tmp_path / "export.json", tasks))
    monkeypatch.chdir(tmp_path)
    said = run("fit", export, "-o", "m.ambigp", "--model", "annotators")[2]
    assert "Wrote m.ambigp, the model. It is safe to share" in said
    assert "the training items' features" in said
    assert_lacks("m.ambigp", [*PEOPLE, *ids, "patient", str(tmp_path)])
    for secret in (PEOPLE[0], ids[0], "patient"):  # or the search would prove nothing
        with pytest.raises(AssertionError):
            assert_lacks("m.ambigp.private", [secret])
    expected = run("predict", "m.ambigp", export)[1]
    assert texts[3] in run("audit", "m.ambigp")[1]
    assert "is an input" in run("audit", "m.ambigp", "-o", "m.ambigp.private")[2]

    (tmp_path / "elsewhere").mkdir()
    shutil.copy("m.ambigp", "elsewhere")
    monkeypatch.chdir("elsewhere")
    assert run("predict", "m.ambigp", export)[:2] == (0, expected)
    for command in (["audit", "m.ambigp"], ["suggest", "m.ambigp", export]):
        status, _, error = run(*command)
        assert status == 1
        assert "without m.ambigp.private" in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes", "settings"),
    [
        ("gpc", 2, {"inducing": ag.Learn(4)}),
        ("gpc-conf", 2, {}),
        ("gpc-conf", 3, {}),
        ("gpc-plus", 2, {}),
        ("votes", 2, {}),
        ("annotators", 3, {}),
        ("ordinal", 3, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_classifier_keeps_nothing_about_an_item_or_a_person(tmp_path, model, classes, settings):
    features, _, votes = annotated(37, classes, [0.9, 0.8, 0.7, 0.9, 0.8, 0.7, 0.9], seed=0)
    fitted = ag.CrowdClassifier(model, **{"inducing": 4} | settings).fit(features, votes)
    shared = alone(fitted, tmp_path)
    for target in fitted.fit_.model.targets:
        expected = fitted.predict_proba(features + 0.1, target=target)
        assert_allclose(shared.predict_proba(features + 0.1, target=target), expected, atol=1e-9)
    assert shared.score(features, votes) == fitted.score(features, votes)
    assert sizes_in(tmp_path / "shared").isdisjoint([7, 37, fitted.fit_.problem.factors.size])
    assert_lacks(tmp_path / "shared", ["Moments", "skill", "leaning", "g_weights"])
    if model == "ordinal":
        assert_allclose(shared.expected_rating(features), fitted.expected_rating(features))


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in sorted(DATA.glob("format-1/*.ambigp"))
        if not path.stem.startswith(("own", "segmenter"))
    ],
    ids=lambda path: path.stem,
)
def test_a_file_of_format_1_can_be_saved_again_for_sharing(path, tmp_path):
    from saved_files import predict

    with np.load(path.with_suffix(".npz")) as kept:
        found = predict(alone(ag.load(path), tmp_path), kept["new"])
        assert_allclose(found, kept["expected"], atol=1e-4)


def test_categories_and_the_users_home_folder_are_not_spelled_out(tmp_path, monkeypatch):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(author=np.take(PEOPLE, TRUTH))
    fitted = ag.CrowdClassifier("gpc", inducing=4).fit(table, TRUTH)
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    fitted.encoder = ag.TextEncoder(tmp_path / "alice" / "models" / "mine")
    shared = alone(fitted, tmp_path)
    assert_lacks(tmp_path / "shared", ["example", "alice"])
    assert shared.encoder.model == "~/models/mine"
    assert_allclose(shared.predict_proba(table), fitted.predict_proba(table))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tagger", "tagger-crowd", "tagger-dense"])
def test_a_tagger_predicts_without_its_sentences_or_annotators(name, tmp_path):
    tagger = ag.load(DATA / "sequences" / f"{name}.ambigp")
    new = [["Ada", "went", "to", "Rome"]]
    if tagger.features_.form == "dense":
        new = [np.random.default_rng(0).normal(size=(4, tagger.features_.width))]
    tagger.annotators_ = PEOPLE[: len(tagger.annotators_)]
    shared = alone(tagger, tmp_path)
    assert_allclose(shared.predict_proba(new)[0], tagger.predict_proba(new)[0], atol=1e-9)
    assert_lacks(tmp_path / "shared", [*PEOPLE, "SparseRows", "fixed_tables", "kwargs"])
    if tagger.annotators_:
        with pytest.raises(ValueError, match=r"without shared\.private"):
            shared.audit(new, [{PEOPLE[0]: [tagger.classes_[0]] * 4}])


def test_a_segmenter_predicts_a_vote_without_its_annotators(tmp_path):
    segmenter, images = ag.load(DATA / "0.2.0" / "segmenter-annotators.ambigp"), blobs(1, (9, 9))[0]
    segmenter.panel_ = segmenter.panel_._replace(names=PEOPLE[:2])
    shared = alone(segmenter, tmp_path)
    assert_lacks(tmp_path / "shared", [*PEOPLE, "Panel"])
    assert_allclose(*(each.predict_proba(images, target="share") for each in (shared, segmenter)))
    with pytest.raises(ValueError, match=r"without shared\.private"):
        _ = shared.annotators_
    assert ag.load(tmp_path / "home" / "model").annotators_.index.tolist() == PEOPLE[:2]


def test_a_segmenters_learner_predicts_alone_with_its_edges(tmp_path):
    with np.load(DATA / "0.2.0" / "segmenter-learner.npz") as kept:
        shared = alone(ag.load(DATA / "0.2.0" / "segmenter-learner.ambigp"), tmp_path)
        assert_allclose(shared.predict_proba(kept["new"]), kept["expected"], atol=1e-3)


@pytest.mark.slow
def test_a_mixture_over_hyperparameters_predicts_alone(tmp_path):
    kernel = ag.kernels.RBF(dist.LogNormal(), 1.0)
    fit = ag.fit(
        ag.GPC(ag.GP(kernel, 0.0, 4)), X, y=TRUTH, method=ag.EP(hyperparameters="integrate")
    )
    assert_allclose(alone(fit, tmp_path).predict_proba(X), fit.predict_proba(X))
    assert_lacks(tmp_path / "shared", ["Moments"])


@pytest.mark.slow
def test_a_crf_of_annotators_predicts_a_vote(tmp_path):
    features = [np.linspace(-2, 2, 20)[:, None]]
    truth = (features[0][:, 0] > 0).astype(int)
    y = [{0: truth, 1: truth, 2: np.ones(20)}]
    fit = ag.fit(ag.GPStructAnnotators(ag.GP(ag.kernels.RBF(4.0, 1.0), 0.0, None)), features, y=y)
    shared = alone(fit, tmp_path)
    for target in ("clean", "share"):
        found = [each.predict_proba(features, target=target) for each in (shared, fit)]
        jax.tree.map(assert_allclose, *found)
    with pytest.raises(ValueError, match="needs the training data"):
        shared.predict_proba(features, given=y)


def test_a_kernel_that_keeps_numbers_from_training_still_predicts_alike(tmp_path):
    class Centred(ag.kernels.RBF):
        def declare(self, name, X):
            return super().declare(name, X).replace(lengthscale=X.std())

    fit = ag.fit(ag.GPC(ag.GP(Centred(2.0, 1.0), 0.0, 4)), X, y=TRUTH)
    with pytest.warns(UserWarning, match="the model file has them"):
        shared = alone(fit, tmp_path, kernels=[Centred])
    assert_allclose(shared.predict_proba(X), fit.predict_proba(X))


def test_a_fit_alone_predicts_says_what_it_lacks_and_can_be_passed_on(tmp_path):
    fit = reference_fit("tiny", "gpc-conf")
    shared, new = alone(fit, tmp_path), fit.kwargs["X"] + 0.1
    assert_allclose(shared.latent("f", new), fit.latent("f", new))
    for use in (lambda: shared.kwargs, lambda: shared.loo_proba(), lambda: shared.latent("g", new)):
        with pytest.raises(ValueError, match=r"without shared\.private"):
            use()
    assert ag.save(pickle.loads(pickle.dumps(shared)), tmp_path / "again") is None
    assert_allclose(ag.load(tmp_path / "again").predict_proba(new), fit.predict_proba(new))


def test_a_classifier_alone_can_be_saved_and_fitted_again(tmp_path):
    shared = alone(ag.CrowdClassifier("gpc", inducing=4).fit(X, VOTES), tmp_path)
    assert ag.save(pickle.loads(pickle.dumps(shared)), tmp_path / "again") is None
    assert_allclose(ag.load(tmp_path / "again").predict_proba(X), shared.predict_proba(X))
    with pytest.raises(ValueError, match="was saved without them"):
        ag.load(tmp_path / "again").audit()
    assert len(shared.fit(X, VOTES).training_.X) == len(X)


def test_no_array_is_in_both_files(tmp_path):
    private = ag.save(reference_fit("tiny", "gpc"), tmp_path / "m")
    files = [archive.read(path, None) for path in (tmp_path / "m", private)]
    assert files[0].arrays.keys().isdisjoint(files[1].arrays)
    used = {node["index"] for node in nodes.walk(files[1].content) if node["kind"] == "array"}
    assert any(files[0].arrays[index].ndim == 2 for index in used & files[0].arrays.keys())


def test_files_that_were_not_saved_together_are_refused(tmp_path):
    for name in "ab":
        ag.save(reference_fit("tiny", "gpc"), tmp_path / name)
    with pytest.raises(ValueError, match="open the model file beside it"):
        ag.load(tmp_path / "a.private")
    for content in ((tmp_path / "b.private").read_bytes(), b"PK"):
        (tmp_path / "a.private").write_bytes(content)
        with pytest.raises(
            ValueError, match=r"a\.private (is damaged|was not saved).*move it away"
        ):
            ag.load(tmp_path / "a")


def test_a_file_of_the_users_is_not_taken_for_the_private_one(tmp_path):
    (tmp_path / "m.private").write_text("my diary")
    with pytest.raises(FileExistsError, match="some other file"):
        ag.save(reference_fit("tiny", "gpc"), tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my diary"]


def test_the_private_file_follows_a_link_and_keeps_the_permissions(tmp_path):
    shutil.copy(DATA / "format-1" / "votes-svi.ambigp", tmp_path / "m")
    (tmp_path / "m").chmod(0o600)
    (tmp_path / "latest").symlink_to("m")
    ag.save(reference_fit("tiny", "gpc"), tmp_path / "latest")
    assert (tmp_path / "m.private").stat().st_mode & 0o777 == 0o600
    assert all(isinstance(ag.load(tmp_path / name), ag.Fit) for name in ("m", "latest"))


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_save_that_is_killed_at_any_step_leaves_a_whole_pair(tmp_path, monkeypatch, renames):
    """The folder is copied at that moment, since a killed process cleans nothing up."""
    old, new = reference_fit("tiny", "gpc"), reference_fit("tiny", "gpc-conf")
    (folder := tmp_path / "0").mkdir()
    ag.save(old, folder / "m")
    moments, replace = [], Path.replace

    def recorded(source, target):
        moments.append(shutil.copytree(folder, tmp_path / f"moment {len(moments)}"))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", recorded)
        ag.save(new, folder / "m")
    killed, expected = moments[renames] / "m", new if renames == 2 else old
    assert ag.load(killed).kwargs.keys() == expected.kwargs.keys()
    with monkeypatch.context() as patch:  # nor does a second failure lose it
        patch.setattr(np, "save", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            ag.save(old, killed)
    assert ag.load(killed).kwargs.keys() == expected.kwargs.keys()
    assert sorted(path.name for path in killed.parent.glob("m*")) == ["m", "m.private"]
