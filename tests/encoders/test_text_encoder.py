"""Texts' and words' features, against transformers used directly."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ambigp as ag

needs_extra = pytest.mark.pretrained
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "dog", "##s", "run", "."]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with a random model that reads six tokens at a time, the model and its tokenizer."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("tiny")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = BertConfig(vocab_size=10, num_hidden_layers=1, max_position_embeddings=8, **sizes)
    model = BertModel(config).eval()
    tokenizer = BertTokenizer({word: code for code, word in enumerate(WORDS)})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def states(text):
        return model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach().numpy()

    return folder, states


@needs_extra
def test_the_default_model_gives_what_its_card_computes():
    from transformers import AutoModel, AutoTokenizer

    texts = ["Yes", "This is a much longer sentence, which the others are padded to.", "No, thanks"]
    encoder = ag.TextEncoder().fit()
    inputs = AutoTokenizer.from_pretrained(encoder.model)(texts, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(encoder.model)(**inputs).last_hidden_state.detach().numpy()
    expected = (states * inputs["attention_mask"].numpy()[..., None]).sum(axis=1)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(encoder.transform(pd.Series(texts)), expected, atol=1e-5)
    assert len(encoder.revision_) == 40


@needs_extra
def test_a_word_is_the_mean_of_its_pieces(tiny):
    folder, states = tiny
    first, empty, last = ag.TextEncoder(folder).tokens([["cats", "", "run"], [], ["dog"]])
    pieces = states("cats run")
    np.testing.assert_allclose(first, [pieces[1:3].mean(0), np.zeros(8), pieces[3]], atol=1e-5)
    np.testing.assert_allclose(last, states("dog")[1:2], atol=1e-5)
    assert empty.shape == (0, 8)


@needs_extra
def test_nothing_of_a_long_text_is_cut_off(tiny):
    folder, states = tiny
    encoder, words = ag.TextEncoder(folder, batch_size=2), ["cat"] * 6 + ["dog", "run"]
    head, tail = states("cat " * 6), states("dog run")
    whole = encoder.transform(["dog", " ".join(words), ""])
    expected = [states("dog").mean(0), np.vstack([head, tail]).mean(0), states("").mean(0)]
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    np.testing.assert_allclose(encoder.tokens([words])[0], [*head[1:-1], *tail[1:-1]], atol=1e-5)


@needs_extra
def test_a_model_that_pools_by_its_first_token_is_followed(tiny, tmp_path):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    found = ag.TextEncoder(folder).transform(["dogs run"])
    np.testing.assert_allclose(found, tiny[1]("dogs run")[:1], atol=1e-5)


def sentence_model(source, folder, *layers, pooling="mean", include_prompt=True, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pool = modules.Pooling(8, pooling, include_prompt=include_prompt)
    layers = [getattr(modules, name)(*sizes) for name, *sizes in layers]
    model = SentenceTransformer(
        modules=[modules.Transformer(str(source)), pool, *layers], **settings
    )
    model.save(str(folder), create_model_card=False)
    return model


PROMPT = {"prompts": {"topic": "run "}, "default_prompt_name": "topic"}


@needs_extra
@pytest.mark.parametrize(
    ("layers", "settings"),
    [
        ([], {"pooling": "max"}),
        ([], {"pooling": "weightedmean"}),
        ([("Normalize",)], {"pooling": ("cls", "mean_sqrt_len_tokens"), "truncate_dim": 12}),
        ([("Dense", 8, 5), ("LayerNorm", 5), ("Normalize",)], {"pooling": "lasttoken"}),
        ([], PROMPT),
        ([], PROMPT | {"include_prompt": False}),
    ],
)
def test_a_sentence_model_gives_what_its_library_does(tiny, tmp_path, layers, settings):
    model, texts = sentence_model(tiny[0], tmp_path, *layers, **settings), ["dogs run.", "cat"]
    features = ag.TextEncoder(tmp_path).transform(texts)
    np.testing.assert_allclose(features, model.encode(texts), atol=1e-5)


@needs_extra
def test_an_encoder_of_the_first_format_keeps_to_the_mean_of_its_tokens(tiny, tmp_path):
    sentence_model(tiny[0], tmp_path, ("Dense", 8, 5), pooling="max", **PROMPT)
    encoder = ag.load(Path(__file__).parents[1] / "data/0.2.0/classifier-texts.ambigp").encoder_
    encoder.model_, encoder.revision_ = str(tmp_path), None
    np.testing.assert_allclose(encoder.transform(["cat"])[0], tiny[1]("cat").mean(0), atol=1e-5)


@needs_extra
def test_e5_gets_the_prefix_that_its_card_advises():
    from sentence_transformers import SentenceTransformer

    name, texts = "intfloat/e5-small-v2", ["A fine film", "Dull, and far too long."]
    model = SentenceTransformer(name)
    for prefix, advised in [(None, "query: "), ("", "")]:
        features = ag.TextEncoder(name, prefix=prefix).fit_transform(iter(texts))
        np.testing.assert_allclose(features, model.encode(texts, prompt=advised), atol=1e-5)


@needs_extra
def test_each_window_of_a_long_text_has_the_prefix(tiny):
    folder, states = tiny
    features = ag.TextEncoder(folder, prefix="run ").transform(["cat " * 4 + "dog"])
    expected = np.vstack([states("run" + " cat" * 4), states("run dog")]).mean(axis=0)
    np.testing.assert_allclose(features[0], expected, atol=1e-5)


@needs_extra
def test_layers_that_cannot_be_run_or_have_changed_are_refused(tiny, tmp_path):
    sentence_model(tiny[0], tmp_path / "dense", ("Dense", 8, 5))
    encoder = ag.TextEncoder(tmp_path / "dense").fit()
    weights = tmp_path / "dense/2_Dense/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"abcd")
    with pytest.raises(ValueError, match="have changed since"):
        encoder.transform(["cat"])
    weights.rename(weights.with_name("pytorch_model.bin"))
    with pytest.raises(ValueError, match="could run code"):
        clone(encoder).transform(["cat"])
    steps = tmp_path / "dense/modules.json"
    steps.write_text(json.dumps([*json.loads(steps.read_text())[:2], {"type": "own.Dense"}]))
    with pytest.raises(ValueError, match=r"has the module 'own\.Dense'"):
        clone(encoder).transform(["cat"])


@needs_extra
def test_characters_that_the_model_lacks_are_named():
    with pytest.warns(UserWarning, match="no tokens for '😀', '😡', .* in 2 of 3 texts"):
        ag.TextEncoder().fit_transform(["I feel 😀", "I feel 😡", "Fine"])
    for texts in (["หนังเรื่องนี้ดีมาก", "แย่มาก", "Fine"], ["这部电影很棒", "太糟糕了"]):
        with pytest.raises(ValueError, match=r"cannot read much of 2 of .*multilingual"):
            ag.TextEncoder().fit(texts)


@needs_extra
def test_a_pipeline_can_keep_the_ids(tiny):
    texts = pd.Series({"a": "cat", "b": "dogs"})
    pipeline = make_pipeline(ag.TextEncoder(tiny[0]), StandardScaler())
    features = pipeline.set_output(transform="pandas").fit_transform(texts)
    assert list(features.index) == ["a", "b"]
    assert list(features.columns) == [f"textencoder{column}" for column in range(8)]


@needs_extra
def test_a_saved_encoder_keeps_to_its_weights(tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    encoder = clone(ag.TextEncoder(folder.relative_to(tmp_path))).fit()
    ag.save(encoder, tmp_path / "saved")
    monkeypatch.chdir(folder)
    loaded = ag.load(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.transform(["cat"]), encoder.transform(["cat"]))
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"abcd")
    with pytest.raises(ValueError, match="have changed since"):
        loaded.transform(["cat"])
    shutil.move(folder, tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        loaded.transform(["cat"])


@needs_extra
def test_pickles_code_and_incomplete_models_are_refused(tiny, tmp_path):
    def copy(name, **changes):
        folder = shutil.copytree(tiny[0], tmp_path / name)
        config = json.loads((folder / "config.json").read_text()) | changes
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    pickled, wordless = copy("pickled"), copy("wordless")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (wordless / "tokenizer.json").unlink()
    own = copy("own", model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"})
    (own / "own.py").write_text("raise SystemExit('the code ran')")
    for folder, cause in [
        (pickled, "could run code"),
        (own, "one of transformers' own models"),
        (copy("deeper", num_hidden_layers=2), "lacks the weights"),
        (wordless, "no vocabulary"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ag.TextEncoder(folder).transform(["cat"])
    with pytest.raises(ValueError, match="not a model of images"):
        ag.ImageEncoder(tiny[0]).transform([np.zeros((8, 8))])
    with pytest.raises(OSError, match="check the name"):
        ag.TextEncoder("not a name").fit()


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("one text", r"pass \[text\]"),
        ([], "no texts"),
        (pd.Series({"a": "cat", "b": None}), "text 'b' is (None|nan), not a string"),
        (pd.DataFrame({"a": ["cat"], "b": ["dog"]}), "one column"),
    ],
)
def test_bad_input_is_named(texts, cause):
    with pytest.raises(ValueError, match=cause):
        ag.TextEncoder().transform(texts)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[pretrained\]"):
        ag.TextEncoder().transform(["cat"])
