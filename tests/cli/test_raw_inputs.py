"""From a tool's export, texts, images or one ordinary table, through every crowd command."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from stand_in_encoders import stand_ins  # noqa: F401
from tool_exports import choice, task, write_json

import ambigp as ag
from ambigp.cli.inputs import Layout, read_training

pytestmark = pytest.mark.filterwarnings("default::UserWarning")
MOODS = ["good", "bad"] * 20
TEXTS = [f"A {mood} film, <b>number</b> {n}" + "!" * (n % 7) for n, mood in enumerate(MOODS)]
FIT = ["-o", "m", "--model", "annotators", "--inducing", "12"]


def export(field="text", inputs=TEXTS):
    """Thirty tasks with three votes, all wrong on the first, and ten tasks with none."""
    tasks = []
    for n, mood in enumerate(MOODS):
        work = [choice(who, "bad" if n == 0 else mood, ground_truth=n == 5) for who in (1, 2, 3)]
        tasks.append(task(n, "", *work[: 3 * (n < 30)]) | {"data": {field: inputs[n]}})
    return str(write_json(Path("export.json"), tasks))


def table(text):
    return pd.read_csv(io.StringIO(text), index_col="item")


def walk(run):
    assert "1 gold label" in run("fit", export("review"), *FIT).err
    found = table(run("predict", "m", "export.json").out)
    assert found["text"].tolist() == TEXTS
    assert found["label"].tolist()[30:] == MOODS[30:]

    run("audit", "m", "--report", "page.html", "-o", "audit.csv")
    assert table(Path("audit.csv").read_text())["text"].iloc[0] == TEXTS[0]
    assert "A good film, &lt;b&gt;number&lt;/b&gt; 0" in Path("page.html").read_text()

    pd.DataFrame({"id": range(100, 140), "text": TEXTS, "label": "?"}).to_csv(
        "pool.csv", index=False
    )
    batch = table(run("suggest", "m", "pool.csv", "-n", "20").out)
    assert sorted(batch.index) == list(range(130, 140))
    batch = table(run("suggest", "m", "pool.csv", "-n", "3").out)
    run("suggest", "m", "pool.csv", "-n", "3", "-o", "next.json", "--no-predictions")
    expected = [{"data": {"review": TEXTS[n - 100], "item": str(n)}} for n in batch.index]
    assert json.loads(Path("next.json").read_text()) == expected

    done = [task(50 + n, "", choice(1, "good")) | each for n, each in enumerate(expected)]
    write_json(Path("export.json"), json.loads(Path("export.json").read_text())[:30] + done)
    assert "33 texts" in run("fit", "export.json", *FIT).err
    rest = table(run("suggest", "m", "pool.csv", "-n", "20").out)
    assert sorted([*rest.index, *batch.index]) == list(range(130, 140))


@pytest.mark.slow
@pytest.mark.usefixtures("stand_ins")
def test_from_an_export_of_texts_to_the_next_batch(run):
    walk(run)
    assert "--text-column" in run("predict", "m", "pool.csv", "--image-column", "id", status=1).err


@pytest.mark.pretrained
def test_the_same_with_the_default_model(run):
    walk(run)
    assert len(ag.load("m").encoder_.revision_) == 40


@pytest.mark.slow
@pytest.mark.usefixtures("stand_ins")
def test_images_are_found_in_a_folder_and_shown(run):
    Path("photos").mkdir()
    for n, mood in enumerate(MOODS):
        Image.new("RGB", (300, 200), (200 * (mood == "good"), n, n % 5)).save(f"photos/{n} a.png")
    urls = [f"/data/upload/1/0123abcd-{n}%20a.png" for n in range(40)]
    assert "--images" in run("fit", export("image", urls), *FIT, status=1).err
    run("fit", "export.json", "--images", "photos", *FIT)
    assert table(run("predict", "m", "photos").out)["label"]["33 a.png"] == "bad"
    run("suggest", "m", "export.json", "--images", "photos", "-n", "10", "-o", "next.json")
    tasks = json.loads(Path("next.json").read_text())
    assert sorted(each["data"]["image"] for each in tasks) == urls[30:]

    Path("photos").rename("elsewhere")
    run("audit", "m", "--report", "page.html")
    assert Path("page.html").read_text().count("data:image/jpeg") >= 29
    picture = ag.load("m").shown_.pictures([2])[2]
    assert picture.shape == (85, 128, 3)
    np.testing.assert_allclose(picture[40, 60], [200, 2, 2], atol=3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("files", "layout"),
    [
        (["item,text,rater,label\n0,a,al,x\n0,a,bo,y\n1,b,al,y\n"], {}),
        (["text,rater,label\na,al,x\na,bo,y\nb,al,y\n"], {}),
        (["key,body,al,bo\n0,a,x,y\n1,b,y,\n"], {"item": "key", "texts": ["body"]}),
        (["id,text,al,bo,why\n0,a,x,y,so\n1,b,y,,oh\n"], {"item": "id", "ignore": ["why"]}),
        (["id,item,al,bo\n0,a,x,y\n1,b,y,\n"], {"item": "id", "texts": ["item"]}),
        (["id,task,al,bo\n0,a,x,y\n1,b,y,\n"], {"item": "id", "texts": ["task"]}),
        (["id,answer,rater,label\n0,a,al,x\n0,a,bo,y\n1,b,al,y\n"], {"texts": ["answer"]}),
        (
            ["HITId,WorkerId,Input.item,Answer.m\n0,al,a,x\n0,bo,a,y\n1,al,b,y\n"],
            {"texts": ["item"]},
        ),
        (["text\na\nb\n", "item,text,al,bo\n0,a,x,y\n1,b,y,\n"], {}),
        (["id,body,n\n0,a,1\n1,b,2\n", "item,label\n0,x\n0,y\n1,y\n"], {"texts": ["body"]}),
    ],
)
def test_texts_and_votes_in_ordinary_tables(tmp_path, files, layout):
    paths = [tmp_path / f"{n}.csv" for n in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_text(content)
    inputs, votes, _ = read_training(paths[0], paths[1:], Layout(**layout))
    assert (inputs.kind, inputs.X.to_dict()) == ("text", {"0": "a", "1": "b"})
    assert (votes.classes.tolist(), votes.counts().tolist()) == (["x", "y"], [[1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,text,label\n0,a,x\n0,b,y\n", "row 3, column 'text': item '0' is different"),
        ("item,text,label\n0,a,x\n1,,y\n", "row 3, column 'text': is empty"),
        ("item,text,label\n0,https://a/1.txt,x\n1,https://a/2.txt,y\n", "holds addresses"),
        ("item,image,label\n0,a/p.png,x\n1,b/p.png,y\n", "both 'a/p.png' and 'b/p.png' lead to"),
        ("item,x\n0,1\n1,2\n", "has no label column"),
        ("INPUT:a,INPUT:b,OUTPUT:c\nu,v,w\n", "cannot tell which of 'a', 'b'"),
    ],
)
def test_bad_inputs_are_named(run, content, message):
    Path("f.csv").write_text(content)
    Path("p.png").touch()
    assert message in run("fit", "f.csv", "-o", "m", status=1).err


def test_one_table_with_categories_gaps_and_tags(run):
    labels = [["a;b", "b;a", "a"][n % 3] if mood == "good" else "b" for n, mood in enumerate(MOODS)]
    sizes = pd.Series(np.arange(40) % 5).mask(np.arange(40) < 2)
    pd.DataFrame({"mood": MOODS, "size": sizes, "label": labels}).to_csv("t.csv", index=False)
    notes = run("fit", "t.csv", "-o", "m", "--model", "gpc", "--positive", "a").err
    assert "took 'mood' for 2 categories" in notes
    assert "filled 2 missing values in 'size'" in notes
    Path("new.csv").write_text("size,mood\n,Good\n2,bad\n")
    assert table(run("predict", "m", "new.csv").out)["label"].tolist() == ["a", "not a"]
    assert ag.load("m").score(pd.DataFrame({"mood": MOODS, "size": sizes}), labels) == 1


@pytest.mark.usefixtures("stand_ins")
def test_outputs_neither_collide_nor_replace_unnamed_files(run):
    run("fit", export(), *FIT)
    for second in (
        ["--annotators", "./a.csv"],
        ["--report", "a.csv"],
        ["--plot", "a-annotators.csv"],
    ):
        assert "two outputs" in run("audit", "m", "-o", "a.csv", *second, status=1).err
    assert not Path("a.csv").exists()
    Path("a-plot.png").write_text("mine")
    before = Path("a-plot.png").read_bytes()
    assert "left a-plot.png from before" in run("audit", "m", "-o", "a.csv").err
    assert Path("a-plot.png").read_bytes() == before
    Path("m").rename("b-plot.png")
    assert "is an input" in run("audit", "b-plot.png", "--plot", "b-plot.png", status=1).err


def test_a_read_only_folder_is_refused_before_fitting(run, monkeypatch):
    Path("m").touch()
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_dir())
    assert "permission denied in the folder" in run("fit", "absent.csv", "-o", "m", status=1).err


@pytest.mark.slow
def test_ids_and_labels_cannot_command_the_terminal(run, monkeypatch):
    rows = {"item": [f"\x1b[2J{n}" for n in range(40)], "x": np.arange(40) % 2 + np.arange(40) / 99}
    pd.DataFrame(rows).to_csv("x.csv", index=False)
    votes = {"item": rows["item"]} | {f"\x9b{n}": [f"\x1b{m}" for m in MOODS] for n in range(3)}
    pd.DataFrame(votes).to_csv("v.csv", index=False)
    printed = "".join([*run("fit", "x.csv", "v.csv", *FIT), *run("audit", "m", "-o", "a.csv")])
    assert "\x1b[2J0" in run("predict", "m", "x.csv").out  # a pipe gets the id as it is
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    printed += run("predict", "m", "x.csv").out
    assert "\\x1b[2J0" in printed
    assert not {"\x1b", "\x9b"} & set(printed)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("files", "ignore"),
    [
        (["t.csv"], []),
        (["long.csv"], []),
        (["t.csv", "v.csv"], ["label"]),
        (["t.csv", "t.csv"], ["label"]),
    ],
)
def test_labels_may_stand_beside_the_features(tmp_path, files, ignore):
    (tmp_path / "t.csv").write_text("id,x,label\na,1.5,no\nb,2,yes\n")
    (tmp_path / "v.csv").write_text("id,label\nb,yes\na,no\n")
    (tmp_path / "long.csv").write_text("id,x,rater,label\na,1.5,al,no\nb,2,al,yes\nb,2,bo,yes\n")
    first, *rest = (tmp_path / name for name in files)
    inputs, votes, _ = read_training(first, rest, Layout(ignore=ignore))
    assert inputs.X.to_dict() == {"x": {"a": 1.5, "b": 2}}
    assert votes.classes[votes.counts().argmax(axis=1)].tolist() == ["no", "yes"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_of_gold_adds_to_an_exports_and_overrules_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rows, expected in ("0,good", {"5": "bad", "0": "good"}), ("5,good", {"5": "good"}):
        Path("gold.csv").write_text(f"item,gold\n{rows}\n")
        *_, gold = read_training(Path(export()), [], Layout(), gold=Path("gold.csv"))
        assert gold.to_dict() == expected
