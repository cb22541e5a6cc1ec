"""The JSON that the commands write for Label Studio. A real one imports it in a test of its own."""

import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from stand_in_encoders import stand_ins  # noqa: F401
from support import DATA
from tool_exports import annotation, write_json, write_lines

import ambigp as ag
from ambigp.io.raw import image_paths

pytestmark = pytest.mark.filterwarnings("default::UserWarning")
MOODS = ["good", "bad"] * 12
FIT = ["-o", "m", "--model", "annotators", "--inducing", "12"]


def result(kind, value):
    return {"from_name": "verdict", "to_name": "shown", "type": kind, "value": value}


def export(data, results):
    """Tasks 100, 101, ..., on each of which three simulated annotators agree."""
    tasks = [
        {"id": 100 + n, "data": fields, "annotations": [annotation(who, answer) for who in "abc"]}
        for n, (fields, answer) in enumerate(zip(data, results, strict=True))
    ]
    return str(write_json(Path("export.json"), tasks))


def written():
    return json.loads(Path("out.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("choices", [{"choices": ["1.10"]}, {"choices": ["1.1"]}, {"choices": ["NA"]}]),
        ("choices", [{"choices": ["Yes; probably"]}, {"choices": ["No"]}]),
        ("choices", [{"choices": ["Yes; probably"]}, {"choices": ["Yes; surely"]}]),
        ("choices", [{"choices": ["1.1", "2"]}, {"choices": ["1.10", "2"]}, {"choices": ["1.1"]}]),
        ("choices", [{"choices": ["a; b", "c, d"]}, {"choices": ["a; b"]}, {"choices": ["c, d"]}]),
        ("choices", [{"choices": ["a", "b"]}, {"choices": ["a"]}, {"choices": ["None"]}]),
        ("choices", [{"choices": ["1"]}, {"choices": ["0"]}]),
        ("choices", [{"choices": ["a", "b"]}, {"choices": ["a"]}]),
        ("rating", [{"rating": 1}, {"rating": 2}, {"rating": 3}]),
        ("number", [{"number": 0.5}, {"number": 2}]),
        ("taxonomy", [{"taxonomy": [["a/b", "c"]]}, {"taxonomy": [["d"]]}]),
        ("taxonomy", [{"taxonomy": [["a", "b"], ["d"]]}, {"taxonomy": [["d"]]}]),
        ("pairwise", [{"selected": "left"}, {"selected": "right"}]),
    ],
)
def test_a_unanimous_answer_goes_back_as_it_came(run, kind, values):
    results = [result(kind, value) for value in values * 6]
    data = [{"body": f"text {n}", "options": [{"value": n}], "n": n} for n in range(len(results))]
    assert "import/predictions" in run("aggregate", export(data, results), "-o", "out.json").err
    for n, task in enumerate(written()):
        assert (task["id"], task["task"], task["data"]) == (100 + n, 100 + n, data[n])
        [prediction] = task["predictions"]
        assert prediction["result"] == task["result"] == [results[n]]
        assert 0.5 < prediction["score"] == task["score"] <= 1


def test_votes_from_elsewhere_get_a_usual_control_and_a_note(run):
    Path("v.csv").write_text("item,al,bo\nx,cat,cat\ny,dog,dog\n")
    assert '<Choices name="label" toName="text">' in run("aggregate", "v.csv", "-o", "out.json").err
    first = written()[0]
    assert first.keys() == {"data", "predictions"}
    assert first["data"] == {"item": "x"}
    assert first["predictions"][0]["result"][0]["value"] == {"choices": ["cat"]}


@pytest.mark.usefixtures("stand_ins")
def test_two_texts_from_an_export_to_predictions_and_a_batch(run):
    data = [
        {"prompt": f"Why {n}?", "response": f"A {mood} one", "options": ["x"], "n": n}
        for n, mood in enumerate(MOODS)
    ]
    results = [result("choices", {"choices": [mood]}) for mood in MOODS]
    both = ["--text-column", "prompt", "--text-column", "response"]
    run("fit", export(data, results), *both, *FIT)
    assert b"Why" not in Path("m").read_bytes()

    for command in (["audit", "m", "--report", "p.html"], ["predict", "m", "export.json"]):
        run(*command, "-o", "out.json")
        tasks = sorted(written(), key=lambda task: task["id"])
        assert [task["data"] for task in tasks] == data
        assert [task["result"][0] for task in tasks] == results
    assert all(text in Path("p.html").read_text() for text in ("prompt", "Why 3?", "A bad one"))

    # The pool's columns come in another order, and CSV has lost the types of two.
    pool = [
        {"id": "p", "response": "A bad one", "prompt": "7", "options": ["y"], "n": 1, "more": "z"},
        {"id": "q", "response": "A good one", "prompt": "So?", "options": [], "n": 2, "more": "z"},
    ]
    write_lines(Path("pool.jsonl"), pool)
    pd.DataFrame(pool).assign(options=['["y"]', "[]"], label="?").to_csv("pool.csv", index=False)
    expected = [{"item" if key == "id" else key: row[key] for key in row} for row in pool]
    for name in ("pool.jsonl", "pool.csv"):
        run("suggest", "m", name, "-n", "2", "-o", "out.json")
        tasks = sorted(written(), key=lambda task: task["data"]["item"])
        assert [task["data"] for task in tasks] == expected
        assert [task["predictions"][0]["result"][0] for task in tasks] == results[1::-1]
        assert all(task.keys() == {"data", "predictions"} for task in tasks)

    table = run("predict", "m", "pool.csv", *both[2:], *both[:2]).out.splitlines()
    assert table[0] == "item,label,p_bad,p_good,text_prompt,text_response"
    assert table[1].startswith("p,bad,")
    assert max(len(cell) for cell in table[1].split(",")[2:4]) <= 11
    assert "once for each" in run("predict", "m", "pool.csv", *both[:2], status=1).err
    assert "one column twice" in run("fit", "export.json", *both[:2] * 2, *FIT, status=1).err


def test_features_find_their_tasks_by_id_and_the_rest_ticks_nothing(run):
    names = ["good", "bad", "good", "odd"] * 6
    data = [{"body": f"text {n}"} for n in range(24)]
    export(data, [result("choices", {"choices": [name]}) for name in names])
    x = [n / 100 + (name == "good") for n, name in enumerate([*names, "good"])]
    pd.DataFrame({"id": range(100, 125), "x": x}).to_csv("x.csv", index=False)
    run("fit", "x.csv", "export.json", "--positive", "good", *FIT)
    assert "only 24 of the tasks" in run("predict", "m", "x.csv", "-o", "out.json").err
    good, bad, *_, new = written()
    assert (good["task"], good["data"]) == (100, data[0])
    assert (good["result"], bad["result"]) == ([result("choices", {"choices": ["good"]})], [])
    assert (new["data"]["item"], "task" in new) == ("124", False)

    pd.DataFrame({"id": [100, 101], "x": [x[0], 0.9]}).to_csv("pool.csv", index=False)
    assert "'101' had other features" in run("predict", "m", "pool.csv", "-o", "out.json").err
    assert [task.get("task") for task in written()] == [100, None]


@pytest.mark.usefixtures("stand_ins")
def test_several_texts_in_python_go_by_name_or_else_in_order():
    X = pd.DataFrame({"a": MOODS, "b": ["so" * (n % 5) for n in range(24)]})
    clf = ag.CrowdClassifier("gpc", encoder=ag.TextEncoder(), progress=False).fit(X, MOODS)
    assert clf.n_features_in_ == 9  # three for either text, and three for their difference
    assert clf.predict(X[["b", "a"]]).tolist() == MOODS
    assert clf.predict([("bad", ""), ("good", "so")]).tolist() == ["bad", "good"]
    pool = pd.DataFrame({"a": ["good", "good"], "b": ["", "new"]})
    assert clf.suggest(pool, 1)[["text_a", "text_b"]].to_numpy().tolist() == [["good", "new"]]
    with pytest.raises(ValueError, match="'a', 'b' of each item, but X has 1 text"):
        clf.predict(MOODS)
    with pytest.raises(ValueError, match="must have the texts 'a', 'b', not 'a', 'c'"):
        clf.predict(X.rename(columns={"b": "c"}))


@pytest.mark.usefixtures("stand_ins")
def test_images_keep_an_address_that_label_studio_can_load(run):
    Path("new").mkdir()
    for n, mood in enumerate(MOODS):
        Image.new("RGB", (9, 9), (200 * (mood == "good"), n, n % 5)).save(
            f"my cat ({n}).{'png' if n else 'webp'}"
        )
    Image.new("RGB", (9, 9), (200, 3, 3)).save("new/a&b.png")
    data = [{"photo": f"/data/upload/1/0a1b2c3d-my_cat_{n}.png"} for n in range(24)]
    data[0]["photo"] = data[0]["photo"].replace("png", "webp")
    run("fit", export(data, [result("choices", {"choices": [mood]}) for mood in MOODS]), *FIT)
    local = f"/data/local-files/?d={Path.cwd().resolve().as_posix()[1:]}/new/a%26b.png"
    Path("paths.csv").write_text("id,photo\nx,new/a&b.png\n")
    Path("urls.csv").write_text("id,photo\nx,https://example.org/new/a&b.png\n")
    for pool in ("new", "paths.csv", "urls.csv"):
        run("predict", "m", pool, "-o", "out.json")
        [task] = written()
        assert task["data"]["photo"] == (
            "https://example.org/new/a&b.png" if pool == "urls.csv" else local
        )
    assert Path(image_paths(pd.Series([local]), Path())[0]).samefile("new/a&b.png")


def test_an_upload_that_two_files_could_have_been_is_refused(tmp_path):
    for name in ("my cat (1).png", "my_cat_1.png"):
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match="could be any of"):
        image_paths(pd.Series(["/data/upload/1/0a1b2c3d-my_cat_1.png"]), tmp_path)


@pytest.mark.parametrize(
    "names", [["NA", "None", "yes"], ["1.10", "1.1", "2"], ["Yes", "yes", "no"]]
)
def test_gold_is_taken_in_the_projects_own_spelling(run, names):
    results = [result("choices", {"choices": [name]}) for name in names * 4]
    export([{"body": str(n)} for n in range(12)], results)
    rows = [f'"{101 + n}","{name}","suspect"\n' for n, name in enumerate(names)]
    Path("gold.csv").write_text("".join(["item,label,picked\n", *rows]))
    run("aggregate", "export.json", "--gold", "gold.csv", "-o", "out.json")
    assert [task["result"][0] for task in written()[1:4]] == results[:3]


@pytest.mark.usefixtures("stand_ins")
def test_a_pool_of_tasks_keeps_its_nested_fields(run):
    results = [result("choices", {"choices": [mood]}) for mood in MOODS]
    run("fit", export([{"text": f"A {mood} {n}"} for n, mood in enumerate(MOODS)], results), *FIT)
    pool = DATA / "exports" / "ls_nested_data.json"
    run("suggest", "m", str(pool), "-n", "1", "-o", "out.json")
    assert written()[0]["data"] == json.loads(pool.read_text())[0]["data"]
