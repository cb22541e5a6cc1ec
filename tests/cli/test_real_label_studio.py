"""Projects in a real Label Studio go through the commands, and the results go back in.

The annotators are simulated. `.ci/run` runs this in a step of its own.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from label_studio_server import studio  # noqa: F401
from stand_in_encoders import stand_ins  # noqa: F401

import ambigp as ag

pytestmark = [pytest.mark.label_studio, pytest.mark.filterwarnings("ignore::UserWarning")]
NUM_TASKS, NUM_DONE = 30, 24
NAMES = ["Ada Lovelace", "Bo", "Cy Young", "Di"]


@pytest.fixture(scope="module")
def annotators(studio):  # noqa: F811
    emails = [f"{name}@example.com" for name in ("al", "bo", "cy")]
    return [studio("users/", {"email": email, "username": email[:2]})["id"] for email in emails]


@pytest.fixture
def project(studio, annotators):  # noqa: F811
    return lambda *args: Project(studio, annotators, *args)


class Project:
    """A project whose first tasks three annotators have answered, exported to export.json.

    Args:
        control: Its control, which is called "verdict" and is about the object "shown".
        kind: The control's type.
        text, values: Give the text of the task n, and the values of its right results.
    """

    def __init__(self, api, annotators, control, kind, text, values):
        self.api, self.text, self.values, self.kind = api, text, values, kind
        config = f'<View><Text name="shown" value="$body"/>{control}</View>'
        self.id = api("projects/", {"title": "Test", "label_config": config})["id"]
        tasks = [{"data": self.data(n), "annotations": []} for n in range(NUM_TASKS)]
        for n, task in enumerate(tasks[:NUM_DONE]):
            # What is imported counts as ground truth, unless it says otherwise.
            answer = {"result": self.results(n), "ground_truth": False}
            task["annotations"] = [answer | {"completed_by": who} for who in annotators]
        api(f"projects/{self.id}/import", tasks)
        Path("export.json").write_text(json.dumps(self.export()))

    def data(self, n):
        return {"body": self.text(n), "n": n, "sources": [{"value": "web"}]}

    def results(self, n):
        control = {"from_name": "verdict", "to_name": "shown", "type": self.kind}
        return [control | {"value": value} for value in self.values(n)]

    def export(self):
        return self.api(f"projects/{self.id}/export?exportType=JSON&download_all_tasks=true")

    def send(self, way):
        self.api(f"projects/{self.id}/{way}", Path("out.json").read_bytes())

    def check(self, command, numbers):
        """The server shows the right answer by `command` on the tasks with these `numbers`."""
        tasks = {task["id"]: task["data"] for task in self.export()}
        shown = {}
        for prediction in self.api(f"predictions/?project={self.id}"):
            if prediction["model_version"] == f"ambigp {command}":
                assert 0 < prediction["score"] <= 1
                data = tasks[prediction["task"]]
                assert data.items() >= self.data(data["n"]).items()
                shown[data["n"]] = [
                    {key: value for key, value in result.items() if key != "score"}
                    for result in prediction["result"]
                ]
        assert {n: shown[n] for n in numbers} == {n: self.results(n) for n in numbers}
        return len(shown)


def choices(names, choice):
    options = "".join(f'<Choice value="{name}"/>' for name in names)
    return f'<Choices name="verdict" toName="shown" choice="{choice}">{options}</Choices>'


def there_and_back(run, project):
    run("fit", "export.json", "--text-column", "body", "-o", "m", "--inducing", "12")
    for command, *arguments in (["aggregate", "export.json"], ["audit", "m"]):
        run(command, *arguments, "-o", "out.json")
        project.send("import/predictions")
        project.check(command, range(NUM_DONE))
    run("predict", "m", "export.json", "-o", "out.json")
    project.send("import/predictions")
    assert project.check("predict", range(NUM_TASKS)) == len(project.export()) == NUM_TASKS

    pool = pd.DataFrame(map(project.data, range(40, 44))).assign(sources='[{"value": "web"}]')
    pool.assign(id=list("wxyz")).to_csv("pool.csv", index=False)
    run("suggest", "m", "pool.csv", "-n", "4", "-o", "out.json")
    project.send("import")
    assert project.check("suggest", range(40, 44)) == 4

    # The next export, with its predictions and its new tasks, is read in turn.
    Path("export.json").write_text(json.dumps(project.export()))
    run("aggregate", "export.json", "-o", "items.csv")
    assert pd.read_csv("items.csv", index_col="item")["votes"][list("wxyz")].tolist() == [0] * 4


@pytest.mark.usefixtures("stand_ins")
def test_choices(run, project):
    def text(n):
        return f"Film {n} is {['good', 'bad'][n % 2]}"

    def values(n):
        return [{"choices": [["Liked it", "1.10"][n % 2]]}]

    control = choices(["Liked it", "1.10"], "single")
    there_and_back(run, project(control, "choices", text, values))


@pytest.mark.usefixtures("stand_ins")
def test_several_choices(run, project):
    def ticked(n):
        return ["bad"] * (n % 2) + ["good"] * (n // 2 % 2)

    def text(n):
        return f"Film {n} is {' and '.join(ticked(n))}".ljust(30, ".")

    def values(n):
        return [{"choices": ticked(n)}] if ticked(n) else []

    there_and_back(run, project(choices(["good", "bad"], "multiple"), "choices", text, values))
    assert ag.load("m").classes_.tolist() == ["bad", "good"]


def test_spans(run, project):
    def text(n):
        return f"😀 Please,  ask {NAMES[n % 4]} now{'!' * (n // 4)}"

    def values(n):
        name, start = NAMES[n % 4], text(n).index(NAMES[n % 4])
        return [{"start": start, "end": start + len(name), "text": name, "labels": ["A person"]}]

    control = '<Labels name="verdict" toName="shown"><Label value="A person"/></Labels>'
    marked = project(control, "labels", text, values)
    run("tag", "fit", "export.json", "-o", "m")
    for command, count in (("audit", NUM_DONE), ("predict", NUM_TASKS)):
        run("tag", command, "m", "export.json", "-o", "out.json")
        marked.send("import/predictions")
        marked.check(f"tag {command}", range(count))

    # The same file makes new tasks in a project that lacks them.
    copy = project(control, "labels", text, values)
    copy.send("import")
    assert copy.check("tag predict", range(NUM_TASKS)) == NUM_TASKS
